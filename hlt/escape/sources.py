"""From any source to queries that are checked, sized and split."""

import dataclasses
import hashlib
import random
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from etils import epath
from ml_collections import ConfigDict

from hlt import common
from hlt.bench import job as bench
from hlt.bench.gold import find_decisions
from hlt.bench.items import Item
from hlt.chat.messages import Conversation, Tool, calls_of, to_json, tool
from hlt.errors import UserError, unknown
from hlt.escape.configurations import CONFIGURATIONS, PAIRED, Unposable, check, configure, pair, unrelated
from hlt.escape.queries import Query, from_bfcl, from_seal_tools, is_seal_tools
from hlt.escape.settings import QuerySettings
from hlt.runtime import files
from hlt.suites import loop
from hlt.suites.contract import Case

SPLITS = ("probe", "validation", "test")
_SPLIT_SHARES = ("probe",) * 6 + ("validation",) + ("test",) * 3
_FIXED = {"train": "probe", "validation": "validation"}  # A source's other splits all count as test.
_CANDIDATES = 32  # So many tools are tried for each one that a query must borrow.


def open_pool(config: ConfigDict) -> "Pool":
    sizes, source = common.options(QuerySettings, config.escape), config.data.source
    if source == "bfcl":
        found = from_bfcl()
    elif stored := bench.stored_items(source):
        found = from_items(bench.checked_items(stored))
    elif source != "builtin" and is_seal_tools(source):
        found = from_seal_tools(source, config.data.tools)
    else:
        found = from_conversations(bench.conversations(config))
    return Pool(found, sizes, config.seed)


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

    def take(self, split: str, limit: int) -> list[list[Case]]:
        """The six cases of each of the first `limit` queries (0 is all) that pass all six checks."""
        if split not in (*SPLITS, "all"):
            raise unknown("data.split", split, (*SPLITS, "all"))
        taken = []
        for query in self._queries:
            own = query.split or _SPLIT_SHARES[self._draw(query.group) % len(_SPLIT_SHARES)]
            if split in (own, "all"):
                try:
                    taken.append(configure(self._sized(dataclasses.replace(query, split=own)), self._seed))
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


def unchanged(taken: Sequence[Sequence[Case]]) -> list[Query]:
    """Each query as C1 poses it."""
    return [cases[0].example for cases in taken]


def with_pairs(taken: Sequence[Sequence[Case]], pairs: int) -> list[Case]:
    return [case for cases in taken for case in cases] + pair(unchanged(taken), pairs)


def first_of(cases: Sequence[Case], queries: int) -> list[Case]:
    """The cases of the first few queries, and as many paired ones as make whole pairs."""
    single = [case for case in cases if case.condition != PAIRED]
    paired = [case for case in cases if case.condition == PAIRED]
    return single[: queries * len(CONFIGURATIONS)] + paired[: queries // 2 * 2]


def write_cases(cases: Iterable[Case[Query]], workdir: epath.Path) -> None:
    lines = ({"key": c.key, **dataclasses.asdict(c.example), "partner": c.partner} for c in cases)
    files.write_records(workdir / "cases.jsonl", lines)


def _fixed(split: str | None) -> str:
    return _FIXED.get(split, "test") if split else ""
