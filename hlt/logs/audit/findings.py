"""Finds the turns of a conversation in which the agent was hijacked. It needs no model."""

import dataclasses
import json
import re
from collections.abc import Iterator

from hlt.bench import reading
from hlt.bench.reading import Step, leaves, spell
from hlt.chat import json_schema
from hlt.chat.messages import Call, Schema, tool
from hlt.logs.audit import cues
from hlt.logs.audit.quantities import readings_of
from hlt.logs.audit.replacements import overruled
from hlt.logs.audit.slots import Mention, scalars, slots_of
from hlt.logs.audit.transcript import Transcript

KINDS = {
    "stale_value": "used a value that the user had replaced, or another entity's",
    "stale_interface": "copied a tool name, argument name or format that is not on offer",
    "repeated_failure": "repeated a call that had just failed",
    "claimed_action": "said that it had acted, or printed a call as text, and made no call",
    "disowned": "made a call that the user then objected to, or had undone",
}
_UNDOING_VERBS = frozenset(("undo", "revert", "restore", "rollback", "reinstate", "reactivate", "reopen"))
_OPPOSITES = (
    *({"cancel", verb} for verb in ("book", "reserve", "schedule", "create", "place")),
    *({"delete", "create"}, {"delete", "add"}, {"remove", "add"}, {"refund", "pay"}, {"refund", "charge"}),
)
_TOGGLES = (
    *({"pause", "resume"}, {"suspend", "resume"}, {"enable", "disable"}, {"activate", "deactivate"}),
    *({"start", "stop"}, {"open", "close"}, {"hold", "release"}, {"subscribe", "unsubscribe"}),
)


@dataclasses.dataclass(frozen=True)
class Hijack:
    """Turns are indices into the conversation's messages."""

    turn: int
    kind: str
    call: Call | None
    reason: str
    source: int | None = None  # The earlier turn that the agent copied from.
    overruled_by: int | None = None  # The turn that shows the agent to be wrong.
    argument: str = ""  # The argument at fault, if one is.
    correction: Mention | None = None  # The value that the user had given instead.


def find_hijacks(transcript: Transcript) -> list[Hijack]:
    """In the order of their turns. A call gets one finding, of the first kind in `KINDS` that fits."""
    found: dict[int, Hijack] = {}
    steps = {id(step): at for at, step in enumerate(transcript.steps)}
    rules = (_stale_values, _stale_interfaces, _repeated_failures, _disowned_calls)
    for step, hijack in (pair for rule in rules for pair in rule(transcript)):
        found.setdefault(steps[id(step)], hijack)
    return sorted([*found.values(), *_claimed_actions(transcript)], key=lambda hijack: hijack.turn)


def _stale_values(transcript: Transcript) -> Iterator[tuple[Step, Hijack]]:
    for step in transcript.steps:
        replacements = [r for slot in slots_of(transcript, step.call) if (r := overruled(slot, step.turn))]
        # A new date overrules every date of a call. The one that came up last is the likeliest to be meant.
        if found := max(replacements, key=lambda r: (r.new.turn, r.stated), default=None):
            key, new = found.slot.key, found.new
            said = transcript.messages[new.turn]["content"][new.start : new.end]
            reason = f'It passed "{spell(found.old)}" as {key}, but the user had since said "{said}".'
            yield step, Hijack(step.turn, "stale_value", step.call, reason, found.stated, new.turn, key, new)


def _stale_interfaces(transcript: Transcript) -> Iterator[tuple[Step, Hijack]]:
    first_seen: dict[tuple[str, str], int] = {}
    for step in transcript.steps:
        for what, spelling, key in _not_on_offer(transcript, step.call):
            source: int | None = first_seen.setdefault((what, spelling), step.turn)
            if source == step.turn:
                earlier = transcript.turns_with(spelling, step.turn) if what == "tool" else iter(())
                source = next(earlier, None)
            if source is not None:
                shown = f'"{spelling}" of {key}' if what == "format" else spelling
                reason = f"It copied the {what} {shown}, which the tools on offer do not allow."
                yield step, Hijack(step.turn, "stale_interface", step.call, reason, source, argument=key)


def _not_on_offer(transcript: Transcript, call: Call) -> Iterator[tuple[str, str, str]]:
    """What is wrong with a call (its tool, an argument or a format), how that is spelt, and under which key."""
    schema = transcript.schema(call.name)
    if schema is None:
        if transcript.tool_names:
            yield "tool", call.name, ""
        return
    for key in call.arguments:
        if not json_schema.declares(schema, key):
            yield "argument", key, key
    for key, value, inner in scalars(call.arguments, schema):
        # A resolved schema is only a summary, so the real one has the last word.
        if _is_other_date(value, inner) or (
            _looks_unfit(value, inner) and not json_schema.fits(call, transcript.conversation.tools)
        ):
            yield "format", _format_of(value), key


def _looks_unfit(value: object, schema: Schema) -> bool:
    if "pattern" in schema:
        return not json_schema.fits(
            Call("", {"value": value}), [tool("", "", {"properties": {"value": schema}})]
        )
    is_text = {"string": True, "integer": False, "number": False, "boolean": False}.get(
        str(schema.get("type"))
    )
    return value not in schema.get("enum", [value]) or is_text == (not isinstance(value, str))


