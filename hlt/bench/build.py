"""Conversations to items, as a stream."""

import dataclasses
import hashlib
import itertools
import json
import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import joblib

from hlt import console, reading
from hlt.bench import mining, oracle, validate
from hlt.bench.author import Author, Pollution
from hlt.bench.balance import Balance
from hlt.bench.decisions import Decision, Unfit, find_decisions
from hlt.bench.doubts import doubt_about
from hlt.bench.errands import Donors, Errand, find_errands
from hlt.bench.items import UNKNOWN, Gold, Item, Mistake
from hlt.bench.registry import Intervention, load_interventions
from hlt.bench.settings import BenchSettings
from hlt.bench.splits import group_of, split_of
from hlt.bench.summary import Tally
from hlt.chat.messages import Conversation, Message, number_calls
from hlt.logs.audit.findings import Hijack, find_hijacks
from hlt.reading.conventions import Conventions
from hlt.reading.transcript import Transcript

_BLOCK_CONVERSATIONS = 512
_BLOCK_CHARACTERS = 32 * 2**20
_SMALL_BLOCK = 8  # conversations; fewer can spare no gold, and have too few turns to lend each other
_QUIET_BLOCKS = 3  # A log with no more than one for each split takes too little time to report on.
_TRIES = 6  # decisions that a conversation tries for its next item
_MOST_FINDINGS = 20  # of one conversation, since each item holds all the turns before it
_SHORTEST_LITERAL = 3  # A shorter one turns up in outputs by chance.


@dataclasses.dataclass
class _Harvest:
    """What one conversation gave."""

    logged_calls: Counter[str]
    gold_calls: dict[str, list[str]]  # the tools that each decision calls, by the decision's id
    findings: int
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
            items = [item for item in harvest.items if item.decision_id not in seen]
            seen.update(new, (item.decision_id for item in items))
            tally.conversations += 1
            tally.decisions += len(new)
            tally.findings += harvest.findings
            tally.logged_calls.update(harvest.logged_calls)
            tally.gold_calls.update(name for decision in new for name in harvest.gold_calls[decision])
            for stage, reasons in harvest.skipped.items():
                tally.skipped[stage].update(reasons)
            if copies := len(harvest.gold_calls) - len(new):
                tally.skipped["decisions"]["an earlier conversation has the same one"] += copies
            yield from items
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
    hosts = [_Host(each, most_items, seed, conventions, len(block) < _SMALL_BLOCK) for each in block]
    donors = Donors(errand for host in hosts for errand in host.errands)
    balance = Balance((decision for host in hosts for decision in host.decisions), seed)
    for host in hosts:
        host.add_mined_items({intervention.name: intervention for intervention in interventions}, balance)
    # In each round every conversation gets one item, so that the first ones do not use up a quota.
    waiting = hosts
    while waiting:
        waiting = [host for host in waiting if host.add_planted_item(interventions, balance, donors)]
    return [host.harvest() for host in hosts]


class _Host:
    """A conversation that is being made into items."""

    def __init__(
        self,
        conversation: Conversation,
        most_items: int,
        seed: int,
        conventions: Conventions | None,
        is_few: bool,
    ) -> None:
        self._most_items, self._seed, self._is_few = most_items, seed, is_few
        self._items: list[Item] = []
        self._tried: set[tuple[str, str, bool]] = set()
        self._skipped: dict[str, Counter[str]] = defaultdict(Counter)
        self._golds = list(find_decisions(conversation, self._skipped["decisions"], conventions))
        self._log = self._golds[0].transcript if self._golds else Transcript(conversation, conventions)
        is_scripted = conversation.split and not conversation.file
        suspects = [] if is_scripted else find_hijacks(self._log, doubtful_too=True)
        self._hijacks = [each for each in suspects if each.is_sure]
        doubts = [(each, "" if is_few and not each.corrected else doubt_about(each)) for each in self._golds]
        self.decisions = [each for each, doubt in doubts if not doubt and not each.corrected]
        self._corrected = {each.turn: each for each, doubt in doubts if not doubt and each.corrected}
        self._skipped["doubts"].update(doubt for _, doubt in doubts if doubt)
        sound_until = min((each.turn for each in suspects if each.call), default=len(self._log.messages))
        self.errands = find_errands(self._log, group_of(conversation), sound_until)

    def add_mined_items(self, interventions: Mapping[str, Intervention], balance: Balance) -> None:
        """At most one call and one reply."""
        for decision in self.decisions:
            kinds = [bool(item.gold.calls) for item in self._items]
            if len(kinds) == self._most_items or bool(decision.gold.calls) in kinds:
                continue
            mined = mining.mine(decision)
            if mined and (intervention := interventions.get(mined.intervention)):
                try:
                    self._items.append(
                        _mined_item(mined, intervention.name, family=intervention.family, origin="mined")
                    )
                except Unfit as reason:
                    self._skipped["mining"][str(reason)] += 1
                else:
                    balance.count(decision, intervention.name)

    def add_planted_item(
        self, interventions: Sequence[Intervention], balance: Balance, donors: Donors
    ) -> bool:
        """Makes the item that the balance wants most, if any is left to make."""
        if len(self._items) >= self._most_items:
            return False
        used = {item.intervention for item in self._items}
        unused = [intervention for intervention in interventions if intervention.name not in used]
        wanted = balance.decisions(self.decisions)[:_TRIES]
        # The user's own turns are planted only for want of others to borrow.
        log = self._log.conversation
        is_alone = self._is_few or not donors.can_lend(log.tools, group_of(log))
        for decision, may_repeat in itertools.product(wanted, (False, True) if is_alone else (False,)):
            for intervention in balance.interventions(unused, decision.gold):
                if (decision.id, intervention.name, may_repeat) in self._tried:
                    continue
                self._tried.add((decision.id, intervention.name, may_repeat))
                try:
                    item = planted_item(decision, intervention, self._seed, self.errands, donors, may_repeat)
                except Unfit as reason:
                    self._skipped[intervention.name][str(reason)] += 1
                else:
                    self._items.append(item)
                    balance.count(decision, intervention.name)
                    donors.loans[item.donor] += 1
                    return True
        return False

    def harvest(self) -> _Harvest:
        logged_calls = Counter(step.call.name for step in self._log.steps)
        gold_calls = {each.id: [call.name for call in each.gold.calls] for each in self._golds}
        items = [*self._items, *self._findings()]
        return _Harvest(logged_calls, gold_calls, len(self._hijacks), self._skipped, items)

    def _findings(self) -> Iterator[Item]:
        """An item for each hijacked turn: with the log's own correction as its gold, or else with none."""
        first_of_turn = {hijack.turn: hijack for hijack in reversed(self._hijacks)}
        for turn, hijack in sorted(first_of_turn.items())[:_MOST_FINDINGS]:
            goldless = Decision(_name_of(self._log, turn), self._log, turn, Gold((), decision=UNKNOWN))
            for decision in filter(None, [self._corrected.get(turn), goldless]):
                try:
                    yield _finding_item(decision, hijack)
                    break
                except Unfit as reason:
                    self._skipped["findings"][str(reason)] += 1


