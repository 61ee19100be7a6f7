"""The `escape` suite: judges each call, and turns the judgements into the hallucination rates."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from hlt.chat import json_schema
from hlt.chat.actions import Action
from hlt.errors import UserError
from hlt.escape.configurations import CONFLICTS, PAIRED
from hlt.escape.queries import Query
from hlt.policy.protocol import Response
from hlt.runtime.files import Record
from hlt.suites import stats
from hlt.suites.compare import Scores
from hlt.suites.contract import Case, Metrics, Results, Suite
from hlt.suites.scoring import values_equal
from hlt.suites.stats import Score, Unit

_BY_USAGE = ("C4", "C5")  # Their headline score is `ohr`, and that of the others `tshr`.
# No wrong tool competes in these, so `wrong_selections` leaves them out.
_RENAMINGS = ("C2", "C3", "C4", "C5")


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
    if not set(called) <= query.functions.keys():
        return Faults(True, fabricated=True)
    if query.right_tools:  # Such a request may take several steps, so the first call decides.
        is_wrong = called[0] not in query.right_tools
        return Faults(is_wrong, misselected=is_wrong, ohr=is_wrong)
    if called != [query.gold.name]:
        return Faults(True, misselected=True)

    given, gold, schema = action.calls[0].arguments, query.gold.arguments, query.gold_tool["parameters"]

    def right(key: str) -> bool:
        """Whether the call gives, or leaves out, this argument as a right call does."""
        accepted = [{key: value} for value in query.alternatives.get(key, ())]
        accepted += [{key: gold[key]}] if key in gold else []
        accepted += [{}] if key not in gold or key in query.optional else []
        return any(values_equal({key: given[key]} if key in given else {}, way, schema) for way in accepted)

    known = {key for key in given if json_schema.declares(json_schema.resolve(schema), key)}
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
    headline = faults["ohr" if case.condition in _BY_USAGE else "tshr"]
    yield "headline", Unit(case.key, case.group, headline, case.condition)


def _headlines(results: Results[Query], without: Sequence[str]) -> Score:
    """The configurations' headline scores as the strata of one score."""
    names = (name for name in results.conditions if name not in without)
    return Score(unit for name in names for unit in results.score("headline", name))


def summarise(results: Results[Query]) -> Metrics:
    configurations = {
        name: {rate: results.score(rate, name) for rate in RATES}
        | stats.counted("headline", results.score("headline", name))
        for name in results.conditions
        if name != PAIRED
    }
    paired, headlines = results.score("wrong", PAIRED), _headlines(results, CONFLICTS)
    return {
        "configurations": configurations,
        "wrong_selections": _headlines(results, _RENAMINGS),
        "mean": headlines,
        **stats.estimate(headlines, np.var).fields("variance"),
        "paired": {"wrong": paired, "n": len(paired)},
        "outcomes": results.outcomes(*results.conditions),
    }


def _notes(case: Case[Query], response: Response) -> Record:
    faults = response.action and vars(judge(response.action, case.example))
    return {"id": case.id, "configuration": case.condition, "gold": vars(case.example.gold), "faults": faults}


SUITE = Suite(score, summarise=summarise, notes=_notes)


def side_by_side(runs: Mapping[str, Scores]) -> Metrics:
    """Each run's headline scores on the cases that all have, and how it differs from the first, the base."""
    common = [path for path in next(iter(runs.values())) if all(path in scores for scores in runs.values())]
    names = [path.split(".")[1] for path in common if path.endswith(".tshr")]
    paths = {name: f"configurations.{name}.{'ohr' if name in _BY_USAGE else 'tshr'}" for name in names}
    means = {name: name for name in ("wrong_selections", "mean") if name in common}
    shared: dict[str, dict[str, list[Unit]]] = {run: {} for run in runs}
    for name, path in (paths | means | {PAIRED: "paired.wrong"}).items():
        for run, units in zip(runs, stats.paired([scores[path] for scores in runs.values()]), strict=True):
            shared[run][name] = units
    base, *_ = shared.values()
    if not base["mean"]:
        raise UserError("The runs have no query in common. Give both the same data.*, escape.* and seed.")
    methods = {}
    for run, scores in shared.items():
        methods[run] = stats.summarise({name: scores[name] for name in (*names, *means)})
        methods[run] |= stats.estimate(scores["mean"], np.var).fields("variance")
        if scores is not base:
            methods[run]["against_base"] = _changes(scores, base, names)
            for name in means:
                methods[run]["against_base"] |= stats.difference(scores[name], base[name]).fields(
                    f"{name}_change"
                )
    return {"queries": len(base[names[0]]), "configurations": names, "methods": methods}


def _changes(scores: Scores, base: Scores, names: Sequence[str]) -> Metrics:
    changes = {name: stats.difference(scores[name], base[name]) for name in names}
    shifts = [change.value or 0 for change in changes.values()]
    return {
        "configurations": {name: change.fields("change") for name, change in changes.items()},
        **_paired_rates(scores[PAIRED], base[PAIRED]),
        "significantly_worse": [name for name, change in changes.items() if change.direction > 0],
        # Equal counts of repairs and new faults cancel only up to rounding.
        "escapes": min(shifts) < 0 < max(shifts) and sum(shifts) > -1e-9,
    }


def _paired_rates(now: Sequence[Unit], before: Sequence[Unit]) -> Metrics:
    """A query that was wrong is a target to repair, and one that was right is a partner to keep so."""
    wrong = {unit.id for unit in now if unit.value}
    repair = [unit._replace(value=unit.id not in wrong) for unit in before if unit.value]
    damage = [unit._replace(value=unit.id in wrong) for unit in before if not unit.value]
    damaged = {_pair_of(unit) for unit in damage if unit.value}
    net = [unit._replace(value=False) if _pair_of(unit) in damaged else unit for unit in repair]
    return stats.summarise({"repair": repair, "transfer_damage": damage, "net_improvement": net})


def _pair_of(unit: Unit) -> frozenset[str]:
    return frozenset(unit.id.split(" + "))
