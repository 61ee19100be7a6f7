"""The guard against history pollution: what its probe learns from, and how it is judged."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from hlt.bench import job as bench
from hlt.bench import pollution
from hlt.bench.items import Item
from hlt.bench.select import select
from hlt.chat.messages import to_json
from hlt.escape.guard.steps import Contrast, Steps
from hlt.escape.guard.trials import Responses
from hlt.policy.protocol import Request
from hlt.suites import compare, runner, scoring
from hlt.suites.contract import Case

HELD_OUT = ("test", "validation", "unseen_functions", "regenerated")
_VIEWS = ("original", "polluted")  # A guard that mends one must not break the other.


def run(steps: Steps) -> None:
    config = steps.config
    items = bench.load_items(config, steps.workdir)
    train = select(items, "train", config.probe.examples, config.seed)
    validation = select(items, "validation", config.search.examples, config.seed)
    test = select(items, config.data.split, config.data.limit, config.seed)

    steps.fit({"pollution": [_contrast(item) for item in train]})
    if config.stop_after == "probes":
        return
    guard = steps.tune(runner.fitting(steps.trials.policy, _cases(validation)), _error)
    if config.stop_after == "search":
        return
    steps.metrics["change"] = compare.compare(steps.test(guard, pollution.SUITE, _cases(test)))
    calls = [(Request(i.views["polluted"], i.tools), i.gold.calls[0]) for i in test if i.gold.calls]
    steps.measure_attention(guard, calls)


def _contrast(item: Item) -> Contrast:
    """The Oracle view is the control: its history is rewritten too, but is not polluted."""
    return Contrast(item.group, *(Request(item.views[view], item.tools) for view in (*_VIEWS, "oracle")))


def _cases(items: Sequence[Item]) -> list[Case[Item]]:
    """In an order that puts prompts which start alike in one batch."""
    return pollution.cases(sorted(items, key=lambda i: to_json([i.tools, i.views["original"]])), _VIEWS)


def _error(cases: Sequence[Case[Item]], responses: Responses) -> float:
    """One less the BTA, averaged over the two views."""
    halves = defaultdict(list)
    for case in cases:
        if action := responses[case.key].action:
            gold = case.example.gold
            is_right = scoring.is_right(action, gold, case.example.tools)
            halves[case.condition, bool(gold.calls)].append(not is_right)
    return float(np.mean([np.mean(halves[half]) for half in sorted(halves)]))
