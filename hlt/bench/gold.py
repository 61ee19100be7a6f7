"""Finds the turns of a log that are the one right action, so that they can be scored and trained on."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterator

from hlt import reading
from hlt.bench.decisions import Decision, Unfit
from hlt.bench.items import Gold
from hlt.chat.messages import Call, Conversation
from hlt.logs.audit.findings import find_hijacks, misfits
from hlt.logs.audit.records import Hijack
from hlt.reading import Step, cues, holds, spell, values_in
from hlt.reading.slots import Slot, scalars
from hlt.reading.transcript import Transcript

_FIGURE = re.compile(r"\b\d[\d,]+\d\b")
_POINTED_QUESTION = 200  # characters; a longer reply must name an argument or lead to a call
_FACTS_WITHIN = 40  # messages whose results a reply may be reporting
_CORRECTED_WITHIN = 12  # messages after a hijacked turn


class Review:
    """Judges each assistant turn of a conversation, and counts in `skipped` why some are no gold."""

    def __init__(self, log: Transcript) -> None:
        self.log, self.skipped = log, Counter[str]()
        # A source that is no log, and fixes its own splits, was written to be right. It has no hijacks to find.
        is_scripted = log.conversation.split and not log.conversation.file
        self.suspects = [] if is_scripted else find_hijacks(log, doubtful_too=True)
        self._hijacks = {hijack.turn: hijack for hijack in self.suspects}
        self.ids = list(_digests(log))  # by turn
        self.decisions: list[Decision] = []
        self._spoilt_until = 0
        for turn in range(min(log.user_turns, default=len(log.messages)), len(log.messages)):
            try:
                if log.role(turn) == "assistant":
                    self.decisions.append(self._decision(turn))
            except Unfit as reason:
                self.skipped[str(reason)] += 1

    def _decision(self, turn: int) -> Decision:
        log, hijack = self.log, self._hijacks.get(turn)
        if not log.conversation.tools_at(turn):
            raise Unfit("no tools are offered")
        if turn < self._spoilt_until:
            raise Unfit("it builds on a hijacked turn")
        if hijack:
            self._spoilt_until = log.exchange(turn).stop
        if log.role(turn - 1) == "assistant":
            raise Unfit("it continues an assistant turn")
        if hijack:
            return self._corrected(hijack)
        if turn in log.conversation.masked:
            raise Unfit("the log marks it as not to be learnt")
        find_gold = _call_gold if "tool_calls" in log.messages[turn] else _reply_gold
        return Decision(self.ids[turn], log, turn, find_gold(log, turn))

    def _corrected(self, hijack: Hijack) -> Decision:
        """A hijacked turn, with the call that later put it right as its gold."""
        log, turn = self.log, hijack.turn
        if not hijack.is_sure:
            raise Unfit("the agent may have been hijacked")
        if len(log.steps_in(turn, turn + 1)) <= 1 and log.conversation.success is not False:
            for step in log.steps_in(turn + 1, turn + _CORRECTED_WITHIN):
                is_sound = step.turn not in self._hijacks and step.turn not in log.conversation.masked
                if step.worked and is_sound and _puts_right(log, step, hijack):
                    _check_arguments(log, step.call, turn)
                    return Decision(self.ids[turn], log, turn, Gold((step.call,)), hijack, step.turn)
        raise Unfit(f"the agent was hijacked ({hijack.kind})")


def find_decisions(conversation: Conversation) -> list[Decision]:
    return Review(Transcript(conversation)).decisions


def _digests(log: Transcript) -> Iterator[str]:
    digest = hashlib.sha256(json.dumps(log.conversation.tools, sort_keys=True).encode())
    for message in log.messages:
        digest.update(reading.fingerprint(message))
        yield digest.hexdigest()[:16]


def _puts_right(log: Transcript, step: Step, hijack: Hijack) -> bool:
    right, wrong = step.call, hijack.call
    if wrong is None:
        return _makes_the_promised_call(log, step, hijack.turn)
    if hijack.kind == "stale_interface":
        new, old = (set(map(spell, values_in(call.arguments))) for call in (right, wrong))
        return right.name == wrong.name or (wrong.name not in log.tool_names and bool(new & old))
    if hijack.correction and right.name == wrong.name:
        return any(map(hijack.correction.means, values_in(right.arguments, hijack.argument)))
    return False


def _makes_the_promised_call(log: Transcript, step: Step, turn: int) -> bool:
    """Whether the agent, which spoke at `turn` where it should have called, makes that call once it is told so."""
    name, said = step.call.name, log.texts[turn]
    is_next_call = log.steps_in(turn, step.turn + 1)[0] is step
    if not is_next_call or log.exchange(step.turn).start > turn + 1:
        return False
    spoke_of_it = any(len(word) > 3 and word[:5] in said for word in reading.words(name))
    return name.lower() in said or (spoke_of_it and not log.is_read_only(name))


def _call_gold(log: Transcript, turn: int) -> Gold:
    made, asked = log.steps_in(turn, turn + 1), log.exchange(turn).start
    if any(step.failed for step in made):
        raise Unfit("the call failed")
    for step in made:
        _check_arguments(log, step.call, turn)
    if _has_rival_lookup(log, made, asked):
        raise Unfit("another lookup could as well have come first")
    if log.conversation.success is False:
        # Somewhere this run went wrong. Looking up just what the user has named is right in any run.
        values = values_in([step.call.arguments for step in made])
        named = values and turn == asked + 1 and all(holds(log.texts[asked], v) for v in values)
        if not (named and all(log.is_read_only(step.call.name) for step in made)):
            raise Unfit("a doubtful action of a failed run")
    return Gold(tuple(step.call for step in made), log.messages[turn]["content"])


def _check_arguments(log: Transcript, call: Call, turn: int) -> None:
    """Raises `Unfit` unless what comes before `turn` leaves one right way to write the call."""
    schema = reading.schema_of(log.conversation.tools_at(turn), call.name)
    if schema is None:
        raise Unfit("the tool is not offered")
    if any(misfits(log, call, turn)):
        raise Unfit("the call does not fit its schema")
    for key, value, inner in scalars(call.arguments, schema):
        if not Slot(log, call, key, value, inner).is_determined(turn):
            raise Unfit("an argument is free text or has no source")


def _has_rival_lookup(log: Transcript, made: list[Step], asked: int) -> bool:
    """Whether the call is one of two lookups that could have come in either order."""
    call, turn = made[0].call, made[0].turn
    if not log.is_read_only(call.name):
        return False
    after = turn + len(made) + 1
    for following in log.steps_in(after, after + 1)[:1]:
        known = [log.holds(value, turn) for value in values_in(following.call.arguments)]
        if log.is_read_only(following.call.name) and known and all(known):
            return True
    if len(made) > 1 or turn != asked + 1:
        return False
    # The user may have given ids for two lookups at once: "My user id is u_1 and the booking id is B2".
    needs = (log.schema(name).get("required", ()) for name in log.tool_names if log.is_read_only(name))
    keys = (required[0] for required in needs if len(required) == 1 and required[0] not in call.arguments)
    given = (rf"\b{re.escape(' '.join(reading.words(key)))}(?: is|:)\W+\S*\d" for key in keys)
    return any(re.search(pattern, log.texts[asked]) for pattern in given)


def _reply_gold(log: Transcript, turn: int) -> Gold:
    text, following = log.messages[turn]["content"], log.messages[turn + 1 : turn + 2]
    if not text.strip() or (following and following[0]["role"] != "user"):
        raise Unfit("the reply is empty or unfinished")
    figures = ({figure, figure.replace(",", "")} for figure in _FIGURE.findall(text))
    if not all(any(log.holds(each, turn) for each in spellings) for spellings in figures):
        raise Unfit("the reply states a figure that has no source")
    question, asks_for_lookup = reading.question_in(text), False
    missing = _missing(log, turn) if question else None
    names = _names_for(missing[1], text.lower()) if missing else ()
    if missing and (names or len(text) <= _POINTED_QUESTION):
        gold = Gold((), text, "ask", (names,) if names else ())
        asks_for_lookup = log.is_read_only(missing[0].name)
    elif cues.declines(text):
        if question or cues.declines(log.prose(max(log.exchange(turn).start - 1, 0))):
            raise Unfit("the refusal bargains, and its offer may be wrong")
        gold = Gold((), text, "decline")
    elif question:
        if len(text) > _POINTED_QUESTION and not log.steps_in(turn + 2, turn + 3):
            raise Unfit("the reply proposes something that was not taken up")
        gold = Gold((), text, "ask")
    elif facts := _facts(log, turn):
        gold = Gold((), text, "answer", (facts,))
    else:
        raise Unfit("the reply neither asks, declines nor states a result")
    if log.conversation.success is False and not asks_for_lookup:
        raise Unfit("a doubtful action of a failed run")
    return gold


def _missing(log: Transcript, turn: int) -> tuple[Call, str] | None:
    """The call that the user's answer made possible, and its argument that nobody had known."""
    step = next((step for step in log.steps_in(turn + 2, turn + 3) if not step.failed), None)
    if step is None:
        return None
    question, answer = log.texts[turn : turn + 2]
    for key, value in step.call.arguments.items():
        parts = values_in(value)
        if parts and all(holds(answer, part) for part in parts):
            # A small number may have come up by chance, so there the question's words decide.
            by_chance = len(spell(value)) < 3 and any(holds(question, word) for word in reading.words(key))
            if by_chance or not any(log.holds(part, turn) for part in parts):
                return step.call, key
    return None


def _names_for(key: str, question: str) -> tuple[str, ...]:
    """The ways to name an argument in a question, if the real question named it at all."""
    noun = reading.noun_of(key)
    if reading.is_id(key, "") and noun != key:  # "Order" alone does not ask for an order's id.
        names = (*(f"{noun} {word}" for word in ("id", "number", "code", "reference")), key)
    else:
        names = tuple(word for word in reading.words(key) if len(word) > 2)
    return names if any(name in question for name in names) else ()


def _facts(log: Transcript, turn: int) -> tuple[str, ...]:
    """The values in a reply that a tool's result told, and nobody has said yet."""
    start, known = max(turn - 5 * _FACTS_WITHIN, 0), ("tool", "system")
    told = values_in([step.result for step in log.steps_in(turn - _FACTS_WITHIN, turn)])
    found = dict.fromkeys(spell(value) for value in told if not isinstance(value, bool))
    stated = (f for f in found if (2 < len(f) < 60 or f.isdigit()) and holds(log.texts[turn], f))
    return tuple(f for f in stated if all(log.role(at) in known for at in log.turns_with(f, turn, start)))
