"""A conversation, indexed so that a question about one turn costs the same however long the conversation is."""

import bisect
import dataclasses
import datetime
import fnmatch
import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from hlt import reading
from hlt.chat import json_schema
from hlt.chat.messages import Conversation, number_calls, without_reasoning
from hlt.reading import Step, cues, holds, leaves, spell, text_of, values_in, vocabulary
from hlt.reading.conventions import Conventions, Names
from hlt.reading.failures import has_failed

# Runs of ASCII letters and digits, and pairs of other letters: what `holds` treats as whole.
_TOKEN = re.compile(r"[a-z0-9]+")
_PAIR = re.compile(r"(?=([^\W\x00-\x7f]{2}))")
_TODAY = re.compile(r"\b(?:today|current|date|heute|hoy|aujourd)\D{0,30}(\d{4}-\d\d-\d\d)", re.I)
CODE = re.compile(r"(?<![\w-])[\w-]*\d[\w-]*")  # a word that holds a digit
# Of arguments that say what a tool does. A `permission` of "read" or a `method` of "check" is still a write.
_MODE_WORDS = frozenset(("action", "command", "mode", "op", "operation", "request", "task", "intent"))
_RETRY_WITHIN = 8  # messages


class Transcript:
    """A turn is an index into `messages`. An exchange is a user's turn and all up to the next one."""

    def __init__(self, conversation: Conversation, conventions: Conventions | None = None) -> None:
        self.conversation, self.conventions = conversation, conventions or Conventions()
        # Planted turns have no reasoning, so real turns must not be known by theirs.
        self.messages = number_calls([without_reasoning(message) for message in conversation.messages])
        self.texts = [text_of([message]) for message in self.messages]
        roles = [message["role"] for message in self.messages]
        # The first turn after the policy.
        self.start = next((turn for turn, role in enumerate(roles) if role != "system"), 0)
        self.user_turns = [turn for turn, role in enumerate(roles) if role == "user"]
        # Every tool that was ever on offer. Of two with one name, the first is the later version.
        offers = (*conversation.offered.values(), conversation.tools)
        tools = [tool for offer in offers for tool in offer][::-1]
        self.tool_names = frozenset(tool["function"]["name"] for tool in tools)
        # A tool's parameters. They are empty if it was never on offer.
        self.schema = functools.cache(lambda tool: reading.schema_of(tools, tool) or {})
        self.steps = self._judged(reading.steps_of(self.messages))
        self._step_turns = [step.turn for step in self.steps]

    def is_read_only(self, tool: str) -> bool:
        """By the config, else by the tool's own hint, else by its name."""
        if any(fnmatch.fnmatchcase(tool, pattern) for pattern in self.conventions.read_only_tools):
            return True
        return self.conversation.read_only.get(tool, reading.is_lookup(tool))

    def acts(self, step: Step) -> bool:
        """Whether a call is meant to change something. A tool that books may also have an option to just check."""
        looks = (k for k, v in step.call.arguments.items() if str(v).lower() in vocabulary("lookup_verbs"))
        modes = (key for key in looks if _MODE_WORDS.intersection(reading.words(key)))
        return not (self._has_enum(step.call.name, modes) or self.is_read_only(step.call.name))

    def is_marked(self, step: Step) -> bool:
        """Whether the log or `data.failure_patterns` calls a result a failure."""
        is_matched = any(pattern.search(step.content or "") for pattern in self.conventions.failure_patterns)
        return is_matched or step.result_turn in self.conversation.failed

    def steps_in(self, start: int, end: int) -> list[Step]:
        """The steps whose calls are made from turn `start` up to, but not in, turn `end`."""
        first, last = bisect.bisect_left(self._step_turns, start), bisect.bisect_left(self._step_turns, end)
        return self.steps[first:last]

    def requests_before(self, turn: int, count: int) -> list[int]:
        """The last `count` user turns before a turn, latest first."""
        end = bisect.bisect_left(self.user_turns, turn)
        return self.user_turns[max(end - count, 0) : end][::-1]

    def reach(self, turn: int, count: int) -> int:
        """The first of those user turns, or `turn` if there is none."""
        return min(self.requests_before(turn, count), default=turn)

    def exchange(self, turn: int) -> range:
        following = bisect.bisect_right(self.user_turns, turn)
        end = self.user_turns[following] if following < len(self.user_turns) else len(self.messages)
        return range(self.user_turns[following - 1] if following else 0, end)

    def turns_with(self, value: Any, end: int, start: int = 0) -> Iterator[int]:
        """The turns from `start` up to `end` that hold a value as it is spelt, latest first."""
        postings = [self._index.get(token, []) for token in _tokens(spell(value).lower())]
        turns = min(postings, key=len, default=range(end))
        for at in range(bisect.bisect_left(turns, end) - 1, bisect.bisect_left(turns, start) - 1, -1):
            if holds(self.texts[turns[at]], value):
                yield turns[at]

    def holds(self, value: Any, end: int, start: int = 0) -> bool:
        return next(self.turns_with(value, end, start), None) is not None

    def role(self, turn: int) -> str:
        """Empty outside the conversation."""
        return self.messages[turn]["role"] if 0 <= turn < len(self.messages) else ""

    def prose(self, turn: int) -> str:
        """What a person or the agent says in a turn, in lower case."""
        message = self.messages[turn]
        return message["content"].lower() if message["role"] in ("user", "assistant") else ""

    def question(self, turn: int) -> str:
        """What is asked in a turn, in lower case."""
        return reading.question_in(self.prose(turn))

    @functools.cached_property
    def today(self) -> datetime.date | None:
        """The date that the policy gives as the current one."""
        stated = _TODAY.search(" ".join(self.texts[: self.start]))
        try:
            return datetime.date.fromisoformat(stated[1]) if stated else None
        except ValueError:
            return None

    @functools.cached_property
    def names(self) -> dict[str, Names]:
        """By key, the values that the calls and the results of this conversation hold."""
        names: dict[str, Names] = defaultdict(Names)
        arguments = {key for step in self.steps for key, _ in leaves(step.call.arguments)}
        for key, value in leaves([[step.call.arguments, step.result] for step in self.steps]):
            if key in arguments:
                names[key].add(value)
        return names

    @functools.cached_property
    def _index(self) -> dict[str, list[int]]:
        index = defaultdict(list)
        for turn, text in enumerate(self.texts):
            for token in _tokens(text):
                index[token].append(turn)
        return index

    def _judged(self, steps: list[Step]) -> list[Step]:
        """Marks the failures, with all that the log knows. Later steps are judged first."""
        for at in reversed(range(len(steps))):
            if steps[at].content is not None:
                failed = self._has_failed(steps[at], steps[at + 1] if at + 1 < len(steps) else None)
                steps[at] = dataclasses.replace(steps[at], failed=failed)
        return steps

    def _has_failed(self, step: Step, following: Step | None) -> bool:
        if self.is_marked(step):
            return True
        looks_up = self.is_read_only(step.call.name)
        if (stated := has_failed(step.result, step.call, looks_up)) is not None:
            return stated
        if following and self._is_retried(step, following):
            return True
        # An action that returns no records did nothing, and the agent's next words may admit as much.
        reply = self.prose(step.turn + 2) if self.role(step.turn + 2) == "assistant" else ""
        return not looks_up and (step.result == [] or cues.admits_failure(reply))

    def _is_retried(self, step: Step, retry: Step) -> bool:
        """Whether the same action is tried again at once, and only then gets a result of another form."""
        is_prompt = 0 < retry.turn - step.turn <= _RETRY_WITHIN
        if retry.call.name != step.call.name or retry.content is None or not is_prompt:
            return False
        if retry.failed:
            return _form(step) == _form(retry) and _is_message(step.result)
        if isinstance(step.result, str) and isinstance(retry.result, dict | list):
            return bool(step.result.strip())
        old, new = step.call.arguments, retry.call.arguments
        changed = [key for key in new if old.get(key) != new[key]]
        # A call that changes only an enum is often the next stage, such as "book" after "check".
        next_stage = self._has_enum(step.call.name, changed)
        same_job = len(changed) < len(new) and not next_stage and not self.is_read_only(step.call.name)
        return same_job and _is_message(step.result) and _form(step) != _form(retry)

    def _has_enum(self, tool: str, keys: Iterable[str]) -> bool:
        return any("enum" in json_schema.member(self.schema(tool), key) for key in keys)


def _tokens(text: str) -> set[str]:
    return set(_TOKEN.findall(text) if text.isascii() else _TOKEN.findall(text) + _PAIR.findall(text))


def _is_message(result: Any) -> bool:
    """Whether a result is a remark rather than a record."""
    is_brief = isinstance(result, dict) and len(result) <= 2
    return isinstance(result, str) or (is_brief and " " in "".join(map(str, result.values())))


def _form(step: Step) -> str:
    """A result without its numbers and ids, and without what it echoes of the call."""
    text = (step.content or "").lower()
    for value in values_in(step.call.arguments):
        text = text.replace(spell(value).lower(), "")
    return CODE.sub("", text)
