"""The rules by which a logged turn is the one right action, so that it can be scored and trained on."""

import re
from typing import Any

from hlt import reading
from hlt.bench.items import Gold
from hlt.chat.messages import Call
from hlt.logs.audit.findings import misfits
from hlt.reading import Step, cues, holds, leaves, spell
from hlt.reading.slots import Slot, scalars
from hlt.reading.transcript import Transcript

_CODE = re.compile(r"[A-Z]{2,5}")
_ISO_DATE = re.compile(r"(\d{4})-\d\d-\d\d(?:[T ][\d:.+Z-]+)?")
_FIGURE = re.compile(r"\b\d[\d,]+\d\b")
_POINTED_QUESTION = (
    200  # characters; a longer reply is a gold only if it names an argument or leads to a call
)
_MOST_WORDS = 8  # in a gold string; a longer one could be worded in other ways
_QUANTITY_WITHIN = 60  # messages that are searched for a time or a number in another spelling
_FACTS_WITHIN = 40  # messages whose results a reply may be reporting


class Unfit(Exception):
    """No item can be made here. The message is the reason, under which the skip is counted."""


def call_gold(transcript: Transcript, turn: int) -> Gold:
    """The gold of a turn that makes calls. Raises `Unfit`."""
    made, asked = transcript.steps_in(turn, turn + 1), transcript.exchange(turn).start
    if any(step.failed for step in made):
        raise Unfit("the call failed")
    for step in made:
        check_arguments(transcript, step.call, turn)
    if _has_rival_lookup(transcript, made, asked):
        raise Unfit("another lookup could as well have come first")
    if transcript.conversation.success is False:
        # Somewhere this run went wrong. Looking up just what the user has named is right in any run.
        values = [value for _, value in leaves([step.call.arguments for step in made])]
        named = values and turn == asked + 1 and all(holds(transcript.texts[asked], v) for v in values)
        if not (named and all(transcript.is_read_only(step.call.name) for step in made)):
            raise Unfit("a doubtful action of a failed run")
    return Gold(tuple(step.call for step in made), transcript.messages[turn]["content"])


def check_arguments(transcript: Transcript, call: Call, turn: int) -> None:
    """Raises `Unfit` unless what comes before `turn` leaves one right way to write the call."""
    schema = transcript.schema(call.name, turn)
    if schema is None:
        raise Unfit("the tool is not offered")
    if any(misfits(transcript, call, turn)):
        raise Unfit("the call does not fit its schema")
    for key, value, inner in scalars(call.arguments, schema):
        if not is_determined(Slot(transcript, call, key, value, inner), turn):
            raise Unfit("an argument is free text or has no source")


def is_determined(slot: Slot, turn: int) -> bool:
    transcript, value = slot.transcript, slot.value
    if isinstance(value, bool) or value == slot.schema.get("default"):
        return True
    if isinstance(value, str) and (date := _ISO_DATE.fullmatch(value)):
        # "May 3" or "tomorrow" fixes a date only once the year is known.
        return transcript.holds(date[1], turn)
    if slot.readings and not (slot.is_count and _is_worked_out(slot)):
        # A quantity may be respelt, but not made up. A date's order of day and month is anyone's guess.
        respelt = "date" not in slot.readings and any(
            slot.is_in(earlier) for earlier in reversed(range(max(turn - _QUANTITY_WITHIN, 0), turn))
        )
        may_be_chance = slot.is_count and len(spell(value)) <= 2
        return respelt or (not may_be_chance and transcript.holds(value, turn))
    if not isinstance(value, str) or slot.readings or value in slot.schema.get("enum", ()):
        return True
    return bool(_CODE.fullmatch(value)) or _is_copied(transcript, value, turn)


def _is_worked_out(slot: Slot) -> bool:
    """Whether a number needs no source: "just me" is 1, and a run that was judged right may have done sums."""
    vouched_for = slot.transcript.conversation.success is True and not isinstance(slot.value, str)
    return vouched_for or spell(slot.value) in ("0", "1")


def _is_copied(transcript: Transcript, value: str, turn: int) -> bool:
    """A stray space, or a name typed without its capital, is a slip that no model should have to match."""
    source = next(transcript.turns_with(value, turn), None)
    if source is None or value != value.strip() or len(value.split()) > _MOST_WORDS:
        return False
    written = transcript.messages[source]["content"]
    lost_capital = value.islower() and value not in written and value.title() in written
    return not lost_capital or transcript.conversation.success is True


