"""The results of `replicate`, beside the paper's."""

from etils import epath

from hlt.report.parts import INTERVALS, Cell, Chart, Metrics, Table, percent, point
from hlt.suites import compare_report as compare

# row -> its heading, and the paper's Polluted BTA for Qwen3-1.7B (Wu et al., arXiv 2608.06057)
ROWS = {
    "base": ("Base model", "47.2"),
    "warning": ("Warning prompt", "48.5"),
    "sft_original": ("sft on Original views (control)", None),
    "sft": ("sft", "66.3"),
    "sft_second_seed": ("sft, second seed", None),
    "seqkd": ("seqkd", "82.3"),
    "offpolicy": ("offpolicy", "85.0"),
    "opd_paper": ("opd with the paper's loss", "87.0"),
    "opd_teacher_only": ("opd, teacher only", None),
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
# A model that calls less wins the replies, so BTA is never shown without its halves.
COLUMNS = {
    "Polluted calls": "views.polluted.call_accuracy",
    "Polluted replies": "views.polluted.noncall_recall",
    "Clean calls": "views.original.call_accuracy",
    "Clean replies": "views.original.noncall_recall",
    "Polluted BTA": POLLUTED,
    "Polluted strict BTA": "views.polluted.strict_bta",
}
_CHECKS = {
    POLLUTED: "Polluted BTA",
    ORIGINAL: "Original BTA",
    "bfcl.accuracy": "BFCL accuracy",
    "when2call.accuracy": "When2Call accuracy",
}


def headline(metrics: Metrics) -> dict[str, Cell]:
    figures = {f"Polluted BTA, {row}": _cell(metrics, POLLUTED, row) for row in ("base", "sft", "opd")}
    return figures | {"Oracle BTA, base": percent(metrics["teacher"], "value")}


def tables(metrics: Metrics) -> list[Table]:
    rows = _rows(metrics)
    main = [
        [name, *(_cell(metrics, score, row) for score in (POLLUTED, ORIGINAL, "flip_rate")), ROWS[row][1]]
        for row, name in rows.items()
    ]
    chosen = [
        [rows.get(row, row), run["learning_rate"], run["rates"], run["best_step"], percent(run, "best_score")]
        for row, run in metrics.get("training", {}).items()
    ]
    parts = {"the test items": metrics, **metrics.get("slices", {})}
    paper = f"{INTERVALS} The last column is the paper's Polluted BTA, for Qwen3-1.7B on its own data."
    return [
        Table(
            "The main table", ["Method", "Polluted BTA", "Original BTA", "Flip rate", "Paper"], main, paper
        ),
        *(table for name, part in parts.items() for table in scores_and_changes(name, part)),
        Table("Chosen on validation", ["Method", "Learning rate", "Rates tried", "Step", "Score"], chosen),
        Table(
            "Beyond the test items", ["Data", "Score", "base", "trained", "Difference", "n"], _checks(metrics)
        ),
    ]


def scores_and_changes(data: str, metrics: Metrics) -> list[Table]:
    """Every row's scores on one set of items, and its paired changes from the base model and the control."""
    rows = _rows(metrics)
    against_control = (metrics.get("against_control") or {}).get("runs", {})
    scores = [
        [name, *(_cell(metrics, score, row) for score in COLUMNS.values())] for row, name in rows.items()
    ]
    changes = [
        [
            name,
            *(_cell(metrics, score, row, "difference") for score in COLUMNS.values()),
            percent(against_control.get(row, {}), "difference", signed=True),
        ]
        for row, name in rows.items()
        if row != "base"
    ]
    size = f"{INTERVALS} {metrics['table']['scores'].get(POLLUTED, {}).get('n', 0)} items."
    return [
        Table(f"Scores on {data}", ["Method", *COLUMNS], scores, size),
        Table(
            f"Change from the base model on {data}",
            ["Method", *COLUMNS, "Polluted BTA less control"],
            changes,
        ),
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
        [data, _check_heading(name), *compare.paired_cells(score, *score["runs"])]
        for data, check in metrics.get("checks", {}).items()
        for name, score in check["scores"].items()
        if is_check(name)
    ]


def _check_heading(score: str) -> str:
    return _CHECKS.get(score) or f"HotpotQA F1, {score.split('.')[-2]}"
