"""The results of `compare`."""

from etils import epath

from hlt.report import failures, parts
from hlt.report.parts import INTERVALS, Chart, Metrics, Table, Verdict, label, percent, point
from hlt.suites import compare, gate

NOT_PASSED = 3  # the exit status of a gate that did not pass


def verdict(metrics: Metrics, workdir: epath.Path) -> Verdict:
    if "gate" in metrics:
        return _gate_verdict(metrics)
    text = changes(metrics, metrics["runs"][0], metrics["runs"][-1])
    if len(metrics.get("ranking", ())) > 2:
        text = _leader(metrics["ranking"])
    if (lost := max(metrics.get("lost_by_run", [0]))) > compare.MOST_LOST:
        text = f"Do not rely on this: a run left out {lost:.1%} of its items. {text}"
    can_gate = "folders" in metrics and all(score in metrics["scores"] for score in gate.CHECKS.values())
    gated = parts.settings_of(workdir, "runs") | {"gate": True}
    return Verdict(text, parts.command("compare", workdir, gated) if can_gate else "")


def changes(metrics: Metrics, baseline: str, run: str) -> str:
    """Where the last run differs from the first, under these names. Of an `eval`, the gate's scores count."""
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


def _leader(ranking: list[Metrics]) -> str:
    first, *others = ranking
    _, view, score = first["score"].split(".")
    close = [row["run"] for row in others if not parts.direction(row, "behind")]
    rest = (
        f"These items cannot tell it from {', '.join(close)}."
        if close
        else "All others are significantly lower."
    )
    return f"{first['run']} ranks first, with {parts.figure(first, 'value')} in {label(f'{view} {score}')}. {rest}"


def _gate_verdict(metrics: Metrics) -> Verdict:
    result, baseline, run = metrics["gate"], metrics["runs"][0], metrics["runs"][-1]
    if result["verdict"] != gate.PASS:
        return Verdict(_why_held_back(result, baseline, run), status=NOT_PASSED)
    text = (
        f"Pass: on {result['items']:,} held-out items, {run} is no worse than {baseline} within the margins, "
        "in calls and replies, on clean and polluted histories."
    )
    findings = result["checks"].get("findings", {})
    if (findings.get("difference") or 0) < 0:
        change = parts.figure(findings, "difference", signed=True)
        text += (
            f" But read those of the {findings['n']} findings that it broke: their score changed by {change}."
        )
    keys = ("model.source", "model.endpoint", "model.guard", "warn_always")
    source, *aids = parts.settings_of(epath.Path(metrics["folders"][-1]), *keys).values()
    # An export holds the weights alone, so it is named only if they alone were scored.
    if any(aids) or not source or not (epath.Path(source) / "checkpoints").exists():
        return Verdict(text)
    return Verdict(text, parts.command("export", f"{source}-export", {"model.source": source}))


def _why_held_back(result: Metrics, baseline: str, run: str) -> str:
    if result.get("doubts"):
        return " ".join([f"No evidence: do not ship {run}.", *result["doubts"]])
    checks = {
        name: check for name, check in result["checks"].items() if check["verdict"] == result["verdict"]
    }
    if result["verdict"] != gate.WORSE:
        checks.pop("findings", None)
    named = " and ".join(
        f"{label(name).lower()} ({parts.figure(check, 'difference', signed=True) if check['n'] else 'no items'})"
        for name, check in checks.items()
    )
    if result["verdict"] == gate.WORSE:
        return f"Worse: do not ship {run}. It is below {baseline} in {named}."
    if result["verdict"] == gate.NO_EVIDENCE:
        return f"No evidence: do not ship {run}. It gets under {gate.LEAST_SCORE:.0%} right in {named}."
    if result["most_lost"] > compare.MOST_LOST or any(check.get("failed") for check in checks.values()):
        return (
            f"Too few items: a run left out {result['most_lost']:.1%} of its items, and they could hide a loss. "
            "Mend what made them fail, and run its `eval` again."
        )
    more = f"about {result['items_needed']:,} items" if result["items_needed"] else "more items"
    return (
        f"Too few items to decide on {named}. Score both models on {more} in place of the {result['items']:,} "
        "that are held out here. With a higher data.limit, each `eval` adds to its workdir. "
        "If they already score the whole test split, run `bench` on a larger log."
    )


def details(metrics: Metrics, workdir: epath.Path) -> list[Table]:
    folders = [epath.Path(folder) for folder in metrics.get("folders", ())]
    return failures.changed(folders[0], folders[-1]) if folders else []


def tables(metrics: Metrics) -> list[Table]:
    """One table per run after the first, so that any number of runs fits a screen."""
    baseline, *others = metrics["runs"]
    changes = [paired(f"{run} against {baseline}", metrics, run) for run in others]
    return [_gate(metrics), _ranking(metrics.get("ranking", [])), *changes]


def paired(title: str, metrics: Metrics, run: str) -> Table:
    baseline, rows = metrics["runs"][0], []
    for name, score in metrics["scores"].items():
        first, second = score["runs"][baseline], score["runs"][run]
        values = percent(first, "value"), percent(second, "value"), percent(second, "difference", signed=True)
        heading = label(name.removeprefix("views.").replace(".", " "))
        rows.append([heading, *values, score["n"], _p_value(second.get("difference_p"))])
    note = f"{INTERVALS} Scores and paired differences are over the units that every run has. p is from an exact test."
    return Table(title, ["Score", baseline, run, "Difference", "n", "p"], rows, note)


def _p_value(p: float | None) -> str | None:
    return None if p is None else "<0.001" if p < 0.001 else f"{p:.3f}"


def _gate(metrics: Metrics) -> Table:
    columns = (
        parts.labelled("verdict", "baseline") | {"New": "run"} | parts.labelled("+difference", "margin", "n")
    )
    note = (
        "A check passes if its interval rules out a loss of the margin, and any measured loss is under half of that. "
        "Findings hold a model back only if they are worse."
    )
    checks = parts.headed(parts.at(metrics, "gate.checks"))
    return parts.grid("The gate", "Check", checks, columns | {"n needed": "needed"}, note)


def _ranking(ranking: list[Metrics]) -> Table:
    rows = [
        [
            f"{place}. {row['run']}",
            percent(row, "value"),
            percent(row, "behind", signed=True),
            row["seconds"],
            *(row[name] and round(row[name]) for name in ("prompt_tokens", "completion_tokens")),
        ]
        for place, row in enumerate(ranking, 1)
    ]
    score = label(" ".join(ranking[0]["score"].split(".")[1:])) if ranking else ""
    note = f"{INTERVALS} Seconds are the median for an answer, and tokens the mean."
    return Table(
        "Ranking", ["Run", score, "From the first", "Seconds", "Tokens in", "Tokens out"], rows, note
    )


def charts(metrics: Metrics, workdir: epath.Path) -> list[Chart]:
    series = {
        run: [point(name, score["runs"][run], "value") for name, score in metrics["scores"].items()]
        for run in metrics["runs"]
    }
    return [Chart("Scores by run", series, note=INTERVALS)]
