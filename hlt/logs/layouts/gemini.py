"""Gemini's `generateContent`, in the REST API's camelCase or the Python SDK's snake_case."""

import re
from typing import Any

from hlt.logs.layouts import NOTHING, CallPart, Json, Log, Part, ResultPart, Thought, find
from hlt.logs.runs import as_turns

_WRAPPERS = ({"result"}, {"output"}, {"content"}, {"name", "content"})  # A response must be an object.
_BUILT_IN_PARTS = {"executableCode", "codeExecutionResult", "toolCall", "toolResponse", "thoughtSignature"}
_BUILT_IN_TOOL = re.compile(
    r"google[A-Z]\w+|\w+Search|codeExecution|urlContext|retrieval|computerUse|mcpServers"
)


def read_record(record: Json, log: Log) -> list[Json] | None:
    if record.get("contents") is None:
        return None
    config = record.get("config")
    request = _camel_cased(config if isinstance(config, dict) else {}) | _camel_cased(record)
    contents = request["contents"]
    # When the SDK has run the functions itself, only its response holds those turns.
    whole = find(
        record, "response.automatic_function_calling_history", "response.automaticFunctionCallingHistory"
    )
    turns = whole or as_turns([contents] if isinstance(contents, dict) else contents, "user")
    turns = [{"role": "user", "content": turn} if isinstance(turn, str) else turn for turn in turns]
    policy = find(request, "systemInstruction.parts", "systemInstruction")
    return [record | {"messages": turns, "system": policy, "tools": request.get("tools")}]


def read_reply(response: Json) -> list[Any] | None:
    content = find(response, "candidates.0.content")
    return [content | {"role": "model"}] if find(content, "parts") else None


def read_turn(turn: Json) -> Json | None:
    """OpenTelemetry's turns have `parts` too, and so have Pydantic AI's, which have a `kind`."""
    if (parts := turn.get("parts")) is None or turn.get("content") or "kind" in turn:
        return None
    return turn | {
        "role": turn.get("role") or "user",
        "content": parts if isinstance(parts, list) else [parts],
    }


def read_part(part: Json) -> Part | None:
    if part.get("type"):
        return None
    part = _camel_cased(part)
    if call := part.get("functionCall"):
        return CallPart(call.get("id"), call.get("name"), call.get("args"))
    if result := part.get("functionResponse"):
        response = result.get("response")
        if isinstance(response, dict) and set(response) in _WRAPPERS:
            response = find(response, "result", "output", "content")
        return ResultPart(
            result.get("id"), result.get("name"), response, bool(find(result, "response.error"))
        )
    if part.get("thought"):
        return Thought(str(part.get("text", "")))
    return NOTHING if part.keys() & _BUILT_IN_PARTS and not part.get("text") else None


def read_tool(entry: Json) -> list[Json] | None:
    entry = _camel_cased(entry)
    if "functionDeclarations" not in entry:
        return [] if entry and all(map(_BUILT_IN_TOOL.fullmatch, entry)) else None
    return [
        function | {"parameters": function.get("parametersJsonSchema") or _schema(function.get("parameters"))}
        for function in map(_camel_cased, entry["functionDeclarations"])
    ]


def _schema(schema: Any) -> Any:
    """Respells the keywords, such as `any_of`, and leaves the names of properties alone."""
    if isinstance(schema, list):
        return list(map(_schema, schema))
    if not isinstance(schema, dict):
        return schema
    schema = _camel_cased(schema)
    schema.pop("propertyOrdering", None)
    if isinstance(schema.get("properties"), dict):
        schema["properties"] = {name: _schema(inner) for name, inner in schema["properties"].items()}
    return schema | {key: _schema(schema[key]) for key in ("items", "anyOf") if key in schema}


def _camel_cased(value: Json) -> Json:
    """Also drops the fields that the SDK writes as null."""
    return {
        re.sub(r"_(.?)", lambda found: found[1].upper(), key) if "_" in key else key: inner
        for key, inner in value.items()
        if inner is not None
    }
