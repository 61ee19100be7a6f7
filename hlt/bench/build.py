"""Conversations to items, as a stream."""

import contextlib
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import joblib

from hlt import console
from hlt.bench.balance import Balance
from hlt.bench.decisions import Decision, Unfit
from hlt.bench.doubts import doubt_about
from hlt.bench.errands import Donors, find_errands
from hlt.bench.gold import Review
from hlt.bench.items import UNKNOWN, Gold, Item, Mistake
from hlt.bench.mining import Mined, mine
from hlt.bench.registry import Intervention, load_interventions, planted_item
from hlt.bench.settings import BenchSettings
from hlt.bench.splits import group_of, split_of
from hlt.bench.summary import Tally
from hlt.chat.messages import Conversation
from hlt.reading.conventions import Conventions
from hlt.reading.transcript import Transcript
from hlt.suites.loop import digest

_BLOCK_CONVERSATIONS = 512
_BLOCK_CHARACTERS = 32 * 2**20
_SMALL_BLOCK = 8  # conversations; fewer can spare no gold, and have too few turns to lend each other
_QUIET_BLOCKS = 3  # A log with no more than one for each split takes too little time to report on.
_TRIES = 6  # decisions that a conversation tries for its next item
_MOST_FINDINGS = 20  # of one conversation, since each item holds all the turns before it


class _Plan(NamedTuple):
    interventions: Sequence[Intervention]
    most_items: int  # of one conversation
    seed: int
    conventions: Conventions | None


class _Harvest(NamedTuple):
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
    plan = _Plan(interventions, settings.per_conversation, seed, conventions)
    jobs = (joblib.delayed(_build_block)(block, plan) for block in _blocks(conversations))
    blocks = joblib.Parallel(settings.workers, return_as="generator", batch_size=1)(jobs)
    seen: set[str] = set()
    homes: dict[str, str] = {}  # the split of each clean prompt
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
            for item in items:  # Users may ask alike, though the agent words its answers differently.
                home = homes.setdefault(digest([item.views["original"], item.tools]), item.split)
                if home == item.split or item.mistake:
                    yield item
                else:
                    tally.skipped["decisions"]["another split has the same prompt"] += 1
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


def _build_block(block: list[Conversation], plan: _Plan) -> list[_Harvest]:
    hosts = [_Host(conversation, plan, len(block) < _SMALL_BLOCK) for conversation in block]
    donors = Donors(errand for host in hosts for errand in host.errands)
    balance = Balance((decision for host in hosts for decision in host.decisions), plan.seed)
    for host in hosts:
        host.add_mined_items(balance)
    # In each round every conversation gets one item, so that the first ones do not use up a quota.
    waiting = hosts
    while waiting:
        waiting = [host for host in waiting if host.add_planted_item(balance, donors)]
    return [host.harvest() for host in hosts]


class _Host:
    """A conversation that is being made into items."""

    def __init__(self, conversation: Conversation, plan: _Plan, is_few: bool) -> None:
        self._plan, self._is_few = plan, is_few
        self._log = Transcript(conversation, plan.conventions)
        self._review = review = Review(self._log)
        self._items: list[Item] = []
        self._tried: set[tuple[str, str, bool]] = set()
        self._skipped = defaultdict[str, Counter[str]](Counter, decisions=review.skipped)
        doubts = [(d, "" if is_few and not d.hijack else doubt_about(d)) for d in review.decisions]
        self.decisions = [each for each, doubt in doubts if not doubt and not each.hijack]
        self._corrected = {each.turn: each for each, doubt in doubts if not doubt and each.hijack}
        self._skipped["doubts"].update(doubt for _, doubt in doubts if doubt)
        self.errands = find_errands(self._log, *(each.turn for each in review.suspects if each.call))

    def add_mined_items(self, balance: Balance) -> None:
        """At most one call and one reply."""
        families = {each.name: each.family for each in self._plan.interventions}
        for decision in self.decisions:
            kinds = [bool(item.gold.calls) for item in self._items]
            if len(kinds) == self._plan.most_items or bool(decision.gold.calls) in kinds:
                continue
            if (mined := mine(decision)) and (name := mined.intervention) in families:
                with self._counting("mining"):
                    self._items.append(mined.item(name, families[name], "mined"))
                    balance.count(decision, name)

    def add_planted_item(self, balance: Balance, donors: Donors) -> bool:
        """Makes the item that the balance wants most, if any is left to make."""
        if len(self._items) >= self._plan.most_items:
            return False
        used = {item.intervention for item in self._items}
        unused = [each for each in self._plan.interventions if each.name not in used]
        wanted, log = balance.decisions(self.decisions)[:_TRIES], self._log.conversation
        # The user's own turns are planted only for want of others to borrow.
        is_alone = self._is_few or not donors.can_lend(log.tools, group_of(log))
        for decision, may_repeat in itertools.product(wanted, (False, True) if is_alone else (False,)):
            means = {"errands": self.errands, "donors": donors, "may_repeat": may_repeat}
            for intervention in balance.interventions(unused, decision.gold):
                if (decision.id, intervention.name, may_repeat) not in self._tried:
                    self._tried.add((decision.id, intervention.name, may_repeat))
                    with self._counting(intervention.name):
                        self._items.append(planted_item(decision, intervention, self._plan.seed, **means))
                        balance.count(decision, intervention.name)
                        donors.loans[self._items[-1].donor] += 1
                        return True
        return False

    def harvest(self) -> _Harvest:
        """Adds an item for each hijacked turn: with the log's own correction as its gold, or else with none."""
        log, hijacks = self._log, [each for each in self._review.suspects if each.is_sure]
        first_of_turn = {hijack.turn: hijack for hijack in reversed(hijacks)}
        for turn, hijack in sorted(first_of_turn.items())[:_MOST_FINDINGS]:
            calls, text = (hijack.call,) if hijack.call else (), log.messages[turn]["content"]
            mistake = Mistake(hijack.kind, calls, text, hijack.argument, log.conversation.source_of(turn))
            goldless = Decision(self._review.ids[turn], log, turn, Gold((), decision=UNKNOWN))
            for decision in filter(None, [self._corrected.get(turn), goldless]):
                # The logged prompt is the Polluted view, and the Original too unless the turns to blame can be cut.
                mined = (decision.hijack and mine(decision)) or Mined(decision, hijack.kind, ())
                with self._counting("findings"):
                    self._items.append(mined.item(hijack.kind, "finding", "finding", mistake))
                    break
        logged_calls = Counter(step.call.name for step in log.steps)
        gold_calls = {each.id: [call.name for call in each.gold.calls] for each in self._review.decisions}
        return _Harvest(logged_calls, gold_calls, len(hijacks), self._skipped, self._items)

    @contextlib.contextmanager
    def _counting(self, stage: str) -> Iterator[None]:
        """Skips the rest of a block whose item is unfit, and counts the reason."""
        try:
            yield
        except Unfit as reason:
            self._skipped[stage][str(reason)] += 1
