"""Turns of any layout as messages in normal form. Each turn is known by its own keys, so a log may mix them."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Iterator
from typing import Any

from hlt.chat.messages import Message, calls_of
from hlt.chat.normalise import BadMessage, as_dict, decode, normalise_indexed, shown, text_in
from hlt.logs.layouts import HIDDEN, Json, ask, decoded, find
from hlt.logs.marks import has_failed, is_masked
from hlt.logs.providers import CallPart, ResultPart, Thought, read_part
from hlt.logs.records import MOST_LEVELS, TOO_DEEP, check_depth
from hlt.logs.tools import Toolset, read_tools

FAULTS = (ValueError, AttributeError, LookupError, TypeError, RecursionError)

_ROLES = {"human": "user", "ai": "assistant", "gpt": "assistant", "model": "assistant"}
_RESULT_ROLES = ("tool", "function", "ipython")
_SAYINGS = {"content", "tool_calls", "function_call", "refusal"}


@dataclasses.dataclass(frozen=True)
class Turn:
    message: Message
    position: int  # The index of the logged turn that it came from.
    failed: bool = False  # Whether it is a result that the log marks as a failure.
    masked: bool = False  # Whether the log marks it as not to be trained on.
    offered: Toolset | None = None  # The tools of the request that it answered, where the log says.

    @functools.cached_property
    def digest(self) -> int:
        """It leaves out what a client may change between requests: call ids, spacing, the words beside a call."""
        calls = [json.dumps(vars(call), sort_keys=True) for call in calls_of(self.message)]
        said = self.message["role"] + "".join(calls or self.message["content"].split())
        return int.from_bytes(hashlib.blake2b(said.encode(errors="replace"), digest_size=8).digest())


def read_turns(logged: list[Any]) -> tuple[list[Turn], str]:
    """The turns before the first malformed one, and what is wrong with that one, if there is one."""
    messages: list[Json] = []
    fault = ""
    for index, turn in enumerate(logged):
        position = turn.get("logged_at", index) if isinstance(turn, dict) else index
        try:
            plain = ask("read_turn", as_dict(turn))
            steps = plain if isinstance(plain, list) else [plain or turn]
            offered = read_tools(turn.get("offered_tools"))
            marks = {"at": position, "masked": is_masked(turn), "offered": offered}
            if find(logged, f"{index + 1}.role", f"{index + 1}.from") == find(turn, "role", "from"):
                marks["may_list_results"] = False  # The next call's result has a turn of its own.
            for message in [message for step in steps if step != HIDDEN for message in _messages_in(step)]:
                _add(messages, message | marks)
        except FAULTS as error:
            fault = f"message {position + 1}: {cause_of(error)}"
            break
    try:
        normal = normalise_indexed(messages, _check)
    except BadMessage as error:
        fault = f"message {messages[error.index]['at'] + 1}: {error.cause}"
        normal = normalise_indexed(messages[: error.index])
    return [_turn(message, messages[index]) for index, message in normal], fault


def cause_of(error: Exception) -> str:
    """Layouts do not check each value's type. Python's own errors may quote a value, which may be a secret."""
    if isinstance(error, RecursionError):
        return TOO_DEEP
    if isinstance(error, ValueError):
        return str(error)
    return "a value in it is not of the kind that its layout needs"


def _turn(message: Message, marks: Json) -> Turn:
    if message["role"] == "assistant":
        return Turn(message, marks["at"], masked=marks["masked"], offered=marks["offered"])
    return Turn(message, marks["at"], failed=marks.get("failed") is True)


def _messages_in(turn: Json) -> Iterator[Json]:
    """One turn may hold several results, and words beside them."""
    if turn.get("type") and "role" not in turn:
        raise ValueError(f"items of type {shown(turn['type'])} cannot be read")
    if not turn.keys() & _SAYINGS:
        raise ValueError("it has no 'content'")
    role, content = str(turn.get("role")).strip().lower(), turn.get("content")
    parts = list(map(read_part, content)) if isinstance(content, list) else []
    results = [part for part in parts if isinstance(part, ResultPart)]
    for result in results:
        yield _result(turn | {"tool_call_id": result.id, "name": result.name}, result.content, result.failed)
    if role in _RESULT_ROLES:
        # A list of strings is data, unless a layout has just made them out of parts.
        is_text = parts != content and parts and all(isinstance(part, str) for part in parts)
        if not results:
            yield _result(turn, "\n".join(parts) if is_text else content)
    elif not (results and all(isinstance(part, ResultPart | Thought) for part in parts)):
        yield _saying(turn | {"role": _ROLES.get(role, turn.get("role"))}, parts)


def _saying(turn: Json, parts: list[Any]) -> Json:
    """A turn that is not a result, with its calls and its thoughts taken out of its text."""
    thoughts = [part.text for part in parts if isinstance(part, Thought) and part.text]
    calls = [vars(part) for part in parts if isinstance(part, CallPart)]
    words = [part for part in parts if not isinstance(part, CallPart | ResultPart | Thought)]
    text = text_in(words if parts else turn.get("content"))
    if turn["role"] == "assistant" and text.lstrip().startswith("<think>") and "</think>" in text:
        thought, _, text = text.lstrip().removeprefix("<think>").partition("</think>")
        thoughts, text = [*thoughts, thought.strip()], text.lstrip()
    # LangChain lists a call both among the parts and under `tool_calls`.
    made = decode(turn.get("tool_calls") or calls, "tool_calls")
    reasoning = "\n".join(thoughts) or turn.get("reasoning_content")
    return turn | {"content": text, "tool_calls": made, "reasoning_content": reasoning}


def _result(turn: Json, content: Any, failed: bool = False) -> Json:
    if isinstance(content, dict) and find(content, "content.0.type") == "text":  # This is MCP's whole result.
        failed, content = failed or has_failed(content), content["content"]
    if content in (None, ""):
        error = find(turn, "error.message", "error")
        content = error if isinstance(error, str) else content
    call_id, failed = find(turn, "tool_call_id", "toolCallId", "id"), failed or has_failed(turn)
    return turn | {"role": "tool", "tool_call_id": call_id, "content": content, "failed": failed}


def _add(messages: list[Json], message: Json) -> None:
    last = messages[-1] if messages else {}
    made = last.get("tool_calls") or []
    follows_agent = last.get("role") == "assistant" and isinstance(made, list)
    calls = message.get("tool_calls") if message["role"] == "assistant" and not message["content"] else None
    # In ShareGPT, parallel calls share one observation, which lists their results.
    results = decoded(message["content"]) if follows_agent and message.get("may_list_results") else None
    if isinstance(results, list) and len(results) == len(made) > 1:
        messages += [message | {"content": content} for content in results]
    # Calls that are logged as turns of their own belong to the assistant's turn just before them.
    elif follows_agent and calls and isinstance(calls, list) and (made or message.get("continues")):
        last |= {"tool_calls": made + calls, "masked": last["masked"] or message["masked"]}
    else:
        messages.append(message)


def _check(message: Message) -> None:
    """Arguments and results are JSON inside text, so the record's own check has not seen them."""
    try:
        for call in calls_of(message):
            check_depth(call.arguments)
            json.dumps(call.arguments, allow_nan=False)
        text = message["content"]
        if message["role"] == "tool" and text.count("[") + text.count("{") > MOST_LEVELS:
            check_depth(decoded(text))
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
