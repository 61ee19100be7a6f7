"""Gemini CLI's sessions: one object, or lines that change one. A later line replaces the message with its `id`."""

import re
from typing import Any

from hlt.logs.layouts import Json, Log, find

_NOT_SAID = re.compile(r"\s*(?:<(?:session|hook)_context>|/[a-z]+(?:\s|$))")


def claim_line(line: Json) -> str | None:
    return __name__ if line.keys() >= {"sessionId", "projectHash"} and "messages" not in line else None


def read_record(record: Json, log: Log) -> list[Json] | None:
    if record.keys() >= {"sessionId", "projectHash", "messages"}:
        return [record | {"messages": _turns(list(enumerate(record["messages"])))}]
    if record.get("lines_of") != __name__:
        return None
    windows: list[tuple[Any, dict[Any, tuple[int, Json]]]] = []  # Each has its session, and messages by id.
    for at, line in enumerate(record["lines"]):
        if claim_line(line):
            windows.append((line["sessionId"], {}))
        session, known = windows[-1]
        if "id" in line:
            known[line["id"]] = at, line
        elif "$rewindTo" in line:
            while line["$rewindTo"] in known:
                known.popitem()
        elif (rewritten := find(line, "$set.messages")) is not None:
            kept = {one["id"]: known.get(one["id"], (at, one)) for one in rewritten}
            # Where the history was compressed, what went before stays as a conversation of its own.
            if not any(known[lost][1].get("type") == "gemini" for lost in known.keys() - kept.keys()):
                windows.pop()
            windows.append((session, kept))
    records = [{"messages": _turns(list(known.values())), "session_id": name} for name, known in windows]
    return [found for found in records if found["messages"]]


def _turns(messages: list[tuple[int, Json]]) -> list[Json]:
    """A result may stand both in its call and in the user's next message."""
    turns: list[Json] = []
    answered: set[Any] = set()
    for at, message in messages:
        parts, calls = _parts(message.get("content")), message.get("toolCalls") or []
        if message.get("type") == "gemini":
            made = [{key: call.get(key) for key in ("id", "name", "args")} for call in calls]
            said = [{"role": "assistant", "content": parts, "tool_calls": made, "continues": True}]
            results = [result for call in calls for result in _result(call)]
            answered = {result["tool_call_id"] for result in results}
            turns += [turn | {"logged_at": at} for turn in (said + results if parts or calls else ())]
        elif message.get("type") == "user":
            parts = [part for part in parts if (find(part, "functionResponse.id") or "") not in answered]
            if parts and not _NOT_SAID.match(find(parts, "0.text") or ""):
                turns.append({"role": "user", "content": parts, "logged_at": at})
    return turns


def _parts(content: Any) -> list[Json]:
    listed = content if isinstance(content, list) else [content]
    return [{"text": part} if isinstance(part, str) else part for part in listed if part]


def _result(call: Json) -> list[Json]:
    """After old results were masked, a call holds those of its whole turn."""
    parts, failed = _parts(call.get("result")), call.get("status") in ("error", "cancelled")
    own = [part for part in parts if find(part, "functionResponse.id") == call.get("id")][:1] or parts
    content = own if find(own, "0.functionResponse") else [part | {"type": "text"} for part in own] or None
    result = {"role": "tool", "tool_call_id": call.get("id"), "content": content, "is_error": failed}
    return [result] if own or failed else []
