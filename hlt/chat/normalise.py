"""Brings OpenAI-like messages and tool schemas to the normal form of `hlt.chat.messages`.

Chat templates drop what they do not expect, silently, so everything is normalised before it is rendered.
Input that is in normal form already keeps its text, its key order and its call ids.
"""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any, cast

from hlt.chat.messages import Message, Tool, ToolCall, to_json

_ROLES = ("system", "user", "assistant", "tool")
_OTHER_ROLES = {"developer": "system", "function": "tool", "ipython": "tool"}
_TEXT_PARTS = ("text", "input_text", "output_text", "refusal")
_IMAGE_PARTS = ("image", "image_url", "input_image")
_SPELLINGS = {
    "object": "object dict map hashmap",
    "array": "array list tuple set arraylist",
    "string": "string str char",
    "integer": "integer int long",
    "number": "number float double",
    "boolean": "boolean bool",
    "null": "null none",
}
_NAME = re.compile(r"[A-Za-z]{1,16}(?:[_.-][A-Za-z]{1,16}){0,3}")
_NOT_PARAMETERS = ("params", "args", "arguments", "schema", "properties")
_TYPES = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings.split()}


class BadMessage(ValueError):
    def __init__(self, index: int, cause: str) -> None:
        super().__init__(f"message {index + 1}: {cause}")
        self.index, self.cause = index, cause


def normalise_messages(messages: Sequence[Any]) -> list[Message]:
    """The messages in normal form. A history may end in any turn. ValueError names the message at fault."""
    return [message for _, message in normalise_indexed(messages)]


def normalise_indexed(
    messages: Sequence[Any], check: Callable[[Message], None] = lambda message: None
) -> list[tuple[int, Message]]:
    """The messages in normal form, each with its index in `messages`, because results may be reordered."""
    if not isinstance(messages, list | tuple):
        raise ValueError(f"messages must be a list, not {type(messages).__name__}")
    turns: list[tuple[int, Message, dict[int, Any]]] = []  # Each has its results, by their call's position.
    waiting: dict[int, ToolCall] = {}
    for index, raw in enumerate(messages):
        try:
            raw = as_dict(raw)
            check(message := _message(raw))
            if message["role"] == "tool":
                position = _take_call(waiting, raw)
                turns[-1][2][position] = index, message
            else:
                turns.append((index, message, {}))
                waiting = dict(enumerate(message.get("tool_calls", ())))
        except ValueError as error:
            raise BadMessage(index, str(error)) from None
    calls = [call for _, message, _ in turns for call in message.get("tool_calls", ())]
    if len({call["id"] for call in calls} - {""}) < len(calls):
        for number, call in enumerate(calls):
            call["id"] = f"call_{number}"
    normal = []
    for index, message, results in turns:
        normal.append((index, message))
        for position, (at, result) in sorted(results.items()):
            normal.append((at, result | {"tool_call_id": message["tool_calls"][position]["id"]}))
        if results:  # Results are later paired by position, so calls that have none go last.
            made = sorted(enumerate(message["tool_calls"]), key=lambda pair: pair[0] not in results)
            message["tool_calls"] = [call for _, call in made]
    return normal


def normalise_tools(tools: Sequence[Any] | None) -> list[Tool]:
    """Tool schemas in normal form, from OpenAI's, Anthropic's or bare ones. ValueError names the tool."""
    if not isinstance(tools, list | tuple | None):
        raise ValueError(f"tools must be a list, not {type(tools).__name__}")
    normal = []
    for number, raw in enumerate(tools or (), 1):
        try:
            normal.append(_tool(as_dict(decode(raw, "its schema"))))
        except ValueError as error:
            raise ValueError(f"tool {number}: {error}") from None
    return normal


def result_text(content: Any) -> str:
    """A tool's result as text, from text, content parts or data."""
    is_data = isinstance(content, bool | dict | list) and not _is_parts(content)
    return to_json(content) if is_data else text_in(content)


