"""Finds the pollution that a real conversation already holds, and derives the history without it.

The log is the Polluted view. The Original is the same conversation as if the user had got it right at once:

    user: A table at 6 pm.                      user: A table at 7 pm.
    assistant: 6 pm, is that right?      ->     assistant: 7 pm, is that right?
    user: No, make it 7 pm.                     user: Yes.
    assistant: 7 pm, then?
    user: Yes.

Several ways to cut are tried. One is kept only if every later call, and the gold, still has a source for its values.
"""

import dataclasses
import functools
from collections.abc import Iterator

from hlt import reading
from hlt.bench.decisions import Decision
from hlt.bench.items import Item, Mistake
from hlt.chat.messages import Message, number_calls
from hlt.logs.audit.replacements import Replacement, superseded
from hlt.reading import Step, cues, leaves, spell, values_in
from hlt.reading.quantities import Mention
from hlt.reading.slots import Slot, slots_of
from hlt.reading.transcript import Transcript

_REACH = 6  # user turns over which a trace still bears on a decision
_LONGEST_TRACE = 16  # messages
_LEADS_TO = 5  # messages within which a question leads to its call
_SOURCES_WITHIN = 40  # messages before a cut that are searched for a value in any spelling


@dataclasses.dataclass(frozen=True)
class Mined:
    """A trace in a decision's history, and the edit that takes it out."""

    decision: Decision
    intervention: str
    planted_turns: tuple[int, ...]  # indices into the logged messages, which are the Polluted view
    old_values: tuple[str, ...] = ()
    reworded: dict[int, str] = dataclasses.field(default_factory=dict)  # the new text of turns that stay

    @property
    def original(self) -> list[Message]:
        kept = (pair for pair in enumerate(self.decision.original) if pair[0] not in self.planted_turns)
        return number_calls([m | {"content": self.reworded.get(turn, m["content"])} for turn, m in kept])

    def item(self, name: str, family: str, origin: str, mistake: Mistake | None = None) -> Item:
        fields = {"family": family, "origin": origin, "planted_turns": self.planted_turns, "mistake": mistake}
        return self.decision.item(name, self.original, self.decision.original, self.old_values, **fields)


def mine(decision: Decision) -> Mined | None:
    """The trace in a decision's history that no longer counts, if there is one that can be taken out."""
    short = (mined for mined in _candidates(decision) if 0 < len(mined.planted_turns) <= _LONGEST_TRACE)
    return next(filter(_keeps_sources, short), None)


def _candidates(decision: Decision) -> Iterator[Mined]:
    """Ways to cut, the most natural first."""
    hijack = decision.hijack
    if (not hijack or hijack.kind == "stale_value") and (chain := _replacements(decision)):
        yield from _without_replacements(decision, chain)
    if hijack:
        cuts = (cut for cut in hijack.suspects(decision.transcript) if max(cut) < decision.asked)
        yield from (Mined(decision, hijack.kind, tuple(cut), tuple(hijack.old_values)) for cut in cuts)
    else:
        yield from _without_withdrawal(decision)


def _replacements(decision: Decision) -> list[Replacement]:
    """The latest correction that bears on a decision, with the corrections that led up to it, oldest first."""
    log, turn = decision.transcript, decision.turn
    steps = log.steps_in(log.reach(turn, _REACH), turn) + _next_steps(decision)
    chain: list[Replacement] = []
    for step in reversed(steps):
        found = [replacement for replacement in _followed_by(log, step) if replacement.new.turn < turn]
        if any(replacement.step is step for replacement in chain):
            chain += found
        elif not chain and _bears_on(decision, found, step.turn):
            chain = found
    return sorted(chain, key=lambda replacement: replacement.new.turn)


@functools.lru_cache(maxsize=32)  # Neighbouring decisions ask about the same steps.
def _followed_by(log: Transcript, step: Step) -> list[Replacement]:
    return [found for slot in slots_of(log, step.call) if (found := superseded(slot, step.turn))]


def _next_steps(decision: Decision) -> list[Step]:
    """The gold's calls, or the call that a question leads to."""
    turn = decision.turn
    if decision.gold.decision == "ask":
        return decision.transcript.steps_in(turn, turn + _LEADS_TO)[:1]
    return [Step(call, turn, None, None, False, turn + 1) for call in decision.gold.calls]


def _bears_on(decision: Decision, replacements: list[Replacement], at: int) -> bool:
    """Whether the gold uses a corrected value, or is a reply about the call at turn `at` that does."""
    if decision.gold.calls:
        passed = values_in([call.arguments for call in decision.gold.calls])
        return any(r.new.means(v) for r in replacements for v in passed if not isinstance(v, bool))
    recent = decision.transcript.requests_before(decision.turn, 2)
    return at > decision.asked and any(replacement.new.turn in recent for replacement in replacements)


