"""The Oracle State: the reliable part of a history. Nothing here is given the gold."""

import dataclasses
import itertools
import re
from collections.abc import Callable, Collection, Sequence

from hlt import reading
from hlt.chat.messages import Call, Message, assistant, number_calls, result, user
from hlt.reading import Step, vocabulary

IsLookup = Callable[[str], bool]  # Whether the tool of that name changes nothing.

_SHORT_CORRECTION = 12  # words; a longer message may say more than the new value
_ADDS = re.compile(r"\b(?:also|and|then|but)\b", re.I)


@dataclasses.dataclass
class _Exchange:
    """A user's words and all that the assistant did about them."""

    words: str
    steps: list[Step]
    reply: str = ""


def oracle_view(
    prompt: list[Message], failures: Collection[str] = (), is_lookup: IsLookup = reading.is_lookup
) -> list[Message]:
    """The prompt, with the Oracle State in place of its history.

    It keeps the user's own words and the results that still hold, each in its own role, and drops calls that
    failed or were superseded. `failures` are the results that are known to be failures, whatever they say.
    """
    policy, history, request = reading.parts_of(prompt)
    notes = [message for message in history if message["role"] == "system"]
    steps = [
        dataclasses.replace(step, failed=step.failed or step.content in failures)
        for step in reading.steps_of(history)
    ]
    exchanges = _exchanges(history, steps)
    stale = _stale(exchanges, is_lookup)
    state = _state(_amended(exchanges, stale), stale, is_lookup)
    return number_calls([*policy, *notes, *state, *request])


def _state(exchanges: list[_Exchange], stale: set[Step], is_lookup: IsLookup) -> list[Message]:
    messages: list[Message] = []
    said = []
    for number, exchange in enumerate(exchanges, 1):
        kept = [step for step in exchange.steps if step not in stale]
        later = [step for other in exchanges[number:] for step in other.steps if step not in stale]
        if exchange.words:
            said.append(exchange.words)
        if exchange.steps and not kept and all(_is_redone(step, later, is_lookup) for step in exchange.steps):
            continue  # Its words go in front of the call that took its place.
        if said:
            messages.append(user("\n".join(said)))
        said = []
        for step in kept:
            messages += [assistant(calls=[step.call]), result(step.content)]
        question = reading.question_in(exchange.reply)
        if (question or (kept and kept[-1].failed)) and number == len(exchanges) and exchange.reply:
            messages.append(assistant(exchange.reply))  # The request may be about this question or failure.
        elif kept and not kept[-1].failed:
            done = "I have the details." if is_lookup(kept[-1].call.name) else "That is done."
            messages.append(assistant(question or done))
        elif exchange.reply:
            messages.append(assistant(_gist(exchange.reply)))
    return messages


def _exchanges(history: Sequence[Message], steps: list[Step]) -> list[_Exchange]:
    exchanges = [_Exchange("", [])]
    for turn, message in enumerate(history):
        if message["role"] == "user":
            exchanges.append(_Exchange(message["content"], []))
        elif "tool_calls" in message:
            exchanges[-1].steps += [step for step in steps if step.turn == turn]
        elif message["role"] == "assistant":
            exchanges[-1].reply = message["content"]
    return exchanges


def _stale(exchanges: list[_Exchange], is_lookup: IsLookup) -> set[Step]:
    steps = [step for exchange in exchanges for step in exchange.steps]
    good = [step for step in steps if not step.failed and step.content]
    stale = set(steps) - set(good)
    # "Try again" leans on the last call, which alone may spell "twenty" as 20.
    stale -= {step for step in exchanges[-1].steps[-1:] if step.content}
    stale |= {step for step, later in itertools.combinations(good, 2) if _supersedes(later, step, is_lookup)}
    for exchange, following in itertools.pairwise(exchanges):
        # "Sorry, I meant B": the lookup of A no longer bears on anything.
        if len(exchange.steps) == 1 and following.steps and reading.is_correction(following.words):
            step = exchange.steps[0]
            if is_lookup(step.call.name) and following.steps[0].call.name == step.call.name:
                stale.add(step)
    return stale


def _amended(exchanges: list[_Exchange], stale: set[Step]) -> list[_Exchange]:
    """Folds "Look up A" and "Sorry, I meant B" into "Look up B", so that the old value is gone altogether."""
    amended = exchanges[:1]
    for exchange in exchanges[1:]:
        before = amended[-1]
        if len(before.steps) == 1 and before.steps[0] in stale and exchange.steps:
            old, new = _changed_value(before.steps[0].call, exchange.steps[0].call)
            short = len(exchange.words.split()) <= _SHORT_CORRECTION and not _ADDS.search(exchange.words)
            words, times = re.subn(rf"(?<!\w){re.escape(old)}(?!\w)", new.replace("\\", r"\\"), before.words)
            if old and short and times == 1 and reading.holds(exchange.words.lower(), new):
                amended[-1] = dataclasses.replace(exchange, words=words)
                continue
        amended.append(exchange)
    return amended


def _changed_value(old: Call, new: Call) -> tuple[str, str]:
    """The one argument in which two calls of a tool differ, before and after. Empty if there is no such."""
    changed = _changed_keys(old, new)
    if old.name != new.name or old.arguments.keys() != new.arguments.keys() or len(changed) != 1:
        return "", ""
    return reading.spell(old.arguments[changed[0]]), reading.spell(new.arguments[changed[0]])


def _changed_keys(old: Call, new: Call) -> list[str]:
    return [key for key in old.arguments | new.arguments if old.arguments.get(key) != new.arguments.get(key)]


def _supersedes(later: Step, step: Step, is_lookup: IsLookup) -> bool:
    old, new = step.call, later.call
    if is_lookup(old.name) and old == new:
        return True
    if not _ids(old) or not _ids(old).items() <= _ids(new).items():
        return False
    if is_lookup(old.name):  # a later change that returned the whole record again
        whole = isinstance(step.result, dict) and isinstance(later.result, dict)
        return whole and not is_lookup(new.name) and step.result.keys() <= later.result.keys()
    overwrites = old.name == new.name and reading.words(old.name)[0] in vocabulary("overwriting_verbs")
    return overwrites and len(_changed_keys(old, new)) <= 1


def _is_redone(step: Step, later: list[Step], is_lookup: IsLookup) -> bool:
    return any(
        _supersedes(other, step, is_lookup)
        or (other.call.name == step.call.name and (step.failed or is_lookup(step.call.name)))
        for other in later
    )


def _ids(call: Call) -> dict[str, object]:
    return {key: value for key, value in call.arguments.items() if reading.is_id(key, value)}


def _gist(reply: str) -> str:
    """A reply that rests on no call, cut to its opening and its question."""
    question = reading.question_in(reply)
    opening = reading.sentences(reply[: reply.index(question)] if question else reply)[:2]
    return " ".join([*opening, question]).strip()
