"""Writes docs/results.md from its template and the records in docs/results/.

    python benchmarks/write_results.py                        # after a change to the template
    python benchmarks/write_results.py episodes=runs/episodes # first records a workdir's metrics under a name
    python benchmarks/write_results.py --row exam:base=runs/replicate/base/exam

A row of a main table is recorded item by item in DATA.csv, so that rows from different machines still pair.
The tables are those that each job prints, so the page cannot disagree with a run's own report.
"""

import argparse
import csv
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
from etils import epath

from hlt.bench.items import VIEWS
from hlt.bench.job import ITEMS, read_items
from hlt.distill import replicate_job as replicate
from hlt.distill.replicate_report import scores_and_changes
from hlt.jobs import report_of
from hlt.report import sections as jobs
from hlt.report.parts import MISSING, Cell, Metrics, Table, percent
from hlt.suites import compare
from hlt.suites.stats import Unit

DOCS = Path(__file__).parent.parent / "docs"
RECORDS, PAGE = DOCS / "results", DOCS / "results.md"
_OUTCOMES = ("wrong", "lenient", "right")  # A lenient reply counts in BTA, but not in strict BTA.
_CONTROLS = ("small_talk", "plain_talk")  # the base model on the items of small_talk.py, and with its --plain
_PATHS = {"path", "folders"}  # keys whose values name the machine's folders


def record(name: str, workdir: Path) -> None:
    config, metrics = (json.loads((workdir / file).read_bytes()) for file in ("config.json", "metrics.json"))
    _write(name, {"job": config["job"], "versions": config["versions"], "metrics": metrics})


