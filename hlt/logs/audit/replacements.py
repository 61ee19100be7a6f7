"""Finds where a user replaced a value. `audit` asks if a call kept the old one, and mining if it took the new."""

import dataclasses
import itertools
import re

from hlt.bench import reading
from hlt.bench.reading import Step, leaves, spell
from hlt.bench.wording import vocabulary
from hlt.logs.audit import cues
from hlt.logs.audit.quantities import agree
from hlt.logs.audit.slots import Mention, Slot, is_used

_RECENT = 4  # user turns in which a correction still binds a call
_WINDOW = 8  # user turns that are searched for what it corrected


@dataclasses.dataclass(frozen=True)
class Replacement:
    slot: Slot
    old: object  # As a call or a person spelt it.
    stated: int  # The last turn before the correction that holds the old value.
    new: Mention  # The user's correction.
    step: Step | None = None  # An earlier call that used the old value.


def overruled(slot: Slot, turn: int) -> Replacement | None:
    """The correction that a call at `turn` ignores: since its value last came up, the user has given a rival."""
    transcript, end = slot.transcript, turn
    for request in transcript.requests_before(turn, _RECENT):
        if any(slot.is_in(later) for later in range(end - 1, request, -1)):
            return None
        end = request
        same, rivals = slot.mentions(request)
        rivals = [m for m in rivals if cues.wants(transcript.prose(request), m.start)]
        if same and not (rivals and _is_dropped(slot, same, rivals, turn)):
            return None
        if _names_hour(slot, request) or (rivals and _is_confirmed(slot, request)):
            return None
        for rival in rivals:
            stated = _last_stated(slot, request + bool(same))
            if stated is not None and not _has_other_use(slot, rival, turn) and _competes(slot, rival, turn):
                if sum(key == slot.key for key, _ in leaves(slot.call.arguments)) > 1:
                    return None  # In a list, a new value may be one more entry.
                return Replacement(slot, slot.value, stated, rival)
    return None


def reissued(slot: Slot, step: Step) -> Replacement | None:
    """The result that gave a new id in place of the one that a later call still passes."""
    transcript = slot.transcript
    if not slot.is_code or cues.takes_away(step.call.name):
        return None
    for turn in itertools.islice(transcript.turns_with(slot.value, step.turn), _WINDOW):
        if transcript.role(turn) == "user" and not step.failed:
            return None  # The user has asked for this very one since.
        for earlier in transcript.steps_in(turn - 1, turn + 1):
            text = (earlier.content or "").lower()
            same, rivals = slot.mentions(earlier.result_turn, text) if text else ([], [])
            passed = [key for key, value in leaves(earlier.call.arguments) if value == slot.value]
            if earlier.result_turn > step.turn or len({rival.text for rival in rivals}) != 1:
                continue
            was_changed = bool(passed) and transcript.acts(earlier) and not earlier.failed
            is_retired = was_changed and (step.failed or cues.retires(text, [m.start for m in same]))
            is_fresh = not transcript.holds(rivals[0].text, earlier.result_turn)
            if (is_retired and is_fresh) or ((same or passed) and cues.succeeds(text, rivals[0].start)):
                return Replacement(slot, slot.value, earlier.turn, rivals[0], earlier)
    return None


def superseded(slot: Slot, turn: int) -> Replacement | None:
    """The correction that a call at `turn` follows: the user gave its value in place of an earlier one."""
    transcript = slot.transcript
    new: Mention | None = None
    for earlier in range(turn - 1, min(transcript.requests_before(turn, _WINDOW), default=turn) - 1, -1):
        for step in transcript.steps_in(earlier, earlier + 1):
            if step.call.name == slot.call.name or reading.is_id(slot.key, slot.value):
                used = [value for key, value in leaves(step.call.arguments) if key == slot.key]
                if used and spell(slot.value).strip().lower() in [spell(v).strip().lower() for v in used]:
                    return None  # That call is the one that follows the correction, if there is any.
                if used and new:
                    return Replacement(slot, used[0], earlier, new, step)
        same, rivals = slot.mentions(earlier)
        rivals = [rival for rival in rivals if not is_used(rival, slot.call)]
        if new and not same and (old := _corrected(slot, rivals, new)):
            return Replacement(slot, old.text, earlier, new)
        if same and transcript.role(earlier) == "user":
            new = same[0]
    return None


def _corrected(slot: Slot, rivals: list[Mention], new: Mention) -> Mention | None:
    """The rival that the user turned down: in the agent's read-back, or in so many words."""
    transcript = slot.transcript
    if slot.is_count:
        rivals = [rival for rival in rivals if _same_unit(slot, [rival], new, is_echoed=True)]
    if not rivals or (len({rival.text for rival in rivals}) > 1 and not slot.readings):
        return None  # Several names in one turn are a choice that is on offer.
    turn = rivals[0].turn
    if any(is_used(rivals[0], step.call) for step in transcript.steps_in(turn, new.turn)):
        return None
    if transcript.role(turn) == "user":
        return rivals[0] if reading.is_correction(transcript.prose(new.turn)) else None
    reports_result = transcript.role(turn - 1) == "tool"
    offers_choice = " or " in transcript.prose(turn)
    return rivals[0] if turn == new.turn - 1 and not (reports_result or offers_choice) else None


def _is_dropped(slot: Slot, same: list[Mention], rivals: list[Mention], turn: int) -> bool:
    """Whether a turn that names both the value and a rival settles on the rival."""
    request = same[0].turn
    if all(cues.negates(slot.transcript.prose(request), mention.start) for mention in same):
        return True
    if request + 1 == turn:
        return False
    read_back, others = slot.mentions(request + 1)
    return not read_back and any(other.text == rival.text for other in others for rival in rivals)


