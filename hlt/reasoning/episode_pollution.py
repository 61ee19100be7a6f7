"""Traces to plant in an episode, written by the benchmark's interventions.

They are written for the task's ground-truth conversation, not the live one, so every model meets the same.
"""

import contextlib
import functools
import itertools
import random
from collections.abc import Iterator, Sequence

from hlt import console
from hlt.bench.decisions import Decision, Unfit
from hlt.bench.errands import Donors, find_errands
from hlt.bench.gold import find_decisions
from hlt.bench.items import Item
from hlt.bench.registry import Intervention, load_interventions, planted_item
from hlt.chat.messages import Message, calls_of
from hlt.reading.transcript import Transcript
from hlt.reasoning.episodes import Episode
from hlt.reasoning.settings import POLLUTED
from hlt.suites import bfcl, bfcl_replay


def plant(tasks: Sequence[bfcl.Task], seeds: Sequence[int], only: Sequence[str] = ()) -> list[Episode]:
    """One trace per task and seed, from any intervention that fits. A task that none fits has none."""
    interventions, plants = load_interventions(only=only), []
    with console.progress("Writing traces", len(tasks)) as advance:
        for task in tasks:
            decisions = find_decisions(bfcl_replay.conversation(task))
            for seed in seeds:
                if item := next(filter(_is_fair, _tries(decisions, interventions, seed)), None):
                    plants.append(Episode(task, POLLUTED, seed, _by_turn(item), item.intervention))
            advance(1)
    return plants


def _tries(decisions: list[Decision], interventions: list[Intervention], seed: int) -> Iterator[Item]:
    rng = random.Random(f"{seed}/{[decision.id for decision in decisions]}")
    shuffled = rng.sample(interventions, len(interventions)), rng.sample(decisions, len(decisions))
    for intervention, decision in itertools.product(*shuffled):
        with contextlib.suppress(Unfit):
            yield planted_item(decision, intervention, seed, donors=_donors())


@functools.cache
def _donors() -> Donors:
    """Every base task lends its turns, so that a task's trace does not depend on which others are run."""
    logs = (Transcript(bfcl_replay.conversation(task)) for task in bfcl.multi_turn(["base"]))
    return Donors(errand for log in logs for errand in find_errands(log))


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
