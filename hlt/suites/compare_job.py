"""The `compare` job: finished workdirs side by side, with paired differences from the first."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
from etils import epath
from ml_collections import ConfigDict

from hlt import console
from hlt.bench import evidence
from hlt.errors import UserError
from hlt.runtime import files
from hlt.runtime.workdir import resolve
from hlt.suites import compare, gate, loop, stats

# Nothing is stored but the result, so the same runs may be judged again under other margins.
FREE_KEYS = ("gate", "margin", "margins")


def run(config: ConfigDict, workdir: epath.Path) -> dict[str, Any]:
    paths = [resolve(name.strip()) for name in config.runs.split(",") if name.strip()]
    folders = list(dict.fromkeys(folder for path in paths for folder in _evaluations(path)))
    if len(folders) < 2:
        raise UserError("Give two or more workdirs to compare: --config.runs=runs/base,runs/trained.")
    named = dict(zip(_short_names(folders), folders, strict=True))
    scores = {name: compare.read_scores(folder) for name, folder in named.items()}
    metrics = compare.compare(scores)
    if not metrics["scores"]:
        raise UserError(
            f"{', '.join(map(str, folders))} have no scored item in common. "
            "Compare runs of the same job, with the same data and seed."
        )
    if any(score["unpaired"] for score in metrics["scores"].values()):
        console.warn("The runs did not all score the same items. Only those that all have are compared.")
    metrics["folders"] = [str(folder) for folder in folders]
    metrics["lost_by_run"] = [compare.lost_share(compare.read_metrics(folder)) for folder in folders]
    metrics["ranking"] = _ranking(scores, named)
    if config.gate:
        # A check of strict replies has the margin of its replies.
        own = {name: config.margins[name.replace("_strict", "")] for name in gate.CHECKS}
        margins = {name: margin if margin >= 0 else config.margin for name, margin in own.items()}
        metrics["gate"] = evidence.judge(folders[0], folders[-1], margins | {"findings": config.margin})
    return metrics


def _evaluations(path: epath.Path) -> list[epath.Path]:
    if not path.is_dir():
        raise UserError(f"{path}, in `runs`, is not a folder. Give the workdir of a finished evaluation.")
    config = path / "config.json"
    is_demo = config.exists() and files.read_json(config).get("job") == "demo"
    return [path / "before", path / "after"] if is_demo else [path]


def _short_names(folders: list[epath.Path]) -> list[str]:
    """The shortest ends of the paths that tell them apart."""
    for length in range(1, max(len(folder.parts) for folder in folders)):
        names = ["/".join(folder.parts[-length:]) for folder in folders]
        if len(set(names)) == len(names) and all(names):
            return names
    return [str(folder) for folder in folders]


def _ranking(runs: Mapping[str, compare.Scores], folders: Mapping[str, epath.Path]) -> list[dict[str, Any]]:
    """Runs of `eval` from best to worst, on the items that all answered, with what an answer cost each."""
    for view, half in itertools.product(("polluted", "original"), ("bta", "call_accuracy")):
        score = f"views.{view}.{half}"
        sides = stats.paired([run.get(score, ()) for run in runs.values()])
        if sides[0]:
            break
    else:
        return []
    keys = {f"{unit.id.rpartition('#')[0]}/{view}" for unit in sides[0]}
    ranked = sorted(zip(runs, sides, strict=True), key=lambda run: -(stats.estimate(run[1]).value or 0))
    return [
        {"run": name, "score": score, **stats.counted("value", units), **_costs(folders[name], keys)}
        | (stats.difference(units, ranked[0][1]).fields("behind") if place else {})
        for place, (name, units) in enumerate(ranked)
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
