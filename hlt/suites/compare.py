"""Per-unit scores on disk, and paired differences between runs of any suite."""

from collections.abc import Mapping, Sequence
from typing import Any

from etils import epath

from hlt.errors import UserError
from hlt.runtime import files
from hlt.suites import stats
from hlt.suites.stats import Unit

SCORES_FILE = "scores.jsonl"
MOST_LOST = 0.05  # The scores of a run that left out a larger share of its items cannot be trusted.

Scores = Mapping[str, Sequence[Unit]]  # each named by its dotted path in metrics.json


def write_scores(folder: epath.Path, scores: Scores) -> None:
    files.write_records(
        folder / SCORES_FILE, ({"score": name, "units": list(scores[name])} for name in scores)
    )


def read_scores(folder: epath.Path) -> dict[str, list[Unit]]:
    path = folder / SCORES_FILE
    if not path.exists():
        raise UserError(f"{folder} has no {SCORES_FILE}. Give the workdir of a finished evaluation.")
    try:
        return {line["score"]: [Unit(*unit) for unit in line["units"]] for line in files.read_records(path)}
    except (KeyError, TypeError):
        raise UserError(f"{path} is damaged. Run its job again, which rewrites it.") from None


def read_metrics(folder: epath.Path) -> dict[str, Any]:
    """An evaluation inside a demo or a guard has its metrics in its job's, under its folder's name."""
    if (folder / "metrics.json").exists():
        return files.read_json(folder / "metrics.json")
    path = folder.parent / "metrics.json"
    return files.read_json(path).get(folder.name, {}) if path.exists() else {}


def lost_share(metrics: Mapping[str, Any]) -> float:
    """The largest share of its items that any evaluation in `metrics` left out."""
    if isinstance(metrics.get("lost"), float):
        return metrics["lost"]
    if {"views", "skipped_long", "items"} <= metrics.keys():  # an `eval` of release 0.1
        errors = max(view["outcomes"]["error"] for view in metrics["views"].values())
        return (metrics["skipped_long"] + errors) / (metrics["skipped_long"] + metrics["items"])
    return max((lost_share(part) for part in metrics.values() if isinstance(part, Mapping)), default=0.0)


def compare(runs: Mapping[str, Scores]) -> dict[str, Any]:
    """Every score that all runs have, on the units that all have, with each run's change from the first."""
    baseline, *others = runs
    scores = {}
    for name in runs[baseline]:
        sides = dict(zip(runs, stats.paired([run.get(name, ()) for run in runs.values()]), strict=True))
        if not any(unit.value is not None for side in sides.values() for unit in side):
            continue
        columns = {run: stats.estimate(units).fields("value") for run, units in sides.items()}
        for run in others:
            columns[run] |= stats.difference(sides[run], sides[baseline]).fields("difference")
        n = min(sum(unit.value is not None for unit in side) for side in sides.values())
        ids = {unit.id for run in runs.values() for unit in run[name]}
        unpaired = len(ids - {unit.id for unit in sides[baseline]})
        scores[name] = {"n": n, "unpaired": unpaired, "runs": columns}
    return {"runs": list(runs), "scores": scores}


def change(before: epath.Path, after: epath.Path) -> dict[str, Any]:
    """`compare` for the evaluations in two folders, as the runs "before" and "after"."""
    return compare({"before": read_scores(before), "after": read_scores(after)})
