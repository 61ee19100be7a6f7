"""Runs of real turns that make sense on their own, and so can be planted in another conversation."""

import dataclasses
import functools
import hashlib
import itertools
import random
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from hlt import reading
from hlt.bench.splits import group_of
from hlt.chat.json_schema import fits
from hlt.chat.messages import Call, Message, Tool, calls_of
from hlt.reading import Step, spell, text_of, values_in
from hlt.reading.slots import slots_of
from hlt.reading.transcript import Transcript

_LONGEST_ERRAND = 8000  # characters
_MOST_TURNS, _LONGEST_CLOSING = 24, 4  # messages
_LONGEST_GO_AHEAD = 48  # UTF-8 bytes, which say about as much in any script
_LONGEST_GREETING = 12  # likewise
_DRAWN = 12  # errands of one tool that a decision considers
_TOO_FEW_TO_LEND = 2  # errands
_ITEMS_FOR_EACH_LOAN = 12  # so that no errand is in more than a tenth of the items
_DATE, _TERM = re.compile(r"\d{4}-\d\d-\d\d"), re.compile(r"\w+(?:[:-]\d+)*")


@dataclasses.dataclass(frozen=True)
class Errand:
    """A conversation from the user's first request to the assistant's report of a call."""

    turns: list[Message]
    closing: list[Message]  # The turns that follow, if they only end the conversation.
    is_open: bool  # Whether the report asks something, or the same tool is called next.
    go_ahead: str  # What the user said to set off the call, if that gave no value.
    tools: list[Tool]  # Those that it calls.
    policy: list[Message]
    group: str

    @functools.cached_property
    def name(self) -> str:
        """The errands of a task that open alike count as one."""
        return hashlib.sha256(ascii((self.group, self.turns[0]["content"])).encode()).hexdigest()[:16]

    @functools.cached_property
    def call_turn(self) -> int:
        return max(turn for turn, message in enumerate(self.turns) if "tool_calls" in message)

    @functools.cached_property
    def calls(self) -> list[Call]:
        return [call for turn in self.turns for call in calls_of(turn)]

    @property
    def call(self) -> Call:
        """The last call, which the errand leads up to."""
        return self.calls[-1]

    @functools.cached_property
    def text(self) -> str:
        return text_of(self.turns)

    def runs_on(self, tools: list[Tool]) -> bool:
        return all(tool in tools for tool in self.tools) or all(fits(call, tools) for call in self.calls)

    def clashes_with(self, policy: list[Message]) -> bool:
        """Whether it rests on something in its own system prompt, such as a date or a user, that `policy` lacks."""
        if policy == self.policy:
            return False
        own, other = (set(_TERM.findall(text_of(each))) for each in (self.policy, policy))
        is_dated = any(map(_DATE.match, own - other)) and _DATE.search(self.text)
        return bool(is_dated or (own - other).intersection(_TERM.findall(self.text)))


