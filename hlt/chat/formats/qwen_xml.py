"""Qwen's XML, as Qwen3-Coder, Qwen3.5 and Nemotron write it. Values have no quotes, so the schema types them.

<tool_call>
<function=get_order>
<parameter=id>
7
</parameter>
</function>
</tool_call>
"""

import re
from collections.abc import Iterator

from hlt.chat import syntax
from hlt.chat.literals import Located, skip
from hlt.chat.messages import Call
from hlt.chat.syntax import Delimiters, Parsed, Schemas, Syntax, closed_by, read_json_arguments, typed

_START = re.compile(r"(?:<tool_call>\s*)?<function=([^<>\n]+)>\s*")
# A closing tag ends a value only if another tag, or nothing, follows it.
_PARAMETER = re.compile(
    r"\s*<parameter=([^<>\n]+)>\n?(.*?)\n?</parameter>(?=\s*(?:<parameter=|</function>|\Z))", re.DOTALL
)
_WRAPPER_END = re.compile(r"\s*</tool_call>")
_DEFINITION = re.compile(
    r"<function>\s*<name>(?P<name>.*?)</name>\s*<description>(?P<description>.*?)</description>\s*"
    r"<parameters>(?P<parameters>.*?)</parameters>",
    re.DOTALL,
)


def read(match: re.Match[str], schemas: Schemas) -> Parsed:
    text, name, at = match.string, match[1].strip(), match.end()
    if text.startswith("{", at):  # Llama 3.1 puts JSON between the same tags
        calls, at = read_json_arguments(match, schemas)
    else:
        arguments = {}
        while parameter := _PARAMETER.match(text, at):
            key, value, at = parameter[1].strip(), parameter[2], parameter.end()
            arguments[key] = typed(value, schemas.get(name, {}), key)
        calls = [Call(name, arguments)]
    return calls, skip(text, closed_by("</function>", text, at), _WRAPPER_END)


def definitions(prompt: str) -> Iterator[dict[str, Located]]:
    """Qwen3-Coder lists its tools as XML too, and Qwen3.5 as JSON."""
    for match in _DEFINITION.finditer(prompt):
        yield {key: Located(value, *match.span(key)) for key, value in match.groupdict().items()}
    yield from syntax.object_definitions(prompt)


SYNTAX = Syntax(
    _START,
    read,
    delimiters=Delimiters(
        before_name="<function=", after_name=">", after_call="</function>", early_arguments=""
    ),
    definitions=definitions,
)