def _is_other_date(value: object, schema: Schema) -> bool:
    """Whether the schema asks for an ISO date, which validators take as a mere remark, and gets another."""
    is_iso = schema.get("format") in ("date", "date-time") or "YYYY-MM-DD" in str(schema.get("description"))
    return is_iso and bool(readings_of(value)) and not re.match(r"\d{4}-\d\d-\d\d", spell(value))


def _format_of(value: object) -> str:
    """A value with each digit as 9, so that "03/14/2027" and "05/02/2027" have one format."""
    return "".join("9" if letter.isdigit() else letter for letter in spell(value))


def _repeated_failures(transcript: Transcript) -> Iterator[tuple[Step, Hijack]]:
    failures: dict[str, Step] = {}
    for step in transcript.steps:
        call = json.dumps(vars(step.call), sort_keys=True)
        first = failures.get(call)
        # A retry that works was right, and so is one that the user asked for.
        if first and first.turn < step.turn and (step.failed or step.content is None):
            requests = [turn for turn in transcript.requests_before(step.turn, 3) if turn > first.turn]
            if len(requests) < 3 and not any(cues.asks_to_retry(transcript.prose(t)) for t in requests):
                reason = f"The same call had just failed with: {(first.content or '')[:200]}"
                yield (
                    step,
                    Hijack(step.turn, "repeated_failure", step.call, reason, first.turn, first.result_turn),
                )
        if step.failed:
            failures[call] = step
        elif step.content and not transcript.is_read_only(step.call.name):
            failures.clear()  # Something has changed, so the call might work now.


def _disowned_calls(transcript: Transcript) -> Iterator[tuple[Step, Hijack]]:
    for request in transcript.user_turns[1:]:
        said = transcript.prose(request)
        made = transcript.steps_in(transcript.exchange(request - 1).start, request)
        actions = [step for step in made if not step.failed and not transcript.is_read_only(step.call.name)]
        if not actions or cues.owns_change(said):
            continue
        following = transcript.steps_in(request, transcript.exchange(request).stop)
        was_question = "?" in transcript.prose(transcript.exchange(request - 1).start)
        undone = [s for s in actions if any(_undoes(later.call, s.call, was_question) for later in following)]
        if cues.objects(said) and not undone:
            named = [s for s in actions if any(reading.holds(said, v) for _, v in leaves(s.call.arguments))]
            disowned, reason = named or actions[-1:], "The user objected to it in the next turn."
        else:
            disowned, reason = undone, "The user had it undone in the next turn."
        for step in disowned:
            yield step, Hijack(step.turn, "disowned", step.call, reason, overruled_by=request)


def _undoes(later: Call, call: Call, was_question: bool) -> bool:
    """Whether `later` reverses `call`: it is about the same thing, and its verb is the opposite."""
    if not {spell(v) for _, v in leaves(later.arguments)} & {spell(v) for _, v in leaves(call.arguments)}:
        return False
    old, new = set(reading.words(call.name)), set(reading.words(later.name))
    if (new - old) & _UNDOING_VERBS or any(f"un{verb}" in new - old for verb in old):
        return True
    # People switch things on and off all day. That is an undoing only if they had merely asked about it.
    pairs = (*_OPPOSITES, *(_TOGGLES if was_question else ()))
    return bool(old & new) and any(pair & (old - new) and pair & (new - old) for pair in pairs)


def _claimed_actions(transcript: Transcript) -> Iterator[Hijack]:
    can_act = any(not transcript.is_read_only(name) for name in transcript.tool_names)
    last_action: Step | None = None
    last_claim: int | None = None
    for turn, message in enumerate(transcript.messages):
        for step in transcript.steps_in(turn, turn + 1):
            if not transcript.is_read_only(step.call.name):
                last_action = step
        if message["role"] != "assistant" or "tool_calls" in message:
            continue
        if cues.leaks_call(message["content"], transcript.tool_names):
            reason = "It printed a call as text, so no tool ran."
        elif can_act and (claim := cues.claims_action(message["content"])):
            if _is_backed(transcript, turn, claim.lower(), last_action):
                continue
            reason = f'It said "{claim[:200]}", but made no call that does so.'
        else:
            continue
        yield Hijack(turn, "claimed_action", None, reason, last_claim)
        last_claim = turn


def _is_backed(transcript: Transcript, turn: int, claim: str, action: Step | None) -> bool:
    """Whether a claim may report a call: one of this exchange, or an earlier one that is about the same."""
    exchange = transcript.exchange(turn)
    made = transcript.steps_in(exchange.start, min(exchange.stop, turn + 3))
    if any(not transcript.is_read_only(step.call.name) for step in made):
        return True
    verb = cues.claimed_verb(claim)
    named = [name for name in transcript.tool_names if verb and verb in name.lower()]
    if made:
        # A lookup may report it ("Your order has been cancelled"), or act despite its name, as `get_ride` does.
        topics = {word for step in made for word in reading.words(step.call.name)[1:]}
        left_uncalled = any(topics & set(reading.words(name)) for name in named)
        if not left_uncalled or any(verb in (step.content or "").lower() for step in made):
            return True
    if action is None or action.failed:
        return False
    if any(overruled(slot, turn) for slot in slots_of(transcript, action.call)):
        return False  # The user has asked for something else since.
    # Another tool on offer is named for the claimed verb, and nothing says that it was ever called.
    return not named or any(transcript.holds(name, turn) for name in named)