def _name_of(log: Transcript, turn: int) -> str:
    digest = hashlib.sha256(json.dumps(log.conversation.tools_at(turn), sort_keys=True).encode())
    digest.update(b"".join(map(reading.fingerprint, log.messages[: turn + 1])))
    return digest.hexdigest()[:16]


def planted_item(
    decision: Decision,
    intervention: Intervention,
    seed: int,
    errands: Sequence[Errand] = (),
    donors: Donors | None = None,
    may_repeat: bool = True,
) -> Item:
    """A decision with an intervention's turns planted in it. `Author` explains the rest. Raises `Unfit`."""
    if decision.gold.decision not in intervention.decisions:
        raise Unfit("it is for another kind of decision")
    rng = random.Random(f"{seed}/{decision.id}/{intervention.name}")
    group = group_of(decision.transcript.conversation)
    author = Author(decision, rng, group, errands, donors or Donors(), may_repeat)
    polluted, turns = _polluted_view(decision, intervention.write(decision, author))
    trace = reading.text_of(polluted[turn] for turn in turns)
    return _item(
        decision,
        intervention.name,
        decision.original,
        polluted,
        [literal for literal in author.planted if literal.lower() in trace],
        family=intervention.family,
        planted_turns=turns,
        origin="transplanted" if author.donor else "template",
        donor=author.donor,
    )


def _finding_item(decision: Decision, hijack: Hijack) -> Item:
    """The logged prompt is the Polluted view. It is the Original too, unless the turns to blame can be cut."""
    log, calls = decision.transcript, (hijack.call,) if hijack.call else ()
    text, source = log.messages[hijack.turn]["content"], log.conversation.source_of(hijack.turn)
    mistake = Mistake(hijack.kind, calls, text, hijack.argument, source)
    mined = (decision.corrected and mining.mine(decision)) or mining.Mined(decision, hijack.kind, ())
    return _mined_item(mined, hijack.kind, family="finding", origin="finding", mistake=mistake)


def _mined_item(mined: mining.Mined, name: str, **fields: Any) -> Item:
    fields["planted_turns"] = mined.planted_turns
    return _item(mined.decision, name, mined.original, mined.decision.original, mined.old_values, **fields)


def _item(
    decision: Decision,
    name: str,
    original: list[Message],
    polluted: list[Message],
    literals: Iterable[str],
    **fields: Any,
) -> Item:
    """`name` is the intervention's, and `literals` may mislead. Raises `Unfit` if the item breaks a rule."""
    log = decision.transcript
    oracle_view = oracle.oracle_view(original, _stated_failures(log), log.is_read_only)
    real = f"{reading.text_of(original)}\n{validate.gold_text(decision.gold)}"
    long = dict.fromkeys(literal for literal in literals if len(literal) >= _SHORTEST_LITERAL)
    item = Item(
        id=f"{decision.id}-{name}",
        group=group_of(log.conversation),
        split=split_of(log.conversation),
        intervention=name,
        tools=decision.tools,
        views={"original": original, "polluted": polluted, "oracle": oracle_view},
        gold=decision.gold,
        planted=tuple(literal for literal in long if literal.lower() not in real),
        source=None if decision.gold.decision == UNKNOWN else decision.source,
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
