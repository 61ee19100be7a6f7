"""Pydantic AI's requests and responses, from `all_messages_json`."""

from typing import Any

from hlt.logs.layouts import Json, Log, find
from hlt.logs.providers import CallPart, ResultPart, Thought

_ROLES = {"system-prompt": "system", "user-prompt": "user", "retry-prompt": "user", "retry-feedback": "user"}


def read_record(record: Json, log: Log) -> list[Json] | None:
    if find(record, "messages.0.parts.0.part_kind") is None:
        return None
    policies = [find(turn, "instructions") for turn in reversed(record["messages"])]
    session = find(record, "messages.0.conversation_id")
    return [{"system": next(filter(None, policies), None), "conversation_id": session} | record]


def read_turn(turn: Json) -> list[Json] | None:
    if turn.get("kind") not in ("request", "response") or "parts" not in turn:
        return None
    if turn["kind"] == "response":
        said = [known for part in turn["parts"] if (known := _said(part))]
        return [{"role": "assistant", "content": said}] if said else []
    results, others = [], []
    for part in turn["parts"]:
        kind = part["part_kind"]
        if kind in ("tool-return", "retry-prompt") and part.get("tool_name"):
            failed = kind == "retry-prompt" or part.get("outcome", "success") != "success"
            results.append(ResultPart(part.get("tool_call_id"), part["tool_name"], part["content"], failed))
        elif kind in _ROLES:
            words = _words(part["content"]) if kind == "user-prompt" else str(part["content"])
            others.append({"role": _ROLES[kind], "content": words})
    return [{"role": "tool", "content": [result]} for result in results] + others


def _said(part: Json) -> Any:
    match part["part_kind"]:
        case "text":
            return part["content"]
        case "thinking":
            return Thought(part["content"])
        case "tool-call":
            return CallPart(part.get("tool_call_id"), part["tool_name"], part.get("args"))
        case "file" | "speech":
            return {"type": part["part_kind"]}
    return None  # Such as the use of a tool that the provider runs.


def _words(content: Any) -> Any:
    if isinstance(content, list):
        return [_words(entry) for entry in content if find(entry, "kind") != "cache-point"]
    return content.get("content") or {"type": content.get("kind")} if isinstance(content, dict) else content
