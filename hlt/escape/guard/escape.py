"""The guard against conflicts of names: what its router and its probe learn from, and how it is judged."""

from collections.abc import Sequence

import numpy as np
from etils import epath
from ml_collections import ConfigDict

from hlt.bench.stored import ITEMS
from hlt.errors import UserError
from hlt.escape import baselines, sources, suite
from hlt.escape.configurations import CONFLICTS
from hlt.escape.guard import router
from hlt.escape.guard.trials import Contrast, Plan, Trials
from hlt.escape.queries import Query
from hlt.runtime import files
from hlt.suites import runner
from hlt.suites.contract import Case, Results

HELD_OUT = ("test", "held_out", "validation")
PROBE = "selection"
_FITTED_ON = ("C1", "C6", *CONFLICTS)


def plan(config: ConfigDict, trials: Trials) -> Plan:
    if config.escape.min_tools < 2 or trials.policy.renderer.call_token is None:
        raise UserError(
            "A router needs a choice and no reasoning. Use escape.min_tools>=2 and model.thinking=False."
        )
    pool, chosen = sources.open_pool(config), config.escape.configurations
    queries = pool.take("probe", config.probe.examples, _FITTED_ON)
    validation = pool.take("validation", config.search.examples, _FITTED_ON)
    test = pool.take(config.data.split, config.data.limit, chosen)
    cases = sources.with_pairs(test, config.escape.pairs)
    sources.write_cases(cases, trials.workdir)
    _write_baselines({"train": queries, "validation": validation}, trials.workdir, config.seed)

    examples = runner.fitting(trials.policy, sources.with_pairs(queries, 0))
    plain = {case.example.id: case.request for case in examples if case.condition == "C1"}
    contrasts = [
        Contrast(case.group, plain[case.example.id], case.request)
        for case in examples
        if case.condition in CONFLICTS and case.example.id in plain
    ]
    if not contrasts:
        raise UserError(
            "A guard learns from tools' descriptions, and data.source has too few. Give data.tools."
        )
    fitted = _fit_router(trials, examples)
    counts = {"probe": len(queries), "validation": len(validation), "test": len(test)}
    figures = {"queries": counts, "skipped": dict(pool.skipped), "router": vars(fitted)}
    return Plan(contrasts, sources.with_pairs(validation, 0), cases, suite.SUITE, _error, fitted, figures)


def _write_baselines(splits: dict[str, list[list[Case[Query]]]], workdir: epath.Path, seed: int) -> None:
    """From the queries that the guard is fitted and tuned on, as C1 poses them."""
    plain = {split: [cases[0].example for cases in taken] for split, taken in splits.items()}
    for recipe in baselines.RECIPES:
        (workdir / recipe).mkdir(exist_ok=True)
        records = (item.to_record() for item in baselines.items(recipe, plain, seed))
        files.write_records(workdir / recipe / ITEMS, records)


def _fit_router(trials: Trials, cases: Sequence[Case[Query]]) -> router.Router:
    signals = []
    for some in trials.batches(cases, "Reading signals"):
        signals += trials.signals([case.request for case in some])
        trials.hidden([case.request for case in some])  # for the probe, while the cache is at hand
    golds = [list(case.example.functions).index(case.example.gold.name) for case in cases]
    later = sum(router.is_later_turn(case.request) for case in cases)
    return router.fit(list(zip(signals, golds, strict=True)), later_turns=2 * later >= len(cases))


def _error(results: Results) -> float:
    """The mean of TSHR and OHR, so that a guard cannot win by right tools with wrong arguments."""
    units = (
        unit for name in results.conditions for rate in ("tshr", "ohr") for unit in results.score(rate, name)
    )
    return float(np.mean([bool(unit.value) for unit in units]))
