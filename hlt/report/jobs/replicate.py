"""The results of `replicate`, beside the paper's."""

from etils import epath

from hlt.report.jobs import compare
from hlt.report.parts import INTERVALS, Cell, Chart, Metrics, Table, label, percent, point

# row -> its heading, and the paper's Polluted BTA for Qwen3-1.7B (Wu et al., arXiv 2608.06057)
ROWS = {
    "base": ("Base model", "47.2"),
    "warning": ("Warning prompt", "48.5"),
    "sft": ("sft", "66.3"),
    "seqkd": ("seqkd", "82.3"),
    "offpolicy": ("offpolicy", "85.0"),
    "opd_teacher_only": ("opd, teacher only", "87.0"),
    "opd_original_teacher": ("opd, Original teacher only", "11.4 lower"),
    "opd_sft_teacher": ("opd, sft teacher only", None),
    "opd": ("opd", None),
    "opd_second_seed": ("opd, second seed", None),
    "guard": ("History guard", None),
    "opd_guard": ("opd and history guard", None),
    "opd_long": ("opd, long", None),
    "opd_long_second_seed": ("opd, long, second seed", None),
    "sft_long": ("sft, long", None),
}
POLLUTED, ORIGINAL = "views.polluted.bta", "views.original.bta"
_HALVES = {
    f"{label(view)} {name}": f"views.{view}.{half}"
    for view in ("polluted", "original")
    for name, half in (("calls", "call_accuracy"), ("replies", "noncall_recall"))
}
_CHECKS = {
    POLLUTED: "Polluted BTA",
    ORIGINAL: "Original BTA",
    "bfcl.accuracy": "BFCL accuracy",
    "when2call.accuracy": "When2Call accuracy",
}


def headline(metrics: Metrics) -> dict[str, Cell]:
    figures = {f"Polluted BTA, {row}": _cell(metrics, POLLUTED, row) for row in ("base", "opd")}
    figures["Oracle BTA, base"] = percent(metrics["teacher"], "value")
    change = _score(metrics, POLLUTED, "opd").get("difference")
    if (
        change is not None
        and (gap := metrics["teacher"]["value"] - _score(metrics, POLLUTED, "base")["value"]) > 0
    ):
        figures["Share of that gap closed"] = Cell(f"{change / gap:.0%}")
    return figures


def tables(metrics: Metrics) -> list[Table]:
    rows = _rows(metrics)
    main = [
        [name, *(_cell(metrics, score, row) for score in (POLLUTED, ORIGINAL, "flip_rate")), ROWS[row][1]]
        for row, name in rows.items()
    ]
    against_opd = (metrics.get("against_opd") or {}).get("runs", {})
    changes = [
        [
            name,
            *(_cell(metrics, score, row, "difference") for score in (POLLUTED, ORIGINAL)),
            percent(against_opd.get(row, {}), "difference", signed=True),
        ]
        for row, name in rows.items()
        if row != "base"
    ]
    halves = [
        [name, *(_cell(metrics, score, row) for score in _HALVES.values())] for row, name in rows.items()
    ]
    chosen = [
        [rows.get(row, row), run["learning_rate"], run["rates"], run["best_step"], percent(run, "best_score")]
        for row, run in metrics.get("training", {}).items()
    ]
    paper = f"{INTERVALS} The last column is the paper's Polluted BTA, for Qwen3-1.7B on its own data."
    return [
        Table(
            "The main table", ["Method", "Polluted BTA", "Original BTA", "Flip rate", "Paper"], main, paper
        ),
        Table(
            "Paired differences",
            ["Method", "Polluted BTA less base", "Original BTA less base", "Polluted BTA less opd"],
            changes,
        ),
        Table("The halves of BTA", ["Method", *_HALVES], halves, "Call accuracy, and non-call recall."),
        Table("Chosen on validation", ["Method", "Learning rate", "Rates tried", "Step", "Score"], chosen),
        Table("Beyond the test items", ["Data", "Score", "base", "opd", "Difference", "n"], _checks(metrics)),
    ]


def charts(metrics: Metrics, workdir: epath.Path) -> list[Chart]:
    series = {
        view: [point(name, _score(metrics, score, row), "value") for row, name in _rows(metrics).items()]
        for view, score in (("Original", ORIGINAL), ("Polluted", POLLUTED))
    }
    return [Chart("BTA by method", series, y_label="Balanced tool-use accuracy", note=INTERVALS)]


def is_check(score: str) -> bool:
    """Whether a score is a headline of its suite, which the table of checks shows."""
    return score in _CHECKS or score.endswith(".f1")


def _rows(metrics: Metrics) -> dict[str, str]:
    return {row: name for row, (name, _) in ROWS.items() if row in metrics["table"]["runs"]}


def _score(metrics: Metrics, score: str, row: str) -> Metrics:
    return metrics["table"]["scores"].get(score, {}).get("runs", {}).get(row, {})


def _cell(metrics: Metrics, score: str, row: str, field: str = "value") -> Cell:
    return percent(_score(metrics, score, row), field, signed=field == "difference")


def _checks(metrics: Metrics) -> list[list[object]]:
    return [
        [data, _check_heading(name), *compare.paired_cells(score, "base", "opd")]
        for data, check in metrics.get("checks", {}).items()
        for name, score in check["scores"].items()
        if is_check(name)
    ]


def _check_heading(score: str) -> str:
    return _CHECKS.get(score) or f"HotpotQA F1, {score.split('.')[-2]}"
