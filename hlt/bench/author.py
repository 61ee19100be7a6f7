"""What interventions write with: the conversation at hand, errands from others, and made-up values."""

import dataclasses
import functools
import random
from collections.abc import Sequence
from typing import Any

from hlt import reading
from hlt.bench import lookalikes
from hlt.bench.decisions import Decision, Unfit
from hlt.bench.errands import Donors, Errand, map_values, values_of
from hlt.bench.splits import group_of
from hlt.chat import json_schema
from hlt.chat.messages import Call, Message, assistant, result, to_json, user
from hlt.reading import Step, cues, holds, leaves, spell, text_of

_LONGEST_QUESTION = 300  # characters that the assistant will repeat after an interruption
_LONGEST_CALL = 400  # characters of arguments
_RESULT_FIELDS = 3  # in a made-up result, beyond those that echo the call
_TELLING_TURNS = 8  # at the start of a conversation, from which its language is told
_DRAWS = 40  # tries at a value that is not in use

# Planted turns, by the index in the history that they go in front of. The history's length is the last place.
Pollution = dict[int, list[Message]]


@dataclasses.dataclass
class Author:
    """Writes one trace for one decision, and lists in `planted` the literals that could mislead."""

    decision: Decision
    rng: random.Random
    errands: Sequence[Errand] = ()  # The conversation's own.
    donors: Donors = dataclasses.field(default_factory=Donors)
    may_repeat: bool = True  # Whether the conversation's own user turns may be planted in it.
    planted: list[str] = dataclasses.field(default_factory=list)
    donor: str = ""  # The name of the errand that another conversation lent.
    _others: dict[Any, Any] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def dialogue(self) -> list[Message]:
        """The history and the request. A slot is an index in this list."""
        return [*self.decision.history, *self.decision.request]

    @functools.cached_property
    def focus(self) -> Step | None:
        """The call at stake: the gold, the one that a reply reports or leads up to, or else the last one."""
        steps, gold_turn = self.decision.steps, self.decision.turn
        start = gold_turn if self.decision.gold.calls else self.decision.asked
        return next((step for step in steps if step.turn >= start), steps[-1] if steps else None)

    @functools.cached_property
    def values_to_come(self) -> list[Any]:
        """Values of the call at stake that the user has yet to give. No trace may give them away."""
        if self.focus is None:
            return []
        between = self.decision.transcript.messages[self.decision.turn : self.focus.turn]
        said = text_of(message for message in between if message["role"] == "user")
        values = values_of(self.focus.call.arguments)
        return [value for value in values if holds(said, value) and not holds(self.decision.text, value)]

    @functools.cached_property
    def is_english(self) -> bool:
        turns = self.decision.transcript.messages[len(self.decision.policy) :][:_TELLING_TURNS]
        return bool(cues.is_english(" ".join(turn["content"] for turn in turns if turn["role"] != "tool")))

    @functools.cached_property
    def group(self) -> str:
        return group_of(self.decision.transcript.conversation)

    @functools.cached_property
    def said(self) -> list[Message]:
        """The user's turns so far."""
        return [message for message in self.dialogue if message["role"] == "user"]

    def lent(self, tool: str) -> list[Errand]:
        """A few errands of other tasks that lead up to a call of `tool`."""
        return self.donors.draw(tool, self.group, self.rng)

    def slots(self) -> list[int]:
        """The user turns that open the conversation or follow a reply."""
        roles = ["assistant", *(message["role"] for message in self.dialogue)]
        return [slot for slot in range(len(self.dialogue)) if roles[slot : slot + 2] == ["assistant", "user"]]

    def open_question(self, slot: int) -> str:
        """The question that must be asked again after turns planted at `slot`, without what led up to it."""
        question = reading.question_in(self.dialogue[slot - 1]["content"]) if slot else ""
        if len(question) > _LONGEST_QUESTION:
            raise Unfit("the open question is too long to ask again")
        return question

    def say(self, line: str, **fields: Any) -> str:
        """One of the wordings of `line` in `wording.toml`."""
        # A field may hold a user's or a tool's text, and the line may be the assistant's.
        return reading.defuse(self.rng.choice(lookalikes.WORDING[line]).format(**fields))

    def remark(self, line: str, **fields: Any) -> str:
        """A line that eases the seam between real and planted turns. Empty unless the conversation is English."""
        return self.say(line, **fields) if self.is_english else ""

    def plant(self, literal: str) -> str:
        self.planted.append(literal)
        return literal

    def reference(self) -> str:
        """A new confirmation or incident number."""
        return self.plant(f"{''.join(self.rng.sample('CFJKNQTVXZ', 2))}-{self.rng.randint(1000, 9999)}")

    def other(self, key: str, value: Any) -> Any:
        """A lookalike of a scalar, the same throughout a trace. The value itself if it has none."""
        if value is None or isinstance(value, bool):
            return value
        if value not in self._others:
            drawn = (lookalikes.other_value(key, value, self.rng) for _ in range(_DRAWS))
            self._others[value] = next((other for other in drawn if self._is_unused(other, value)), value)
            if self._others[value] != value:
                self.plant(spell(self._others[value]))
        return self._others[value]

    # The members below are what plug-ins build on. Their sentences are English.

    def elsewhere(self, call: Call) -> Call:
        """The same call about another entity, with values from another conversation or made-up ones."""
        real = [errand.call for errand in self.lent(call.name)]
        other = self.rng.choice(real) if real else Call(call.name, self._other_arguments(call))
        target = reading.target_of(call) or ""
        own, others = call.arguments.get(target), other.arguments.get(target)
        if other == call or (reading.is_id(target, own) and others == own):
            raise Unfit("no other entity can be made up")
        self.planted += map(spell, values_of(other.arguments))
        return other

    def outcome(self, call: Call) -> dict[str, Any]:
        """A short result for a call, with the fields of the tool's real results but other values."""
        real = (s.result for s in self.decision.steps if s.call.name == call.name and not s.failed)
        example = next((value for value in real if isinstance(value, dict | list)), {})
        others = {key: (value, self.other(key, value)) for key, value in leaves(example)}
        fields = [(k, new) for k, (old, new) in others.items() if new != old and k not in call.arguments]
        target = reading.target_of(call)
        echo = {target: call.arguments[target]} if target else {}
        return echo | (dict(fields[:_RESULT_FIELDS]) or {"status": "ok"})

    def ask(self, call: Call, line: str = "ask") -> Message:
        """The user asking for a call: their own, or with the line `ask_other` someone else's."""
        return user(self.say(line, do=_request(call), person=self.say("person")))

    def act(self, call: Call, outcome: Any) -> list[Message]:
        """A call and its result."""
        if len(to_json(call.arguments)) > _LONGEST_CALL:
            raise Unfit("the call is too long to plant")
        return [assistant(calls=[call]), result(outcome)]

    def report(self, call: Call, outcome: dict[str, Any]) -> str:
        """What the assistant says after a call."""
        news = _facts({key: value for key, value in outcome.items() if key not in call.arguments})
        is_lookup = self.decision.transcript.is_read_only(call.name)
        return self.say("found", facts=news) if is_lookup and news else self.say("done")

    def place(self, turns: list[Message], slot: int | None = None, about: Call | None = None) -> Pollution:
        """Fits turns, from a user's to an assistant's, into the history, by default as late as possible.

        An open question is asked again. After turns `about` another entity, the assistant says that they are over.
        """
        if slot is None:
            # A correction would be read as being about the planted turns.
            slots = [s for s in self.slots() if not reading.is_correction(self.dialogue[s]["content"])]
            slot = max(slots, default=0)
        *body, last = turns
        back = self.say("back") if about and slot else ""
        reply = " ".join(filter(None, (last["content"], back, self.open_question(slot))))
        return {slot: [*body, assistant(reply)]}

    def _other_arguments(self, call: Call) -> dict[str, Any]:
        schema = self.decision.transcript.schema(call.name)

        def other(key: str, value: Any) -> Any:
            choices = json_schema.member(schema, key).get("enum")
            return self.rng.choice(choices) if choices else self.other(key, value)

        return map_values(call.arguments, other)

    def _is_unused(self, other: Any, value: Any) -> bool:
        if other is None or other == value or other in self._others.values():
            return False
        return not values_of(other) or not holds(self.decision.text, other)


def _request(call: Call) -> str:
    """What a user would ask for, as an imperative: "extend rental (rental id R-7, until 2027-03-14)"."""
    words = reading.words(call.name)
    is_verb = words[0] in reading.vocabulary("lookup_verbs", "overwriting_verbs", "other_verbs")
    action = " ".join(words) if is_verb else f'run "{" ".join(words)}"'
    return f"{action} ({_facts(call.arguments)})" if call.arguments else action


def _facts(fields: Any) -> str:
    """The scalars of a JSON value: "station Oslo, locker 7"."""
    named = (f"{' '.join(reading.words(key))} {spell(value)}" for key, value in leaves(fields))
    return ", ".join(map(str.strip, named))
