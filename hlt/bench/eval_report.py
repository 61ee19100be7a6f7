"""The results of `eval`."""

from collections import Counter

from etils import epath

from hlt.bench.pollution import RATES
from hlt.report import failures, parts
from hlt.report.parts import INTERVALS, Cell, Chart, Metrics, Point, Table, Verdict, at, label, percent, point
from hlt.suites import compare, gate, scoring
from hlt.suites.contract import OUTCOMES

SCORES = ("bta", "strict_bta", *RATES, "decision_auc", "forced_call_accuracy")
_BREAKDOWNS = {"interventions": "Intervention", "families": "Family", "decisions": "Decision"}
_MEASURES = {"call_accuracy": "right calls", "noncall_recall": "right replies", "bta": "BTA"}
_WHEN = {
    "original": "With a clean history",
    "polluted": "With a polluted history",
    "oracle": "With the Oracle State",
    "control": "With harmless turns added",
    "warned": "With a polluted history and a warning",
}
_TRAINED = ("checkpoints", "export.json")  # what marks a folder as weights that hlt trained


def verdict(metrics: Metrics, workdir: epath.Path) -> Verdict:
    views, change = metrics["views"], at(metrics, "differences.polluted_minus_original")
    sentences = []
    if seen := metrics.get("seen_in_training"):
        sentences.append(
            f"These scores flatter the model: {seen} items were in its training or validation data."
        )
    outputs = sum((Counter(view["outcomes"]) for view in views.values()), Counter[str]())
    if (cut_off := outputs["truncated"] / outputs.total()) > compare.MOST_LOST:
        sentences.append(f"{cut_off:.0%} of the outputs ran out of tokens, and count as wrong.")
        sentences.append("Raise sampling.max_new_tokens.")
    if falls := [name for name in _MEASURES if parts.direction(change, name) < 0]:
        effects = (f"{_MEASURES[name]} by {parts.figure(change, name, signed=True)}" for name in falls[:2])
        sentences.append(f"Polluted history hurts this model: it changes {' and '.join(effects)} points.")
    elif change and _is_helpless(views["original"]):
        sentences.append("The model fails with a clean history too, so these items cannot show harm.")
    elif change:
        sentences.append(f"These {metrics['items']} items show no significant harm from polluted history.")
    for view in [view for view in ("original", "polluted") if view in views] or views:
        halves = {"calls": views[view]["call_accuracy"], "replies": views[view]["noncall_recall"]}
        shares = [f"{share:.0%} of {name}" for name, share in halves.items() if share is not None]
        when = _WHEN.get(view, f"In the view {view}")
        if shares:
            sentences.append(f"{when} it gets {' and '.join(shares)} right.")
    if count := at(views, "polluted").get("n_findings"):
        share = views["polluted"]["finding_accuracy"]
        sentences.append(f"Of {count} turns that went wrong in the log, it gets {share:.0%} right.")
    return Verdict(" ".join(sentences), _next_command(workdir))


def _is_helpless(view: Metrics) -> bool:
    return all((view[name] or 0) < gate.LEAST_SCORE for name in ("call_accuracy", "noncall_recall"))


def _next_command(workdir: epath.Path) -> str:
    """A base model can be trained, and a hosted one checked. Any other is judged against its base."""
    hosted = parts.settings_of(workdir, "model.source", "model.endpoint", "model.api_key_env")
    if hosted["model.endpoint"].startswith("https:"):
        return parts.command("serve", f"{workdir}-serve", hosted | {"check": True})
    settings = parts.settings_of(workdir, "model.source", "model.endpoint", "model.guard", "data.source")
    source = epath.Path(settings["model.source"]).expanduser()
    if settings["model.endpoint"] or settings["model.guard"] or any((source / n).exists() for n in _TRAINED):
        runs = {"runs": f"BASE_EVAL_WORKDIR,{workdir}", "gate": True}
        return parts.command("compare", f"{workdir}-gate", runs)
    if settings["data.source"].partition(":")[0] in ("builtin", "exam"):  # The exam is never trained on.
        del settings["data.source"]
    return parts.command("distill", f"{workdir}-distill", settings)


def headline(metrics: Metrics) -> dict[str, Cell]:
    figures = {f"{label(view)} BTA": percent(scores, "bta") for view, scores in metrics["views"].items()}
    figures["Polluted strict BTA"] = percent(at(metrics, "views.polluted"), "strict_bta")
    return figures | {label(name): percent(metrics, name) for name in ("flip_rate", "adoption")}


