"""Conversations to items, as a stream."""

import dataclasses
import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import joblib

from hlt import console
from hlt.bench import mining, oracle, reading, validate
from hlt.bench.author import Author, Pollution
from hlt.bench.balance import Balance
from hlt.bench.decisions import Decision, Unfit, find_decisions
from hlt.bench.errands import Errand, find_errands
from hlt.bench.items import Item
from hlt.bench.registry import Intervention, load_interventions
from hlt.bench.settings import BenchSettings
from hlt.bench.splits import group_of, split_of
from hlt.bench.summary import Tally
from hlt.chat.messages import Conversation, Message, calls_of, number_calls
from hlt.logs.audit.conventions import Conventions
from hlt.logs.audit.transcript import Transcript

_BLOCK_CONVERSATIONS = 512
_BLOCK_CHARACTERS = 32 * 2**20
_QUIET_BLOCKS = 3  # A log with no more than one for each split takes too little time to report on.
_TRIES = 6  # decisions that a conversation tries for its next item
_SHORTEST_LITERAL = 3  # A shorter one turns up in outputs by chance.


@dataclasses.dataclass
class _Harvest:
    """What one conversation gave."""

    logged_calls: Counter[str]
    gold_calls: dict[str, list[str]]  # the tools that each decision calls, by the decision's id
    skipped: dict[str, Counter[str]]
    items: list[Item]


def build_items(
    conversations: Iterable[Conversation],
    settings: BenchSettings | None = None,
    interventions: Sequence[Intervention] | None = None,
    tally: Tally | None = None,
    seed: int = 0,
    conventions: Conventions | None = None,
) -> Iterator[Item]:
    """Yields valid items. They depend on the conversations' content and order, not on their names or the workers."""
    settings, tally = settings or BenchSettings(), tally or Tally()
    interventions = load_interventions() if interventions is None else interventions
    jobs = (
        joblib.delayed(_build_block)(block, interventions, settings.per_conversation, seed, conventions)
        for block in _blocks(conversations)
    )
    blocks = joblib.Parallel(settings.workers, return_as="generator", batch_size=1)(jobs)
    seen: set[str] = set()
    for number, harvests in enumerate(blocks, 1):
        for harvest in harvests:
            # A copy of a conversation, or of its start, must not reach a second split.
            new = harvest.gold_calls.keys() - seen
            seen |= new
            tally.conversations += 1
            tally.decisions += len(new)
            tally.logged_calls.update(harvest.logged_calls)
            tally.gold_calls.update(name for decision in new for name in harvest.gold_calls[decision])
            for stage, reasons in harvest.skipped.items():
                tally.skipped[stage].update(reasons)
            if copies := len(harvest.gold_calls) - len(new):
                tally.skipped["decisions"]["an earlier conversation has the same one"] += copies
            yield from (item for item in harvest.items if item.decision_id in new)
        if number > _QUIET_BLOCKS:
            console.log(f"Building items: {tally.conversations:,} conversations so far")


def _blocks(conversations: Iterable[Conversation]) -> Iterator[list[Conversation]]:
    """Runs of conversations that share a split, and so may lend each other their turns. They bound the memory."""
    filling: dict[str, list[Conversation]] = defaultdict(list)
    characters = Counter[str]()
    for conversation in conversations:
        split = split_of(conversation)
        filling[split].append(conversation)
        characters[split] += sum(len(message["content"]) for message in conversation.messages)
        if len(filling[split]) == _BLOCK_CONVERSATIONS or characters[split] >= _BLOCK_CHARACTERS:
            del characters[split]
            yield filling.pop(split)
    yield from filling.values()


def _build_block(
    block: list[Conversation],
    interventions: Sequence[Intervention],
    most_items: int,
    seed: int,
    conventions: Conventions | None,
) -> list[_Harvest]:
    hosts = [_Host(conversation, most_items, seed, conventions) for conversation in block]
    donors: dict[str, list[Errand]] = defaultdict(list)
    for host in hosts:
        for errand in host.errands:
            donors[errand.call.name].append(errand)
    balance = Balance((decision for host in hosts for decision in host.decisions), seed)
    for host in hosts:
        host.add_mined_items({intervention.name: intervention for intervention in interventions}, balance)
    # In each round every conversation gets one item, so that the first ones do not use up a quota.
    waiting = hosts
    while waiting:
        waiting = [host for host in waiting if host.add_planted_item(interventions, balance, donors)]
    return [host.harvest for host in hosts]


