"""Gemini's `generateContent`, in the REST API's camelCase or the Python SDK's snake_case."""

from hlt.logs.layouts import Json, Log, find
from hlt.logs.providers import camel_cased
from hlt.logs.runs import as_turns


def read_record(record: Json, log: Log) -> list[Json] | None:
    if record.get("contents") is None:
        return None
    config = record.get("config")
    request = camel_cased(config if isinstance(config, dict) else {}) | camel_cased(record)
    contents = request["contents"]
    # When the SDK has run the functions itself, only its response holds those turns.
    response = record.get("response")
    whole = find(response, "automatic_function_calling_history", "automaticFunctionCallingHistory")
    turns = whole or as_turns([contents] if isinstance(contents, dict) else contents, "user")
    turns = [{"role": "user", "content": turn} if isinstance(turn, str) else turn for turn in turns]
    policy = find(request, "systemInstruction.parts", "systemInstruction")
    return [record | {"messages": turns, "system": policy, "tools": request.get("tools")}]


def read_turn(turn: Json) -> Json | None:
    """OpenTelemetry's turns have `parts` too, and so have Pydantic AI's, which have a `kind`."""
    if (parts := turn.get("parts")) is None or turn.get("content") or "kind" in turn:
        return None
    content = parts if isinstance(parts, list) else [parts]
    return turn | {"role": turn.get("role") or "user", "content": content}
