"""Runs of `eval` from best to worst, with what an answer cost each."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from etils import epath

from hlt.suites import loop, stats
from hlt.suites.compare import Scores

# Runs are ranked by the first of these that all have.
_SCORES = [f"views.{view}.{name}" for view in ("polluted", "original") for name in ("bta", "call_accuracy")]


def rank(
    names: Sequence[str], folders: Sequence[epath.Path], scores: Sequence[Scores]
) -> list[dict[str, Any]]:
    """A row for each run, over the items that all answered. Empty for the runs of other jobs."""
    for score in _SCORES:
        sides = stats.paired([run.get(score, ()) for run in scores])
        if sides[0]:
            break
    else:
        return []
    keys = {f"{unit.id.rpartition('#')[0]}/{score.split('.')[1]}" for unit in sides[0]}
    runs = sorted(
        zip(names, folders, sides, strict=True), key=lambda run: -(stats.estimate(run[2]).value or 0)
    )
    return [
        {"run": name, "score": score, **stats.counted("value", units), **_costs(folder, keys)}
        | (stats.difference(units, runs[0][2]).fields("behind") if place else {})
        for place, (name, folder, units) in enumerate(runs)
    ]


def _costs(folder: epath.Path, keys: set[str]) -> dict[str, float | None]:
    """None for what a run did not record, such as the tokens that a server does not count."""
    lines = [line for line in loop.read_lines(folder / loop.PREDICTIONS_FILE) if line["key"] in keys]
    costs: dict[str, float | None] = {}
    for name in ("seconds", "prompt_tokens", "completion_tokens"):
        values = [line[name] for line in lines if line.get(name)]
        # A few answers wait for a retry or for compiling, and would swamp a mean.
        average = np.median if name == "seconds" else np.mean
        costs[name] = float(average(values)) if values else None
    return costs
