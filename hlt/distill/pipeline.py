"""The order of training items, through grain. It is a pure function of the seed and the step."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

import grain

T = TypeVar("T")
Key = Callable[[T], Hashable]


def batches(
    items: Sequence[T], size: int, steps: int, seed: int, conversation: Key[T], preamble: Key[T]
) -> list[list[T]]:
    """One batch for each step."""
    epochs = (epoch(items, size, number, conversation, preamble) for number in itertools.count(seed * 1000))
    stream = itertools.chain.from_iterable(epochs)
    return [list(itertools.islice(stream, size)) for _ in range(steps)]


def epoch(items: Sequence[T], size: int, seed: int, conversation: Key[T], preamble: Key[T]) -> Iterator[T]:
    """Each item once. A batch shares conversations, or a policy and tools, which it reads once.

    No reading is shared between steps, so whole batches are shuffled: a short run then meets the most domains.
    """
    whole, left_over = [], []
    for pile in _shuffled(_grouped(items, preamble), seed):
        ordered = list(itertools.chain(*_shuffled(_grouped(pile, conversation), seed)))
        left_over += ordered[: len(pile) % size]
        whole += ordered[len(pile) % size :]
    stream = whole + left_over
    full = [stream[end - size : end] for end in range(size, len(stream) + 1, size)]
    return itertools.chain(*_shuffled(full, seed), stream[len(full) * size :])


def _grouped(items: Iterable[T], key: Key[T]) -> list[list[T]]:
    groups: dict[Hashable, list[T]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def _shuffled(values: list[T], seed: int) -> list[T]:
    """Read by index, because grain's own iterator would start a pool of threads for every pile."""
    shuffled = grain.MapDataset.source(values).shuffle(seed % 2**31)
    return [shuffled[index] for index in range(len(values))]
