"""Scores on validation items, from one pass with no decoding: is the teacher good, and is the student better?"""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from hlt.bench import pollution
from hlt.bench.items import Item
from hlt.distill.views import View, stored
from hlt.model.rating import Rating
from hlt.policy.local import LocalPolicy
from hlt.policy.protocol import Request
from hlt.suites import stats

VIEWS = {name: stored(name) for name in ("polluted", "original")}

Scores = dict[str, Any]


def rate(policy: LocalPolicy, items: Sequence[Item], views: Mapping[str, View]) -> dict[str, list[Rating]]:
    """By view, each item's rating. The views go in together, since they share most of their prompts."""
    ratings = policy.rate(
        [Request(view(item), item.tools, gold=item.gold.reply) for item in items for view in views.values()]
    )
    return {name: ratings[index :: len(views)] for index, name in enumerate(views)}


def scores(items: Sequence[Item], ratings: Sequence[Rating], shift: float = 0.0) -> Scores:
    """What greedy decoding would score, with `shift` added to the logit that opens a call."""
    calls, replies, forced, odds = [], [], [], []
    for item, rating in zip(items, ratings, strict=True):
        opens = rating.call_lead + shift > 0
        unit = stats.Unit(item.id, item.group, None, "call" if item.gold.calls else "non-call")
        odds.append(unit._replace(value=rating.call_odds))
        if item.gold.calls:
            calls.append(unit._replace(value=opens and rating.follows))
            forced.append(unit._replace(value=rating.follows))
        else:
            replies.append(unit._replace(value=not opens))
    rates = {"call_accuracy": calls, "noncall_recall": replies, "forced_call_accuracy": forced}
    figures = stats.summarise({"bta": calls + replies if calls and replies else [], **rates})
    return figures | pollution.decision_auc(odds).fields("decision_auc") | {"n": len(items)}


def halves(summary: Scores) -> dict[str, tuple[float, float]]:
    """By view, the right calls and the right replies of a `summary`."""
    return {
        view: (summary.get(f"{prefix}call_accuracy") or 0, summary.get(f"{prefix}noncall_recall") or 0)
        for view, prefix in (("polluted", ""), ("original", "original_"))
    }


def summary(
    step: int, items: Sequence[Item], ratings: Mapping[str, Sequence[Rating]], shift: float
) -> Scores:
    """The score is the harmonic mean of calls and replies in both views, in which the weakest counts most."""
    polluted, original = (scores(items, ratings[view], shift) for view in VIEWS)
    rates = [view[name] for view in (polluted, original) for name in ("call_accuracy", "noncall_recall")]
    score = float(statistics.harmonic_mean([rate for rate in rates if rate is not None]))
    clean = {f"original_{key}": value for key, value in original.items() if key != "n"}
    bta = {f"polluted_{key}": polluted.pop(key) for key in ("bta", "bta_interval")}
    return {"step": step, "score": score, "shift": shift, **bta, **polluted, **clean}
