"""Hermes's tags, which Qwen uses too: `<tools>`, `<tool_call>` and `<tool_response>` in the turns' text."""

import ast
import contextlib
import itertools
import json
import re
from typing import Any

from hlt.chat.normalise import decode_each
from hlt.logs.layouts import HIDDEN, Json, Log, find
from hlt.logs.providers import ResultPart
from hlt.logs.runs import history_of, reply_of

_TOOLS_BEGIN = re.compile(r"<tools>\s*(?=[\[{])")  # The instructions before them name the tags too.
_QWEN_BEFORE, _QWEN_AFTER = "# Tools\n\nYou may call one or more functions", "</tool_call>"
_RESULT_ROLES = ("tool", "function", "observation", "ipython", "tool_response")
_RESULT_KEYS = {"name", "content", "id", "tool_call_id"}


def read_record(record: Json, log: Log) -> list[Json] | None:
    if not find(record, "messages", "conversations", "conversation"):
        return None
    history, reply = history_of(record), reply_of(record)
    turns, policy = history + reply, record.get("system")
    if not any("<tool" in _text(turn) for turn in turns) and "<tools>" not in str(policy):
        return None
    tools = None
    if isinstance(policy, str):
        policy, tools = _split_policy(policy)
    elif _role(turns[0]) == "system" and (split := _split_policy(_text(turns[0])))[1] is not None:
        turns[0], tools = {"role": "system", "content": split[0]} if split[0] else HIDDEN, split[1]
    answered = [*map(_is_result, turns[1:]), False]
    # A tag that no result follows was printed, not run. The last turn has had no chance of a result.
    ran_tags = any(map(_has_tagged_call, itertools.compress(turns, answered)))
    answered[-1] = tools is not None or "from" in turns[-1] or ran_tags
    turns = [_turn(turn, was_run) for turn, was_run in zip(turns, answered, strict=True)]
    own = {"messages": turns[: len(history)], "response": turns[len(history) :], "system": policy}
    return [record | own | ({"tools": tools} if tools and not record.get("tools") else {})]


def _split_policy(text: str) -> tuple[str, list[Any] | None]:
    """A system prompt's own words, and the tools that it lists."""
    if not (begin := _TOOLS_BEGIN.search(text)):
        return text, None
    before, (listed, _, after) = text[: begin.start()], text[begin.end() :].partition("</tools>")
    try:
        tools = _literal(listed)
        tools = tools if isinstance(tools, list) else decode_each(listed, "a schema")
    except ValueError:
        return text, None
    if _QWEN_BEFORE in before and _QWEN_AFTER in after:  # The chat template wrote these, and will again.
        before, after = before.partition(_QWEN_BEFORE)[0], after.rpartition(_QWEN_AFTER)[2]
    return f"{before.rstrip()}\n{after.lstrip()}".strip(), tools


def _turn(turn: Any, was_run: bool) -> Any:
    if _has_tagged_call(turn) and was_run:
        words, calls = _split(_text(turn), "tool_call")
        return turn | {"role": "assistant", "content": words, "tool_calls": list(map(_literal, calls))}
    if _text(turn).lstrip().startswith("<tool_response>") and _is_result(turn):
        words, results = _split(_text(turn), "tool_response")
        parts = [*map(_result, results), *([words] if words and _role(turn) not in _RESULT_ROLES else [])]
        return turn | {"role": "user" if words else "tool", "content": parts}
    return turn


def _result(text: str) -> ResultPart:
    value = _literal(text)
    if isinstance(value, dict) and {"content"} < value.keys() <= _RESULT_KEYS:
        return ResultPart(find(value, "tool_call_id", "id"), value.get("name"), value["content"])
    return ResultPart(None, None, text)


def _split(text: str, tag: str) -> tuple[str, list[str]]:
    """The text outside the tags, and that inside each pair."""
    first, *pieces = text.split(f"<{tag}>")
    pairs = [piece.partition(f"</{tag}>") for piece in pieces]
    outside = [first.strip(), *(after.strip() for _, _, after in pairs)]
    return "\n".join(filter(None, outside)), [inside.strip() for inside, _, _ in pairs]


def _literal(text: str) -> Any:
    """Hermes's data holds both JSON and Python's spelling of it, at times between escaped line breaks."""
    text = text.strip().removeprefix("\\n").removesuffix("\\n")
    for parse in (json.loads, lambda text: json.loads(json.dumps(ast.literal_eval(text)))):
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(text)
    return text


def _has_tagged_call(turn: Any) -> bool:
    return "<tool_call>" in _text(turn) and _role(turn) in ("assistant", "gpt") and not turn.get("tool_calls")


def _is_result(turn: Any) -> bool:
    is_tagged = _role(turn) in ("user", "human") and _text(turn).lstrip().startswith("<tool_response>")
    return is_tagged or _role(turn) in _RESULT_ROLES


def _role(turn: Any) -> Any:
    return find(turn, "role", "from")


def _text(turn: Any) -> str:
    text = (turn.get("content") or turn.get("value")) if isinstance(turn, dict) else None
    return text if isinstance(text, str) else ""