def _names_hour(slot: Slot, request: int) -> bool:
    """Whether a bare number gives the hour of a time, as in "a little later? 6?", and counts nothing else."""
    if "time" not in slot.readings:
        return False
    hours = {minutes // 60 % 12 or 12 for minutes in slot.readings["time"] if minutes % 60 == 0}
    counts = {spell(value) for _, value in leaves(slot.call.arguments)}
    prose = slot.transcript.prose(request)
    return any(
        re.search(rf"(?<![\w:]){hour}(?:[?!.,]?$|[?!]| or )", prose)
        for hour in hours
        if str(hour) not in counts
    )


def _is_confirmed(slot: Slot, request: int) -> bool:
    """Whether the user says yes to going on with the value. A rival in that turn starts another request."""
    transcript = slot.transcript
    said, asked = transcript.prose(request), transcript.prose(request - 1)
    if not cues.agrees(said) or reading.is_correction(said) or not reading.question_in(asked):
        return False
    same_tool = [
        step for step in transcript.steps_in(request - 3, request) if step.call.name == slot.call.name
    ]
    looks_up = transcript.is_read_only(slot.call.name)
    return not looks_up and (slot.is_in(request - 1) or any(not step.failed for step in same_tool))


def _last_stated(slot: Slot, end: int) -> int | None:
    """The last turn before `end` that holds the value."""
    transcript = slot.transcript
    start = min(transcript.requests_before(end, _WINDOW), default=0)
    recent = (turn for turn in range(end - 1, start - 1, -1) if slot.is_in(turn))
    earlier = () if slot.is_count else transcript.turns_with(slot.value, start, transcript.start)
    return next(itertools.chain(recent, earlier), None)


def _has_other_use(slot: Slot, rival: Mention, turn: int) -> bool:
    """Whether the user gave the rival for something else: another argument, or a call of its own."""
    transcript = slot.transcript
    exchange = transcript.exchange(turn)
    looks_up = transcript.is_read_only(slot.call.name)
    if (looks_up or slot.is_count) and rival.turn < exchange.start and transcript.steps_in(rival.turn, turn):
        return True  # The agent has dealt with that turn, and may look at anything again.
    for step in transcript.steps_in(rival.turn, min(exchange.stop, turn + 40)):
        alongside = step.turn >= exchange.start and (looks_up or not transcript.is_read_only(step.call.name))
        # An id stays the topic from one tool to the next. A day that was for the weather is not for the party.
        other_job = step.call.name != slot.call.name and not slot.is_code
        if is_used(rival, step.call, except_as=None if alongside or other_job else slot.key):
            return True
    return False


def _competes(slot: Slot, rival: Mention, turn: int) -> bool:
    """Whether a rival is about this argument, and does not just look as if it could be."""
    transcript = slot.transcript
    if slot.is_code:
        return True
    start = min(transcript.requests_before(rival.turn, _WINDOW), default=rival.turn)
    olds = [mention for at in range(start, rival.turn + 1) for mention in slot.mentions(at)[0]]
    later = [at for at in range(rival.turn + 1, turn) if transcript.role(at) == "assistant"]
    echoes = [mention for at in later for mention in slot.mentions(at)[1] if _alike(mention, rival)]
    if slot.is_count:
        return any(_same_unit(slot, olds, new, bool(echoes)) for new in (rival, *echoes))
    if echoes:
        return True
    if _answers_for_sibling(slot, rival.turn):
        return False
    side_by_side = (old.turn for old in olds if old.turn < rival.turn and transcript.role(old.turn) == "user")
    if any(_alike(other, rival) for at in side_by_side for other in slot.mentions(at)[1]):
        return False  # The user gave both at once, as in "from Oslo to Bergen".
    same_lead = slot.word_before(rival) in {slot.word_before(old) for old in olds} - {""}
    if _is_person(slot.key):  # People are named in passing all the time.
        return same_lead or any(old.turn == rival.turn for old in olds)
    # A value that the agent has let pass counts only if it is put as the old one was, or as a correction.
    return not later or same_lead or reading.is_correction(transcript.prose(rival.turn))


def _answers_for_sibling(slot: Slot, request: int) -> bool:
    """Whether the agent has just asked for a like argument: for `end_time`, where this one is `start_time`."""
    transcript, own = slot.transcript, set(reading.words(slot.key))
    question = reading.question_in(transcript.prose(request - 1))
    if reading.is_correction(transcript.prose(request)):
        return False
    keys = (transcript.schema(slot.call.name) or {}).get("properties", ())
    return any(
        any(reading.holds(question, word) for word in other - own)
        and not any(reading.holds(question, word) for word in own - other)
        for other in map(set, map(reading.words, keys))
        if other & own
    )


def _alike(first: Mention, second: Mention) -> bool:
    return bool(agree(first.readings, second.readings)) if first.readings else first.means(second.text)


def _is_person(key: str) -> bool:
    return reading.words(key)[0] in (vocabulary("people") - {"name"}) | {"host", "patient", "renter", "user"}


def _same_unit(slot: Slot, olds: list[Mention], new: Mention, is_echoed: bool) -> bool:
    """Whether a number counts what the old ones did. "For 2" after "for 6" does, if the agent repeats it."""
    if abs(len(spell(*new.readings["number"])) - len(spell(slot.value))) > 1:
        return False
    units = slot.stems.union(*map(slot.units, olds))
    same_lead = slot.word_before(new) in {slot.word_before(old) for old in olds} - {""}
    corrects = is_echoed or reading.is_correction(slot.transcript.prose(new.turn))
    return (
        bool(slot.units(new) & units) or (same_lead and corrects) or slot.word_before(new)[:4] in slot.stems
    )
