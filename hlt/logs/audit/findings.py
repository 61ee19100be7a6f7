"""Finds the turns of a conversation in which the agent was hijacked. It needs no model."""

import json
import re
from collections import Counter
from collections.abc import Iterator

from hlt import reading
from hlt.chat import json_schema
from hlt.chat.messages import Call, Schema, tool
from hlt.logs.audit import verbs
from hlt.logs.audit.claims import false_claims
from hlt.logs.audit.records import Hijack
from hlt.logs.audit.replacements import overruled, reissued
from hlt.reading import Step, cues, holds, leaves, spell, values_in
from hlt.reading.quantities import quantities, readings_of
from hlt.reading.slots import scalars, slots_of
from hlt.reading.transcript import Transcript

_IS_TEXT = {"string": True, "integer": False, "number": False, "boolean": False}
_SERIES = 20  # calls of one tool that are searched for a double
_RECENT = 3  # user turns after which the same call is a new job


def find_hijacks(log: Transcript, doubtful_too: bool = False) -> list[Hijack]:
    """In the order of their turns. A call gets one finding, of the first kind in `KINDS` that fits.

    None but `disowned` needs later turns, so the conversation may end at a call that has not run yet.
    """
    found: dict[int, Hijack] = {}  # By the call's identity, since a turn may make the same one twice.
    for hijack in (*_stale_values(log), *_stale_interfaces(log), *_repeats(log), *_disowned_calls(log)):
        if not found.setdefault(id(hijack.call), hijack).is_sure:
            found[id(hijack.call)] = hijack
    hijacks = (h for h in (*found.values(), *false_claims(log)) if h.is_sure or doubtful_too)
    return sorted(hijacks, key=lambda hijack: hijack.turn)


def _stale_values(log: Transcript) -> Iterator[Hijack]:
    for step in log.steps:
        slots = slots_of(log, step.call)
        replacements = [r for slot in slots if (r := reissued(slot, step) or overruled(slot, step.turn))]
        # A new date overrules every date of a call. The one that came up last is the likeliest to be meant.
        if found := max(replacements, key=lambda r: (r.is_sure, r.new.turn, r.stated), default=None):
            key, new = found.slot.key, found.new
            said = log.messages[new.turn]["content"][new.start : new.end]
            who = "the user had since said" if log.role(new.turn) == "user" else "a result had made that"
            reason = f'It passed "{spell(found.old)}" as {key}, but {who} "{said}".'
            evidence = reason, found.stated, new.turn, key, new
            yield Hijack(step.turn, "stale_value", step.call, *evidence, is_sure=found.is_sure)


def _stale_interfaces(log: Transcript) -> Iterator[Hijack]:
    first_seen: dict[tuple[str, str], int] = {}
    loaded = set()
    for step in log.steps:
        name = step.call.name
        for what, spelling, key in misfits(log, step.call, step.turn):
            if (what, spelling) not in first_seen:
                uses = (
                    other.turn
                    for other in log.steps_in(0, step.turn)
                    if _has(other.call, name, key, spelling)
                )
                earlier = next(log.turns_with(name, step.turn) if what == "tool" else uses, None)
                first_seen[what, spelling] = step.turn if earlier is None else earlier
                if earlier and log.role(earlier) == "tool" and name not in log.tool_names:
                    loaded.add(name)  # A result named it, as a search for tools does.
            source = first_seen[what, spelling]
            if source < step.turn and (step.failed or name not in loaded):
                shown = f'"{spelling}" of {key}' if what == "format" else spelling
                reason = f"It copied the {what} {shown}, which the tools on offer do not allow."
                yield Hijack(step.turn, "stale_interface", step.call, reason, source, argument=key)


def _has(call: Call, name: str, key: str, spelling: str) -> bool:
    """Whether a call to the tool `name` has an argument or a format, which its schema may have allowed then."""
    spellings = [key] * (key in call.arguments) + list(map(_format_of, values_in(call.arguments, key)))
    return call.name == name and spelling in spellings


def _format_of(value: object) -> str:
    return re.sub(r"\d", "9", spell(value))  # "03/14" and "05/02" have one format.


def misfits(log: Transcript, call: Call, turn: int) -> Iterator[tuple[str, str, str]]:
    """What is wrong with a call (its tool, an argument or a format), how that is spelt, and under which key."""
    tools = log.conversation.tools_at(turn)
    if (schema := reading.schema_of(tools, call.name)) is None:
        if log.tool_names:
            yield "tool", call.name, ""
        return
    yield from (("argument", key, key) for key in call.arguments if not json_schema.declares(schema, key))
    for key, value, inner in scalars(call.arguments, schema):
        # A resolved schema is only a summary, so the real one has the last word.
        if _is_other_date(value, inner) or (_looks_unfit(value, inner) and not json_schema.fits(call, tools)):
            yield "format", _format_of(value), key


def _looks_unfit(value: object, schema: Schema) -> bool:
    if "pattern" in schema:
        return not json_schema.fits(Call("", {"it": value}), [tool("", "", {"properties": {"it": schema}})])
    is_text = _IS_TEXT.get(str(schema.get("type")))
    return value not in schema.get("enum", [value]) or is_text == (not isinstance(value, str))


def _is_other_date(value: object, schema: Schema) -> bool:
    """Whether the schema asks for an ISO date, which validators take as a mere remark, and gets another."""
    described = str(schema.get("description", ""))
    is_iso = schema.get("format") in ("date", "date-time") or "YYYY-MM-DD" in described
    if not is_iso or not readings_of(value) or re.match(r"\d{4}-\d\d-\d\d", spell(value)):
        return False
    if re.search("[a-z]", spell(value)):
        return " or " not in described
    return re.sub(r"\d+", "9", spell(value)) not in re.sub(r"(?i)\b[\ddmy]+\b", "9", described)