class Donors:
    """The errands that conversations lend each other, and how often each is in an item."""

    def __init__(self, errands: Iterable[Errand] = ()) -> None:
        self.loans = Counter[str]()  # By the errand's name. Items that have none count under "".
        self._by_tool: dict[str, list[Errand]] = defaultdict(list)
        for errand in errands:
            self._by_tool[errand.call.name].append(errand)

    def draw(self, tool: str, group: str, rng: random.Random) -> list[Errand]:
        """A few that lead up to a call of `tool`, from other tasks than `group`."""
        pool = self._by_tool.get(tool, [])
        return [errand for errand in rng.sample(pool, min(len(pool), _DRAWN)) if errand.group != group]

    def can_lend(self, tools: list[Tool], group: str) -> bool:
        errands = (errand for tool in tools for errand in self._by_tool.get(tool["function"]["name"], ()))
        usable = (errand for errand in errands if errand.group != group and errand.runs_on(tools))
        return any(itertools.islice(usable, _TOO_FEW_TO_LEND, None))

    def most_loans(self) -> int:
        return max(1, self.loans.total() // _ITEMS_FOR_EACH_LOAN)


def find_errands(log: Transcript, *suspects: int) -> list[Errand]:
    """One errand for each reported call, up to the first doubtful one or the first of the `suspects` turns."""
    messages, group, end = log.messages, group_of(log.conversation), min([len(log.messages), *suspects])
    start = min(log.user_turns, default=end)
    if log.user_turns[1:2] == [start + 2] and is_greeting(messages[start]):
        start += 2
    errands, length = [], 0
    for turn in range(start, min(end, start + _MOST_TURNS)):
        length += len(log.texts[turn])
        if length > _LONGEST_ERRAND or log.role(turn) == "system":
            break
        if is_reply(messages[turn]) and log.role(turn - 1) == "tool":
            made = log.steps_in(start, turn)
            offered = {tool["function"]["name"]: tool for tool in log.conversation.tools_at(turn)}
            sourced = (slot.is_determined(s.turn) for s in made for slot in slots_of(log, s.call))
            if not made or any(s.failed or s.call.name not in offered for s in made) or not all(sourced):
                break
            called = [offered[name] for name in dict.fromkeys(step.call.name for step in made)]
            closing, said = _closing(log, turn), go_ahead(log, made[-1])
            if len(said.encode(errors="replace")) > _LONGEST_GO_AHEAD or re.search(r"\d", said):
                said = ""
            following = [step.call.name for step in log.steps_in(turn, turn + 3)[:1]]
            is_open = bool(log.question(turn)) or following == [made[-1].call.name]
            policy = messages[: log.start]
            errands.append(Errand(messages[start : turn + 1], closing, is_open, said, called, policy, group))
    return errands


def go_ahead(log: Transcript, step: Step) -> str:
    """The user's turn before an action, if it gives none of the values, and answers a question that named some."""
    answer, question = step.turn - 1, step.turn - 2
    is_exchange = (log.role(question), log.role(answer)) == ("assistant", "user") and log.question(question)
    # Nobody confirms a lookup, so that answer is to something else.
    if log.is_read_only(step.call.name) or not is_exchange or log.question(answer):
        return ""
    said, slots = log.messages[answer]["content"], slots_of(log, step.call)
    is_proposal = any(slot.is_in(question) for slot in slots)
    return said if is_proposal and not any(slot.is_in(answer) for slot in slots) else ""


def is_greeting(opening: Message) -> bool:
    """Whether a conversation's first turn is too short to ask for anything."""
    return len(opening["content"].strip().encode(errors="replace")) <= _LONGEST_GREETING


def is_reply(message: Message) -> bool:
    return message["role"] == "assistant" and "tool_calls" not in message and bool(message["content"])


def joined(*texts: str) -> str:
    return "\n".join(filter(None, texts))


def values_of(value: Any) -> list[Any]:
    """The scalars in a JSON value that are too long to turn up in a text by chance."""
    scalars = (leaf for leaf in values_in(value) if not isinstance(leaf, bool))
    return [scalar for scalar in scalars if len(spell(scalar).encode(errors="replace")) > 2]


def map_values(value: Any, change: Callable[[str, Any], Any], key: str = "") -> Any:
    """A JSON value with `change(key, scalar)` in place of each scalar."""
    if isinstance(value, dict):
        return {name: map_values(inner, change, name) for name, inner in value.items()}
    if isinstance(value, list):
        return [map_values(inner, change, key) for inner in value]
    return change(key, value)


def _closing(log: Transcript, report: int) -> list[Message]:
    """The last few turns, if the user asks for nothing in them and nobody acts: in any language that is a goodbye."""
    rest = log.messages[report + 1 : report + 2 + _LONGEST_CLOSING]
    takes_turns = all(is_reply(m) if at % 2 else m["role"] == "user" for at, m in enumerate(rest))
    if not rest or len(rest) > _LONGEST_CLOSING or not takes_turns:
        return []
    asks = ("?" in m["content"] or reading.question_in(m["content"]) for m in [*rest[::2], rest[-1]])
    return [] if any(asks) else rest