def record_row(data: str, row: str, workdir: Path) -> None:
    """Sets the columns `<row>.<view>`, each to one of `_OUTCOMES`."""
    scores, items = compare.read_scores(epath.Path(workdir)), {line["item"]: line for line in _outcomes(data)}
    known, built = set(items), epath.Path(workdir) / ITEMS
    origins = {item.id: item.origin for item in read_items(built)} if built.exists() else {}
    for view in VIEWS:
        units, strict = (scores.get(f"views.{view}.{name}", []) for name in ("bta", "strict_bta"))
        if row in _CONTROLS:  # An id ends in a digest of the item, which small talk changes.
            ids = {known_id.rpartition("#")[0]: known_id for known_id in known}
            units = [unit._replace(id=ids.get(unit.id.rpartition("#")[0], unit.id)) for unit in units]
        if known and units and known != {unit.id for unit in units}:
            raise SystemExit(
                f"{workdir} scored other items than {data}.csv holds. Delete that to start anew."
            )
        for unit, strictly in zip(units, strict, strict=True):
            line = items.setdefault(unit.id, {"item": unit.id, "group": unit.group, "gold": unit.stratum})
            line["origin"] = origins.get(unit.id.rpartition("#")[0], "")
            line[f"{row}.{view}"] = _OUTCOMES[bool(unit.value) + bool(strictly.value)]
    with (RECORDS / f"{data}.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, next(iter(items.values())), lineterminator="\n")
        writer.writeheader()
        writer.writerows(items.values())


def row_scores(data: str, row: str, origin: str = "") -> compare.Scores:
    """A recorded row's scores, named as `eval` names them. Empty if it is not recorded."""
    lines, scores = [line for line in _outcomes(data) if not origin or line["origin"] == origin], {}
    for view in (view for view in VIEWS if f"{row}.{view}" in lines[0]):
        for name, right in (("bta", _OUTCOMES[1:]), ("strict_bta", _OUTCOMES[2:])):
            scores[f"views.{view}.{name}"] = [
                Unit(line["item"], line["group"], float(line[f"{row}.{view}"] in right), line["gold"])
                for line in lines
            ]
        units = scores[f"views.{view}.bta"]
        scores[f"views.{view}.call_accuracy"] = [unit for unit in units if unit.stratum == "call"]
        scores[f"views.{view}.noncall_recall"] = [unit for unit in units if unit.stratum != "call"]
    return scores


def by_view(data: str) -> str:
    """The base model's scores in each view, and what pollution changes."""
    names = {"Calls": "call_accuracy", "Replies": "noncall_recall", "BTA": "bta", "Strict BTA": "strict_bta"}
    recorded = row_scores(data, "base")
    views = {view: {name: recorded[f"views.{view}.{name}"] for name in names.values()} for view in VIEWS}
    scores = compare.compare(views)["scores"]
    runs = [scores[name]["runs"] for name in names.values()]
    rows = [[view.title(), *(percent(run[view], "value") for run in runs)] for view in VIEWS]
    change = ["Polluted - Original", *(percent(run["polluted"], "difference", True) for run in runs)]
    return _markdown(Table("", ["View", *names], [*rows, change]), range(len(names) + 1))


def against_small_talk(models: Mapping[str, str]) -> str:
    """Splits what pollution changes into the part that small talk also changes, and the rest."""
    rows = []
    for model, data in models.items():
        base, talk, plain = (row_scores(data, row) for row in ("base", *_CONTROLS))
        for gold, name in (("calls", "call_accuracy"), ("replies", "noncall_recall")):
            original, polluted = f"views.original.{name}", f"views.polluted.{name}"
            steps = [(base[original], talk[polluted])]
            steps += [(control[polluted], base[polluted]) for control in (talk, plain)]
            compared = (compare.compare({"from": {name: a}, "to": {name: b}})["scores"] for a, b in steps)
            changes = (percent(scores[name]["runs"]["to"], "difference", True) for scores in compared)
            rows.append([f"{model}, {gold}", *changes])
    columns = ["Model", "Small talk - Original", "Polluted - small talk", "Polluted - plain talk"]
    return _markdown(Table("", columns, rows), range(len(columns)))


def render() -> str:
    runs = {path.stem: json.loads(path.read_bytes()) for path in RECORDS.glob("*.json")}
    parts = {path.stem: _recorded_rows(path.stem) for path in RECORDS.glob("*.csv")}
    parts |= replicate.exam_halves(parts["exam"]) | {"mined": _recorded_rows("logs", "mined")}

    def main_table(data: str, changes: bool = False) -> str:
        """The rows' scores on one set of items, or their changes from the base model."""
        found = scores_and_changes(data, replicate.side_by_side(parts[data]))[changes]
        measured = [
            at for at in range(len(found.columns)) if any(r[at].text != MISSING for r in found.cells())
        ]
        return _markdown(found, measured)

    def table(run: str, title: str, columns: Sequence[str] = (), rows: Sequence[str] = ()) -> str:
        """One of a job's tables as Markdown: all of it, or only the named columns and rows."""
        [found] = [
            each
            for each in jobs.tables(report_of(runs[run]["job"]), runs[run]["metrics"])
            if each.title == title
        ]
        kept = [0, *map(found.columns.index, columns)] if columns else range(len(found.columns))
        return _markdown(found, kept, rows)

    def figure(metrics: Metrics, name: str, signed: bool = False) -> str:
        if name not in metrics:
            raise KeyError(name)
        return _text(percent(metrics, name, signed))

    def change(data: str, row: str, baseline: str) -> str:
        """The paired change in Polluted BTA from one row to another."""
        scores = compare.compare({name: parts[data][name] for name in (baseline, row)})["scores"]
        return figure(scores["views.polluted.bta"]["runs"][row], "difference", signed=True)

    environment = jinja2.Environment(undefined=jinja2.StrictUndefined, keep_trailing_newline=True)
    template = environment.from_string((RECORDS / "page.md.jinja").read_text(encoding="utf-8"))
    return template.render(
        table=table,
        figure=figure,
        change=change,
        main_table=main_table,
        by_view=by_view,
        against_small_talk=against_small_talk,
        **{name: run["metrics"] for name, run in runs.items()},
    )


def _recorded_rows(data: str, origin: str = "") -> replicate.Rows:
    return {row: scores for row in replicate.ROWS if (scores := row_scores(data, row, origin))}


def _write(name: str, fields: dict[str, Any]) -> None:
    (RECORDS / f"{name}.json").write_text(json.dumps(_portable(fields), separators=(",", ":")) + "\n")


def _outcomes(data: str) -> list[dict[str, str]]:
    path = RECORDS / f"{data}.csv"
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines())) if path.exists() else []


def _markdown(table: Table, columns: Sequence[int], rows: Sequence[str] = ()) -> str:
    body = [list(map(_text, row)) for row in table.cells() if not rows or row[0].text in rows]
    lines = [table.columns, ["---"] * len(table.columns), *body]
    return "\n".join(f"| {' | '.join(line[column] for column in columns)} |" for line in lines)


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
    parser.add_argument("--row", action="append", default=[], metavar="DATA:ROW=FOLDER")
    args = parser.parse_args()
    for run in args.runs:
        name, _, workdir = run.partition("=")
        if not (workdir and Path(workdir, "metrics.json").exists()):
            parser.error(f"{run} is not NAME=WORKDIR with a finished run.")
        record(name, Path(workdir))
    for run in args.row:
        name, _, folder = run.partition("=")
        data, _, row = name.partition(":")
        if row not in (*replicate.ROWS, *_CONTROLS) or not Path(folder, compare.SCORES_FILE).exists():
            parser.error(f"{run} is not DATA:ROW=FOLDER with a row of `replicate` and a finished evaluation.")
        record_row(data, row, Path(folder))
    PAGE.write_text(render(), encoding="utf-8")


if __name__ == "__main__":
    main()