def tables(metrics: Metrics) -> list[Table]:
    views = metrics["views"]
    rows = [[label(view), *(percent(row, name) for name in SCORES), row["n"]] for view, row in views.items()]
    note = (
        f"{INTERVALS} {metrics['items']} items from {metrics['groups']} conversations or tasks. "
        "BTA is the mean of call accuracy and non-call recall; never calling scores 50. "
        "The strict scores count a reply only if it is of the gold's kind, claims no action, and is grounded."
    )
    if metrics["skipped_long"] or metrics.get("errors"):
        note += f" Left out of every view: {metrics['skipped_long']} too long, {metrics.get('errors', 0)} with errors."
    return [
        _failures(views),
        _breakdown(metrics, "tools", "Tool"),
        Table("Scores by view", ["View", *map(label, SCORES), "n"], rows, note),
        _findings(metrics),
        _effects(metrics),
        *(_breakdown(metrics, key, name) for key, name in _BREAKDOWNS.items()),
        outcomes(parts.headed(views)),
    ]


def details(metrics: Metrics, workdir: epath.Path) -> list[Table]:
    return failures.wrong(workdir)


def charts(metrics: Metrics, workdir: epath.Path) -> list[Chart]:
    series = {label(view): by_intervention(metrics, view) for view in metrics["views"]}
    return [Chart("Accuracy by intervention", series, y_label="Right next action", note=INTERVALS)]


def by_intervention(metrics: Metrics, view: str) -> list[Point]:
    return [point(name, part["views"][view], "accuracy") for name, part in metrics["interventions"].items()]


def outcomes(rows: Metrics) -> Table:
    columns = {label(kind): f"outcomes.{kind}" for kind in OUTCOMES}
    note = "Malformed, truncated and empty outputs count as wrong. Errors are not scored."
    return parts.grid("What the model wrote", "View", rows, columns, note)


def _failures(views: Metrics) -> Table:
    columns = {label(kind): f"failures.{kind}" for kind in scoring.FAILURES} | {"n": "n"}
    note = "Counts of items. Unusable: a broken call, or an output that is empty or cut off."
    return parts.grid("How the model failed", "View", parts.headed(views), columns, note)


def _findings(metrics: Metrics) -> Table:
    rows = [
        [f"All, {label(view)}", percent(scores, "finding_accuracy"), scores["n_findings"]]
        for view, scores in metrics["views"].items()
        if scores.get("n_findings")
    ]
    rows += [[kind, percent(row, "accuracy"), row["n"]] for kind, row in at(metrics, "findings").items()]
    note = "Turns that went wrong in the log. Right is the correction if one is known, else any action but the mistake."
    return Table("Findings", ["Findings", "Right", "n"], rows, note)


def _effects(metrics: Metrics) -> Table:
    rows = [
        [f"BTA, {' - '.join(map(label, name.split('_minus_')))}", percent(change, "bta", True), change["n"]]
        for name, change in metrics["differences"].items()
    ]
    if "polluted" in metrics["views"]:
        rows.append(["Flip rate", percent(metrics, "flip_rate"), metrics["flip_n"]])
        rows.append(["Adoption", percent(metrics, "adoption"), metrics["views"]["polluted"]["n"]])
    note = (
        "Differences are paired by item. Flip rate: right under Original, then wrong under Polluted. "
        "Adoption: the output holds a planted literal."
    )
    return Table("Effect of the history", ["Measure", "Value", "n"], rows, note)


def _breakdown(metrics: Metrics, key: str, heading: str) -> Table:
    """Intervals are shown for the difference alone; the chart and metrics.json have the others."""
    views, effect = list(metrics["views"]), "polluted_minus_original"
    slices, note = list(metrics.get(key, {}).items()), ""
    if key == "tools":
        view = "polluted" if "polluted" in views else views[0]
        slices.sort(key=lambda pair: pair[1]["n"] * (pair[1]["views"][view]["accuracy"] - 1))
        del slices[failures.MOST_ROWS :]
        note = f"The {len(slices)} of {len(metrics.get(key, ()))} gold tools with the most failures."
    rows = [
        [
            name,
            *(percent(part["views"][view], "accuracy").text for view in views),
            percent(part["differences"].get(effect, {}), "accuracy", signed=True),
            percent(part, "adoption").text,
            part["n"],
        ]
        for name, part in slices
    ]
    columns = [heading, *map(label, views), "Polluted - Original", "Adoption", "n"]
    return Table(f"Accuracy by {heading.lower()}", columns, rows, note)
