"""Writes docs/results.md from its template and the records in docs/results/.

    python benchmarks/write_results.py                        # after a change to the template
    python benchmarks/write_results.py episodes=runs/episodes # first records a workdir's metrics under a name
    python benchmarks/write_results.py --row base=runs/replicate/base/test
    python benchmarks/write_results.py --check logs=runs/replicate/base/logs,runs/replicate/opd_long/logs-0.0003

A row of the main table is recorded item by item in outcomes.csv, so that rows from different machines still pair.
The tables are those that each job prints, so the page cannot disagree with a run's own report.
"""

import argparse
import csv
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
from etils import epath

from hlt.bench.items import VIEWS
from hlt.jobs import replicate
from hlt.report import jobs
from hlt.report.jobs.replicate import is_check
from hlt.report.parts import Cell, Metrics, percent
from hlt.suites import compare
from hlt.suites.stats import Unit

DOCS = Path(__file__).parent.parent / "docs"
RECORDS, PAGE = DOCS / "results", DOCS / "results.md"
OUTCOMES = RECORDS / "outcomes.csv"
_PATHS = {"path"}  # keys whose values name the machine's folders


def record(name: str, workdir: Path) -> None:
    config, metrics = (json.loads((workdir / file).read_bytes()) for file in ("config.json", "metrics.json"))
    _write(name, {"job": config["job"], "versions": config["versions"], "metrics": metrics})


def record_check(name: str, base: str, opd: str) -> None:
    """Adds one of `replicate`'s checks to checks.json, without its breakdowns."""
    path = RECORDS / "checks.json"
    checks = json.loads(path.read_bytes())["metrics"] if path.exists() else {}
    paired = compare.compare(
        {"base": compare.read_scores(epath.Path(base)), "opd": compare.read_scores(epath.Path(opd))}
    )
    checks[name] = {
        "scores": {score: fields for score, fields in paired["scores"].items() if is_check(score)}
    }
    _write("checks", {"job": "replicate", "metrics": checks})


def record_row(row: str, workdir: Path) -> None:
    """Sets the columns `<row>.<view>`: 1 where the action was right."""
    scores, items = compare.read_scores(epath.Path(workdir)), {line["item"]: line for line in _outcomes()}
    known = set(items)
    for view in VIEWS:
        units = scores.get(f"views.{view}.bta", [])
        if known and units and known != {unit.id for unit in units}:
            raise SystemExit(
                f"{workdir} scored other items than {OUTCOMES} holds. Delete that to start anew."
            )
        for unit in units:
            line = items.setdefault(unit.id, {"item": unit.id, "group": unit.group, "gold": unit.stratum})
            line[f"{row}.{view}"] = f"{unit.value:.0f}"
    with OUTCOMES.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, next(iter(items.values())), lineterminator="\n")
        writer.writeheader()
        writer.writerows(items.values())


def row_scores(row: str) -> compare.Scores:
    """A recorded row's scores, named as `eval` names them. Empty if it is not recorded."""
    lines, scores = _outcomes(), {}
    for view in (view for view in VIEWS if f"{row}.{view}" in lines[0]):
        units = [
            Unit(line["item"], line["group"], float(line[f"{row}.{view}"]), line["gold"]) for line in lines
        ]
        scores[f"views.{view}.bta"] = units
        scores[f"views.{view}.call_accuracy"] = [unit for unit in units if unit.stratum == "call"]
        scores[f"views.{view}.noncall_recall"] = [unit for unit in units if unit.stratum != "call"]
    if scores:
        scores["flip_rate"] = [
            Unit(clean.id, clean.group, float(not polluted.value) if clean.value else None)
            for clean, polluted in zip(
                scores["views.original.bta"], scores["views.polluted.bta"], strict=True
            )
        ]
    return scores


def render() -> str:
    runs = {path.stem: json.loads(path.read_bytes()) for path in RECORDS.glob("*.json")}
    rows = {row: scores for row in replicate.ROWS if (scores := row_scores(row))}
    checks = runs.get("checks", {}).get("metrics", {})
    runs["main"] = {"job": "replicate", "metrics": replicate.side_by_side(rows) | {"checks": checks}}

    def table(run: str, title: str, columns: Sequence[str] = (), rows: Sequence[str] = ()) -> str:
        """One of a job's tables as Markdown: all of it, or only the named columns and rows."""
        [found] = [
            each for each in jobs.tables(runs[run]["job"], runs[run]["metrics"]) if each.title == title
        ]
        kept = [0, *map(found.columns.index, columns)] if columns else range(len(found.columns))
        body = [list(map(_text, row)) for row in found.cells() if not rows or row[0].text in rows]
        lines = [found.columns, ["---"] * len(found.columns), *body]
        return "\n".join(f"| {' | '.join(line[column] for column in kept)} |" for line in lines)

    def figure(metrics: Metrics, name: str, signed: bool = False) -> str:
        if name not in metrics:
            raise KeyError(name)
        return _text(percent(metrics, name, signed))

    def gain(row: str, baseline: str) -> str:
        """The paired difference in Polluted BTA between two rows of the main table."""
        paired = compare.compare({name: rows[name] for name in (baseline, row)})
        return figure(paired["scores"]["views.polluted.bta"]["runs"][row], "difference", signed=True)

    environment = jinja2.Environment(undefined=jinja2.StrictUndefined, keep_trailing_newline=True)
    template = environment.from_string((RECORDS / "page.md.jinja").read_text(encoding="utf-8"))
    return template.render(
        table=table, figure=figure, gain=gain, **{name: run["metrics"] for name, run in runs.items()}
    )


def _write(name: str, fields: dict[str, Any]) -> None:
    (RECORDS / f"{name}.json").write_text(json.dumps(_portable(fields), separators=(",", ":")) + "\n")


def _outcomes() -> list[dict[str, str]]:
    return (
        list(csv.DictReader(OUTCOMES.read_text(encoding="utf-8").splitlines())) if OUTCOMES.exists() else []
    )


def _text(cell: Cell) -> str:
    return " ".join(filter(None, cell))


def _portable(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _portable(inner) for key, inner in value.items() if key not in _PATHS}
    if isinstance(value, list):
        return list(map(_portable, value))
    return float(f"{value:.6g}") if isinstance(value, float) else value


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", nargs="*", metavar="NAME=WORKDIR")
    parser.add_argument("--row", action="append", default=[], metavar="ROW=FOLDER")
    parser.add_argument("--check", action="append", default=[], metavar="NAME=BASE,OPD")
    args = parser.parse_args()
    for run in args.runs:
        name, _, workdir = run.partition("=")
        if not (workdir and Path(workdir, "metrics.json").exists()):
            parser.error(f"{run} is not NAME=WORKDIR with a finished run.")
        record(name, Path(workdir))
    for run in args.row:
        row, _, folder = run.partition("=")
        if row not in replicate.ROWS or not Path(folder, compare.SCORES_FILE).exists():
            parser.error(f"{run} is not ROW=FOLDER with a row of `replicate` and a finished evaluation.")
        record_row(row, Path(folder))
    for check in args.check:
        name, _, pair = check.partition("=")
        if len(folders := pair.split(",")) != 2 or not all(
            Path(f, compare.SCORES_FILE).exists() for f in folders
        ):
            parser.error(f"{check} is not NAME=BASE,OPD with two finished evaluations.")
        record_check(name, *folders)
    PAGE.write_text(render(), encoding="utf-8")


if __name__ == "__main__":
    main()
