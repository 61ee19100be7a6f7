"""From benchmark items to each step's token ids. Every host renders its own share of them."""

import dataclasses
import functools
import itertools
import random
import zlib
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hlt import console
from hlt.bench.items import Item
from hlt.chat.messages import Message, user
from hlt.chat.render import Renderer
from hlt.distill import pipeline
from hlt.distill.settings import Recipe
from hlt.distill.targets import Example
from hlt.distill.views import HINTED_ODDS, View, hinted, stored
from hlt.model.tree import Tokens, shared_length
from hlt.runtime import hosts
from hlt.suites.loop import digest

_MOST_PREAMBLES = 8  # that the teacher keeps a cache of


@dataclasses.dataclass(frozen=True)
class Viewer:
    """How one model sees an item."""

    renderer: Renderer
    view: View
    limit: int  # tokens

    def prompt(self, item: Item) -> Tokens:
        return self.renderer.prompt(self.view(item), item.tools)


def fitting(items: Sequence[Item], viewers: Sequence[Viewer]) -> list[Item]:
    """The items of which no view is too long. Nothing is ever cut."""
    fits, share = [], hosts.my_share(items)
    with console.progress("Measuring prompts", len(share)) as advance:
        for item in share:
            fits.append(all(len(viewer.prompt(item)) <= viewer.limit for viewer in viewers))
            advance(1)
    return [item for item, fit in zip(items, hosts.gather(fits), strict=True) if fit]


class Drawn(NamedTuple):
    items: list[Item]
    too_long: int
    unwritable: int  # Their gold is empty, or the chat template cannot hold it.


def draw(items: Sequence[Item], viewers: Sequence[Viewer], recipe: Recipe, seed: int) -> Drawn:
    """As many usable items as the run has room for. The others are never rendered. The student's view is first."""
    waiting = pipeline.epoch(items, recipe.batch_size, seed, lambda item: item.group, _preamble_key)
    kept: set[str] = set()
    too_long = unwritable = 0
    while some := list(itertools.islice(waiting, recipe.steps * recipe.batch_size - len(kept))):
        worded = (item for item in some if item.gold.calls or item.gold.text.strip())
        writable = [item for item in worded if viewers[0].renderer.can_write(item.gold.reply, item.tools)]
        usable = fitting(writable, viewers)
        kept.update(item.id for item in usable)
        unwritable += len(some) - len(writable)
        too_long += len(writable) - len(usable)
    return Drawn([item for item in items if item.id in kept], too_long, unwritable)


@dataclasses.dataclass(frozen=True)
class Examples:
    items: Sequence[Item]
    student: Viewer
    teacher: Viewer
    recipe: Recipe
    seed: int = 0

    def of_step(self, step: int) -> list[Example]:
        """The batch of a step, counted from 1."""
        batch = self._batches[step - 1]
        is_told = self.teacher.view is hinted and self.student.renderer.call_token is not None
        rendered = hosts.gather([self._render(item, step) for item in hosts.my_share(batch)])
        return [
            Example(
                **{name: np.array(ids, np.int32) for name, ids in parts.items()},
                seeds=self._seeds(step, place),
                teacher_odds=is_told * (HINTED_ODDS if item.gold.calls else -HINTED_ODDS),
            )
            for place, (item, parts) in enumerate(zip(batch, rendered, strict=True))
        ]

    def preambles(self) -> list[Tokens]:
        """The teacher's tokens for each policy and tool list that a good share of the items has."""
        keys, render = list(map(_preamble_key, self.items)), self.teacher.renderer.prompt
        found = []
        for key, count in Counter(keys).items():
            if count > 1 and count * _MOST_PREAMBLES >= len(keys):
                item = self.items[keys.index(key)]
                # Two requests that differ at once share just the preamble.
                a, b = (render([*_policy(item), user(text)], item.tools) for text in ("a", "1"))
                found.append(a[: shared_length(a, b)][:-2])  # less the tokens that open a user's turn
        return [preamble for preamble in found if len(preamble) > 1]

    @functools.cached_property
    def _batches(self) -> list[list[Item]]:
        size, steps = self.recipe.batch_size, self.recipe.steps
        return pipeline.batches(self.items, size, steps, self.seed, lambda item: item.group, _preamble_key)

    def _render(self, item: Item, step: int) -> dict[str, list[int]]:
        is_clean = random.Random(f"{self.seed}/{step}/{item.group}").random() < self.recipe.original_share
        student = dataclasses.replace(self.student, view=stored("original")) if is_clean else self.student
        return {
            "student": student.prompt(item).tolist(),
            "teacher": self.teacher.prompt(item).tolist() if self.recipe.needs_teacher else [],
            "gold": self.student.renderer.reply(item.gold.reply).tolist(),
        }

    def _seeds(self, step: int, place: int) -> np.ndarray:
        names = (f"{self.seed}/{step}/{place}/{rollout}" for rollout in range(self.recipe.rollouts))
        return np.array([zlib.crc32(name.encode()) for name in names], np.uint32)


def _policy(item: Item) -> list[Message]:
    return [message for message in item.views["original"][:1] if message["role"] == "system"]


def _preamble_key(item: Item) -> str:
    return digest([_policy(item), item.tools])
