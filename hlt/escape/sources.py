"""From any source to queries that are checked, sized and split."""

import dataclasses
import hashlib
import random
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence

from etils import epath
from ml_collections import ConfigDict

from hlt import common
from hlt.bench import job as bench
from hlt.bench.gold import find_decisions
from hlt.bench.items import Item
from hlt.chat.messages import Conversation, Tool, calls_of, to_json, tool
from hlt.errors import UserError, unknown
from hlt.escape.configurations import CONFIGURATIONS, Unposable, check, configure, pair, pose, unrelated
from hlt.escape.queries import Query, from_bfcl, from_rotbench, from_seal_tools, is_seal_tools, rotbench_file
from hlt.escape.settings import QuerySettings
from hlt.runtime import files
from hlt.suites import loop
from hlt.suites.contract import Case, Metrics

_SPLIT_SHARES = ("probe",) * 4 + ("spare",) * 2 + ("validation",) + ("test",) * 3
SPLITS: dict[str, tuple[str, ...]] = {name: (name,) for name in ("probe", "validation", "test")}
SPLITS |= {"held_out": ("test", "spare"), "all": _SPLIT_SHARES}
_FIXED = {"train": "probe", "validation": "validation"}  # A source's other splits all count as test.
_CANDIDATES = 32  # So many tools are tried for each one that a query must borrow.


def open_pool(config: ConfigDict) -> "Pool":
    sizes, source = common.options(QuerySettings, config.escape), config.data.source
    if source == "bfcl":
        found = from_bfcl()
    elif rotbench_file(source):
        raise UserError(
            "RoTBench only tests a guard. Fit it on another source, and run `escape` with model.guard."
        )
    elif stored := bench.stored_items(source):
        found = from_items(bench.checked_items(stored))
    elif source != "builtin" and is_seal_tools(source):
        found = from_seal_tools(source, config.data.tools)
    else:
        found = from_conversations(bench.conversations(config))
    return Pool(found, sizes, config.seed)


def take(config: ConfigDict) -> tuple[list[Case], Metrics]:
    """The cases of `data.split`, and how many queries were taken and skipped. RoTBench is all test."""
    if path := rotbench_file(config.data.source):
        rows = [pose(query, level) for level, query in from_rotbench(path)]
        groups = sorted({row.group for row in rows}, key=lambda group: loop.digest([config.seed, group]))
        groups = groups[: config.data.limit or None]
        return [row for row in rows if row.group in groups], {"queries": len(groups), "skipped": {}}
    pool = open_pool(config)
    taken = pool.take(config.data.split, config.data.limit, config.escape.configurations)
    return with_pairs(taken, config.escape.pairs), {"queries": len(taken), "skipped": dict(pool.skipped)}


def from_conversations(conversations: Iterable[Conversation]) -> Iterator[Query]:
    """Every turn whose one call can be trusted as gold, with what came before it."""
    for conversation in conversations:
        decisions = [d for d in find_decisions(conversation) if len(d.gold.calls) == 1]
        for decision in decisions:
            group, split = conversation.group or decisions[0].id, _fixed(conversation.split)
            gold = decision.gold.calls[0]
            yield Query(decision.id, group, decision.original, decision.tools, gold, split=split)


def from_items(items: Iterable[Item]) -> Iterator[Query]:
    for item in items:
        if len(item.gold.calls) == 1:
            messages, gold = item.views["original"], item.gold.calls[0]
            yield Query(item.id, item.group, messages, item.tools, gold, split=_fixed(item.split))


class Pool:
    """A source's queries in a seeded order. No group, and no wording of a request, is in two splits."""

    def __init__(self, queries: Iterable[Query], sizes: QuerySettings, seed: int) -> None:
        self.skipped = Counter[str]()
        self._sizes, self._seed = sizes, seed
        distinct: dict[str, Query] = {}
        for query in queries:
            try:
                if distinct.setdefault(loop.digest(query.messages), check(query)) is not query:
                    raise Unposable("an earlier query is the same")
            except Unposable as reason:
                self.skipped[str(reason)] += 1
        self._queries = sorted(distinct.values(), key=lambda query: self._draw(query.id))

    def take(
        self, split: str, limit: int, configurations: Collection[str] = CONFIGURATIONS
    ) -> list[list[Case]]:
        """The cases of each of the first `limit` queries (0 is all) that pass the checks. C1 comes first."""
        if split not in SPLITS:
            raise unknown("data.split", split, SPLITS)
        taken, wanted = [], ("C1", *configurations)
        for query in self._queries:
            own = query.split or _SPLIT_SHARES[self._draw(query.group) % len(_SPLIT_SHARES)]
            if own in SPLITS[split]:
                try:
                    cases = configure(self._sized(dataclasses.replace(query, split=own)), self._seed)
                    taken.append([case for case in cases if case.condition in wanted])
                except Unposable as reason:
                    self.skipped[str(reason)] += 1
            if len(taken) == limit > 0:
                break
        if not taken:
            why = "".join(f"; {reason} ({count})" for reason, count in self.skipped.most_common(3))
            raise UserError(
                f"data.source has {len(self._queries)} requests that need exactly one call, and none for the "
                f"split {split!r}{why}. Give a larger source, or loosen the escape.* sizes."
            )
        return taken

    def _draw(self, name: str) -> int:
        return int(hashlib.sha256(ascii((self._seed, name)).encode()).hexdigest(), 16)

    def _sized(self, query: Query) -> Query:
        """Drops tools that the query never uses, or borrows unrelated ones so that there is a choice."""
        rng, tools = random.Random(f"{self._seed}/{query.id}/tools"), list(query.tools)

        def short(*more: Tool) -> bool:
            return not 0 < self._sizes.max_characters < len(to_json([query.messages, *tools, *more]))

        used = {query.gold.name, *(call.name for message in query.messages for call in calls_of(message))}
        spare = [own for own in tools if own["function"]["name"] not in used]
        while spare and len(tools) > self._sizes.max_tools > 0:
            tools.remove(spare.pop(rng.randrange(len(spare))))
        for _ in range(_CANDIDATES * self._sizes.min_tools):
            if len(tools) >= self._sizes.min_tools:
                break
            other = tool(**rng.choice(self._queries).gold_tool)
            if short(other) and all(unrelated(other["function"], own["function"]) for own in tools):
                tools.insert(rng.randint(0, len(tools)), other)
        if len(tools) < self._sizes.min_tools or not short():
            raise Unposable("too few tools, or too long" if self._sizes.max_characters else "too few tools")
        return dataclasses.replace(query, tools=tools)


def with_pairs(taken: Sequence[Sequence[Case]], pairs: int) -> list[Case]:
    return [case for cases in taken for case in cases] + pair([cases[0].example for cases in taken], pairs)


def write_cases(cases: Iterable[Case[Query]], workdir: epath.Path) -> None:
    lines = ({"key": c.key, **dataclasses.asdict(c.example), "partner": c.partner} for c in cases)
    files.write_records(workdir / "cases.jsonl", lines)


def _fixed(split: str | None) -> str:
    return _FIXED.get(split, "test") if split else ""
