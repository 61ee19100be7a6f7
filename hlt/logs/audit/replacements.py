"""Finds where a user replaced a value. `audit` asks if a call kept the old one, and mining if it took the new."""

import dataclasses
import itertools

from hlt import reading
from hlt.logs.audit import verbs
from hlt.reading import Step, cues, spell, values_in, vocabulary
from hlt.reading.quantities import Mention, agree
from hlt.reading.slots import Slot, is_used, slots_of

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
    log, end = slot.transcript, turn
    for request in log.requests_before(turn, _RECENT):
        if any(slot.is_in(later) for later in range(end - 1, request, -1)):
            return None
        end = request
        same, rivals = slot.mentions(request)
        said = log.prose(request)
        if not all(cues.negates(said, mention.start) for mention in same):
            return None
        guesses = [] if same else slot.unknown_names(request)
        rivals = [rival for rival in (*rivals, *guesses) if cues.wants(said, rival.start)]
        if rivals and _is_confirmed(slot, request):
            return None
        stated = _last_stated(slot, request + bool(same)) if rivals else None
        if stated is None or _was_an_option(slot, stated):
            continue
        for new in rivals:
            rival = _Rival(slot, new, turn, new in guesses)
            if not _has_other_use(slot, new, turn) and rival.competes():
                if len(values_in(slot.call.arguments, slot.key)) > 1:
                    return None  # In a list, a new value may be one more entry.
                return Replacement(slot, slot.value, stated, new, is_sure=slot.is_code or rival.is_plain())
    return None


def reissued(slot: Slot, step: Step) -> Replacement | None:
    """The result that gave a new id in place of the one that a later call still passes."""
    log = slot.transcript
    if not slot.is_code or verbs.takes_away(step.call.name):
        return None
    for turn in itertools.islice(log.turns_with(slot.value, step.turn), _WINDOW):
        if log.role(turn) == "user" and not step.failed:
            return None  # The user has asked for this very one since.
        for earlier in log.steps_in(turn - 1, turn + 1):
            text = (earlier.content or "").lower()
            same, rivals = slot.mentions(earlier.result_turn, text) if text else ([], [])
            passed = slot.value in values_in(earlier.call.arguments)
            if earlier.result_turn > step.turn or len({rival.text for rival in rivals}) != 1:
                continue
            was_changed = passed and log.acts(earlier) and not earlier.failed
            is_retired = was_changed and (step.failed or cues.retires(text, [m.start for m in same]))
            is_fresh = not log.holds(rivals[0].text, earlier.result_turn)
            if (is_retired and is_fresh) or ((same or passed) and cues.succeeds(text, rivals[0].start)):
                return Replacement(slot, slot.value, earlier.turn, rivals[0], earlier)
    return None


def superseded(slot: Slot, turn: int) -> Replacement | None:
    """The correction that a call at `turn` follows: the user gave its value in place of an earlier one."""
    log = slot.transcript
    new: Mention | None = None
    for earlier in range(turn - 1, log.reach(turn, _WINDOW) - 1, -1):
        for step in log.steps_in(earlier, earlier + 1):
            if step.call.name == slot.call.name or reading.is_id(slot.key, slot.value):
                used = values_in(step.call.arguments, slot.key)
                if used and spell(slot.value).strip().lower() in [spell(v).strip().lower() for v in used]:
                    return None  # That call is the one that follows the correction, if there is any.
                if used and new:
                    return Replacement(slot, used[0], earlier, new, step)
        same, rivals = slot.mentions(earlier)
        rivals = [rival for rival in rivals if not is_used(rival, slot.call)]
        if new and not same and (old := _corrected(slot, rivals, new)):
            return Replacement(slot, old.text, earlier, new)
        if same and log.role(earlier) == "user":
            new = same[0]
    return None


def _corrected(slot: Slot, rivals: list[Mention], new: Mention) -> Mention | None:
    """The rival that the user turned down: in the agent's read-back, or in so many words."""
    log = slot.transcript
    if slot.is_count:
        rivals = [rival for rival in rivals if _same_unit(slot, [rival], new, is_echoed=True)]
    if not rivals or (len({rival.text for rival in rivals}) > 1 and not slot.readings):
        return None  # Several names in one turn are a choice that is on offer.
    turn = rivals[0].turn
    if any(is_used(rivals[0], step.call) for step in log.steps_in(turn, new.turn)):
        return None
    if log.role(turn) == "user":
        return rivals[0] if reading.is_correction(log.prose(new.turn)) else None
    reports_result = log.role(turn - 1) == "tool"
    offers_choice = " or " in log.prose(turn)
    return rivals[0] if turn == new.turn - 1 and not (reports_result or offers_choice) else None


