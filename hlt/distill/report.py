"""The results of `distill`."""

from etils import epath

from hlt.report import parts
from hlt.report.parts import Cell, Chart, Metrics, Point, Table, Verdict, at, cell, label, percent, point
from hlt.runtime import files

_CHECKS = ("bta", "call_accuracy", "noncall_recall", "decision_auc", "forced_call_accuracy")
_VALIDATION = ("original_bta", "polluted_bta", "original_call_accuracy", "call_accuracy", "noncall_recall")
_CURVES = {"loss": "Loss", "entropy": "Entropy", "call_rate": "Call rate"}
_MOST_POINTS = 1000


def verdict(metrics: Metrics, workdir: epath.Path) -> Verdict:
    text = f"Training kept step {metrics['best_step']} of {metrics['steps']}."
    if metrics.get("best_score") is not None:
        start, best = metrics["validation"][0]["score"], metrics["best_score"]
        text += f" Its validation score is {best:.0%}, against {start:.0%} at the start."
    data = parts.settings_of(workdir, "data.source")
    # The corpus's own test items would flatter the model.
    if data["data.source"] == "builtin" or _lacks_test_items(workdir):
        data = {"data.source": "exam:test"}
    next_command = parts.command("eval", f"{workdir}-eval", {"model.source": workdir} | data)
    return Verdict(f"{text} Score it on items that training never saw.", next_command)


def _lacks_test_items(workdir: epath.Path) -> bool:
    summary = workdir / "build.json"
    return summary.exists() and not at(files.read_json(summary), "by_split").get("test")


def headline(metrics: Metrics) -> dict[str, Cell]:
    steps = {label(name): cell(metrics.get(name)) for name in ("steps", "best_step")}
    return steps | {"Best validation score": percent(metrics, "best_score")}


def tables(metrics: Metrics) -> list[Table]:
    steps = {}
    for row in metrics.get("validation", ()):
        kept = " (kept)" if row["step"] == metrics["best_step"] else ""
        steps[f"{row['step']}{kept}"] = row | {"shift": cell(row.get("shift"))}  # A shift is no percentage.
    models = parts.headed(at(metrics, "check"))
    counts = {"Steps": "steps", "Steps skipped": "skipped_steps", "Items too long": "skipped_long"}
    return [
        parts.grid("Before training", "Model", models, parts.labelled(*_CHECKS, "n"), "On validation items."),
        parts.grid("Validation", "Step", steps, parts.labelled("score", *_VALIDATION, "shift", "n")),
        Table("Training", ["Measure", "Value"], [[name, metrics.get(key)] for name, key in counts.items()]),
    ]


def charts(metrics: Metrics, workdir: epath.Path) -> list[Chart]:
    steps = list({line["step"]: line for line in files.read_records(workdir / "train.jsonl")}.values())
    steps = steps[:: 1 + len(steps) // _MOST_POINTS]
    rows = metrics.get("validation", ())
    validation = {label(name): [point(row["step"], row, name) for row in rows] for name in _VALIDATION}
    curves = [
        Chart(
            title, {title: [Point(s["step"], s.get(key)) for s in steps]}, "Step", percent=key == "call_rate"
        )
        for key, title in _CURVES.items()
    ]
    return [Chart("Validation while training", validation, "Step"), *curves]
