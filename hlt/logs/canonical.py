"""One spelling for what JSON writers spell in many ways, so that a conversation has one set of items.

Key order, the spacing of arguments, escapes, call ids and the composition of accents all go.
"""

import json
import re
import unicodedata
from typing import Any

from hlt.chat import json_schema
from hlt.chat.messages import Arguments, Message, Schema, Tool, ToolCall, number_calls, to_json, tool

_KEYWORDS = ("type", "description", "enum", "items", "properties", "required")
_SURROGATE = re.compile("[\ud800-\udfff]")


def canonical_tool(normal: Tool) -> Tool:
    function = _plain(normal["function"], {})
    return tool(function["name"], function["description"], _schema(function["parameters"]))


def canonical_messages(messages: list[Message], tools: list[Tool]) -> list[Message]:
    schemas = {entry["function"]["name"]: entry["function"]["parameters"] for entry in tools}
    canonical = []
    for message in number_calls(messages):
        message = message | {"content": _composed(message["content"])}
        if "tool_calls" in message:
            message["tool_calls"] = [_call(call, schemas) for call in message["tool_calls"]]
        canonical.append(message)
    return canonical


def _call(call: ToolCall, schemas: dict[str, Schema]) -> ToolCall:
    name = _composed(call["function"]["name"])
    arguments = _plain(json.loads(call["function"]["arguments"]), json_schema.resolve(schemas.get(name, {})))
    return call | {"function": {"name": name, "arguments": to_json(arguments)}}


def _plain(value: Any, schema: Schema) -> Any:
    """Keys go in the schema's order, then by name."""
    if isinstance(value, list):
        return [_plain(inner, json_schema.member(schema, index)) for index, inner in enumerate(value)]
    if isinstance(value, dict):
        keys = [k for k in _ordered(value, schema.get("properties", ())) if not _is_padding(value, k, schema)]
        return {_composed(key): _plain(value[key], json_schema.member(schema, key)) for key in keys}
    if isinstance(value, float) and value.is_integer() and schema.get("type") == "integer":
        return int(value)  # Protocol buffers, and so Gemini's logs, have only floats.
    return _composed(value) if isinstance(value, str) else value


def _is_padding(arguments: Arguments, key: str, schema: Schema) -> bool:
    """Arrow writes null for an argument that was left out. Such a null is one that the schema has no use for."""
    if arguments[key] is not None or key in schema.get("required", ()):
        return False
    is_declared = json_schema.declares(schema, key)
    return not (is_declared and json_schema.allows_null(json_schema.member(schema, key)))


def _schema(schema: Any) -> Any:
    """Required properties go first, in the order of their list."""
    if not isinstance(schema, dict):
        return schema
    ordered = {key: schema[key] for key in _ordered(schema, _KEYWORDS)}
    if "items" in schema:
        ordered["items"] = _schema(schema["items"])
    if members := schema.get("properties"):
        names = _ordered(members, schema.get("required", ()))
        ordered["properties"] = {name: _schema(members[name]) for name in names}
    return ordered


def _ordered(keys: dict[str, Any], first: Any) -> dict[str, None]:
    return dict.fromkeys([*(key for key in first if key in keys), *sorted(keys)])


def _composed(text: str) -> str:
    """Half of an emoji, as a cut in JavaScript leaves it, would stop a tokenizer."""
    return text if text.isascii() else unicodedata.normalize("NFC", _SURROGATE.sub("\ufffd", text))