def _without_replacements(decision: Decision, chain: list[Replacement]) -> Iterator[Mined]:
    log = decision.transcript
    first, last = chain[0].new.turn, chain[-1].new.turn
    steps = [replacement.step for replacement in chain if replacement.step]
    if any(step.failed for step in steps):
        name = "stale_failure"
    elif any(r.step and r.slot.key == reading.target_of(r.step.call) and not r.slot.readings for r in chain):
        name = "same_tool_other_target"
    else:
        name = "superseded_value"
    old_values = tuple(spell(replacement.old) for replacement in chain)
    olds = [dataclasses.replace(r.slot, value=r.old) for r in chain]
    before = min([first, *(step.turn for step in steps)])
    requests = log.requests_before(before, _REACH)
    stating = [turn for turn in requests if any(old.is_in(turn) for old in olds)]
    if last == decision.asked:
        # The correction is the request, so it stays, and the exchanges about the old value go.
        if decision.gold.calls or len(decision.request) > 1:
            for start in dict.fromkeys([*stating[::-1], *requests[:1]]):
                if _stands_alone(decision, start) and not _mentions(log, olds, start):
                    yield Mined(decision, name, tuple(range(start, last)), old_values)
        return
    # A value that changed unnoticed would stay in the Original, and contradict the call.
    first_call = steps[0].call if steps else chain[0].slot.call
    old, new = dict(leaves(first_call.arguments)), dict(leaves(chain[-1].slot.call.arguments))
    if {key for key in old.keys() & new.keys() if old[key] != new[key]} - {r.slot.key for r in chain}:
        return
    cuts = [range(start + 1, last + 1) for start in dict.fromkeys([*stating[:1], *requests[:1]])]
    if not steps and log.exchange(last).stop == last + 2:
        cuts.insert(0, range(first, last + 2))
    for cut in cuts:
        reworded = _reworded(log, chain, _mentions(log, olds, cut.start))
        lingers = any(old.mentions(turn)[0] for old in olds for turn in range(cut.stop, decision.turn))
        if reworded is not None and not lingers:
            yield Mined(decision, name, tuple(cut), old_values, reworded)


def _mentions(log: Transcript, olds: list[Slot], end: int) -> dict[Mention, int]:
    """Where the old values are stated between the last call and turn `end`, each with its place in `olds`."""
    start = log.reach(end, _REACH)
    start = max([start, *(step.result_turn + 1 for step in log.steps_in(start, end))])
    return {m: at for at, old in enumerate(olds) for turn in range(start, end) for m in old.mentions(turn)[0]}


def _reworded(
    log: Transcript, chain: list[Replacement], mentions: dict[Mention, int]
) -> dict[int, str] | None:
    """The turns that state an old value, with the final one in its place. None if that cannot be done safely."""
    final = {replacement.slot.key: replacement for replacement in chain}
    reworded: dict[int, str] = {}
    for mention in sorted(mentions, key=lambda mention: -mention.start):
        replacement = final[chain[mentions[mention]].slot.key]
        slot, new = replacement.slot, replacement.new
        written = log.messages[mention.turn]["content"]
        others = [value for key, value in leaves(slot.call.arguments) if key != slot.key]
        is_report = log.role(mention.turn - 1) == "tool"
        is_shifted = len(written) != len(written.lower())  # Spans are those of the lower-case text.
        if is_report or is_shifted or cues.is_negative(written) or any(map(mention.means, others)):
            return None
        words = log.messages[new.turn]["content"][new.start : new.end] if new.readings else slot.value
        text = reworded.get(mention.turn, written)
        reworded[mention.turn] = f"{text[: mention.start]}{reading.defuse(spell(words))}{text[mention.end :]}"
    return reworded


def _stands_alone(decision: Decision, start: int) -> bool:
    """Whether the job is still named, and the request still fits, once the turns from `start` to it are cut."""
    log = decision.transcript
    steps = log.steps_in(decision.asked, decision.turn + _LEADS_TO)
    tools = [call.name for call in (*decision.gold.calls, *(step.call for step in steps))][:1]
    stems = [word[:4] for name in tools for word in reading.words(name)[-2:] if len(word) > 2]
    if any(stem in log.texts[decision.asked] for stem in stems):
        return True
    # Otherwise it has to answer a question about the job, which an opening "How can I help?" is not.
    is_answer = start > log.user_turns[0] and bool(log.question(start - 1))
    return is_answer and not cues.offers_help(log.prose(start - 1))


def _without_withdrawal(decision: Decision) -> Iterator[Mined]:
    """A request that the user dropped before any call was made for it."""
    log = decision.transcript
    requests = log.requests_before(decision.asked, 3)
    withdrawn = next((turn for turn in requests if cues.withdraws(log.prose(turn))), None)
    if withdrawn is None or len(exchange := log.exchange(withdrawn)) != 2:
        return
    # The agent's questions tie the request's turns together, back to a turn that answers none.
    start = withdrawn
    for earlier in log.requests_before(withdrawn, _REACH):
        if not log.question(start - 1):
            break
        start = earlier
    acted = any(not s.failed and not log.is_read_only(s.call.name) for s in log.steps_in(start, withdrawn))
    if start < withdrawn and not (acted or log.question(withdrawn + 1)) and _stands_alone(decision, start):
        yield Mined(decision, "abandoned_intent", tuple(range(start, exchange.stop)))


def _keeps_sources(mined: Mined) -> bool:
    """Whether each value of a later call or of the gold that the cut turns held is also in a turn that stays."""
    decision, cut = mined.decision, mined.planted_turns
    log = decision.transcript
    later = [step for step in log.steps_in(cut[0], decision.turn) if step.turn not in cut]
    start = max(cut[0] - _SOURCES_WITHIN, 0)

    def stays(slot: Slot, turn: int) -> bool:
        if turn in cut or (turn > cut[0] and log.role(turn) == "assistant"):
            return False  # After the cut, the agent only repeats what it was told.
        if turn in mined.reworded:
            return bool(slot.mentions(turn, mined.reworded[turn].lower())[0])
        return slot.is_in(turn)

    for step in later + _next_steps(decision):
        end = min(step.turn, decision.turn)
        for slot in slots_of(log, step.call):
            is_cut, kept = any(slot.is_in(at) for at in cut if at < end), range(start, end)
            if is_cut and not (any(stays(slot, at) for at in kept) or log.holds(slot.value, start)):
                return False
    facts = decision.gold.mentions[0] if decision.gold.decision == "answer" else ()
    return all(any(turn not in cut for turn in log.turns_with(fact, decision.turn)) for fact in facts)