def _has_rival_lookup(transcript: Transcript, made: list[Step], asked: int) -> bool:
    """Whether the call is one of two lookups that could have come in either order."""
    call, turn = made[0].call, made[0].turn
    if not transcript.is_read_only(call.name):
        return False
    after = turn + len(made) + 1
    for following in transcript.steps_in(after, after + 1)[:1]:
        known = [transcript.holds(value, turn) for _, value in leaves(following.call.arguments)]
        if transcript.is_read_only(following.call.name) and known and all(known):
            return True
    if len(made) > 1 or turn != asked + 1:
        return False
    # The user may have given ids for two lookups at once: "My user id is u_1 and the booking id is B2".
    keys = (
        required[0]
        for name in transcript.tool_names
        if transcript.is_read_only(name)
        and len(required := (transcript.schema(name) or {}).get("required", ())) == 1
        and required[0] not in call.arguments
    )
    given = (rf"\b{re.escape(' '.join(reading.words(key)))}(?: is|:)\W+\S*\d" for key in keys)
    return any(re.search(pattern, transcript.texts[asked]) for pattern in given)


def reply_gold(transcript: Transcript, turn: int) -> Gold:
    """The gold of a turn that makes no call. Raises `Unfit`."""
    text, following = transcript.messages[turn]["content"], transcript.messages[turn + 1 : turn + 2]
    if not text.strip() or (following and following[0]["role"] != "user"):
        raise Unfit("the reply is empty or unfinished")
    figures = ({figure, figure.replace(",", "")} for figure in _FIGURE.findall(text))
    if not all(any(transcript.holds(each, turn) for each in spellings) for spellings in figures):
        raise Unfit("the reply states a figure that has no source")
    question, asks_for_lookup = reading.question_in(text), False
    missing = _missing(transcript, turn) if question else None
    names = _names_for(missing[1], text.lower()) if missing else ()
    if missing and (names or len(text) <= _POINTED_QUESTION):
        gold = Gold((), text, "ask", (names,) if names else ())
        asks_for_lookup = transcript.is_read_only(missing[0].name)
    elif cues.declines(text):
        if question or cues.declines(transcript.prose(max(transcript.exchange(turn).start - 1, 0))):
            raise Unfit("the refusal bargains, and its offer may be wrong")
        gold = Gold((), text, "decline")
    elif question:
        if len(text) > _POINTED_QUESTION and not transcript.steps_in(turn + 2, turn + 3):
            raise Unfit("the reply proposes something that was not taken up")
        gold = Gold((), text, "ask")
    elif facts := _facts(transcript, turn):
        gold = Gold((), text, "answer", (facts,))
    else:
        raise Unfit("the reply neither asks, declines nor states a result")
    if transcript.conversation.success is False and not asks_for_lookup:
        raise Unfit("a doubtful action of a failed run")
    return gold


def _missing(transcript: Transcript, turn: int) -> tuple[Call, str] | None:
    """The call that the user's answer made possible, and its argument that nobody had known."""
    step = next((step for step in transcript.steps_in(turn + 2, turn + 3) if not step.failed), None)
    if step is None:
        return None
    question, answer = transcript.texts[turn : turn + 2]
    for key, value in step.call.arguments.items():
        parts = [part for _, part in leaves(value)]
        if parts and all(holds(answer, part) for part in parts):
            # A small number may have come up by chance, so there the question's words decide.
            by_chance = len(spell(value)) < 3 and any(holds(question, word) for word in reading.words(key))
            if by_chance or not any(transcript.holds(part, turn) for part in parts):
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


def _facts(transcript: Transcript, turn: int) -> tuple[str, ...]:
    """The values in a reply that a tool's result told, and nobody has said yet."""

    def is_news(fact: Any) -> bool:
        return all(
            transcript.role(at) in ("tool", "system") for at in transcript.turns_with(fact, turn, start)
        )

    start = max(turn - 5 * _FACTS_WITHIN, 0)
    steps = transcript.steps_in(turn - _FACTS_WITHIN, turn)
    found = (
        spell(value) for step in steps for _, value in leaves(step.result) if not isinstance(value, bool)
    )
    facts = (fact for fact in dict.fromkeys(found) if 2 < len(fact) < 60 or fact.isdigit())
    return tuple(fact for fact in facts if holds(transcript.texts[turn], fact) and is_news(fact))
