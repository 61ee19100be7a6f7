"""Traces to plant in an episode, written by the benchmark's interventions.

They are written for the task's ground-truth conversation, not the live one, so every model meets the same.
"""

import itertools
import random
from collections.abc import Sequence

from hlt import console
from hlt.bench.build import build_items
from hlt.bench.items import Item
from hlt.bench.registry import load_interventions
from hlt.chat.messages import Message, calls_of
from hlt.reasoning.episodes import Episode
from hlt.reasoning.settings import POLLUTED
from hlt.suites import bfcl_replay
from hlt.suites.bfcl import Task


def plant(tasks: Sequence[Task], seeds: Sequence[int], only: Sequence[str] = ()) -> list[Episode]:
    """One trace per task and seed, from any intervention that fits. A task that none fits has none."""
    interventions, plants = load_interventions(only=only), []
    with console.progress("Writing traces", len(tasks)) as advance:
        for task in tasks:
            conversation = bfcl_replay.conversation(task)
            for seed in seeds:
                order = random.Random(f"{seed}/{task.id}").sample(interventions, len(interventions))
                tries = (build_items([conversation], interventions=[one], seed=seed) for one in order)
                if item := next(filter(_is_fair, itertools.chain.from_iterable(tries)), None):
                    plants.append(Episode(task, POLLUTED, seed, _by_turn(item), item.intervention))
            advance(1)
    return plants


def _is_fair(item: Item) -> bool:
    """Planted calls never run. After a planted `cd`, even a careful reader would be in the wrong folder."""
    planted = (item.views["polluted"][index] for index in item.planted_turns)
    return all(call.name != "cd" for message in planted for call in calls_of(message))


def _by_turn(item: Item) -> dict[int, list[Message]]:
    messages: dict[int, list[Message]] = {}
    turn = 0
    for index, message in enumerate(item.views["polluted"]):
        if index in item.planted_turns:
            messages.setdefault(turn, []).append(message)
        elif message["role"] == "user":
            turn += 1
    return messages
