"""The results of `replicate`, beside the paper's."""

from etils import epath

from hlt.report.parts import INTERVALS, Cell, Chart, Metrics, Table, Verdict, figure, percent, point

POLLUTED = "views.polluted.bta"
# A model that calls less wins the replies, so BTA is never shown without its halves.
COLUMNS = {
    "Polluted calls": "views.polluted.call_accuracy",
    "Polluted replies": "views.polluted.noncall_recall",
    "Clean calls": "views.original.call_accuracy",
    "Clean replies": "views.original.noncall_recall",
    "Polluted BTA": POLLUTED,
    "Polluted strict BTA": "views.polluted.strict_bta",
}
_PAPERS_ORDER = ["opd", "offpolicy", "seqkd", "sft", "base"]
_TESTS = {"test": "the test items", "exam": "the exam"}


def verdict(metrics: Metrics, workdir: epath.Path) -> Verdict | None:
    bta = metrics["tests"]["test"]["scores"].get(POLLUTED, {}).get("runs")
    if not bta:
        return None
    ranked = sorted(bta, key=lambda row: -bta[row]["value"])
    text = f"The best row is {ranked[0]}, with a Polluted BTA of {figure(bta[ranked[0]], 'value')}."
    if set(_PAPERS_ORDER) <= set(ranked):
        order = [row for row in ranked if row in _PAPERS_ORDER]
        text += f" The order, {', '.join(order)}, {'is' if order == _PAPERS_ORDER else 'is not'} the paper's."
    return Verdict(f"{text} The paired changes say which differences are more than chance.")


def tables(metrics: Metrics) -> list[Table]:
    found = []
    for name, test in metrics["tests"].items():
        scores = [[row, *_cells(test, row, "value"), metrics["paper"].get(row)] for row in test["runs"]]
        changes = [
            [row, *_cells(test, row, "difference")]
            + [percent(rival.get(row, {}), "difference", signed=True) for rival in test["against"].values()]
            for row in test["runs"][1:]
        ]
        size = test["scores"].get(POLLUTED, {}).get("n", 0)
        note = f"{INTERVALS} {size} items. The paper's Polluted BTA is for Qwen3 on its own data."
        rivals = [f"Polluted BTA less {rival}" for rival in test["against"]]
        found += [
            Table(f"Scores on {_TESTS[name]}", ["Method", *COLUMNS, "Paper"], scores, note),
            Table(f"Change from the base model on {_TESTS[name]}", ["Method", *COLUMNS, *rivals], changes),
        ]
    training = [
        [row, run["steps"], round(run["seconds"]), percent(run, "best_score")]
        for row, run in metrics["training"].items()
    ]
    return [*found, Table("Training", ["Method", "Steps", "Seconds, less compiling", "Validation"], training)]


def charts(metrics: Metrics, workdir: epath.Path) -> list[Chart]:
    series = {
        _TESTS[name]: [point(row, _score(test, POLLUTED, row), "value") for row in test["runs"]]
        for name, test in metrics["tests"].items()
    }
    return [Chart("Polluted BTA by method", series, y_label="Balanced tool-use accuracy", note=INTERVALS)]


def _score(test: Metrics, score: str, row: str) -> Metrics:
    return test["scores"].get(score, {}).get("runs", {}).get(row, {})


def _cells(test: Metrics, row: str, field: str) -> list[Cell]:
    return [percent(_score(test, score, row), field, field == "difference") for score in COLUMNS.values()]
