"""Vercel's AI SDK, versions 4 to 6: model messages, and UI messages, of which one holds many steps."""

import re
from typing import Any

from hlt.logs.layouts import Json, Log, find
from hlt.logs.providers import CallPart, ResultPart, Thought, read_part

_UNSEEN = r"step-start|data-.+|source(?:-.+)?|redacted-reasoning|tool-approval-(?:request|response)"
_OWN = re.compile(rf"{_UNSEEN}|tool-.+|dynamic-tool")


def read_record(record: Json, log: Log) -> list[Json] | None:
    """An app saves the whole chat again after each reply."""
    is_chat = record.get("id") and find(record, "messages.0.id") and find(record, "messages.1.parts.0.type")
    return [{"chat_id": record["id"]} | record] if is_chat else None


def read_turn(turn: Json) -> list[Json] | None:
    parts: Any = turn.get("parts") or turn.get("content")
    is_own = isinstance(parts, list) and any(_OWN.fullmatch(str(find(part, "type"))) for part in parts)
    if turn.get("toolInvocations") and "tool-invocation" not in str(parts):  # The reply follows its calls.
        calls = [{"toolInvocation": call} for call in turn["toolInvocations"]]
        parts = [*calls, {"text": turn.get("content")}]
    elif not is_own or (turn.get("role") == "tool" and not str(find(parts, "0.type")).startswith("tool-")):
        return None
    turns = []
    for step in _steps(parts):
        said = [part for part in step if not isinstance(part, ResultPart)]
        if not all(isinstance(part, Thought) for part in said):
            turns.append({"role": turn.get("role"), "content": said})
        turns += [{"role": "tool", "content": [part]} for part in step if isinstance(part, ResultPart)]
    return turns


def _steps(parts: list[Json]) -> list[list[Any]]:
    """What each request to the model gave, with its results. Not every version marks where a step starts."""
    providers = {part.get("toolCallId") for part in parts if part.get("providerExecuted")} - {None}
    steps: list[list[Any]] = [[]]
    number = None
    for part in parts:
        use = part.get("toolInvocation") or part
        if part.get("type") == "step-start" or use.get("step", number) != number:
            steps.append([])
            number = use.get("step")
        if re.fullmatch(_UNSEEN, str(part.get("type"))) or use.get("toolCallId") in providers:
            continue
        if "toolCallId" in use:
            steps[-1] += _call_and_result(use)
        elif part.get("text", True):
            if steps[-1] and isinstance(steps[-1][-1], ResultPart):
                steps.append([])
            steps[-1].append(read_part(part))
    return steps


def _call_and_result(use: Json) -> list[Any]:
    state = use.get("state") or use.get("type")
    call_id, name = use["toolCallId"], use.get("toolName") or use["type"].removeprefix("tool-")
    if state == "tool-result" and "output" in use:
        kind, said = use["output"]["type"], find(use, "output.value", "output.reason")
        return [ResultPart(call_id, name, said, kind.startswith("error") or kind == "execution-denied")]
    if state == "tool-result":
        return [ResultPart(call_id, name, use.get("result"), use.get("isError") is True)]
    call = CallPart(call_id, name, find(use, "input", "args", "rawInput"))
    if state in ("result", "output-available"):
        return [call, ResultPart(call_id, name, find(use, "output", "result"))]
    if state in ("output-error", "output-denied") or find(use, "approval.approved") is False:
        return [call, ResultPart(call_id, name, find(use, "errorText", "approval.reason"), failed=True)]
    return [] if state in ("partial-call", "input-streaming") else [call]