def as_dict(value: Any) -> dict[str, Any]:
    if hasattr(value, "model_dump"):  # an object of the openai or anthropic package
        value = value.model_dump()
    if not isinstance(value, dict):
        raise ValueError(f"expected an object, found {type(value).__name__}")
    return value


def shown(name: Any) -> str:
    """A name from the input, quoted for an error. What does not look like a name may be a secret."""
    return repr(name) if name is None or (isinstance(name, str) and _NAME.fullmatch(name)) else "(not shown)"


def decode(value: Any, what: str) -> Any:
    """Logs hold many values either as they are or as JSON text."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{what} is not valid JSON ({error})") from None


def decode_each(text: str, what: str) -> list[Any]:
    """JSON values that follow one another with only spaces between them."""
    values = []
    while text := text.lstrip():
        try:
            value, end = json.JSONDecoder().raw_decode(text)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{what} is not valid JSON ({error})") from None
        values.append(value)
        text = text[end:]
    return values


def _message(raw: dict[str, Any]) -> Message:
    role = str(raw.get("role")).strip().lower()
    if (role := _OTHER_ROLES.get(role, role)) not in _ROLES:
        raise ValueError(f"its role is {shown(raw.get('role'))}, not system, user, assistant or tool")
    content = raw.get("content")
    if role == "tool":
        return {"role": role, "tool_call_id": "", "content": result_text(content)}
    message: Message = {"role": role, "content": text_in(content) or text_in(raw.get("refusal"))}
    calls = decode(raw.get("tool_calls") or raw.get("function_call") or [], "tool_calls")
    if calls and role != "assistant":
        raise ValueError(f"a {role} turn holds a tool call")
    if calls:
        message["tool_calls"] = [_call(call) for call in (calls if isinstance(calls, list) else [calls])]
    reasoning = raw.get("reasoning_content") or raw.get("reasoning")
    if role == "assistant" and reasoning and isinstance(reasoning, str):
        message["reasoning_content"] = reasoning
    return message


def _is_parts(content: Any) -> bool:
    """Tells a list of content parts from a result that happens to be a list."""
    first = content[0] if isinstance(content, list) and content else None
    if not isinstance(first, dict):
        return False
    if first.get("type") in _IMAGE_PARTS:
        return bool(first.keys() & {"source", "image_url", "data"})
    return first.get("type") in _TEXT_PARTS and "text" in first


def text_in(content: Any) -> str:
    """The text of a turn's content. A part that is not text, such as an image, raises ValueError."""
    if isinstance(content, str | None):
        return content or ""
    if isinstance(content, list):
        return "\n".join(map(text_in, content))
    if not isinstance(content, dict):
        return str(content)
    kind = content.get("type")
    if kind not in (*_TEXT_PARTS, None) or not content.keys() & {"text", "refusal"}:
        raise ValueError(f"it holds a part of type {shown(kind)}, and only text can be read")
    return text_in(content.get("text", content.get("refusal")))


def _call(raw: Any) -> ToolCall:
    raw = as_dict(raw)
    function = as_dict(raw.get("function") or raw)
    name = function.get("name")
    if not name or not isinstance(name, str):
        raise ValueError("a call has no name")
    given = next((function[key] for key in ("arguments", "args", "parameters") if key in function), None)
    if given is None and function.keys() - {"name", "id", "type", "index", "arguments", "args", "parameters"}:
        raise ValueError(f"the call to {name} has nothing under 'arguments'")
    what = f"the argument text of the call to {name}"
    arguments = decode(given if str(given).strip() else None, what)
    if isinstance(arguments, str):  # encoded twice
        given = arguments
        arguments = decode(given, what)
    if not isinstance(arguments, dict | None):
        raise ValueError(f"the arguments of the call to {name} are not an object")
    text = given if arguments and isinstance(given, str) else to_json(arguments or {})
    return {"id": _id(raw.get("id")), "type": "function", "function": {"name": name, "arguments": text}}