class _Host:
    """A conversation that is being made into items."""

    def __init__(
        self, conversation: Conversation, most_items: int, seed: int, conventions: Conventions | None
    ) -> None:
        self._most_items, self._seed = most_items, seed
        self._tried: set[tuple[str, str]] = set()
        skipped: dict[str, Counter[str]] = defaultdict(Counter)
        self.decisions = list(find_decisions(conversation, skipped["decisions"], conventions))
        self.errands = find_errands(self.decisions, group_of(conversation))
        logged_calls = Counter(call.name for message in conversation.messages for call in calls_of(message))
        gold_calls = {each.id: [call.name for call in each.gold.calls] for each in self.decisions}
        self.harvest = _Harvest(logged_calls, gold_calls, skipped, [])

    def add_mined_items(self, interventions: Mapping[str, Intervention], balance: Balance) -> None:
        """Every hijack that the log puts right, and beyond those at most one call and one reply."""
        for decision in sorted(self.decisions, key=lambda decision: not decision.corrected):
            kinds = [bool(item.gold.calls) for item in self.harvest.items]
            if self._is_full() or (bool(decision.gold.calls) in kinds and not decision.corrected):
                continue
            mined = mining.mine(decision)
            if mined and mined.intervention in interventions:
                try:
                    self.harvest.items.append(_mined_item(mined, interventions[mined.intervention]))
                except Unfit as reason:
                    self.harvest.skipped["mining"][str(reason)] += 1
                else:
                    balance.count(decision, mined.intervention)

    def add_planted_item(
        self, interventions: Sequence[Intervention], balance: Balance, donors: Mapping[str, Sequence[Errand]]
    ) -> bool:
        """Makes the item that the balance wants most, if any is left to make."""
        if self._is_full():
            return False
        used = {item.intervention for item in self.harvest.items}
        unused = [intervention for intervention in interventions if intervention.name not in used]
        for decision in balance.decisions([each for each in self.decisions if not each.corrected])[:_TRIES]:
            for intervention in balance.interventions(unused, decision.gold):
                if (decision.id, intervention.name) in self._tried:
                    continue
                self._tried.add((decision.id, intervention.name))
                try:
                    self.harvest.items.append(
                        planted_item(decision, intervention, self._seed, self.errands, donors)
                    )
                except Unfit as reason:
                    self.harvest.skipped[intervention.name][str(reason)] += 1
                else:
                    balance.count(decision, intervention.name)
                    return True
        return False

    def _is_full(self) -> bool:
        return len(self.harvest.items) >= self._most_items


def planted_item(
    decision: Decision,
    intervention: Intervention,
    seed: int,
    errands: Sequence[Errand] = (),
    donors: Mapping[str, Sequence[Errand]] | None = None,
) -> Item:
    """A decision with an intervention's turns planted in it. `Author` explains the errands. Raises `Unfit`."""
    if decision.gold.decision not in intervention.decisions:
        raise Unfit("it is for another kind of decision")
    rng = random.Random(f"{seed}/{decision.id}/{intervention.name}")
    author = Author(decision, rng, group_of(decision.transcript.conversation), errands, donors or {})
    polluted, turns = _polluted_view(decision, intervention.write(decision, author))
    trace = reading.text_of(polluted[turn] for turn in turns)
    literals = [literal for literal in author.planted if literal.lower() in trace]
    fields = {"planted_turns": turns, "origin": author.origin}
    return _item(decision, intervention, decision.original, polluted, literals, **fields)


def _mined_item(mined: mining.Mined, intervention: Intervention) -> Item:
    fields = {"planted_turns": mined.planted_turns, "origin": "mined"}
    return _item(
        mined.decision, intervention, mined.original, mined.decision.original, mined.old_values, **fields
    )


def _item(
    decision: Decision,
    intervention: Intervention,
    original: list[Message],
    polluted: list[Message],
    literals: Iterable[str],
    **fields: Any,
) -> Item:
    """`literals` are the values that may mislead. Raises `Unfit` if the item breaks a rule."""
    log = decision.transcript
    oracle_view = oracle.oracle_view(original, _stated_failures(log), log.is_read_only)
    real = f"{reading.text_of(original)}\n{validate.gold_text(decision.gold)}"
    long = dict.fromkeys(literal for literal in literals if len(literal) >= _SHORTEST_LITERAL)
    item = Item(
        id=f"{decision.id}-{intervention.name}",
        group=group_of(log.conversation),
        split=split_of(log.conversation),
        intervention=intervention.name,
        tools=decision.tools,
        views={"original": original, "polluted": polluted, "oracle": oracle_view},
        gold=decision.gold,
        planted=tuple(literal for literal in long if literal.lower() not in real),
        family=intervention.family,
        source=decision.source,
        **fields,
    )
    if fault := validate.find_fault(item):
        raise Unfit(fault)
    return item


def _stated_failures(log: Transcript) -> set[str]:
    """The results that the log or `data.failure_patterns` marks. One inferred from a retry rests on later turns."""
    patterns = log.conventions.failure_patterns
    return {
        step.content
        for step in log.steps
        if step.content
        and (step.result_turn in log.conversation.failed or any(p.search(step.content) for p in patterns))
    }


def _polluted_view(decision: Decision, pollution: Pollution) -> tuple[list[Message], tuple[int, ...]]:
    """The Polluted view, and the indices of its planted turns."""
    messages, planted = list(decision.policy), list[int]()
    for slot, message in enumerate([*decision.history, decision.request[0]]):
        turns = pollution.get(slot, ())
        planted += range(len(messages), len(messages) + len(turns))
        messages += [*turns, message]
    return number_calls(messages + decision.request[1:]), tuple(planted)
