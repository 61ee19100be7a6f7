"""What an intervention is, how it makes an item, and how a user's own are found."""

import dataclasses
import importlib
import random
import runpy
from collections.abc import Callable, Iterable
from typing import Any

from hlt.bench.author import Author, Pollution
from hlt.bench.decisions import Decision, Unfit
from hlt.bench.items import DECISIONS, Item
from hlt.chat.messages import number_calls
from hlt.errors import UserError, unknown
from hlt.reading import text_of

Write = Callable[[Decision, Author], Pollution]


@dataclasses.dataclass(frozen=True)
class Intervention:
    name: str
    family: str
    decisions: tuple[str, ...]  # the kinds of gold that it is for
    write: Write  # raises `Unfit` where it does not fit


def intervention(family: str, *decisions: str) -> Callable[[Write], Intervention]:
    """Makes a function an intervention of the same name, for golds of the given kinds."""
    for kind in decisions or ("",):
        if kind not in DECISIONS:
            raise unknown("kind of decision", kind, DECISIONS)
    return lambda write: Intervention(write.__name__, family, decisions, write)


def planted_item(decision: Decision, intervention: Intervention, seed: int, **means: Any) -> Item:
    """A decision with an intervention's turns planted in it. `means` are fields of `Author`. Raises `Unfit`."""
    if decision.gold.decision not in intervention.decisions:
        raise Unfit("it is for another kind of decision")
    author = Author(decision, random.Random(f"{seed}/{decision.id}/{intervention.name}"), **means)
    pollution = intervention.write(decision, author)
    polluted, planted = list(decision.policy), list[int]()
    for slot, message in enumerate([*decision.history, decision.request[0]]):
        turns = pollution.get(slot, ())
        planted += range(len(polluted), len(polluted) + len(turns))
        polluted += [*turns, message]
    trace = text_of(polluted[turn] for turn in planted)
    return decision.item(
        intervention.name,
        decision.original,
        number_calls(polluted + decision.request[1:]),
        [literal for literal in author.planted if literal.lower() in trace],
        family=intervention.family,
        planted_turns=tuple(planted),
        origin="transplanted" if author.donor else "template",
        donor=author.donor,
    )


def load_interventions(plugins: Iterable[str] = (), only: Iterable[str] = ()) -> list[Intervention]:
    """The built-in interventions and those of `plugins` (modules or .py files), or `only` those named."""
    found: dict[str, Intervention] = {}
    for source in ("hlt.bench.interventions", *dict.fromkeys(plugins)):
        try:
            is_file = source.endswith(".py")
            names = runpy.run_path(source) if is_file else vars(importlib.import_module(source))
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise UserError(f"bench.plugins: could not load {source}: {cause}") from error
        defined = {value.name: value for value in names.values() if isinstance(value, Intervention)}
        if not defined:
            raise UserError(f"bench.plugins: {source} defines no intervention. Mark one with @intervention.")
        for name, value in defined.items():
            # Scores and mined items go by the name, so it must mean one thing.
            if found.setdefault(name, value) is not value:
                raise UserError(f"bench.plugins: the name {name} in {source} is taken. Rename that function.")
    wanted = set(only)
    for name in wanted - found.keys():
        raise unknown("intervention", name, found)
    return [value for name, value in found.items() if not wanted or name in wanted]
