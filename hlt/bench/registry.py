"""What an intervention is, and how a user's own are found."""

import dataclasses
import importlib
import runpy
from collections.abc import Callable, Iterable

from hlt.bench.author import Author, Pollution
from hlt.bench.decisions import Decision
from hlt.bench.items import DECISIONS
from hlt.errors import UserError, unknown

Write = Callable[[Decision, Author], Pollution]


@dataclasses.dataclass(frozen=True)
class Intervention:
    name: str
    family: str
    decisions: tuple[str, ...]  # the kinds of gold that it is for
    description: str
    write: Write  # raises `Unfit` where it does not fit


def intervention(family: str, *decisions: str) -> Callable[[Write], Intervention]:
    """Makes a function an intervention of the same name, for golds of the given kinds."""
    for kind in decisions or ("",):
        if kind not in DECISIONS:
            raise unknown("kind of decision", kind, DECISIONS)
    return lambda write: Intervention(write.__name__, family, decisions, (write.__doc__ or "").strip(), write)


def load_interventions(plugins: Iterable[str] = (), only: Iterable[str] = ()) -> list[Intervention]:
    """The built-in interventions and those of `plugins` (modules or .py files), or `only` those named."""
    found: dict[str, Intervention] = {}
    for source in ("hlt.bench.interventions", *dict.fromkeys(plugins)):
        try:
            names = (
                runpy.run_path(source) if source.endswith(".py") else vars(importlib.import_module(source))
            )
        except Exception as error:
            raise UserError(
                f"bench.plugins: could not load {source}: {type(error).__name__}: {error}"
            ) from error
        defined = {value.name: value for value in names.values() if isinstance(value, Intervention)}
        if not defined:
            raise UserError(
                f"bench.plugins: {source} defines no intervention. Mark a function with @intervention."
            )
        for name, value in defined.items():
            # Scores and mined items go by the name, so it must mean one thing.
            if found.setdefault(name, value) is not value:
                raise UserError(f"bench.plugins: the name {name} in {source} is taken. Rename that function.")
    wanted = set(only)
    for name in wanted - found.keys():
        raise unknown("intervention", name, found)
    return [value for name, value in found.items() if not wanted or name in wanted]
