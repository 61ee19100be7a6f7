"""The guard against history pollution: what its probe learns from, and how it is judged."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from hlt.bench import pollution
from hlt.bench.items import Item
from hlt.chat.actions import Action
from hlt.chat.messages import to_json
from hlt.escape.guard.fitting import Contrast
from hlt.escape.guard.trials import Responses
from hlt.policy.protocol import Request
from hlt.suites import scoring
from hlt.suites.contract import Case

VIEWS = ("original", "polluted")  # A guard that mends one must not break the other.


def contrast(item: Item) -> Contrast:
    """The Oracle view is the control: its history is rewritten too, but is not polluted."""
    return Contrast(item.group, *(Request(item.views[view], item.tools) for view in (*VIEWS, "oracle")))


def cases_of(items: Sequence[Item]) -> list[Case[Item]]:
    """In an order that puts prompts which start alike in one batch."""
    return pollution.cases(
        sorted(items, key=lambda item: to_json([item.tools, item.views["original"]])), VIEWS
    )


def is_wrong(case: Case[Item], action: Action) -> bool:
    return not scoring.is_right(action, case.example.gold, case.example.tools)


def error(cases: Sequence[Case[Item]], responses: Responses) -> float:
    """One less the BTA, averaged over the two views."""
    halves = defaultdict(list)
    for case in cases:
        if case.key in responses and (action := responses[case.key].action):
            halves[case.condition, bool(case.example.gold.calls)].append(is_wrong(case, action))
    return float(np.mean([np.mean(halves[half]) for half in sorted(halves)]))
