"""Anthropic's Messages API, which keeps calls, results and thoughts among a turn's text."""

import re

from hlt.logs.layouts import NOTHING, CallPart, Json, Part, ResultPart, Thought, needed

_BUILT_IN_BLOCK = re.compile(r"\w+_tool_(?:use|result)|container_upload|compaction|redacted_thinking")
_BUILT_IN_TOOL = re.compile(r"(\w+)_\d{8}")
_RUN_BY_THE_CLIENT = ("bash", "computer", "memory", "text_editor")


def read_part(part: Json) -> Part | None:
    kind = str(part.get("type"))
    if kind == "tool_use" and "tool_type" in part:  # This is how Inspect logs the use of a built-in tool.
        return NOTHING
    if kind == "tool_use":
        return CallPart(part.get("id"), part.get("name"), needed(part, "input"))
    if kind == "tool_result":
        return ResultPart(part.get("tool_use_id"), None, part.get("content"), part.get("is_error") is True)
    if kind == "thinking":
        return Thought(str(part.get("thinking") or ""))
    return NOTHING if _BUILT_IN_BLOCK.fullmatch(kind) else None


def read_tool(entry: Json) -> list[Json] | None:
    """A built-in tool has a dated type and no schema. Those that the client runs are called like any other."""
    if not (built_in := _BUILT_IN_TOOL.fullmatch(str(entry.get("type")))):
        return None
    if built_in[1] not in _RUN_BY_THE_CLIENT:
        return []
    return [{"name": entry.get("name"), "parameters": {"type": "object", "additionalProperties": True}}]
