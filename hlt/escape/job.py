"""The `escape` job: score a model under six tool configurations, and on paired queries."""

from typing import Any

from etils import epath
from ml_collections import ConfigDict

from hlt import common
from hlt.errors import UserError
from hlt.escape import sources, suite
from hlt.suites import compare, loop, runner

# A prediction is stored per query and configuration, so a run may be widened without asking again.
FREE_KEYS = ("rescore", "baseline", "data.limit", "escape.pairs")


def run(config: ConfigDict, workdir: epath.Path) -> dict[str, Any]:
    policy = common.lazy_policy(config, workdir)
    baseline = _read_baseline(config.baseline) if config.baseline else None
    pool = sources.open_pool(config)
    taken = pool.take(config.data.split, config.data.limit)
    cases = sources.with_pairs(taken, config.escape.pairs)
    sources.write_cases(cases, workdir)
    result = runner.run(suite.SUITE, policy, cases, workdir / loop.PREDICTIONS_FILE)
    metrics = result.metrics | {"queries": len(taken), "skipped": dict(pool.skipped)}
    if baseline:
        metrics["comparison"] = suite.side_by_side({"baseline": baseline, "model": result.scores})
    return metrics


def _read_baseline(folder: str) -> compare.Scores:
    scores = compare.read_scores(epath.Path(folder).expanduser())
    if "configurations.C1.tshr" not in scores:
        raise UserError(f"baseline is {folder}, which another job made. Give the workdir of an `escape` run.")
    return scores
