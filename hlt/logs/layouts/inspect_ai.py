"""The samples of an Inspect evaluation log. The tools are in the events that asked the model."""

from typing import Any

from hlt.logs.layouts import Json, Log, find

_ATTACHMENT = "attachment://"


def read_record(record: Json, log: Log) -> list[Json] | None:
    if not record.keys() >= {"epoch", "target", "messages"}:
        return None
    requests = [event for event in record.get("events") or () if event.get("event") == "model"]
    tools = {tool["name"]: tool for request in requests for tool in request.get("tools") or ()}
    for tool in tools.values():  # Inspect adds this to every schema, and `fits` takes it for granted.
        if find(tool, "parameters.additionalProperties") is False:
            del tool["parameters"]["additionalProperties"]
    # Only the grades "correct" and "incorrect" say how a run went. A number may measure anything.
    grades = [score.get("value") for score in (record.get("scores") or {}).values()]
    success = False if "I" in grades else "C" in grades or None
    plain = {"messages": record["messages"], "tools": list(tools.values()) or record.get("tools")}
    about_run = {"success": success, "task_id": record.get("id")}  # Each epoch repeats the task.
    return [_with_attachments(plain, record.get("attachments") or {}) | about_run]


def _with_attachments(value: Any, attachments: dict[str, str]) -> Any:
    """Inspect stores a long text once, and refers to it elsewhere."""
    if isinstance(value, dict):
        return {key: _with_attachments(inner, attachments) for key, inner in value.items()}
    if isinstance(value, list):
        return [_with_attachments(inner, attachments) for inner in value]
    is_attached = isinstance(value, str) and value.startswith(_ATTACHMENT)
    return attachments.get(value.removeprefix(_ATTACHMENT), value) if is_attached else value


def read_turn(turn: Json) -> Json | None:
    """A call has its tool's name under `function`."""
    if not turn.get("tool_calls") or not isinstance(find(turn, "tool_calls.0.function"), str):
        return None
    calls = [call | {"name": call["function"], "function": None} for call in turn["tool_calls"]]
    return turn | {"tool_calls": calls}
