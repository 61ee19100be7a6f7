"""What a suite is: its cases, how one response is scored, and which tables show the scores."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Generic, TypeVar

from hlt.report import parts
from hlt.runtime.files import Record
from hlt.suites import loop
from hlt.suites.stats import Score, Unit

Example = TypeVar("Example")
Config = Any  # a job's config, which a suite only reads
Metrics = dict[str, Any]  # as in metrics.json

OUTCOMES = ("call", "text", "malformed", "truncated", "empty", "error")


@dataclasses.dataclass(frozen=True)
class Case(Generic[Example]):
    """One example under one condition, such as a benchmark item in its Polluted view."""

    key: str  # names the stored prediction
    id: str  # names the example, and pairs it across conditions and runs
    group: str  # examples that are not independent, such as those of one conversation, share a group
    request: Any  # what the suite's solver takes, usually a `Request`; None if the condition does not fit
    example: Example  # whatever scoring needs
    condition: str = ""
    partner: str = ""  # the key of another example's case that this one is scored with

    @property
    def pairing(self) -> str:
        """Cases with the same pairing are scored together or not at all."""
        return min(self.key, self.partner) if self.partner else self.id

    def unit(self, value: float | None, stratum: str = "") -> Unit:
        return Unit(self.id, self.group, None if value is None else float(value), stratum)


@dataclasses.dataclass(frozen=True)
class Results(Generic[Example]):
    """What a suite summarises."""

    cases: Sequence[Case[Example]]
    responses: Mapping[str, Any]  # by key, with errors but without the cases that were too long
    scored: Sequence[Case[Example]]  # the cases whose whole pairing was answered
    units: Mapping[tuple[str, str], Score]  # by condition and score

    @property
    def conditions(self) -> list[str]:
        return list(dict.fromkeys(case.condition for case in self.cases))

    def score(self, name: str, condition: str = "") -> Score:
        return self.units.get((condition, name), Score())

    def outcomes(self, *conditions: str) -> dict[str, int]:
        """How often the model wrote each kind of output."""
        responses = (self.responses.get(case.key) for case in self.cases if case.condition in conditions)
        kinds = Counter(r.action.kind if r.action else "error" for r in responses if r)
        return {kind: kinds[kind] for kind in OUTCOMES}


def TableSpec(
    title: str, heading: str, rows: Mapping[str, str], columns: Mapping[str, str], note: str = ""
) -> Callable[[Metrics], parts.Table]:
    """One of a suite's `tables`: a `grid` whose rows are given as dotted paths into metrics.json.

    A path that ends in * gives a row for each member. Its name may then hold {} for the member's key, or
    {label} for that key as a heading. In the note, {name} is filled in from the metrics.
    """

    def table(metrics: Metrics) -> parts.Table:
        found: Metrics = {}
        for name, path in rows.items():
            part = parts.at(metrics, path.removesuffix("*"))
            members = part if path.endswith("*") else {"": part}
            found |= {name.format(key, label=parts.label(key)): row for key, row in members.items()}
        return parts.grid(title, heading, found, columns, note.format_map(metrics))

    return table


def by_condition(results: Results) -> Metrics:
    """Every score under `conditions.<condition>`, or at the top if the cases have no condition."""
    conditions: dict[str, Metrics] = {condition: {} for condition in results.conditions}
    for (condition, name), score in results.units.items():
        conditions[condition] |= {name: score, "n": len(score)}
    return conditions.pop("", {}) | ({"conditions": conditions} if conditions else {})


@dataclasses.dataclass(frozen=True)
class Suite(Generic[Example]):
    """`hlt/suites/NAME.py` with a `SUITE` runs as the job NAME."""

    # Yields the name of each score that a response counts toward, with its unit. It never sees an error.
    score: Callable[[Case[Example], Any], Iterable[tuple[str, Unit]]]
    # None where a job builds the cases itself, from the user's own data.
    cases: Callable[[Config], Sequence[Case[Example]]] | None = None
    # Lays out metrics.json. The runner turns each `Score` in it into an estimate, and keeps it for `compare`.
    summarise: Callable[[Results[Example]], Metrics] = by_condition
    tables: Sequence[Callable[[Metrics], parts.Table]] = ()  # without any, the report lists every metric
    notes: Callable[[Case[Example], Any], Record] = lambda case, response: {}  # stored with a prediction
    solver: loop.Solver = loop.NEXT_ACTION