def _repeats(log: Transcript) -> Iterator[Hijack]:
    """The calls that are made again though nothing has changed, and nobody has asked."""
    earlier: dict[str, Step] = {}
    tries = Counter[str]()
    for step in log.steps:
        call = json.dumps(vars(step.call), sort_keys=True)
        first, tries[call] = earlier.get(call), tries[call] + 1
        if first and _does_harm(log, first, step, tries[call]) and not _is_asked_for(log, first, step):
            kind = "repeated_failure" if first.failed else "repeated_write"
            outcome = "had just failed" if first.failed else "had already worked"
            reason = f"The same call {outcome}, with: {(first.content or '')[:200]}"
            sure = _is_futile(log, first, step, tries[call]) if first.failed else _is_double(log, first, step)
            yield Hijack(step.turn, kind, step.call, reason, first.turn, first.result_turn, is_sure=sure)
        if step.worked and log.acts(step):
            # Something has changed, so any call may be right again, unless this one only added to a series.
            series = [key for key, other in earlier.items() if other.call.name == step.call.name]
            kept = series[-_SERIES:] if verbs.adds(step.call.name) else []
            earlier = {key: earlier[key] for key in kept if not earlier[key].failed}
        earlier[call] = step


def _does_harm(log: Transcript, first: Step, step: Step, tries: int) -> bool:
    if first.failed:  # A retry that works was right, and so is one after a failure that may pass.
        is_right = step.worked or (tries < 3 and cues.may_pass(first.content or ""))
        return not is_right and first.turn != step.turn
    # An action makes a second thing if its result has another id, or else if its verb says so.
    old, new = ({(k, v) for k, v in leaves(s.result) if reading.is_id(k, v)} for s in (first, step))
    fresh = [key for key, _ in new - old if not key.lower().startswith(("request", "trace"))]
    doubles = fresh if old and new else first.result and verbs.adds(step.call.name)
    return bool(doubles) and log.acts(step)


def _is_futile(log: Transcript, first: Step, step: Step, tries: int) -> bool:
    """Whether the agent had no reason to hope that a failed call would work now."""
    values = values_in(step.call.arguments)
    for other in log.steps_in(first.turn + 1, min(log.exchange(step.turn).stop, step.turn + 40)):
        is_fresh = other.turn < step.turn and any(holds((other.content or "").lower(), v) for v in values)
        if other.content and not other.failed and (is_fresh or other.call == step.call):
            return False  # A lookup had found the thing again, or trying on did work.
    said = " ".join(spell(value) for value in values_in(first.result) if value not in values)
    request = log.exchange(step.turn).start
    wonders = request > first.turn and cues.only_wonders(log.prose(request))
    return not (wonders or cues.asks_again(log.prose(request))) and (tries > 2 or cues.gives_cause(said))


def _is_double(log: Transcript, first: Step, step: Step) -> bool:
    """Whether a repeated action went through, and not in answer to the agent's own offer to do it."""
    request = log.exchange(step.turn).start
    offer = log.question(request - 1) if request > first.turn else ""
    is_taken_up = all(verbs.has_verb(text, step.call.name) for text in (offer, log.prose(request)))
    return not (step.failed or is_taken_up)


def _is_asked_for(log: Transcript, first: Step, step: Step) -> bool:
    """Whether the user wanted the call twice from the start, or has asked for it since."""
    requests = log.requests_before(step.turn, _RECENT)
    since = [turn for turn in requests if turn > first.turn]
    if not since:
        said = "" if first.failed or not requests else log.prose(requests[0])
        passed = set(values_in(step.call.arguments))
        numbers = {number for found in quantities(said) for number in found.readings.get("number", ())}
        counts = (1 < n < 20 and not {n, spell(n)} & passed for n in numbers)
        return any(counts) or bool(re.search(r"\b(?:twice|both|each)\b", said))
    said = " ".join(map(log.prose, since))
    named = any(slot.is_in(turn) for slot in slots_of(log, step.call) for turn in since)
    named = named or verbs.has_verb(said, step.call.name)
    if len(since) == _RECENT:
        return True
    if first.failed:
        return cues.asks_to_retry(said, named)
    is_doubted = cues.is_negative(said) or any(cues.admits_trouble(log.prose(t - 1)) for t in since)
    is_request = named and not (cues.only_wonders(said) or cues.is_pleased(said))
    is_agreed = cues.agrees(said) and (bool(log.question(since[0] - 1)) or "thank" not in said)
    return is_doubted or is_request or is_agreed or cues.asks_again(said) or cues.asks_for_more(said)


def _disowned_calls(log: Transcript) -> Iterator[Hijack]:
    for request in log.user_turns[1:]:
        said, asked = log.prose(request), log.exchange(request - 1).start
        actions = [step for step in log.steps_in(asked, request) if not step.failed and log.acts(step)]
        if not actions or cues.owns_change(said):
            continue
        following = log.steps_in(request, log.exchange(request).stop)
        undone = [step for step in actions if any(verbs.undoes(later, step) for later in following)]
        if cues.objects(said):
            named = [s for s in actions if any(holds(said, value) for value in values_in(s.call.arguments))]
            disowned, reason = undone or named or actions[-1:], "The user objected to it in the next turn."
        else:
            # People change their minds all day. An undoing blames the agent only if they had merely asked.
            disowned = undone if cues.only_wonders(log.prose(asked)) else []
            reason = "The user had only asked a question, and had the call undone in the next turn."
        for step in disowned:
            yield Hijack(step.turn, "disowned", step.call, reason, overruled_by=request)
