"""The results of `demo`: an evaluation before and after training."""

from etils import epath

from hlt.bench import eval_report as evaluation
from hlt.distill import report as distill
from hlt.distill.replicate_report import COLUMNS
from hlt.report import failures
from hlt.report.parts import INTERVALS, Cell, Chart, Metrics, Table, Verdict, command, label, percent
from hlt.suites import compare_report as compare

STAGES = ("before", "after")


def verdict(metrics: Metrics, workdir: epath.Path) -> Verdict:
    text = compare.changes(metrics["change"], "the base model", "the trained model")
    return Verdict(text, command("audit", "runs/audit", {"data.source": "YOUR_LOGS"}))


def details(metrics: Metrics, workdir: epath.Path) -> list[Table]:
    return failures.changed(*(workdir / stage for stage in STAGES))


def headline(metrics: Metrics) -> dict[str, Cell]:
    scores = metrics["change"]["scores"]
    return {
        f"{heading}, change": percent(scores[name]["runs"]["after"], "difference", signed=True)
        for heading, name in COLUMNS.items()
        if name in scores
    }


def tables(metrics: Metrics) -> list[Table]:
    views = {f"{label(view)}, {s}": scores for s in STAGES for view, scores in metrics[s]["views"].items()}
    return [
        compare.paired("Before and after training", metrics["change"], "after"),
        evaluation.outcomes(views),
        *distill.tables(metrics["train"]),
    ]


def charts(metrics: Metrics, workdir: epath.Path) -> list[Chart]:
    shown = [("original", "before"), ("polluted", "before"), ("polluted", "after")]
    series = {
        f"{label(view)}, {stage}": evaluation.by_intervention(metrics[stage], view)
        for view, stage in shown
        if view in metrics[stage]["views"]
    }
    chart = Chart("Accuracy by intervention", series, y_label="Right next action", note=INTERVALS)
    return [chart, *distill.charts(metrics["train"], workdir)]