def _is_confirmed(slot: Slot, request: int) -> bool:
    """Whether the user says yes to going on with the value. A rival in that turn starts another request."""
    log, said = slot.transcript, slot.transcript.prose(request)
    if not cues.agrees(said) or reading.is_correction(said) or not log.question(request - 1):
        return False
    same_tool = [step for step in log.steps_in(request - 3, request) if step.call.name == slot.call.name]
    looks_up = log.is_read_only(slot.call.name)
    return not looks_up and (slot.is_in(request - 1) or any(not step.failed for step in same_tool))


def _last_stated(slot: Slot, end: int) -> int | None:
    """The last turn before `end` that holds the value."""
    log = slot.transcript
    start = min(log.requests_before(end, _WINDOW), default=0)
    recent = (turn for turn in range(end - 1, start - 1, -1) if slot.is_in(turn))
    earlier = () if slot.is_count else log.turns_with(slot.value, start, log.start)
    return next(itertools.chain(recent, earlier), None)


def _was_an_option(slot: Slot, stated: int) -> bool:
    """Whether a name came up only among the agent's suggestions. The user's answer may be another word for it."""
    log = slot.transcript
    is_offer = log.role(stated) == "assistant" and " or " in log.prose(stated)
    return is_offer and not (slot.readings or slot.is_code) and _last_stated(slot, stated) is None


def _has_other_use(slot: Slot, rival: Mention, turn: int) -> bool:
    """Whether the user gave the rival for something else: another argument, or a call of its own."""
    log, exchange = slot.transcript, slot.transcript.exchange(turn)
    looks_up = log.is_read_only(slot.call.name)
    if (looks_up or slot.is_count) and log.steps_in(rival.turn, exchange.start):
        return True  # The agent has dealt with that turn, and may look at anything again.
    for step in log.steps_in(rival.turn, min(exchange.stop, turn + 40)):
        differs = step.call.arguments.get(slot.key, slot.value) != slot.value
        if (
            differs
            and step.call.name == slot.call.name
            and step.failed
            and exchange.start <= step.turn < turn
        ):
            return True  # The agent is trying one value after another.
        alongside = step.turn >= exchange.start and (looks_up or not log.is_read_only(step.call.name))
        # An id stays the topic from one tool to the next. A day that was for the weather is not for the party.
        other_job = step.call.name != slot.call.name and not slot.is_code
        if is_used(rival, step.call, except_as=None if alongside or other_job else slot.key):
            return True
    return False


