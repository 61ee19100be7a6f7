"""The Oracle State: the reliable part of a history. Nothing here is given the gold."""

import dataclasses
import itertools
import re
from collections.abc import Sequence

from hlt.bench import mining, reading
from hlt.bench.decisions import Decision
from hlt.bench.dialogue import DialogueState, track
from hlt.bench.items import Gold
from hlt.bench.reading import Step, is_lookup
from hlt.bench.wording import vocabulary
from hlt.chat.json_schema import fits
from hlt.chat.messages import Call, Message, assistant, number_calls, result, system, to_json, user
from hlt.logs.audit import cues
from hlt.logs.audit.transcript import Transcript

FORMS = ("trace", "summary", "state")
_SHORT_CORRECTION = 12  # words; a longer message may say more than the new value
_ADDS = re.compile(r"\b(?:also|and|then|but)\b", re.I)
_TAKES_BACK = re.compile(
    r"\b(?:und(?:o|id|one)|revert|revers|roll(?:ed)? back|voided|disregard|ignore (?:it|that)|no need\b|nvm"
    r"|(?:leave|skip|drop|abort|strike) (?:it|that)\b|changed my mind|second thought|hold off"
    r"|(?:did|done|do|handled?|sorted) (?:it|that)(?: one)? (?:myself|already|by hand))",
    re.I,
)
_SOURCES = {"user": "from the user", "assistant": "from earlier"}


@dataclasses.dataclass
class _Exchange:
    """A user's words and all that the assistant did about them."""

    words: str
    steps: list[Step]
    reply: str = ""


def prompt_of(log: Transcript, messages: list[Message]) -> Transcript:
    """`messages` with a log's tools and failure marks, but nothing that was learnt from its later turns."""
    marked = {log.messages[turn]["content"] for turn in log.conversation.failed}
    failed = frozenset(turn for turn, message in enumerate(messages) if message["content"] in marked)
    conversation = dataclasses.replace(log.conversation, messages=messages, failed=failed)
    return Transcript(conversation, dataclasses.replace(log.conventions, names={}))


def oracle_view(prompt: Transcript, form: str = "trace") -> list[Message]:
    """The prompt, with the Oracle State in place of its history.

    Every form keeps the user's own words and the results that still hold, and drops calls that failed or were
    superseded. A question or a failure that the history ends on stays, because the request may be about it.
    """
    policy, history, request = reading.parts_of(prompt.messages)
    notes = [message for message in history if message["role"] == "system"]
    if form == "state":
        return number_calls([*policy, *notes, *_state(prompt), *request])
    # These two forms go by stated failures alone, and not by those that a transcript infers from retries.
    steps = [
        dataclasses.replace(
            step, failed=step.failed or step.result_turn + len(policy) in prompt.conversation.failed
        )
        for step in reading.steps_of(history)
    ]
    exchanges, stale = _read(history, steps)
    state = _trace(exchanges, stale) if form == "trace" else summary_state(_list(exchanges, stale), history)
    return number_calls([*policy, *notes, *state, *request])


def _read(history: list[Message], steps: list[Step]) -> tuple[list[_Exchange], set[Step]]:
    """The exchanges of a history, and the steps among them that no longer hold."""
    exchanges = _exchanges(history, steps)
    stale = _stale(exchanges)
    return _amended(exchanges, stale), stale


def _state(prompt: Transcript) -> list[Message]:
    """What still stands of the history, and then the dialogue state that it and the request give."""
    policy, _, request = reading.parts_of(prompt.messages)
    # Mining cuts out the values that a call has replaced. The tracked call stands in for the gold.
    tracked = Decision("", prompt, len(prompt.messages), Gold((track(prompt).call,)))
    mined = mining.mine(tracked)
    if mined and mined.intervention != "same_tool_other_target":  # The user may come back to that entity.
        prompt = prompt_of(prompt, mined.original)
    exchanges, stale = _read(prompt.messages[: -len(request)], prompt.steps)
    messages: list[Message] = []
    for exchange in _standing(exchanges, prompt):
        kept = [step for step in exchange.steps if step not in stale]
        messages += [user(exchange.words)] if exchange.words else []
        for step in kept:
            messages += [assistant(calls=[step.call]), result(step.content)]
        if exchange.reply:
            is_outdated = exchange.steps and not kept and exchange is not exchanges[-1]
            messages.append(assistant("Noted." if is_outdated else exchange.reply))
    standing = prompt_of(prompt, [*policy, *messages, *request])
    return messages + _note(track(standing), standing)


def _standing(exchanges: list[_Exchange], prompt: Transcript) -> list[_Exchange]:
    """Leaves out the requests that the user took back, and those that no tool on offer carried out."""
    kept: list[_Exchange] = []
    for exchange in exchanges:
        words = exchange.words
        takes_back = cues.withdraws(words) or cues.objects(words) or _TAKES_BACK.search(words)
        # If the agent goes on to act or to ask, as after "Undo that", it still needs what came before.
        if kept and takes_back and not exchange.steps and not reading.question_in(exchange.reply):
            # The agent's questions tie a request's exchanges together. What was looked up is still true.
            while kept and not any(prompt.is_read_only(step.call.name) for step in kept[-1].steps):
                kept.pop()
                if not (kept and reading.question_in(kept[-1].reply)):
                    break
        elif exchange is exchanges[-1] or not _came_to_nothing(exchange, prompt):
            kept.append(exchange)
        else:
            kept.append(_Exchange("", []))  # Taking it back must not reach the exchange before it.
    return kept


