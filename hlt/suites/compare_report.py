"""The results of `compare`."""

from etils import epath

from hlt.report import failures, parts
from hlt.report.parts import INTERVALS, Chart, Metrics, Table, Verdict, label, percent, point
from hlt.suites import compare, gate
from hlt.suites.contract import TableSpec

NOT_PASSED = 3  # the exit status of a gate that did not pass
_GATE = TableSpec(
    "The gate",
    "Check",
    {"{label}": "gate.checks.*"},
    {
        "Verdict": "verdict",
        "Baseline": "baseline",
        "New": "run",
        "Difference": "+difference",
        "Margin": "margin",
        "n": "n",
        "n needed": "needed",
    },
    "A check passes if the whole interval of its difference lies above minus the margin.",
)


def verdict(metrics: Metrics, workdir: epath.Path) -> Verdict:
    if "gate" in metrics:
        return _gate_verdict(metrics)
    text = changes(metrics, metrics["runs"][0], metrics["runs"][-1])
    if (lost := max(metrics.get("lost_by_run", [0]))) > compare.MOST_LOST:
        text = f"Do not rely on this: a run left out {lost:.1%} of its items. {text}"
    can_gate = "folders" in metrics and all(score in metrics["scores"] for score in gate.CHECKS.values())
    return Verdict(
        text,
        parts.command("compare", workdir, parts.settings_of(workdir, "runs") | {"gate": True})
        if can_gate
        else "",
    )


def changes(metrics: Metrics, baseline: str, run: str) -> str:
    """Where the last run differs from the first, under these names. Of an `eval`, the gate's four scores count."""
    checks = {label(name).lower(): score for name, score in gate.CHECKS.items() if score in metrics["scores"]}
    found = {
        name: metrics["scores"][score]["runs"][metrics["runs"][-1]]
        for name, score in (checks or {s: s for s in metrics["scores"]}).items()
    }
    sentences = []
    for sign, word in ((-1, "lower"), (1, "higher")):
        if named := [
            f"{name} ({parts.figure(part, 'difference', signed=True)})"
            for name, part in found.items()
            if parts.direction(part, "difference") == sign
        ]:
            more = f" and {len(named) - 4} more scores" if len(named) > 4 else ""
            sentences.append(
                f"Against {baseline}, {run} is significantly {word} in {', '.join(named[:4])}{more}."
            )
    alike = f"Against {baseline}, {run} shows no significant change in {', '.join(checks) or 'any score'}."
    return " ".join(sentences) or alike


def _gate_verdict(metrics: Metrics) -> Verdict:
    result, baseline, run = metrics["gate"], metrics["runs"][0], metrics["runs"][-1]
    if result["verdict"] == gate.PASS:
        text = (
            f"Pass: {run} is no worse than {baseline} within the margins, "
            f"in calls and replies, on clean and polluted histories."
        )
        strict = [metrics["scores"].get(f"views.{view}.strict_recall") for view in ("original", "polluted")]
        if any(score and parts.direction(score["runs"][run], "difference") < 0 for score in strict):
            text += " But read its replies: significantly fewer of them do what the gold reply does."
        source = parts.settings_of(epath.Path(metrics["folders"][-1]), "model.source")
        is_trained = (epath.Path(source["model.source"]) / "checkpoints").exists()
        return Verdict(
            text, parts.command("export", f"{source['model.source']}-export", source) if is_trained else ""
        )
    failed = " and ".join(
        f"{label(name).lower()} ({parts.figure(check, 'difference', signed=True) if check['n'] else 'no items'})"
        for name, check in result["checks"].items()
        if check["verdict"] == result["verdict"]
    )
    if result["verdict"] == gate.WORSE:
        text = f"Worse: do not ship {run}. It is below {baseline} in {failed}."
    elif result["most_lost"] > compare.MOST_LOST:
        text = (
            f"Too few items: a run left out {result['most_lost']:.1%} of its items. "
            f"Run its `eval` again, so that at most {compare.MOST_LOST:.0%} are."
        )
    else:
        more = f"about {result['items_needed']:,} items" if result["items_needed"] else "more items"
        text = (
            f"Too few items to decide on {failed}. "
            f"Evaluate both models on {more} in place of {result['items']:,}, or allow a wider margin."
        )
    return Verdict(text, status=NOT_PASSED)


def details(metrics: Metrics, workdir: epath.Path) -> list[Table]:
    folders = [epath.Path(folder) for folder in metrics.get("folders", ())]
    return failures.changed(folders[0], folders[-1]) if folders else []


def tables(metrics: Metrics) -> list[Table]:
    """One table per run after the first, so that any number of runs fits a screen."""
    baseline, *others = metrics["runs"]
    note = f"{INTERVALS} Scores and paired differences are over the units that every run has. p is from an exact test."
    return [parts.fill(_GATE, metrics)] + [
        Table(
            f"{run} against {baseline}",
            ["Score", baseline, run, "Difference", "n", "p"],
            [
                [
                    name,
                    *paired_cells(score, baseline, run),
                    parts.p_value(score["runs"][run].get("difference_p")),
                ]
                for name, score in metrics["scores"].items()
            ],
            note,
        )
        for run in others
    ]


def charts(metrics: Metrics, workdir: epath.Path) -> list[Chart]:
    series = {
        run: [point(name, score["runs"][run], "value") for name, score in metrics["scores"].items()]
        for run in metrics["runs"]
    }
    return [Chart("Scores by run", series, note=INTERVALS)]


def paired_cells(score: Metrics, baseline: str, run: str) -> list[object]:
    first, second = score["runs"][baseline], score["runs"][run]
    return [
        percent(first, "value"),
        percent(second, "value"),
        percent(second, "difference", True),
        score["n"],
    ]