class _Rival:
    """Another value that the user gave before a call at `turn`, and the signs that tie it to the argument."""

    def __init__(self, slot: Slot, new: Mention, turn: int, is_guess: bool) -> None:
        log = self.log = slot.transcript
        self.slot, self.new, self.turn, self.is_guess = slot, new, turn, is_guess
        self.said, self.question = log.prose(new.turn), log.question(new.turn - 1)
        self.start = log.reach(new.turn, _WINDOW)
        self.olds = [old for at in range(self.start, new.turn + 1) for old in slot.mentions(at)[0]]
        self.replies = [at for at in range(new.turn + 1, turn) if log.role(at) == "assistant"]
        told = (other for at in self.replies for other in (*slot.mentions(at)[1], *slot.unknown_names(at)))
        self.echoes = [other for other in told if _alike(other, new)]  # These are the strongest sign.
        # The words that bring in both the old value and the new, such as "from" or "at".
        self.leads = _leads(slot, self.olds)
        if _kind(slot.key) == "place" and self.leads.isdisjoint(_DIRECTIONS):
            self.leads |= {"in", "near", "around", "about"}
        self.leads &= _leads(slot, [new, *self.echoes])
        names_both = any(old.turn == new.turn for old in self.olds)
        self.corrects = names_both or reading.is_correction(self.said[: new.end + 12])
        self.was_asked = slot.is_in(new.turn - 1) or slot.is_named_in(self.question)

    def competes(self) -> bool:
        """Whether it is about this argument, and does not just look as if it could be."""
        slot, new, said, echoes, corrects = self.slot, self.new, self.said, self.echoes, self.corrects
        calls = [step.call.name for step in self.log.steps_in(self.start, new.turn)]
        is_labelled = slot.is_named_in(said[max(new.start - 25, 0) : new.start] + said[new.end :][:15])
        is_topic = self.was_asked or slot.call.name in calls
        if not (echoes or (is_topic and (is_labelled or corrects))) and cues.is_remark(said, new.start):
            return False
        answers_other_question = self.question and not (calls or echoes or is_topic or corrects)
        if answers_other_question and (slot.readings or slot.is_code) and not cues.asks_for(said, new.start):
            return False
        if slot.is_code:
            return True
        if slot.is_count:
            return any(_same_unit(slot, self.olds, each, bool(echoes)) for each in (new, *echoes))
        if _kind(slot.key) == "person":  # People are named in passing all the time.
            is_meant = corrects or bool(echoes) or not (self.replies or self.is_guess)
            return is_meant and bool(self.leads - {"is"})
        told = (old.turn for old in self.olds if old.turn < new.turn and self.log.role(old.turn) == "user")
        if any(_alike(other, new) for at in told for other in slot.mentions(at)[1]):
            return False  # The user gave both at once, as in "from Oslo to Bergen".
        if echoes:
            return not self.is_guess or bool(self.leads) or is_labelled or corrects
        if self._answers_for_sibling() or (self.leads.isdisjoint(_DIRECTIONS) and self._fills_sibling()):
            return False
        if self.is_guess:
            return bool(self.leads) and is_topic and not self.replies
        # A value that the agent has let pass counts only if it is put as the old one was, or as a correction.
        is_fresh = not self.replies and (is_topic or is_labelled or bool(slot.readings))
        return bool(self.leads) or corrects or is_fresh

    def is_plain(self) -> bool:
        """Whether a rival that competes leaves no doubt. Only then is the call a finding."""
        log, slot, new, asked = self.log, self.slot, self.new, self.log.exchange(self.turn).start
        if asked > new.turn and reading.holds(log.prose(asked), spell(slot.value).split()[0]):
            return False  # The user may have gone back to it, as with "6?" for "6 pm".
        if any(step.failed for step in log.steps_in(new.turn, asked)):
            return False  # The rival has been tried.
        passed = (step.call.arguments.get(slot.key) for step in log.steps_in(self.turn - _FAR, self.turn))
        if slot.readings and not self.olds and slot.value not in passed:
            return False  # Some result holds the number by chance.
        # Short words are often capitalised for other reasons, so they must be put just as the old value was.
        is_name = len(new.text) > 3 or slot.word_before(new) in _leads(slot, self.olds)
        is_wild_guess = self.is_guess and not (is_name and (self.echoes or self.leads - {"is"}))
        if is_wild_guess or cues.asks_about(self.said, new.start):
            return False
        is_other_time = "time" in slot.readings and self.question and not self.was_asked
        is_aside = is_other_time or cues.is_aside(self.said, new.start, bool(self.leads))
        return bool(self.echoes) or self.corrects or not is_aside

    def _fills_sibling(self) -> bool:
        """Whether its turn gave a like argument its value: `destination`, where this one is `origin`."""
        key = self.slot.key
        alike = (s for s in slots_of(self.log, self.slot.call) if s.key != key and _kind(s.key) == _kind(key))
        return not self.slot.readings and any(other.is_in(self.new.turn) for other in alike)

    def _answers_for_sibling(self) -> bool:
        """Whether the agent has just asked for a like argument: for `end_time`, where this one is `start_time`."""
        own, schema = set(reading.words(self.slot.key)), self.log.schema(self.slot.call.name)
        for other in map(set, map(reading.words, schema.get("properties", ()))):
            asked = {word for word in own ^ other if reading.holds(self.question, word)}
            if own & other and asked and not asked & own:
                return not reading.is_correction(self.said)
        return False


def _leads(slot: Slot, mentions: list[Mention]) -> set[str]:
    return set(map(slot.word_before, mentions)) - {""}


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
    same_lead = slot.word_before(new) in _leads(slot, olds)
    corrects = is_echoed or reading.is_correction(slot.transcript.prose(new.turn))
    is_labelled = slot.word_before(new)[:4] in slot.stems
    return bool(slot.units(new) & units) or (same_lead and corrects) or is_labelled
