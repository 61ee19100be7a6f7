"""Conversations to items, as a stream."""

import contextlib
import dataclasses
import functools
import random
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from hlt.bench import mining, oracle, reading, validate
from hlt.bench.author import Author, Pollution
from hlt.bench.balance import Balance
from hlt.bench.blocks import map_blocks
from hlt.bench.decisions import Decision, Unfit, find_decisions
from hlt.bench.errands import Errand, find_errands
from hlt.bench.items import Item
from hlt.bench.registry import Intervention, load_interventions
from hlt.bench.splits import group_of, split_of
from hlt.chat.messages import Conversation, Message, calls_of, number_calls
from hlt.logs.audit.conventions import Conventions
from hlt.logs.audit.transcript import Transcript

_TRIES = 6  # decisions that a conversation tries for its next item
_SHORTEST_LITERAL = 3  # A shorter one turns up in outputs by chance.


@dataclasses.dataclass(frozen=True)
class BuildSettings:
    per_conversation: int = 5  # the most items from one conversation, each of another intervention
    seed: int = 0
    workers: int = 1
    conventions: Conventions = dataclasses.field(default_factory=Conventions)


@dataclasses.dataclass
class Tally:
    """What a build read, and what it left out."""

    conversations: int = 0
    decisions: int = 0
    # Counts by reason: under "decisions" for turns that are not gold, else under an intervention's name.
    skipped: dict[str, Counter[str]] = dataclasses.field(default_factory=lambda: defaultdict(Counter))
    # By tool: how often the conversations call it, and how many of those calls can be gold.
    logged_calls: Counter[str] = dataclasses.field(default_factory=Counter)
    gold_calls: Counter[str] = dataclasses.field(default_factory=Counter)


@dataclasses.dataclass
class _Harvest:
    """What one conversation gave."""

    logged_calls: Counter[str]
    gold_calls: dict[str, list[str]]  # the tools that each decision calls, by the decision's id
    skipped: dict[str, Counter[str]]
    items: list[Item]


def build_items(
    conversations: Iterable[Conversation],
    settings: BuildSettings | None = None,
    interventions: Sequence[Intervention] | None = None,
    tally: Tally | None = None,
) -> Iterator[Item]:
    """Yields valid items. They depend on the conversations' content and order, not on their names."""
    settings, tally = settings or BuildSettings(), tally or Tally()
    interventions = load_interventions() if interventions is None else interventions
    build_block = functools.partial(_build_block, settings=settings, interventions=interventions)
    # SQLite keeps a database with no name in a temporary file, so memory does not grow with the log.
    with contextlib.closing(sqlite3.connect("", check_same_thread=False)) as seen:
        seen.execute("CREATE TABLE decisions (id TEXT PRIMARY KEY)")
        for harvest in map_blocks(build_block, conversations, split_of, settings.workers):
            # A copy of a conversation, or of its start, must not reach a second split.
            insert = "INSERT OR IGNORE INTO decisions VALUES (?)"
            new = {decision for decision in harvest.gold_calls if seen.execute(insert, [decision]).rowcount}
            tally.conversations += 1
            tally.decisions += len(new)
            tally.logged_calls.update(harvest.logged_calls)
            tally.gold_calls.update(name for decision in new for name in harvest.gold_calls[decision])
            for stage, reasons in harvest.skipped.items():
                tally.skipped[stage].update(reasons)
            if copies := len(harvest.gold_calls) - len(new):
                tally.skipped["decisions"]["an earlier conversation has the same one"] += copies
            yield from (item for item in harvest.items if item.decision_id in new)


def _build_block(
    block: list[Conversation], settings: BuildSettings, interventions: Sequence[Intervention]
) -> list[_Harvest]:
    """The items of conversations that share a split, and so may lend each other their turns."""
    donors: dict[str, list[Errand]] = defaultdict(list)
    hosts = [_Host(conversation, settings, donors) for conversation in block]
    for host in hosts:
        for errand in host.errands:
            donors[errand.call.name].append(errand)
    balance = Balance((decision for host in hosts for decision in host.decisions), settings.seed)
    for host in hosts:
        host.add_mined_items({intervention.name: intervention for intervention in interventions}, balance)
    # In each round every conversation gets one item, so that the first ones do not use up a quota.
    waiting = hosts
    while waiting:
        waiting = [host for host in waiting if host.add_planted_item(interventions, balance)]
    return [host.harvest for host in hosts]


