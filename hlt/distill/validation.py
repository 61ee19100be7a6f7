"""Scores on validation items: is the teacher worth copying, and is the student getting better?"""

import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

from hlt import console
from hlt.bench import pollution
from hlt.bench.items import Item
from hlt.chat.messages import Call, assistant
from hlt.policy.local import LocalPolicy
from hlt.policy.protocol import Request
from hlt.suites import stats

VIEWS = ("polluted", "original")
_HALVES = ("call_accuracy", "noncall_recall")
_ANY_CALL = assistant(calls=[Call("any", {})])

Scores = dict[str, Any]


def score(policy: LocalPolicy, items: Sequence[Item], views: Sequence[str] = VIEWS) -> dict[str, Scores]:
    return pollution.evaluate(policy, items, views, description="Validating")["views"]


def summary(step: int, views: dict[str, Scores], mean: str) -> Scores:
    """The score is a mean of calls and replies in both views. In the harmonic one, the weakest counts most."""
    halves = [views[view][name] for view in VIEWS for name in _HALVES if views[view][name] is not None]
    return {
        "step": step,
        "score": float(statistics.harmonic_mean(halves)) if mean == "harmonic" else statistics.fmean(halves),
        "original_call_accuracy": views["original"]["call_accuracy"],
        "original_call_accuracy_interval": views["original"]["call_accuracy_interval"],
        **{f"{view}_{key}": views[view][key] for view in VIEWS for key in ("bta", "bta_interval")},
        **_fields(views["polluted"], *_HALVES),
    }


def check(policy: LocalPolicy, items: Sequence[Item], view: str, scores: Scores) -> Scores:
    """A model's greedy `scores` on a view, with its probability of the gold, balanced as BTA is.

    For a non-call that is the probability of not opening a call.
    """
    requests = [Request(item.views[view], item.tools) for item in items]
    replies = [item.gold.reply if item.gold.calls else _ANY_CALL for item in items]
    units = [
        stats.Unit(item.id, item.group, float(np.exp(log_probs.sum())), "call")
        if item.gold.calls
        else stats.Unit(item.id, item.group, float(-np.expm1(log_probs[0])), "non-call")
        for item, log_probs in zip(items, policy.log_probs(requests, replies), strict=True)
    ]
    return {"view": view} | _fields(scores, "bta", *_HALVES) | stats.summarise({"gold_probability": units})


def warn_if_nothing_to_gain(teacher: Scores, student: Scores) -> None:
    sides = {
        "accuracy": (_accuracy(teacher), _accuracy(student)),
        "probability of the gold": (teacher["gold_probability"], student["gold_probability"]),
    }
    figures = "; ".join(f"{name} {a:.2f} against {b:.2f}" for name, (a, b) in sides.items())
    console.log(f"Teacher against student, on {student['n']} validation items: {figures}.")
    if no_better := [name for name, (a, b) in sides.items() if a <= b]:
        console.warn(
            f"There may be nothing to gain: the teacher is no better in {' or '.join(no_better)}. "
            "Try a stronger teacher.source."
        )


def _fields(scores: Scores, *names: str) -> Scores:
    return {key: scores[key] for name in names for key in (name, f"{name}_interval")} | {"n": scores["n"]}


def _accuracy(scores: Scores) -> float:
    """BTA, or the one half that there is."""
    return statistics.fmean(scores[name] for name in _HALVES if scores[name] is not None)
