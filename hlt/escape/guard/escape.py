"""The guard against conflicts of names: what its probes learn from, and what it is compared with."""

import copy
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from ml_collections import ConfigDict

from hlt import common
from hlt.errors import UserError
from hlt.escape import sources, suite
from hlt.escape.configurations import Unposable
from hlt.escape.guard import baselines, bias, tendencies
from hlt.escape.guard.baselines import ToolSteering, Vector
from hlt.escape.guard.file import Guard
from hlt.escape.guard.policy import fingerprint
from hlt.escape.guard.tendencies import Tendency
from hlt.escape.guard.trials import Contrast, Method, Plan, Trials
from hlt.escape.queries import Query
from hlt.model.sources import find_source
from hlt.policy.protocol import Request, Sampling
from hlt.suites import loop, runner, stats
from hlt.suites.contract import Case, Metrics, Results

HELD_OUT = ("test", "validation")


def plan(config: ConfigDict, trials: Trials) -> Plan:
    for source in _fine_tuned(config):
        find_source(source)  # A mistyped one is refused now, not after hours.
    pool, workdir = sources.open_pool(config), trials.workdir
    queries = sources.unchanged(pool.take("probe", config.probe.examples))
    validation = pool.take("validation", config.search.examples)
    test = pool.take(config.data.split, config.data.limit)
    baselines.write_items(
        {"train": queries, "validation": sources.unchanged(validation)}, config.seed, workdir
    )

    is_elicited = config.escape.conflicts == "elicited"
    asked = queries + sources.unchanged(validation + test) if is_elicited else queries
    sampling, path = common.options(Sampling, config.probe), workdir / "tendencies.jsonl"
    found = tendencies.elicit(trials.policy, asked, config.probe.samples, sampling, path)
    if is_elicited:
        validation = in_own_names(validation, found, config.seed, pool.skipped)
        test = in_own_names(test, found, config.seed, pool.skipped)
    cases = sources.with_pairs(test, config.escape.pairs)
    sources.write_cases(cases, workdir)
    contrasts, priors = _contrasts(queries, found, config.seed)
    counts = {"probe": len(queries), "validation": len(validation), "test": len(test)}
    figures = {"queries": counts, "skipped": dict(pool.skipped), "tendencies": priors}
    calls = [(case.request, case.example.gold) for case in cases if case.condition == "C5"]
    return Plan(contrasts, sources.with_pairs(validation, 0), cases, suite.SUITE, _error, calls, figures)


def compare(
    config: ConfigDict, trials: Trials, plan: Plan, guard: Guard, methods: dict[str, Method]
) -> Metrics:
    """`methods` beside the guard's ablations and the baselines, on the first test queries."""
    cases = sources.first_of(runner.fitting(trials.policy, plan.test), config.comparisons.queries)
    steering, scales = _steering(config.comparisons.vector_scales, trials, plan, guard)
    wrong_layers = bias.in_wrong_layers(guard.bias, trials.policy.model.architecture.attention_layers)
    ablations = {
        "no_gate": Method(guard.bias),
        "no_stages": Method(bias.without_stages(guard.bias), guard.threshold),
        "wrong_layers": Method(wrong_layers, guard.threshold),
    }
    folder = trials.workdir / "comparisons"
    runs = trials.evaluate(suite.SUITE, cases, guard.probes, methods | ablations | steering, folder)
    for source in _fine_tuned(config):
        other = copy.deepcopy(config)
        other.model.source = source
        policy = Trials(other, folder).policy
        own = folder / fingerprint(policy.model)  # A model that was trained anew is asked again.
        own.mkdir(exist_ok=True)
        runs[f"tuned: {source}"] = runner.run(suite.SUITE, policy, cases, own / loop.PREDICTIONS_FILE)
    return suite.side_by_side({name: run.scores for name, run in runs.items()}) | {"scales": scales}


def in_own_names(
    taken: Sequence[Sequence[Case]], found: Mapping[str, Tendency], seed: int, skipped: Counter[str]
) -> list[list[Case]]:
    """Poses each query again from the model's own names. Every second one lists the gold tool first."""
    posed: list[list[Case]] = []
    for query in sources.unchanged(taken):
        try:
            posed.append(tendencies.configure(query, found.get(query.id), seed, len(posed) % 2 == 0))
        except Unposable as reason:
            skipped[str(reason)] += 1
    if not posed:
        raise UserError("No query can be posed in the model's own names. Set escape.conflicts=rules.")
    return posed


def _contrasts(
    queries: Sequence[Query], found: Mapping[str, Tendency], seed: int
) -> tuple[dict[str, list[Contrast]], Metrics]:
    """The examples of the selection probe and the argument probe, and the figures of the tendencies."""
    contrasts: dict[str, list[Contrast]] = {"selection": [], "arguments": []}
    skipped = Counter[str]()
    for query in queries:
        try:
            posed = tendencies.conditions(query, found.get(query.id), seed)
        except Unposable as reason:
            skipped[str(reason)] += 1
            continue
        asked = {condition: Request(own.messages, own.tools) for condition, own in posed.items()}
        unfamiliar = asked.get("unfamiliar")
        for name in contrasts.keys() & asked.keys():
            contrasts[name].append(Contrast(query.group, asked["aligned"], asked[name], unfamiliar))
    priors = {
        name: [stats.Unit(q.id, q.group, getattr(found[q.id], name)) for q in queries if q.id in found]
        for name in ("selection_prior", "usage_prior")
    }
    return contrasts, stats.summarise(priors) | {"n": len(priors["usage_prior"]), "skipped": dict(skipped)}


def _error(results: Results) -> float:
    """The mean of the headline scores. Every configuration has the same queries."""
    return float(np.mean([bool(unit.value) for unit in suite.headlines(results)]))


def _steering(
    tried: Sequence[float], trials: Trials, plan: Plan, guard: Guard
) -> tuple[dict[str, Method], dict[str, float]]:
    """The steering baselines, each at the scale that does best on C1, and those scales."""
    layer = guard.probes["selection"].layer
    states = trials.pairs(trials.fitting(plan.contrasts["selection"]))[:, :, layer]
    toward_aligned, scaled = (states[:, 0] - states[:, 1]).mean(0), {}
    for scale in tried:
        scaled["steering_vector", scale] = Method(Vector(layer, tuple((scale * toward_aligned).tolist())))
        scaled["linsteer", scale] = Method(ToolSteering(layer, scale))
    plain = [case for case in runner.fitting(trials.policy, plan.validation) if case.condition == "C1"]
    errors, scales = trials.errors(plan, plain, guard.probes, scaled), dict[str, float]()
    for name, scale in sorted(errors, key=errors.__getitem__):
        scales.setdefault(name, scale)
    return {name: scaled[name, scale] for name, scale in scales.items()}, scales


def _fine_tuned(config: ConfigDict) -> list[str]:
    return [source for source in config.comparisons.fine_tuned.split(",") if source]
