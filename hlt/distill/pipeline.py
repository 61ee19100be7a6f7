"""The order of training items, through grain. It is a pure function of the seed and the step."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

import grain

T = TypeVar("T")

_RUN = 4  # neighbours in the stream that share a policy and tools, which a step then reads once
_FEWEST = 8  # of each kind, for a group to have runs of its own


def by_conversation(
    items: Sequence[T],
    size: int,
    steps: int,
    seed: int,
    conversation: Callable[[T], Hashable],
    group: Callable[[T], Hashable],
) -> list[list[T]]:
    """One batch for each step, of whole conversations from one group, so that its prompts overlap most."""
    piles = _grouped(items, group)
    too_small = [item for pile in piles if len(pile) < size for item in pile]
    piles = [pile for pile in piles if len(pile) >= size] + [too_small] * bool(too_small)
    streams = [itertools.chain.from_iterable(_endless(_grouped(pile, conversation), seed)) for pile in piles]
    turns = [number for number, pile in enumerate(piles) for _ in range(max(1, len(pile) // size))]
    return [
        list(itertools.islice(streams[number], size))
        for number in itertools.islice(_endless(turns, seed), steps)
    ]


def alternating(
    items: Sequence[T],
    size: int,
    steps: int,
    seed: int,
    is_call: Callable[[T], bool],
    group: Callable[[T], Hashable],
) -> "grain.MapDataset[list[T]]":
    """One batch for each step, half calls and half replies. The scarcer kind comes round more often."""
    piles = _grouped(items, group)
    if not all(_FEWEST <= sum(map(is_call, pile)) <= len(pile) - _FEWEST for pile in piles):
        piles = [list(items)]

    def runs(pile: list[T]) -> "grain.MapDataset[list[T]]":
        kinds = [[item for item in pile if is_call(item) is kind] for kind in (True, False)]
        streams = [_shuffled(kind, seed) for kind in kinds if kind]
        return grain.MapDataset.mix(streams).batch(_RUN, batch_fn=list)

    mixed = grain.MapDataset.mix([runs(pile) for pile in piles], [len(pile) for pile in piles])
    stream = grain.MapDataset.range(size * steps).map(lambda index: mixed[index // _RUN][index % _RUN])
    return stream.batch(size, batch_fn=list)


def _grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups: dict[Hashable, list[T]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def _endless(values: list[T], seed: int) -> Iterator[T]:
    """Read by index, because grain's own iterator would start a pool of threads for every group."""
    return map(_shuffled(values, seed).__getitem__, itertools.count())


def _shuffled(values: list[T], seed: int) -> "grain.MapDataset[T]":
    """The values without end, in a new order on each pass."""
    return grain.MapDataset.source(values).shuffle(seed % 2**31).repeat()
