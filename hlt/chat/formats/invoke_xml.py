"""Invoke tags, as Claude, MiniMax and DeepSeek write them, each with a prefix of its own or none:

<invoke name="get_order">
<parameter name="id">7</parameter>
</invoke>
"""

import re

from hlt.chat.messages import Call
from hlt.chat.syntax import Delimiters, Parsed, Schemas, Syntax, typed

_PREFIX = "(?:\\w+:|\uff5cDSML\uff5c ?)?"
_WRAPPER = rf"{_PREFIX}(?:function_calls|tool_calls?|calls)>"
_NAME = r"""name=["']([^"'<>]+)["'][^<>]*>"""
_START = re.compile(rf"(?:<{_WRAPPER}\s*)?<{_PREFIX}invoke {_NAME}")
_PARAMETER = re.compile(rf"\s*<{_PREFIX}parameter {_NAME}(.*?)</{_PREFIX}parameter>", re.DOTALL)
_END = re.compile(rf"\s*</{_PREFIX}invoke>(?:\s*</{_WRAPPER})?")


def read(match: re.Match[str], schemas: Schemas) -> Parsed:
    arguments, at = {}, match.end()
    while parameter := _PARAMETER.match(match.string, at):
        arguments[parameter[1]] = typed(parameter[2], schemas.get(match[1], {}), parameter[1])
        at = parameter.end()
    if not (end := _END.match(match.string, at)):
        raise ValueError("</invoke> is missing")
    return [Call(match[1], arguments)], end.end()


SYNTAX = Syntax(
    _START, read, delimiters=Delimiters(before_name='invokename="', after_call="invoke>", early_arguments="")
)
