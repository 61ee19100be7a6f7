"""The guard against tool-name conflicts: what its probes learn from, and how it is judged."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from hlt.chat.actions import Action
from hlt.errors import UserError
from hlt.escape import sources, suite
from hlt.escape.configurations import Unposable
from hlt.escape.guard import search, tendencies
from hlt.escape.guard.baselines import ToolSteering, Vector
from hlt.escape.guard.file import Guard
from hlt.escape.guard.fitting import Contrast, Fitted
from hlt.escape.guard.policy import fingerprint
from hlt.escape.guard.tendencies import Tendency
from hlt.escape.guard.trials import Method, Responses, Trials
from hlt.escape.queries import Query
from hlt.policy.local import LocalPolicy
from hlt.policy.protocol import Request
from hlt.suites import loop, runner, stats
from hlt.suites.compare import Scores
from hlt.suites.contract import Case
from hlt.suites.stats import Unit


def contrasts(
    queries: Sequence[Query], found: Mapping[str, Tendency], seed: int
) -> tuple[dict[str, list[Contrast]], dict[str, Any]]:
    """The examples of the selection probe and the argument probe, and the figures of the tendencies."""
    examples: dict[str, list[Contrast]] = {"selection": [], "arguments": []}
    skipped = Counter[str]()
    for query in queries:
        try:
            if query.id not in found:
                raise Unposable("no sample names a tool")
            posed = tendencies.conditions(query, found[query.id], seed)
        except Unposable as reason:
            skipped[str(reason)] += 1
            continue
        requests = {
            condition: Request(changed.messages, changed.tools) for condition, changed in posed.items()
        }
        for name in examples.keys() & requests.keys():
            examples[name].append(
                Contrast(query.group, requests["aligned"], requests[name], requests.get("unfamiliar"))
            )
    priors = {
        name: [Unit(q.id, q.group, getattr(found[q.id], name)) for q in queries if q.id in found]
        for name in ("selection_prior", "usage_prior")
    }
    return examples, stats.summarise(priors) | {"n": len(priors["usage_prior"]), "skipped": dict(skipped)}


def in_own_names(
    taken: Sequence[Sequence[Case]], found: Mapping[str, Tendency], seed: int, skipped: Counter[str]
) -> list[list[Case]]:
    """Poses each query again from the model's own names. Every second one lists the gold tool first."""
    posed: list[list[Case]] = []
    for query in sources.unchanged(taken):
        try:
            if query.id not in found:
                raise Unposable("no sample names a tool")
            posed.append(tendencies.configure(query, found[query.id], seed, gold_first=len(posed) % 2 == 0))
        except Unposable as reason:
            skipped[str(reason)] += 1
    if not posed:
        raise UserError("No query can be posed in the model's own names. Set escape.conflicts=rules.")
    return posed


def is_wrong(case: Case[Query], action: Action) -> bool:
    return suite.judge(action, case.example).ohr


def error(cases: Sequence[Case], responses: Responses) -> float:
    """The mean of the headline scores. Every configuration has the same queries."""
    units = suite.headlines(runner.score(suite.SUITE, cases, responses))
    return float(np.mean([bool(unit.value) for unit in units]))


def by_order(cases: Sequence[Case[Query]], runs: Mapping[str, Scores]) -> dict[str, Any]:
    """Each configuration's headline score where the gold tool is listed first, and where it is not."""
    first = {c.key for c in cases if c.example.tools[0]["function"]["name"] == c.example.gold.name}
    units: dict[str, Any] = {name: defaultdict(lambda: defaultdict(list)) for name in suite.HEADLINES}
    for run, scores in runs.items():
        for unit in scores["mean"]:
            units[unit.stratum]["first" if unit.id in first else "later"][run].append(unit)
    return {
        name: {order: stats.summarise(sides) for order, sides in orders.items()}
        for name, orders in units.items()
    }


def rivals(
    trials: Trials, guard: Guard, selection: Fitted, validation: Sequence[Case], scales: Sequence[float]
) -> dict[str, Method]:
    """The ablations, and the steering baselines. The scale of each baseline is tuned on C1 alone."""
    methods = {
        "no_gate": Method(guard.bias),
        "no_stages": Method(search.without_stages(guard.bias), guard.threshold),
        "wrong_layers": Method(
            search.in_wrong_layers(guard.bias, trials.policy.model.architecture), guard.threshold
        ),
    }
    layer, plain = selection.probe.layer, [case for case in validation if case.condition == "C1"]
    scaled = {
        "steering_vector": [
            Method(Vector(layer, tuple((s * selection.toward_aligned).tolist())), scale=s) for s in scales
        ],
        "linsteer": [Method(ToolSteering(layer, s), scale=s) for s in scales],
    }
    if scales:
        results = trials.run(plain, guard.probes, [*itertools.chain(*scaled.values())], "Tuning the steering")
        for name, candidates in scaled.items():
            methods[name] = min(candidates, key=lambda method: error(plain, results.under(method)))
    return methods


def compare_methods(
    trials: Trials,
    guard: Guard,
    cases: Sequence[Case],
    others: Mapping[str, Method],
    fine_tuned: Mapping[str, Callable[[], LocalPolicy]],
) -> dict[str, Any]:
    """The base model, the guard, the `others` and fine-tuned models, side by side on the same cases."""
    methods = {"base": Method(), "guard": Method.of(guard), **others}
    results = trials.run(cases, guard.probes, list(methods.values()), "Comparing methods")
    responses = {name: results.under(method) for name, method in methods.items()}
    for name, open_policy in fine_tuned.items():
        policy, requests = open_policy(), {case.key: case.request for case in cases}
        path = trials.folder / f"{fingerprint(policy.model)}.jsonl"
        responses[name] = loop.predict(policy, requests, path, f"Testing {name}")
    folder = trials.folder.parent / "comparisons"
    runs = {
        name: runner.record(suite.SUITE, cases, given, folder / name) for name, given in responses.items()
    }
    scales = {name: method.scale for name, method in others.items() if method.scale is not None}
    return suite.side_by_side({name: run.scores for name, run in runs.items()}) | {"scales": scales}
