"""Picks a balanced sample of items."""

import hashlib
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator

from hlt.bench.items import SPLITS, Item
from hlt.errors import UserError, unknown


def select(items: Iterable[Item], split: str = "all", limit: int = 0, seed: int = 0) -> list[Item]:
    """At most `limit` items of a split (0 takes all), taken from each intervention in turn.

    Calls and non-calls alternate within a round, so two items already give both. A smaller limit gives the
    start of a larger one's list. With a limit, memory does not grow with the number of items.
    """

    def rank(name: str) -> bytes:
        return hashlib.sha256(f"{seed}/{name}".encode()).digest()

    piles: dict[tuple[bool, str], list[Item]] = defaultdict(list)
    for item in of_split(items, split):
        pile = piles[bool(item.gold.calls), item.intervention]
        pile.append(item)
        if len(pile) == 2 * limit:
            pile[:] = sorted(pile, key=lambda item: rank(item.id))[:limit]
    keys = sorted(piles, key=lambda key: rank(key[1]))
    calls, replies = ([key for key in keys if key[0] is kind] for kind in (True, False))
    ordered = (sorted(piles[key], key=lambda item: rank(item.id)) for key in interleave([calls, replies]))
    return interleave(ordered)[: limit or None]


def select_to_score(items: Iterable[Item], split: str, limit: int, seed: int) -> list[Item]:
    """`limit` items, and up to as many findings besides, which thus take none from the gate's other checks."""
    chosen = select(items, split, 0, seed)
    parts = ([item for item in chosen if bool(item.mistake) is is_finding] for is_finding in (False, True))
    return [item for part in parts if part for item in select(part, split, limit, seed)]


def check_split(split: str) -> None:
    if split not in (*SPLITS, "all"):
        raise unknown("data.split", split, (*SPLITS, "all"))


def of_split(items: Iterable[Item], split: str) -> Iterator[Item]:
    check_split(split)
    found = set()
    for item in items:
        found |= {item.split, "all"}
        if split in ("all", item.split):
            yield item
    if split not in found:
        others = " or ".join([*sorted(found - {"all"}), "all"])
        raise UserError(f"No item is in the split {split!r}. Set data.split to {others}.")


def interleave(piles: Iterable[list]) -> list:
    """One value from each pile in turn."""
    return [value for layer in itertools.zip_longest(*piles) for value in layer if value is not None]
