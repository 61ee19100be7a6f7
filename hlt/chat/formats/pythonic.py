"""Python calls with literal keyword arguments, as Llama 3.2, LFM2 and OLMo write them: [get_order(id=7)]

Code in a reply is only text: a call counts if it is in a list or tags of its own, or stands alone.
"""

import re
from collections.abc import Sequence

from hlt.chat.literals import read_literal, skip
from hlt.chat.messages import Call
from hlt.chat.syntax import Delimiters, Parsed, Schemas, Syntax, closed_by

_NAME = r"[^\W\d][\w.-]{0,127}"
_TAG = (
    r"(?P<tag><\|(?:python_tag|python_start|tool_call_start)\|>|<function_calls>|<tool_call>|```tool_\w+)\s*"
)
_START = re.compile(
    rf"(?:{_TAG}|(?P<fence>```\w*\n)|^[ \t]*|(?<=[.:!] )(?=\[))(?P<list>\[\s*)?(?={_NAME}\()", re.MULTILINE
)
_CLOSING_TAG = re.compile(r"\s*(?:<\|(?:python_end|tool_call_end)\|>|</function_calls>|</tool_call>|```)")
_CALL = re.compile(rf"[\s,;]*({_NAME})\(")
_KEYWORD = re.compile(r"[\s,]*([^\W\d][\w.-]*)\s*=")
_END_OF_CALL = re.compile(r"[\s,]*\)")
_LIKE_A_CALL = re.compile(rf"{_NAME}\((?:\s*\w+\s*=|.*\)\]\s*\Z)")


def read(match: re.Match[str], schemas: Schemas) -> Parsed:
    text, is_first = match.string, match.start() == 0
    try:
        calls, end = _read_calls(text, match.end())
        end = closed_by("]", text, end) if match["list"] else end
    except ValueError:
        if match["tag"] or (is_first and match["list"] and _LIKE_A_CALL.match(text, match.end())):
            raise
        return [], match.end()
    closed = skip(text, end, _CLOSING_TAG) if match["tag"] or match["fence"] else end
    is_last = not text[closed:].strip()
    stands_alone = closed > end if match["fence"] else is_last
    named_like_tools = all(call.name in schemas or re.fullmatch(r"\w+_\w+", call.name) for call in calls)
    is_whole_reply = is_first and is_last and not match["fence"]
    if match["tag"] or match["list"] or is_whole_reply or (stands_alone and named_like_tools):
        return calls, closed
    return [], end


def _read_calls(text: str, at: int) -> Parsed:
    calls = []
    while call := _CALL.match(text, at):
        arguments, at = {}, call.end()
        while keyword := _KEYWORD.match(text, at):
            arguments[keyword[1]], at = read_literal(text, keyword.end())
        if not (end := _END_OF_CALL.match(text, at)):
            raise ValueError("an argument is no keyword with a literal value")
        calls.append(Call(call[1], arguments))
        at = end.end()
    return calls, at


def write(calls: Sequence[Call]) -> str:
    def written(call: Call) -> str:
        return f"{call.name}({', '.join(f'{key}={value!r}' for key, value in call.arguments.items())})"

    return f"[{', '.join(map(written, calls))}]"


SYNTAX = Syntax(
    _START,
    read,
    marker="[func_name1(params_name1=",  # from Llama's instructions
    write=write,
    delimiters=Delimiters(before_name="", after_name="(", brackets="()", quotes="\"'", early_arguments=""),
)
