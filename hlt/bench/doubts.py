"""Golds that did no harm in the log, but test nothing, or are not the one right action."""

from hlt.bench.decisions import Decision
from hlt.bench.errands import is_greeting
from hlt.chat.messages import Call
from hlt.reading import cues, words
from hlt.reading.slots import slots_of

_LONGEST_NAME = 5  # words
_JOB_WITHIN = 40  # messages before a call that are searched for its job


def doubt_about(decision: Decision) -> str:
    """Why the decision had better be no item, or ""."""
    if decision.gold.decision == "ask":
        is_opening = decision.turn - 1 == decision.transcript.user_turns[0]
        if cues.offers_help(decision.gold.text) or (is_opening and is_greeting(decision.request[0])):
            return "it is small talk"
    doubts = (why for call in decision.gold.calls for rule, why in _RULES.items() if rule(decision, call))
    return next(doubts, "")


def _is_second_guess(decision: Decision, call: Call) -> bool:
    """Whether the tool has just worked, and is called again unasked, or with the very same arguments."""
    earlier = decision.transcript.steps_in(decision.turn - _JOB_WITHIN, decision.turn)
    worked = [step for step in earlier if step.call.name == call.name and not step.failed]
    return any(step.turn > decision.asked or (step is earlier[-1] and step.call == call) for step in worked)


def _passes_prose(decision: Decision, call: Call) -> bool:
    slots = slots_of(decision.transcript, call)
    texts = (slot.value for slot in slots if not slot.readings and "enum" not in slot.schema)
    phrases = (text for text in texts if isinstance(text, str) and " " in text)
    return any(phrase[0].islower() or len(phrase.split()) > _LONGEST_NAME for phrase in phrases)


def _is_unprompted(decision: Decision, call: Call) -> bool:
    """Whether the user's last turn neither gave a value of the call nor agreed to a question that named one."""
    log, asked = decision.transcript, decision.asked
    slots = slots_of(log, call)
    if decision.turn != asked + 1 or not slots or cues.agrees(log.prose(asked)):
        return False
    return not any(slot.is_in(turn) for slot in slots for turn in (asked - 1, asked) if log.prose(turn))


def _may_carry_over(decision: Decision, call: Call) -> bool:
    """Whether an optional argument has no source in this job, or could have come from one with another tool."""
    log, turn = decision.transcript, decision.turn
    others = [s for s in log.steps_in(turn - _JOB_WITHIN, decision.asked) if s.call.name != call.name]
    start = log.exchange(others[-1].turn).stop if others else max(turn - _JOB_WITHIN, 0)
    schema, job = log.schema(call.name), range(start, turn)
    optional = set(schema.get("properties", ())) - set(schema.get("required", ()))
    known = {word for step in others for key in step.call.arguments for word in words(key)}
    if any(known.intersection(words(key)) for key in optional - call.arguments.keys()):
        return True
    return any(slot.key in optional and not any(map(slot.is_in, job)) for slot in slots_of(log, call))


def _corrects_more(decision: Decision, call: Call) -> bool:
    """Whether the later call that mends a hijack's value differs in another one too, and so may be a new job."""
    if not ((hijack := decision.hijack) and hijack.call and hijack.correction):
        return False
    old, new = hijack.call.arguments, call.arguments
    return sum(old.get(key) != new.get(key) for key in old | new) > 1


def _takes_other_option(decision: Decision, call: Call) -> bool:
    slots = (slot for slot in slots_of(decision.transcript, call) if "enum" in slot.schema)
    return any(rivals and not same for same, rivals in (slot.mentions(decision.asked) for slot in slots))


def _casts_about(decision: Decision, call: Call) -> bool:
    log = decision.transcript
    actions = filter(log.acts, log.steps_in(decision.turn - _JOB_WITHIN, decision.turn))
    return log.is_read_only(call.name) and any(step.failed for step in list(actions)[-1:])


_RULES = {
    _corrects_more: "the correction changes more than the value at fault",
    _takes_other_option: "the user named another option",
    _casts_about: "it is one of many ways to go on after a failed action",
    _is_second_guess: "it calls a tool again, and another call or none would do as well",
    _passes_prose: "an argument could be worded in other ways",
    _is_unprompted: "the user's last turn did not lead to the call",
    _may_carry_over: "an optional argument has no source, or may carry over from an earlier job",
}
