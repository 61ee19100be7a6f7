"""Runs of real turns that make sense on their own, and so can be planted in another conversation."""

import dataclasses
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from hlt.bench import reading
from hlt.bench.decisions import Decision
from hlt.bench.reading import Step, holds, leaves, spell, text_of
from hlt.chat.messages import Call, Message, Tool, assistant, calls_of

_LONGEST_ERRAND = 4000  # characters
_LONGEST_CLOSING = 300  # characters
_LONGEST_THANKS = 40  # characters
_LONGEST_GREETING = 12  # UTF-8 bytes, which say about as much in any script


@dataclasses.dataclass(frozen=True)
class Errand:
    """A conversation from the user's first request to the assistant's report of a call."""

    turns: list[Message]
    closing: list[Message]  # The exchange that ends its conversation, or empty if that just stops.
    tools: list[Tool]  # Those that it calls.
    group: str

    @functools.cached_property
    def call_turn(self) -> int:
        return max(turn for turn, message in enumerate(self.turns) if "tool_calls" in message)

    @functools.cached_property
    def call(self) -> Call:
        """The last call, which the errand leads up to."""
        return calls_of(self.turns[self.call_turn])[0]

    @functools.cached_property
    def text(self) -> str:
        return text_of(self.turns)


def find_errands(decisions: Sequence[Decision], group: str) -> list[Errand]:
    """One errand for each reported gold call of a conversation, up to its first failure."""
    gold_turns = {decision.turn for decision in decisions if decision.gold.calls and not decision.corrected}
    if not gold_turns:
        return []
    messages, steps = decisions[0].transcript.messages, decisions[0].steps
    offered = {tool["function"]["name"]: tool for tool in decisions[0].tools}
    start = next(turn for turn, message in enumerate(messages) if message["role"] == "user")
    closing = _closing(messages, steps)
    if [message["role"] for message in messages[start : start + 3]] == ["user", "assistant", "user"]:
        greeting = messages[start]["content"].strip().encode(errors="replace")
        if len(greeting) <= _LONGEST_GREETING:
            start += 2
    errands, length = [], 0
    for turn in range(start, len(messages)):
        message = messages[turn]
        length += len(text_of([message]))
        if length > _LONGEST_ERRAND or message["role"] == "system":
            break
        if is_reply(message) and messages[turn - 1]["role"] == "tool":
            made = [step for step in steps if start < step.turn < turn]
            if not made or any(step.failed or step.call.name not in offered for step in made):
                break
            called = [offered[name] for name in dict.fromkeys(step.call.name for step in made)]
            if made[-1].turn in gold_turns:
                errands.append(Errand(list(messages[start : turn + 1]), closing, called, group))
    return errands


def is_reply(message: Message) -> bool:
    return message["role"] == "assistant" and "tool_calls" not in message and bool(message["content"])


def values_of(value: Any) -> list[Any]:
    """The scalars in a JSON value that are too long to turn up in a text by chance."""
    scalars = (leaf for _, leaf in leaves(value) if not isinstance(leaf, bool))
    return [scalar for scalar in scalars if len(spell(scalar).encode(errors="replace")) > 2]


def replace_values(turns: Sequence[Message], swaps: Mapping[Any, Any]) -> list[Message]:
    """The same turns with other values, in their prose, calls and results."""
    spelled = {spell(old).lower(): reading.defuse(spell(new)) for old, new in swaps.items()}
    longest_first = "|".join(map(re.escape, sorted(spelled, key=len, reverse=True)))
    pattern = re.compile(rf"(?<![a-z0-9])(?:{longest_first})(?![a-z0-9])", re.I)

    def in_text(text: str) -> str:
        return pattern.sub(lambda match: spelled.get(match[0].lower(), match[0]), text)

    def in_call(call: Call) -> Call:
        return Call(call.name, map_values(call.arguments, lambda _, value: swaps.get(value, value)))

    return [
        assistant(in_text(turn["content"]), [in_call(call) for call in calls_of(turn)])
        if "tool_calls" in turn
        else turn | {"content": in_text(turn["content"])}
        for turn in turns
    ]


def map_values(value: Any, change: Callable[[str, Any], Any], key: str = "") -> Any:
    """A JSON value with `change(key, scalar)` in place of each scalar."""
    if isinstance(value, dict):
        return {name: map_values(inner, change, name) for name, inner in value.items()}
    if isinstance(value, list):
        return [map_values(inner, change, key) for inner in value]
    return change(key, value)


def _closing(messages: Sequence[Message], steps: Sequence[Step]) -> list[Message]:
    """The last exchange, if it is short, asks nothing and names nothing: in any language that is a goodbye."""
    if messages[-1]["role"] == "user":
        messages = messages[:-1]  # A sign-off that the assistant did not answer.
    closing = list(messages[-2:])
    text = text_of(closing)
    if closing[0]["role"] != "user" or not is_reply(closing[-1]) or len(text) > _LONGEST_CLOSING:
        return []
    # More than a few words straight after a report are likely to be about that report.
    follows_report = any(turn["role"] == "tool" for turn in messages[-4:-3])
    if follows_report and len(closing[0]["content"]) > _LONGEST_THANKS:
        return []
    named = values_of([[step.call.arguments, step.result] for step in steps])
    if reading.question_in(text) or re.search(r"\d", text) or any(holds(text, value) for value in named):
        return []
    return closing
