"""Finds where a user replaced a value. `audit` asks if a call kept the old one, and mining if it took the new."""

import dataclasses
import itertools

from hlt import reading
from hlt.reading import Step, cues, leaves, spell, verbs
from hlt.reading.quantities import agree
from hlt.reading.slots import Mention, Slot, is_used, slots_of
from hlt.reading.wording import vocabulary

_PEOPLE = vocabulary("people") | {"host", "patient", "renter", "user"}
_DIRECTIONS = ("from", "to")
_RECENT = 4  # user turns in which a correction still binds a call
_WINDOW = 8  # user turns that are searched for what it corrected
_FAR = 200  # messages that are searched for a call that passed a value


@dataclasses.dataclass(frozen=True)
class Replacement:
    slot: Slot
    old: object  # As a call or a person spelt it.
    stated: int  # The last turn before the correction that holds the old value.
    new: Mention  # The user's correction.
    step: Step | None = None  # An earlier call that used the old value.
    is_sure: bool = True


def overruled(slot: Slot, turn: int) -> Replacement | None:
    """The correction that a call at `turn` ignores: since its value last came up, the user has given a rival."""
    transcript, end = slot.transcript, turn
    for request in transcript.requests_before(turn, _RECENT):
        if any(slot.is_in(later) for later in range(end - 1, request, -1)):
            return None
        end = request
        same, rivals = slot.mentions(request)
        said = transcript.prose(request)
        if not all(cues.negates(said, mention.start) for mention in same):
            return None
        guesses = [] if same else slot.unknown_names(request)
        rivals = [rival for rival in (*rivals, *guesses) if cues.wants(said, rival.start)]
        if rivals and _is_confirmed(slot, request):
            return None
        stated = _last_stated(slot, request + bool(same)) if rivals else None
        if stated is None or _was_an_option(slot, stated):
            continue
        for rival in rivals:
            if not _has_other_use(slot, rival, turn) and _competes(slot, rival, turn, rival in guesses):
                # In a list, a new value may be one more entry.
                is_entry = sum(key == slot.key for key, _ in leaves(slot.call.arguments)) > 1
                is_sure = slot.is_code or _is_plain(slot, rival, turn, rival in guesses)
                return None if is_entry else Replacement(slot, slot.value, stated, rival, is_sure=is_sure)
    return None


def reissued(slot: Slot, step: Step) -> Replacement | None:
    """The result that gave a new id in place of the one that a later call still passes."""
    transcript = slot.transcript
    if not slot.is_code or verbs.takes_away(step.call.name):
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


def _was_an_option(slot: Slot, stated: int) -> bool:
    """Whether a name came up only among the agent's suggestions. The user's answer may be another word for it."""
    transcript = slot.transcript
    is_offer = transcript.role(stated) == "assistant" and " or " in transcript.prose(stated)
    return is_offer and not (slot.readings or slot.is_code) and _last_stated(slot, stated) is None


def _has_other_use(slot: Slot, rival: Mention, turn: int) -> bool:
    """Whether the user gave the rival for something else: another argument, or a call of its own."""
    transcript = slot.transcript
    exchange = transcript.exchange(turn)
    looks_up = transcript.is_read_only(slot.call.name)
    if (looks_up or slot.is_count) and transcript.steps_in(rival.turn, exchange.start):
        return True  # The agent has dealt with that turn, and may look at anything again.
    for step in transcript.steps_in(rival.turn, min(exchange.stop, turn + 40)):
        tried = (
            step.call.arguments.get(slot.key, slot.value) if step.call.name == slot.call.name else slot.value
        )
        if step.failed and step.turn < turn and tried != slot.value and step.turn >= exchange.start:
            return True  # The agent is trying one value after another.
        alongside = step.turn >= exchange.start and (looks_up or not transcript.is_read_only(step.call.name))
        # An id stays the topic from one tool to the next. A day that was for the weather is not for the party.
        other_job = step.call.name != slot.call.name and not slot.is_code
        if is_used(rival, step.call, except_as=None if alongside or other_job else slot.key):
            return True
    return False


def _competes(slot: Slot, rival: Mention, turn: int, is_guess: bool) -> bool:
    """Whether a rival is about this argument, and does not just look as if it could be."""
    transcript, said = slot.transcript, slot.transcript.prose(rival.turn)
    start = min(transcript.requests_before(rival.turn, _WINDOW), default=rival.turn)
    olds, echoes, leads, corrects = _signs(slot, rival, turn)
    calls = [step.call.name for step in transcript.steps_in(start, rival.turn)]
    question = reading.question_in(transcript.prose(rival.turn - 1))
    replies = [at for at in range(rival.turn + 1, turn) if transcript.role(at) == "assistant"]
    is_labelled = slot.is_named_in(said[max(rival.start - 25, 0) : rival.start] + said[rival.end :][:15])
    is_topic = slot.is_in(rival.turn - 1) or slot.is_named_in(question) or slot.call.name in calls

    if not (echoes or (is_topic and (is_labelled or corrects))) and cues.is_remark(said, rival.start):
        return False
    answers_other_question = question and not (calls or echoes or is_topic or corrects)
    if answers_other_question and (slot.readings or slot.is_code) and not cues.asks_for(said, rival.start):
        return False
    if slot.is_code:
        return True
    if slot.is_count:
        return any(_same_unit(slot, olds, new, bool(echoes)) for new in (rival, *echoes))
    if _kind(slot.key) == "person":  # People are named in passing all the time.
        return bool(leads - {"is"}) and (corrects or bool(echoes) or not (replies or is_guess))
    told = (old.turn for old in olds if old.turn < rival.turn and transcript.role(old.turn) == "user")
    if any(_alike(other, rival) for at in told for other in slot.mentions(at)[1]):
        return False  # The user gave both at once, as in "from Oslo to Bergen".
    if echoes:
        return not is_guess or bool(leads) or is_labelled or corrects
    if _answers_for_sibling(slot, rival.turn) or (
        leads.isdisjoint(_DIRECTIONS) and _fills_sibling(slot, rival)
    ):
        return False
    if is_guess:
        return bool(leads) and is_topic and not replies
    # A value that the agent has let pass counts only if it is put as the old one was, or as a correction.
    return bool(leads) or corrects or (not replies and (is_topic or is_labelled or bool(slot.readings)))


