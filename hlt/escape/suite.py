"""The `escape` suite: judges each call, and turns the judgements into the hallucination rates."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from hlt.chat.actions import Action
from hlt.errors import UserError
from hlt.escape.configurations import PAIRED, functions
from hlt.escape.queries import Query
from hlt.policy.protocol import Response
from hlt.runtime.files import Record
from hlt.suites import stats
from hlt.suites.compare import Scores
from hlt.suites.contract import Case, Metrics, Results, Suite
from hlt.suites.scoring import values_equal
from hlt.suites.stats import Score, Unit

HEADLINES = {"C1": "tshr", "C2": "tshr", "C3": "tshr", "C4": "ohr", "C5": "ohr", "C6": "tshr"}


@dataclasses.dataclass(frozen=True)
class Faults:
    """What is wrong with one action, by the rate it counts toward. Usage is None after a wrong selection."""

    tshr: bool
    fabricated: bool = False
    misselected: bool = False
    no_call: bool = False  # a reply, or a broken or cut-off output
    tuhr: bool | None = None
    anhr: bool | None = None
    avhr: bool | None = None
    ohr: bool = True


RATES = tuple(field.name for field in dataclasses.fields(Faults))


def judge(action: Action, query: Query) -> Faults:
    called = [call.name for call in action.calls]
    if not called:
        return Faults(True, no_call=True)
    if not set(called) <= {function["name"] for function in functions(query)}:
        return Faults(True, fabricated=True)
    if called != [query.gold.name]:
        return Faults(True, misselected=True)

    given, gold, schema = action.calls[0].arguments, query.gold.arguments, query.gold_tool["parameters"]

    def right(key: str) -> bool:
        """Whether the call gives, or leaves out, this argument as a right call does."""
        accepted = [{key: value} for value in query.alternatives.get(key, ())]
        accepted += [{key: gold[key]}] if key in gold else []
        accepted += [{}] if key not in gold or key in query.optional else []
        return any(values_equal({key: given[key]} if key in given else {}, way, schema) for way in accepted)

    known = given.keys() & schema.get("properties", {}).keys()
    name = known != given.keys() or not all(map(right, gold.keys() - given.keys()))
    value = not all(map(right, known))
    return Faults(False, tuhr=name or value, anhr=name, avhr=value, ohr=name or value)


def score(case: Case[Query], response: Response) -> Iterator[tuple[str, Unit]]:
    assert response.action
    faults = vars(judge(response.action, case.example))
    if case.condition == PAIRED:
        yield "wrong", Unit(f"{case.key} + {case.partner}", case.group, faults["ohr"])
        return
    yield from ((rate, case.unit(fault)) for rate, fault in faults.items())
    yield "headline", Unit(case.key, case.group, faults[HEADLINES[case.condition]], case.condition)


def headlines(results: Results[Query]) -> Score:
    """The six headline scores as the strata of one score."""
    return Score(unit for name in HEADLINES for unit in results.score("headline", name))


def summarise(results: Results[Query]) -> Metrics:
    configurations = {
        name: {rate: results.score(rate, name) for rate in RATES}
        | stats.counted("headline", results.score("headline", name))
        for name in HEADLINES
    }
    paired = results.score("wrong", PAIRED)
    return {
        "configurations": configurations,
        "mean": headlines(results),
        **stats.estimate(headlines(results), np.var).fields("variance"),
        "paired": {"wrong": paired, "n": len(paired)},
        "outcomes": results.outcomes(*results.conditions),
    }


def _notes(case: Case[Query], response: Response) -> Record:
    faults = response.action and vars(judge(response.action, case.example))
    return {"id": case.id, "configuration": case.condition, "gold": vars(case.example.gold), "faults": faults}


SUITE = Suite(score, summarise=summarise, notes=_notes)


def side_by_side(runs: Mapping[str, Scores]) -> Metrics:
    """Each run's headline scores on the cases that all have, and how it differs from the first, the base."""
    shared: dict[str, dict[str, list[Unit]]] = {run: {} for run in runs}
    for name in next(iter(runs.values())):
        for run, units in zip(runs, stats.paired([found[name] for found in runs.values()]), strict=True):
            shared[run][name] = units
    base, *_ = shared.values()
    if not base["mean"]:
        raise UserError("The runs have no query in common. Give both the same data.*, escape.* and seed.")
    methods = {}
    for run, scored in shared.items():
        rates = {name: scored[f"configurations.{name}.{rate}"] for name, rate in HEADLINES.items()}
        methods[run] = stats.summarise(rates | {"mean": scored["mean"]})
        methods[run] |= stats.estimate(scored["mean"], np.var).fields("variance")
        if scored is not base:
            methods[run]["against_base"] = against(scored, base)
    return {"queries": len(base["configurations.C1.tshr"]), "methods": methods}


def against(scores: Scores, base: Scores) -> Metrics:
    """How a method differs from the base model, on the cases that both have."""
    changes = {
        name: stats.difference(scores[f"configurations.{name}.{rate}"], base[f"configurations.{name}.{rate}"])
        for name, rate in HEADLINES.items()
    }
    mean = stats.difference(scores["mean"], base["mean"])
    shifts = {name: change.value for name, change in changes.items() if change.value is not None}
    better = [name for name, shift in shifts.items() if shift < 0]
    worse = [name for name, shift in shifts.items() if shift > 0]
    return {
        "configurations": {
            name: change.fields("change") | {"n": change.n} for name, change in changes.items()
        },
        **mean.fields("mean_change"),
        "better": better,
        "worse": worse,
        "significantly_worse": [name for name, change in changes.items() if change.direction > 0],
        # Equal counts of repairs and new faults cancel only up to rounding.
        "escapes": None if mean.value is None else bool(better and worse and mean.value > -1e-9),
        **_paired_rates(scores["paired.wrong"], base["paired.wrong"]),
    }


def _paired_rates(units: Sequence[Unit], base: Sequence[Unit]) -> Metrics:
    """Each query of a pair is the target once and the partner once."""
    now, before = ({unit.id: unit for unit in side} for side in stats.paired([units, base]))
    members = defaultdict(list)
    for unit in before.values():
        members[_pair_of(unit)].append(unit.id)
    rates: dict[str, list[Unit]] = {"repair": [], "transfer_damage": [], "net_improvement": []}
    for key, was in before.items():
        wrong = bool(now[key].value)
        if not was.value:
            rates["transfer_damage"].append(was._replace(value=wrong))
            continue
        damaged = any(now[other].value and not before[other].value for other in members[_pair_of(was)])
        rates["repair"].append(was._replace(value=not wrong))
        rates["net_improvement"].append(was._replace(value=not wrong and not damaged))
    counts = {"wrong_targets": len(rates["repair"]), "right_partners": len(rates["transfer_damage"])}
    return stats.summarise(rates) | counts


def _pair_of(unit: Unit) -> frozenset[str]:
    return frozenset(unit.id.split(" + "))
