"""JSON with no tags, as Llama 3.1 and xLAM write it: {"name": "get_order", "parameters": {"id": 7}}

It may stand anywhere in a reply, alone, in a list or in an API's wrapper. Other JSON is only text.
"""

import re
from typing import Any

from hlt.chat.literals import read_json, skip
from hlt.chat.messages import Call
from hlt.chat.syntax import Parsed, Schemas, Syntax, read_call

_NAME_KEYS = ("name", "tool", "tool_name", "function", "function_name", "action", "recipient_name")
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "params", "input", "tool_input", "action_input")
_OTHER_KEYS = {"type", "id", "call_id", "toolUseId", "index", "thought"}
_WRAPPERS = ("tool_calls", "tool_call", "function_call", "functionCall", "function", "tool_uses", "toolUse")

_START = re.compile(r"""(?:<\|python_tag\|>\s*)?(?=(?:\[\s*)?\{\s*["'])""")
# How a call begins. JSON that begins so and then breaks is a broken call, and not a reply.
_LIKE_A_CALL = re.compile(
    r"""(?:\[\s*)?\{\s*(?:.type.\s*:\s*.function.\s*,\s*)?"""
    r"""(?:.name.\s*:\s*["'][^"']*["']\s*,\s*.(?:arguments|parameters)["']|.arguments.\s*:\s*\{)"""
)
_SEPARATOR = re.compile(r"[\s;,]*")


def read(match: re.Match[str], schemas: Schemas) -> Parsed:
    text, start = match.string, match.end()
    try:
        value, end = read_json(text, start)
    except (ValueError, RecursionError) as error:
        if _LIKE_A_CALL.match(text, start):
            raise
        if isinstance(error, RecursionError):
            return [], len(text)
        valid = getattr(error, "pos", start + 1)  # a call inside the part that was valid still counts
        inner = _LIKE_A_CALL.search(text, start, valid)
        return [], inner.start() if inner else valid
    calls = _calls(value, schemas)
    return calls, skip(text, end, _SEPARATOR) if calls else end


def _calls(value: Any, schemas: Schemas) -> list[Call]:
    if isinstance(value, list):
        return [call for entry in value for call in _calls(entry, schemas)]
    if not isinstance(value, dict):
        return []
    name_key = next((key for key in _NAME_KEYS if isinstance(value.get(key), str)), None)
    if name_key is None:
        return _calls([value[key] for key in _WRAPPERS if key in value], schemas)
    name, key = value[name_key], next((key for key in _ARGUMENT_KEYS if key in value), None)
    extra = value.keys() - {name_key, key, *_OTHER_KEYS}
    if key is None:
        if extra and name in schemas and extra <= schemas[name].get("properties", {}).keys():
            raise ValueError("a call's arguments stand beside its name")
        return [Call(name, {})] if name in schemas and not extra else []
    # A tool's definition, or a record that happens to have "parameters", has other keys beside them.
    is_call = key == "arguments" or (not extra and isinstance(value[key], dict))
    if not (is_call and re.fullmatch(r"[\w.:/-]+", name)):
        return []
    return [read_call({"name": name, "arguments": value[key]})]


SYNTAX = Syntax(_START, read)