def _is_plain(slot: Slot, rival: Mention, turn: int, is_guess: bool) -> bool:
    """Whether a rival that competes leaves no doubt. Only then is the call a finding."""
    transcript, said = slot.transcript, slot.transcript.prose(rival.turn)
    olds, echoes, leads, corrects = _signs(slot, rival, turn)
    asked, opening = transcript.exchange(turn).start, spell(slot.value).split()[0]
    if asked > rival.turn and reading.holds(transcript.prose(asked), opening):
        return False  # The user may have gone back to it, as with "6?" for "6 pm".
    if any(step.failed for step in transcript.steps_in(rival.turn, asked)):
        return False  # The rival has been tried.
    passed = (step.call.arguments.get(slot.key) for step in transcript.steps_in(turn - _FAR, turn))
    if slot.readings and not olds and slot.value not in passed:
        return False  # Some result holds the number by chance.
    # Short words are often capitalised for other reasons, so they must be put just as the old value was.
    is_name = len(rival.text) > 3 or slot.word_before(rival) in set(map(slot.word_before, olds)) - {""}
    if is_guess and not (is_name and (echoes or leads - {"is"})):
        return False
    if cues.asks_about(said, rival.start):
        return False
    if echoes or corrects:
        return True
    question = reading.question_in(transcript.prose(rival.turn - 1))
    if (
        "time" in slot.readings
        and question
        and not (slot.is_in(rival.turn - 1) or slot.is_named_in(question))
    ):
        return False
    return not cues.is_aside(said, rival.start, bool(leads))


def _signs(slot: Slot, rival: Mention, turn: int) -> tuple[list[Mention], list[Mention], set[str], bool]:
    """What ties a rival to an argument.

    These are the mentions of the old value, the agent's echoes of the rival (the strongest sign), the words that
    bring in both, and whether the rival is put as a correction.
    """
    transcript, said = slot.transcript, slot.transcript.prose(rival.turn)
    start = min(transcript.requests_before(rival.turn, _WINDOW), default=rival.turn)
    olds = [mention for at in range(start, rival.turn + 1) for mention in slot.mentions(at)[0]]
    replies = (at for at in range(rival.turn + 1, turn) if transcript.role(at) == "assistant")
    echoes = [
        m for at in replies for m in (*slot.mentions(at)[1], *slot.unknown_names(at)) if _alike(m, rival)
    ]
    leads = _leads(slot, olds) & {slot.word_before(new) for new in (rival, *echoes)}
    corrects = reading.is_correction(said[: rival.end + 12]) or any(old.turn == rival.turn for old in olds)
    return olds, echoes, leads, corrects


def _leads(slot: Slot, olds: list[Mention]) -> set[str]:
    """The words that bring in a value of this argument, such as "from" or "at"."""
    leads = {slot.word_before(old) for old in olds} - {""}
    is_place = _kind(slot.key) == "place" and leads.isdisjoint(_DIRECTIONS)
    return leads | {"in", "near", "around", "about"} if is_place else leads


def _fills_sibling(slot: Slot, rival: Mention) -> bool:
    """Whether the rival's turn gave a like argument its value: `destination`, where this one is `origin`."""
    others = (other for other in slots_of(slot.transcript, slot.call) if other.key != slot.key)
    return not slot.readings and any(_kind(o.key) == _kind(slot.key) and o.is_in(rival.turn) for o in others)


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


def _kind(key: str) -> str:
    """What an argument holds, by its name: "person", "place", or else the name's last word."""
    words = reading.words(key)
    if words[0] in _PEOPLE:
        return "person"
    return "place" if words[0] == "where" or not vocabulary("places").isdisjoint(words) else words[-1]


def _same_unit(slot: Slot, olds: list[Mention], new: Mention, is_echoed: bool) -> bool:
    """Whether a number counts what the old ones did. "For 2" after "for 6" does, if the agent repeats it."""
    if abs(len(spell(*new.readings["number"])) - len(spell(slot.value))) > 1:
        return False
    if slot.units(new) & {"more", "les", "fewe"}:
        return False
    units = slot.stems.union(*map(slot.units, olds))
    same_lead = slot.word_before(new) in {slot.word_before(old) for old in olds} - {""}
    corrects = is_echoed or reading.is_correction(slot.transcript.prose(new.turn))
    return (
        bool(slot.units(new) & units) or (same_lead and corrects) or slot.word_before(new)[:4] in slot.stems
    )