def _id(value: Any) -> str:
    return "" if value is None else str(value)


def _take_call(waiting: dict[int, ToolCall], result: dict[str, Any]) -> int:
    """Removes the call that a result answers, and returns its position.

    Logs reuse and omit ids, so the tool's name and then the order decide ties.
    """
    if not waiting:
        raise ValueError("a tool result follows no call that is waiting for one")
    call_id, name = _id(result.get("tool_call_id")), result.get("name")

    def likeness(position: int) -> tuple[bool, bool]:
        return waiting[position]["id"] == call_id, name in (None, waiting[position]["function"]["name"])

    first = next(iter(waiting))  # Results mostly come in order, and a turn may hold thousands of calls.
    position = first if all(likeness(first)) else max(waiting, key=likeness)
    del waiting[position]
    return position


def _tool(raw: dict[str, Any]) -> Tool:
    wrapped = isinstance(raw.get("function"), dict)
    source = raw["function"] if wrapped else raw
    name = source.get("name")
    if not name or not isinstance(name, str):
        raise ValueError("it has no name")
    given = source.get("parameters") or source.get("input_schema") or source.get("inputSchema") or {}
    if not given and (misplaced := [key for key in _NOT_PARAMETERS if source.get(key)]):
        raise ValueError(f"the schema of {name} is under {misplaced[0]!r}, not 'parameters'")
    parameters = as_dict(decode(given, f"the schema of {name}"))
    if not isinstance(parameters.get("type", ""), str) or _lists_parameters(parameters):
        required = {"required": source["required"]} if source.get("required") else {}
        parameters = {"type": "object", "properties": parameters} | required
    parameters = _schema(parameters)
    parameters.setdefault("type", "object")
    parameters.setdefault("properties", {})
    kept = {key: value for key, value in source.items() if value is not None} if wrapped else {}
    function = kept | {
        "name": name,
        "description": text_in(source.get("description")),
        "parameters": parameters,
    }
    # Templates print a tool as it is, so its two keys keep their order.
    order = [key for key in raw if wrapped and "type" in raw and key in ("type", "function")]
    return cast(Tool, dict.fromkeys(order) | {"type": "function", "function": function})


def _lists_parameters(parameters: dict[str, Any]) -> bool:
    """Whether this is a bare map from name to schema, as xLAM and Seal-Tools write it."""
    is_schema = "properties" in parameters or any(key.startswith("$") for key in parameters)
    return bool(parameters) and not is_schema and all(isinstance(v, dict) for v in parameters.values())


def _schema(schema: Any) -> Any:
    """Renames Python's and Java's types to JSON Schema's. `any`, or an unknown type, constrains nothing."""
    if isinstance(schema, list):
        return [_schema(entry) for entry in schema]
    if not isinstance(schema, dict):
        return schema
    normal: dict[str, Any] = {}
    for key, value in schema.items():
        if key == "type":
            names = [_type(name) for name in (value if isinstance(value, list) else [value])]
            if all(names):
                normal[key] = names if isinstance(value, list) else names[0]
        elif key in ("properties", "patternProperties", "$defs", "definitions"):
            normal[key] = {name: _schema(entry) for name, entry in as_dict(value or {}).items()}
        elif key in ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf", "not"):
            normal[key] = _schema(value)
        elif key == "required" and isinstance(value, list) and not all(isinstance(n, str) for n in value):
            raise ValueError("'required' must list names")
        elif key != "required" or isinstance(value, list):  # a flag on a property is not JSON Schema
            normal[key] = value
    flagged = [
        name
        for name, entry in (schema.get("properties") or {}).items()
        if isinstance(entry, dict) and entry.get("required") is True
    ]
    if flagged:
        normal.setdefault("required", flagged)
    return normal


def _type(name: Any) -> str | None:
    return _TYPES.get(re.split(r"[\[,<]", str(name))[0].strip().lower())  # "List[int]", "str, optional"
