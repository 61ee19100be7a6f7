"""The `escape` job: score a model under several tool configurations, and on paired queries."""

from typing import Any

from etils import epath
from ml_collections import ConfigDict

from hlt import common
from hlt.errors import UserError
from hlt.escape import sources, suite
from hlt.suites import compare, loop, runner

# A prediction is stored per query and configuration, so a run may be widened without asking again.
WIDENING_KEYS = ("data.limit", "escape.pairs", "escape.configurations")
FREE_KEYS = ("rescore", "baseline", *WIDENING_KEYS)


def run(config: ConfigDict, workdir: epath.Path) -> dict[str, Any]:
    policy = common.lazy_policy(config, workdir)
    baseline = compare.read_scores(epath.Path(config.baseline).expanduser()) if config.baseline else None
    if baseline is not None and "paired.wrong" not in baseline:
        raise UserError(f"baseline is {config.baseline}, which another job made. Give an `escape` workdir.")
    cases, counts = sources.take(config)
    sources.write_cases(cases, workdir)
    result = runner.run(suite.SUITE, policy, cases, workdir / loop.PREDICTIONS_FILE)
    metrics = result.metrics | counts
    if baseline:
        metrics["comparison"] = suite.side_by_side({"baseline": baseline, "model": result.scores})
    return metrics
