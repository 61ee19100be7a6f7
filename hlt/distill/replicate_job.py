"""The `replicate` job: a table of methods. Every step is an ordinary job in a folder of the workdir."""

from collections.abc import Mapping
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from hlt import console, defaults, jobs
from hlt.bench import exam
from hlt.distill import job as distill
from hlt.errors import UserError, unknown
from hlt.model.sources import find_source
from hlt.runtime import caches, files, hosts
from hlt.runtime.workdir import flatten
from hlt.suites import compare

# The jobs in the folders refuse for themselves whatever would change their own results.
FREE_KEYS = ("rows", "table", "against", "data.limit", "exam", "views", *distill.FREE_KEYS)
_ABOUT_A_ROW = ("paper", "optional")
# A step's time in steps of sft, by whose tokens are trained on: roughly so for Granite 350M on a CPU.
_STEP_COSTS = {"gold": 1, "teacher": 2, "student": 4, "both": 4.5}


def run(config: ConfigDict, workdir: epath.Path) -> dict[str, Any]:
    rows = _rows(config)
    if not (workdir / "items").exists():
        find_source(config.model.source)  # Once the workdir holds anything, it is bound to a mistyped name.
    _job(config, "bench", workdir / "items", {"data.split": "all", "data.limit": 0})
    # Every job gets the same items, whatever its seed.
    items = {"data.source": str(workdir / "items"), "data.tools": "", "bench.corrections": ""}
    tests: dict[str, dict[str, Any]] = {"test": items}
    if config.exam:
        tests["exam"] = items | {"data.source": config.exam, "data.split": "all", "data.limit": 0}
    scores: dict[str, dict[str, compare.Scores]] = {name: {} for name in tests}
    training = {}
    for name, row in rows.items():
        changes = {key: value for key, value in flatten(row).items() if key not in _ABOUT_A_ROW}
        if "train" in row:
            folder = workdir / name / "train"
            data = items | {"data.split": "train", "data.limit": 0}
            metrics = _job(config, "distill", folder, data | {"train.steps": _steps(config, row)} | changes)
            seconds = sum(map(_seconds, files.read_records(folder / "train.jsonl")))
            training[name] = {key: metrics[key] for key in ("steps", "best_score")} | {"seconds": seconds}
            changes = {"model.source": str(folder)}
        for test, data in tests.items():
            _job(config, "eval", workdir / name / test, data | changes)
            scores[test][name] = compare.read_scores(workdir / name / test)
    paper = {name: row["paper"] for name, row in rows.items() if "paper" in row}
    tables = {test: _side_by_side(by_row, config.against) for test, by_row in scores.items()}
    return {"tests": tables, "training": training, "paper": paper}


def _rows(config: ConfigDict) -> dict[str, dict[str, Any]]:
    """The rows to run, with `base` first. Whatever would spoil the table is refused now, and not after hours."""
    table = config.table.to_dict()
    if strangers := set(config.rows) - set(table):
        raise unknown("row", min(strangers), table)
    if config.exam and config.exam not in exam.FILES:
        raise unknown("exam", config.exam, exam.FILES)
    if config.data.split in ("train", "all"):
        raise UserError(f"data.split is {config.data.split!r}, which holds the training items. Use test.")
    if config.model.endpoint or config.model.guard:
        raise UserError("The table needs plain local weights. Leave model.endpoint and model.guard empty.")
    names = config.rows or [name for name, row in table.items() if not row.get("optional")]
    for name in names:
        known = [
            *flatten(defaults.job("distill" if "train" in table[name] else "eval").to_dict()),
            *_ABOUT_A_ROW,
        ]
        if strangers := flatten(table[name]).keys() - known:
            raise unknown(f"key of the row {name}:", min(strangers), known)
    return {name: table.get(name, {}) for name in ("base", *names)}


def _steps(config: ConfigDict, row: dict[str, Any]) -> int:
    cost = _STEP_COSTS[row["train"].get("tokens", config.train.tokens)] if config.equal_compute else 1
    return max(round(config.train.steps / cost), 1)


def _side_by_side(rows: Mapping[str, compare.Scores], against: tuple[str, ...]) -> dict[str, Any]:
    """Every score against `base`, and Polluted BTA against each of the rows `against`."""
    rivals = {name: compare.compare({name: rows[name], **rows})["scores"] for name in against if name in rows}
    bta = {name: found.get("views.polluted.bta", {}).get("runs", {}) for name, found in rivals.items()}
    return compare.compare(rows) | {"against": bta}


def _seconds(step: files.Record) -> float:
    return sum(step["seconds"].values()) - step["compiled"]["seconds"]


def _job(parent: ConfigDict, name: str, folder: epath.Path, changes: dict[str, Any]) -> dict[str, Any]:
    """Runs a job with the keys that it shares with the `parent` config, and then the `changes`."""
    config = defaults.job(name)
    keys = flatten(config.to_dict()).keys() - {"job"}
    shared = {key: value for key, value in flatten(parent.to_dict()).items() if key in keys}
    config.update_from_flattened_dict(shared | changes)
    console.log(f"Running {name} in {folder}.")
    caches.return_freed_memory()  # The last job's weights go before the next one's are loaded.
    metrics, _ = jobs.run(config, str(folder))
    hosts.gather([])  # The first host has written the results before any host reads them.
    return metrics
