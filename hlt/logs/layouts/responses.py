"""OpenAI's Responses API, in which calls and results are items of their own, and history may stay with OpenAI."""

import itertools
import re
from typing import Any

from hlt.logs.layouts import HIDDEN, Json, Log, find, needed
from hlt.logs.runs import history_of, reply_of

# The provider's own tools, and reasoning, of which a log has only a summary or a cipher.
_BUILT_IN = re.compile(r"\w+_(?:call|output)|mcp_\w+|compaction|reasoning")
# The built-in tools that the client runs, and where a call of each has its arguments.
_LOCAL = {"custom_tool": "input", "shell": "action", "local_shell": "action", "apply_patch": "operation"}
_SAYINGS = {"content", "text", "message", "value", "parts", "arguments", "args", "input", "tool_calls"}
_WAITING = itertools.count()


def read_record(record: Json, log: Log) -> list[Json] | None:
    """A request that leaves its history with the provider waits as a piece until the whole log has been seen."""
    if "waits_as" in record:
        return [] if ("continued", record["waits_as"]) in log.shelf else [_completed(record, log)]
    previous, own = record.get("previous_response_id"), find(record, "response.id", "id")
    conversation = find(record, "conversation.id", "conversation", "response.conversation.id")
    if record.get("messages") or isinstance(conversation, list) or not (previous or record.get("input")):
        return None
    history = history_of(record)
    reply = [item | {"offered_tools": record.get("tools")} for item in reply_of(record)]
    for item in reply:
        if isinstance(item.get("id"), str):
            log.shelf["item", item["id"]] = item
    if isinstance(own, str) and reply:
        log.shelf["response", own] = previous, history + reply
    if previous:
        log.shelf["continued", previous] = True
    elif isinstance(conversation, str):
        if not reply:
            raise ValueError("its history is behind 'conversation', and its response was not logged")
        time = find(record, "response.created_at", "created_at")
        piece = {"piece_of": conversation, "conversation_id": conversation, "time": time, "waits_as": ""}
        return [record | piece | {"messages": history + reply, "response": [], "output": None}]
    elif not any(find(item, "type") == "item_reference" for item in history):
        return [_completed(record | {"messages": history}, log)]
    return [record | {"messages": history, "piece_of": f"response/{next(_WAITING)}", "waits_as": str(own)}]


def _completed(record: Json, log: Log) -> Json:
    """The record with its whole history, and with the tools that items have loaded."""
    pieces, previous = {None: record["messages"]}, record.get("previous_response_id")
    while previous and previous not in pieces:
        if ("response", previous) not in log.shelf:
            raise ValueError("its history is behind a 'previous_response_id' that is not in the log")
        earlier, pieces[previous] = log.shelf["response", previous]
        previous = earlier
    turns, loaded = [], list[Json]()
    for item in (_referred(item, log) for piece in reversed(pieces.values()) for item in piece):
        loaded += _loaded_by(item)
        has_own = loaded and find(item, "offered_tools") is not None
        turns.append(item | {"offered_tools": item["offered_tools"] + loaded} if has_own else item)
    loaded += [tool for item in reply_of(record) for tool in _loaded_by(item)]
    tools = {"tools": [*(record.get("tools") or ()), *loaded]} if loaded else {}
    return record | {"messages": turns} | tools


def _referred(item: Any, log: Log) -> Any:
    if find(item, "type") != "item_reference":
        return item
    if ("item", item.get("id")) in log.shelf:
        return log.shelf["item", item["id"]]
    if str(item.get("id")).startswith("rs_"):  # Reasoning is left out in any case.
        return HIDDEN
    raise ValueError("its history is behind an 'item_reference' that is not in the log")


def _loaded_by(item: Any) -> list[Json]:
    is_loading = find(item, "type") in ("tool_search_output", "additional_tools")
    return item.get("tools") or [] if is_loading else []


def read_turn(turn: Json) -> Json | None:
    if not (kind := str(turn.get("type") or "")):
        return None
    tool, call_id = kind.partition("_call")[0], find(turn, "call_id", "id")
    if kind.endswith("_call_output") and (tool == "function" or tool in _LOCAL):
        output = needed(turn, "output") if tool == "function" else turn.get("output")
        return turn | {"role": "tool", "tool_call_id": call_id, "content": output}
    if kind == "function_call":
        return {"role": "assistant", "tool_calls": [turn | {"id": turn.get("call_id")}], "continues": True}
    if tool in _LOCAL:
        given = needed(turn, _LOCAL[tool])
        arguments = given if isinstance(given, dict) else {"input": given}
        call = {"id": call_id, "name": turn.get("name", tool), "arguments": arguments}
        return {"role": "assistant", "tool_calls": [call], "continues": True}
    # New kinds of item keep coming. One that says nothing and calls nothing can be left out unseen.
    is_silent = not turn.keys() & _SAYINGS and (kind == "additional_tools" or not turn.get("role"))
    return HIDDEN if is_silent or (not turn.get("role") and _BUILT_IN.fullmatch(kind)) else None