class _Host:
    """A conversation that is being made into items."""

    def __init__(
        self, conversation: Conversation, settings: BuildSettings, donors: Mapping[str, Sequence[Errand]]
    ) -> None:
        self._settings, self._donors = settings, donors
        self._group, self._split = group_of(conversation), split_of(conversation)
        self._tried: set[tuple[str, str]] = set()
        skipped: dict[str, Counter[str]] = defaultdict(Counter)
        self.decisions = list(find_decisions(conversation, skipped["decisions"], settings.conventions))
        self.errands = find_errands(self.decisions, self._group)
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
                    self.harvest.items.append(
                        self._mined_item(decision, mined, interventions[mined.intervention])
                    )
                except Unfit as reason:
                    self.harvest.skipped["mining"][str(reason)] += 1
                else:
                    balance.count(decision, mined.intervention)

    def add_planted_item(self, interventions: Sequence[Intervention], balance: Balance) -> bool:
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
                    self.harvest.items.append(self._planted_item(decision, intervention))
                except Unfit as reason:
                    self.harvest.skipped[intervention.name][str(reason)] += 1
                else:
                    balance.count(decision, intervention.name)
                    return True
        return False

    def _is_full(self) -> bool:
        return len(self.harvest.items) >= self._settings.per_conversation

    def _planted_item(self, decision: Decision, intervention: Intervention) -> Item:
        rng = _rng(decision, intervention, self._settings.seed)
        author = Author(decision, rng, self._group, self.errands, self._donors)
        pollution = intervention.write(decision, author)
        labels = intervention.name, intervention.family, author.origin, self._group, self._split
        return make_item(decision, pollution, author.planted, *labels)

    def _mined_item(self, decision: Decision, mined: mining.Mined, intervention: Intervention) -> Item:
        views = _views(decision.transcript, mined.original, decision.original)
        labels = intervention.name, intervention.family, "mined", self._group, self._split
        return _valid_item(decision, views, mined.planted_turns, mined.literals, *labels)


def pollute(decision: Decision, intervention: Intervention, seed: int = 0) -> tuple[Pollution, list[str]]:
    """The turns that an intervention plants with no log to draw on, and their literals. Raises `Unfit`."""
    if decision.gold.decision not in intervention.decisions:
        raise Unfit("it is for another kind of decision")
    author = Author(decision, _rng(decision, intervention, seed))
    return intervention.write(decision, author), author.planted


def make_item(
    decision: Decision,
    pollution: Pollution,
    literals: Iterable[str],
    intervention_name: str,
    family: str,
    origin: str,
    group: str,
    split: str,
) -> Item:
    """The three views of a decision. `literals` are the misleading values. Raises `Unfit` if a rule is broken."""
    polluted, turns = polluted_view(decision, pollution)
    views = _views(decision.transcript, decision.original, polluted)
    real = f"{decision.text}\n{validate.gold_text(decision.gold)}"
    planted = _own_literals(literals, (polluted[turn] for turn in turns), real)
    return _valid_item(decision, views, turns, planted, intervention_name, family, origin, group, split)


def _views(log: Transcript, original: list[Message], polluted: list[Message]) -> dict[str, list[Message]]:
    # A failure that was inferred from a later retry is left out, as the Oracle must not see later turns.
    results = {
        turn: message["content"] for turn, message in enumerate(log.messages) if message["role"] == "tool"
    }
    failures = {
        text
        for turn, text in results.items()
        if turn in log.conversation.failed or any(p.search(text) for p in log.conventions.failure_patterns)
    }
    oracle_view = oracle.oracle_view(original, failures, log.is_read_only)
    return {"original": original, "polluted": polluted, "oracle": oracle_view}


def _valid_item(
    decision: Decision,
    views: dict[str, list[Message]],
    planted_turns: tuple[int, ...],
    planted: tuple[str, ...],
    intervention_name: str,
    family: str,
    origin: str,
    group: str,
    split: str,
) -> Item:
    item = Item(
        id=f"{decision.id}-{intervention_name}",
        group=group,
        split=split,
        intervention=intervention_name,
        tools=decision.tools,
        views=views,
        gold=decision.gold,
        planted=planted,
        family=family,
        planted_turns=planted_turns,
        origin=origin,
        source=decision.source,
    )
    if fault := validate.find_fault(item):
        raise Unfit(fault)
    return item


def polluted_view(decision: Decision, pollution: Pollution) -> tuple[list[Message], tuple[int, ...]]:
    """The Polluted view, and the indices of its planted turns."""
    messages, planted = list(decision.policy), list[int]()
    for slot, message in enumerate([*decision.history, decision.request[0]]):
        turns = pollution.get(slot, ())
        planted += range(len(messages), len(messages) + len(turns))
        messages += [*turns, message]
    return number_calls(messages + decision.request[1:]), tuple(planted)


def _own_literals(literals: Iterable[str], trace: Iterable[Message], real: str) -> tuple[str, ...]:
    """Those of `literals` that are in the planted turns and nowhere in the lower-case text `real`."""
    text = reading.text_of(trace)
    long = dict.fromkeys(literal for literal in literals if len(literal) >= _SHORTEST_LITERAL)
    return tuple(literal for literal in long if literal.lower() in text and literal.lower() not in real)


def _rng(decision: Decision, intervention: Intervention, seed: int) -> random.Random:
    return random.Random(f"{seed}/{decision.id}/{intervention.name}")
