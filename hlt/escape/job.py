"""The `escape` job: score a model under six tool configurations, and on paired queries."""

from collections.abc import Iterable
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from hlt import common
from hlt.bench import job as bench
from hlt.errors import UserError
from hlt.escape import queries, sources, suite
from hlt.runtime import files
from hlt.suites import compare, loop, runner

# A prediction is stored per query and configuration, so a run may be widened without asking again.
FREE_KEYS = ("rescore", "baseline", "data.limit", "escape.pairs")


def run(config: ConfigDict, workdir: epath.Path) -> dict[str, Any]:
    policy = common.lazy_policy(config, workdir)
    baseline = _read_baseline(config.baseline) if config.baseline else None
    pool = open_pool(config)
    taken = pool.take(config.data.split, config.data.limit)
    cases = sources.with_pairs(taken, config.escape.pairs)
    files.write_records(workdir / "cases.jsonl", map(sources.to_record, cases))
    result = runner.run(suite.SUITE, policy, cases, workdir / loop.PREDICTIONS_FILE)
    metrics = result.metrics | {"queries": len(taken), "skipped": dict(pool.skipped)}
    if baseline:
        metrics["comparison"] = suite.side_by_side({"baseline": baseline, "model": result.scores})
    return metrics


def open_pool(config: ConfigDict) -> sources.Pool:
    return sources.Pool(_read(config), common.options(sources.Sizes, config.escape), config.seed)


def _read_baseline(folder: str) -> compare.Scores:
    scores = compare.read_scores(epath.Path(folder).expanduser())
    if "configurations.C1.tshr" not in scores:
        raise UserError(f"baseline is {folder}, which another job made. Give the workdir of an `escape` run.")
    return scores


def _read(config: ConfigDict) -> Iterable[queries.Query]:
    source = config.data.source
    if source == "bfcl":
        return queries.from_bfcl()
    if stored := bench.stored_items(source):
        return sources.from_items(bench.checked_items(stored))
    if source != "builtin" and queries.is_seal_tools(source):
        return queries.from_seal_tools(source, config.data.tools)
    return sources.from_conversations(bench.conversations(config))