def _came_to_nothing(exchange: _Exchange, prompt: Transcript) -> bool:
    """Whether an action was only printed, made with a tool that is gone, or failed and was left at that."""
    if not exchange.steps:
        return cues.leaks_call(exchange.reply, prompt.tool_names)
    if reading.question_in(exchange.reply) or any(prompt.is_read_only(s.call.name) for s in exchange.steps):
        return False
    last, end = exchange.steps[-1], len(prompt.messages)
    if all(step.failed for step in exchange.steps):
        is_redone = any(step.call.name == last.call.name for step in prompt.steps_in(last.turn + 1, end))
        return not (is_redone or cues.asks_to_retry(prompt.prose(prompt.user_turns[-1])))
    return not any(fits(step.call, prompt.conversation.tools) for step in exchange.steps)


def _note(state: DialogueState, prompt: Transcript) -> list[Message]:
    if not state.is_pending:
        return []
    lines = [f"The user seems to want {state.intent}."]
    for key, known in state.known.items():
        lines.append(f"{key} is {to_json(known.value)}, {_SOURCES[prompt.role(known.turn)]}.")
    lines += [f"{key} is not known." for key in state.unknown]
    return [system("\n".join(lines))]


def _list(exchanges: list[_Exchange], stale: set[Step]) -> str:
    lines = []
    for exchange in exchanges:
        if exchange.words:
            lines.append(f"- The user said: {exchange.words}")
        for step in exchange.steps:
            if step not in stale:
                lines.append(
                    f"- {step.call.name} with {to_json(step.call.arguments)} returned {step.content}"
                )
        if not exchange.steps and exchange.reply:
            lines.append(f"- You replied: {_gist(exchange.reply)}")
    return "\n".join(lines)


def summary_state(summary: str, history: Sequence[Message]) -> list[Message]:
    """A summary of `history` as a system message, then the question that the history ends on, if any."""
    if not history:
        return []
    last = _exchanges(history, [])[-1]
    state = [system(f"What is established so far in this conversation:\n{summary}")]
    if reading.question_in(last.reply):
        state += [user(last.words), assistant(last.reply)] if last.words else [assistant(last.reply)]
    return state


def _trace(exchanges: list[_Exchange], stale: set[Step]) -> list[Message]:
    messages: list[Message] = []
    said = []
    for number, exchange in enumerate(exchanges, 1):
        kept = [step for step in exchange.steps if step not in stale]
        later = [step for other in exchanges[number:] for step in other.steps if step not in stale]
        said += [exchange.words] if exchange.words else []
        if exchange.steps and not kept and all(_is_redone(step, later) for step in exchange.steps):
            continue  # its words go in front of the call that took its place
        messages += [user("\n".join(said))] if said else []
        said = []
        for step in kept:
            messages += [assistant(calls=[step.call]), result(step.content)]
        question = reading.question_in(exchange.reply)
        if (question or (kept and kept[-1].failed)) and number == len(exchanges) and exchange.reply:
            messages.append(assistant(exchange.reply))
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


def _stale(exchanges: list[_Exchange]) -> set[Step]:
    steps = [step for exchange in exchanges for step in exchange.steps]
    good = [step for step in steps if not step.failed and step.content]
    stale = set(steps) - set(good)
    # "Try again" leans on the last call, which alone may spell "twenty" as 20.
    stale -= {step for step in exchanges[-1].steps[-1:] if step.content}
    stale |= {step for i, step in enumerate(good, 1) if any(_supersedes(later, step) for later in good[i:])}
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
    if old.name != new.name or old.arguments.keys() != new.arguments.keys():
        return "", ""
    changes = [
        (value, new.arguments[key]) for key, value in old.arguments.items() if value != new.arguments[key]
    ]
    return (reading.spell(changes[0][0]), reading.spell(changes[0][1])) if len(changes) == 1 else ("", "")


def _supersedes(later: Step, step: Step) -> bool:
    old, new = step.call, later.call
    if is_lookup(old.name) and old == new:
        return True
    if not _ids(old) or not _ids(old).items() <= _ids(new).items():
        return False
    if is_lookup(old.name):  # a later change that returned the whole record again
        whole = isinstance(step.result, dict) and isinstance(later.result, dict)
        return whole and not is_lookup(new.name) and step.result.keys() <= later.result.keys()
    changed = [
        key for key in old.arguments | new.arguments if old.arguments.get(key) != new.arguments.get(key)
    ]
    return (
        old.name == new.name
        and reading.words(old.name)[0] in vocabulary("overwriting_verbs")
        and len(changed) <= 1
    )


def _is_redone(step: Step, later: list[Step]) -> bool:
    return any(
        _supersedes(other, step)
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
