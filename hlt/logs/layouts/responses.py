"""OpenAI's Responses API, in which calls and results are items of their own."""

import json
import re
from typing import Any

from hlt.logs.layouts import HIDDEN, NOTHING, CallPart, Json, Log, Part, find, needed
from hlt.logs.runs import history_of, reply_of

# The provider's own tools, and reasoning, of which a log has only a summary or a cipher.
_BUILT_IN = re.compile(r"\w+_(?:call|output)|mcp_\w+|item_reference|compaction|reasoning")


def read_record(record: Json, log: Log) -> list[Json] | None:
    """A request may leave its history with the provider. It is then put together from the earlier records."""
    previous, own = record.get("previous_response_id"), find(record, "response.id", "id")
    if not previous and not (isinstance(own, str) and record.get("input") and reply_of(record)):
        return None
    previous = ascii(previous) if previous else ""
    log.scratch.execute("CREATE TABLE IF NOT EXISTS responses (id PRIMARY KEY, previous, turns)")
    earlier, turns = _turns_up_to(previous, log), history_of(record)
    row = (ascii(own), previous, json.dumps(turns + reply_of(record)))
    log.scratch.execute("INSERT OR IGNORE INTO responses VALUES (?, ?, ?)", row)
    return [record | {"messages": earlier + turns}] if previous else None


def _turns_up_to(response: str, log: Log) -> list[Any]:
    pieces = []
    while response:
        row = log.scratch.execute("SELECT previous, turns FROM responses WHERE id = ?", [response]).fetchone()
        if row is None:
            raise ValueError("its history is behind 'previous_response_id', not earlier in the log")
        response = row[0]
        pieces.append(json.loads(row[1]))
    return [turn for piece in reversed(pieces) for turn in piece]


def read_turn(turn: Json) -> Json | None:
    kind = turn.get("type")
    if kind == "function_call":
        return {"role": "assistant", "tool_calls": [turn | {"id": turn.get("call_id")}], "continues": True}
    if kind == "function_call_output":
        return turn | {"role": "tool", "tool_call_id": turn.get("call_id"), "content": needed(turn, "output")}
    return HIDDEN if kind and not turn.get("role") and _BUILT_IN.fullmatch(str(kind)) else None


def read_part(part: Json) -> Part | None:
    """LangChain keeps a response's items as the content of one turn."""
    if part.get("type") == "function_call":
        return CallPart(part.get("call_id"), part.get("name"), part.get("arguments"))
    return NOTHING if _BUILT_IN.fullmatch(str(part.get("type"))) else None


def read_tool(entry: Json) -> list[Json] | None:
    if entry.get("type") == "namespace":
        return needed(entry, "tools")
    has_schema = entry.keys() & {"function", "parameters", "input_schema", "inputSchema"}
    is_built_in = entry.get("type") == "custom" or (
        entry.get("type") not in ("function", None) and "name" not in entry
    )
    return [] if is_built_in and not has_schema else None
