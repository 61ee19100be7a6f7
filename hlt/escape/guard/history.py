"""The guard against history pollution: what its probe learns from, and how it is judged."""

from collections.abc import Sequence

import numpy as np
from ml_collections import ConfigDict

from hlt.bench import job as bench
from hlt.bench import pollution
from hlt.bench.items import Item
from hlt.bench.select import select
from hlt.chat.messages import to_json
from hlt.escape.guard.trials import Contrast, Plan, Trials
from hlt.policy.protocol import Request
from hlt.suites.contract import Case, Results

HELD_OUT = ("test", "validation", "unseen_functions", "regenerated")
PROBE = "pollution"
_VIEWS = ("original", "polluted")  # A guard that mends one must not break the other.


def plan(config: ConfigDict, trials: Trials) -> Plan:
    items = bench.load_items(config, trials.workdir)
    train = select(items, "train", config.probe.examples, config.seed)
    validation = select(items, "validation", config.search.examples, config.seed)
    test = select(items, config.data.split, config.data.limit, config.seed)
    contrasts = [Contrast(i.group, *(Request(i.views[view], i.tools) for view in _VIEWS)) for i in train]
    return Plan(contrasts, _cases(validation), _cases(test), pollution.SUITE, _error)


def _cases(items: Sequence[Item]) -> list[Case[Item]]:
    """In an order that puts prompts which start alike in one batch."""
    return pollution.cases(sorted(items, key=lambda i: to_json([i.tools, i.views["original"]])), _VIEWS)


def _error(results: Results) -> float:
    """One less the BTA, averaged over the two views."""
    halves = [results.score(name, view) for view in _VIEWS for name in ("noncall_recall", "call_accuracy")]
    return float(np.mean([np.mean([not unit.value for unit in half]) for half in halves if half]))
