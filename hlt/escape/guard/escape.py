"""The guard against conflicts of names: what its probes learn from, and what it is compared with."""

import copy
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hlt import common
from hlt.errors import UserError
from hlt.escape import sources, suite
from hlt.escape.configurations import Unposable
from hlt.escape.guard import baselines, bias, tendencies
from hlt.escape.guard.file import Guard
from hlt.escape.guard.policy import fingerprint
from hlt.escape.guard.probes import StatePairs
from hlt.escape.guard.steps import Contrast, Steps, base_and, open_local
from hlt.escape.guard.tendencies import Tendency
from hlt.escape.guard.trials import Method, Responses
from hlt.escape.queries import Query
from hlt.model.sources import find_source
from hlt.policy.protocol import Request, Sampling
from hlt.suites import loop, runner, stats
from hlt.suites.contract import Case

HELD_OUT = ("test", "validation")


def run(steps: Steps) -> None:
    config, workdir, metrics = steps.config, steps.workdir, steps.metrics
    fine_tuned = [source for source in config.comparisons.fine_tuned.split(",") if source]
    for source in fine_tuned:
        find_source(source)  # A mistyped one is refused now, not after hours.
    pool = sources.open_pool(config)
    queries = sources.unchanged(pool.take("probe", config.probe.examples))
    validation = pool.take("validation", config.search.examples)
    test = pool.take(config.data.split, config.data.limit)
    baselines.write_items(
        {"train": queries, "validation": sources.unchanged(validation)}, config.seed, workdir
    )

    policy, sampling = steps.trials.policy, common.options(Sampling, config.probe)
    is_elicited = config.escape.conflicts == "elicited"
    asked = queries + sources.unchanged(validation + test) if is_elicited else queries
    found = tendencies.elicit(policy, asked, config.probe.samples, sampling, workdir / "tendencies.jsonl")
    if is_elicited:
        validation = in_own_names(validation, found, config.seed, pool.skipped)
        test = in_own_names(test, found, config.seed, pool.skipped)
    cases = sources.with_pairs(test, config.escape.pairs)
    sources.write_cases(cases, workdir)
    metrics["queries"] = {"probe": len(queries), "validation": len(validation), "test": len(test)}
    metrics["skipped"] = dict(pool.skipped)

    examples, metrics["tendencies"] = _contrasts(queries, found, config.seed)
    states = steps.fit(examples)
    if config.stop_after == "probes":
        return
    tuning = runner.fitting(policy, sources.with_pairs(validation, pairs=0))
    guard = steps.tune(tuning, _error)
    if config.stop_after == "search":
        return
    # The subset goes first, so that all methods answer it while its prompts are cached.
    if subset := sources.first_of(runner.fitting(policy, cases), config.comparisons.queries):
        methods, scales = _rivals(steps, guard, states["selection"], tuning)
        runs = steps.compare(suite.SUITE, subset, methods, workdir / "comparisons")
        runs |= {f"tuned: {source}": _score_model(steps, source, subset) for source in fine_tuned}
        metrics["comparisons"] = suite.side_by_side({name: run.scores for name, run in runs.items()})
        metrics["comparisons"]["scales"] = scales
    metrics["test"] = suite.side_by_side(steps.test(guard, suite.SUITE, cases))
    steps.measure_attention(guard, [(c.request, c.example.gold) for c in cases if c.condition == "C5"])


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
) -> tuple[dict[str, list[Contrast]], dict[str, Any]]:
    """The examples of the selection probe and the argument probe, and the figures of the tendencies."""
    examples: dict[str, list[Contrast]] = {"selection": [], "arguments": []}
    skipped = Counter[str]()
    for query in queries:
        try:
            posed = tendencies.conditions(query, found.get(query.id), seed)
        except Unposable as reason:
            skipped[str(reason)] += 1
            continue
        asked = {condition: Request(own.messages, own.tools) for condition, own in posed.items()}
        for name in examples.keys() & asked.keys():
            examples[name].append(
                Contrast(query.group, asked["aligned"], asked[name], asked.get("unfamiliar"))
            )
    priors = {
        name: [stats.Unit(q.id, q.group, getattr(found[q.id], name)) for q in queries if q.id in found]
        for name in ("selection_prior", "usage_prior")
    }
    return examples, stats.summarise(priors) | {"n": len(priors["usage_prior"]), "skipped": dict(skipped)}


def _error(cases: Sequence[Case], responses: Responses) -> float:
    """The mean of the headline scores. Every configuration has the same queries."""
    units = suite.headlines(runner.score(suite.SUITE, cases, responses))
    return float(np.mean([bool(unit.value) for unit in units]))


def _rivals(
    steps: Steps, guard: Guard, selection: StatePairs, validation: Sequence[Case]
) -> tuple[dict[str, Method], dict[str, float]]:
    """The guard, its ablations and the steering baselines, and the scale that each baseline got on C1."""
    with_attention = steps.trials.policy.model.architecture.attention_layers
    methods = base_and(guard) | {
        "no_gate": Method(guard.bias),
        "no_stages": Method(bias.without_stages(guard.bias), guard.threshold),
        "wrong_layers": Method(bias.in_wrong_layers(guard.bias, with_attention), guard.threshold),
    }
    layer, plain = guard.probes["selection"].layer, [case for case in validation if case.condition == "C1"]
    toward_aligned = (selection.aligned - selection.conflicting)[:, layer].mean(0)
    scaled = {}
    for scale in steps.config.comparisons.vector_scales:
        vector = baselines.Vector(layer, tuple((scale * toward_aligned).tolist()))
        scaled["steering_vector", scale] = Method(vector)
        scaled["linsteer", scale] = Method(baselines.ToolSteering(layer, scale))
    results = steps.trials.run(plain, guard.probes, scaled, "Tuning the steering")
    scales: dict[str, float] = {}
    for name, scale in sorted(scaled, key=lambda key: _error(plain, results[key])):
        scales.setdefault(name, scale)
    return methods | {name: scaled[name, scale] for name, scale in scales.items()}, scales


def _score_model(steps: Steps, source: str, cases: Sequence[Case]) -> runner.Evaluation:
    """Stored by the weights, so that a model which was trained anew is asked again."""
    config = copy.deepcopy(steps.config)
    config.model.source = source
    policy = open_local(config)
    folder = steps.workdir / "comparisons" / fingerprint(policy.model)
    folder.mkdir(exist_ok=True)
    return runner.run(suite.SUITE, policy, cases, folder / loop.PREDICTIONS_FILE, f"Testing {source}")
