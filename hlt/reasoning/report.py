"""The results of `traces`."""

from etils import epath

from hlt.report import parts
from hlt.report.parts import INTERVALS, Cell, Chart, Metrics, Table, Verdict, cell, label, percent, point
from hlt.suites.contract import TableSpec

_POLLUTION = TableSpec(
    "Success with planted history",
    "Intervention",
    {"All": "pollution", "{}": "pollution.interventions.*"},
    parts.labelled("clean", "polluted") | {"Clean - Polluted": "+loss"} | parts.labelled("flip_rate", "n"),
    "Flip rate: passed clean, then failed polluted. Runs that no trace fitted: {pollution[no_fit]}.",
)
_VERDICTS = {
    "sensitive": "Keep the earlier reasoning: deleting it costs this model more than the margin.",
    "tolerant": "The earlier reasoning can be deleted: that costs this model less than the margin.",
    "inconclusive": "These tasks are too few to say whether the model needs its earlier reasoning.",
}


def verdict(metrics: Metrics, workdir: epath.Path) -> Verdict | None:
    sentences = []
    if screen := metrics.get("screen"):
        sentences += [_VERDICTS.get(screen["verdict"], ""), screen["note"]]
        if screen["tasks_needed"]:
            sentences.append(f"Raise data.limit to about {screen['tasks_needed']:,}.")
    if (pollution := metrics.get("pollution")) and pollution["n"]:
        significant = "significant" if parts.direction(pollution, "loss") else "not significant"
        sentences.append(
            f"Planted history costs {parts.figure(pollution, 'loss')} points of task success, which is {significant}."
        )
    return Verdict(" ".join(filter(None, sentences))) if sentences else None


def headline(metrics: Metrics) -> dict[str, Cell]:
    arms = {arm: scores for arm, scores in metrics["arms"].items() if not arm.startswith("dose_")}
    figures = {f"Success, {label(arm).lower()}": percent(scores, "success") for arm, scores in arms.items()}
    return figures | {"Verdict": cell(metrics.get("screen", {}).get("verdict"))}


def tables(metrics: Metrics) -> list[Table | TableSpec]:
    screen = [_screen(metrics)] if "screen" in metrics else []
    names = sorted({name for scores in metrics["arms"].values() for name in scores["categories"]})
    columns = {name: f"categories.{name}.success" for name in names}
    categories = TableSpec("Success by category", "Arm", {"{label}": "arms.*"}, columns)
    return [_arms(metrics), *screen, _POLLUTION, categories, _outcomes(metrics["arms"])]


def charts(metrics: Metrics, workdir: epath.Path) -> list[Chart]:
    arms = metrics["arms"]
    series = {
        label(a): [point(c, part, "success") for c, part in arms[a]["categories"].items()] for a in arms
    }
    by_category = Chart("Success by category", series, y_label="Task success", note=INTERVALS)
    curve = [point(100 * entry["dose"], entry, "success") for entry in metrics["dose_curve"]]
    dose = Chart(
        "Dose curve", {"Success": curve}, "Turns with reasoning deleted (%)", "Task success", note=INTERVALS
    )
    return [dose, by_category] if len(curve) > 1 else [by_category]


def _arms(metrics: Metrics) -> Table:
    rows = [
        [
            label(arm),
            percent(scores, "success"),
            percent(metrics["differences"].get(f"kept_minus_{arm}", {}), "success", signed=True),
            percent(scores, "repeated_calls"),
            scores["n"],
        ]
        for arm, scores in metrics["arms"].items()
    ]
    note = (
        f"{INTERVALS} Tasks: {metrics['tasks']}. Seeds: {metrics['seeds']}. Differences are paired. "
        f"The ground truth itself repeats a call in {percent(metrics, 'ground_truth_repeated_calls').text}%."
    )
    if metrics["skipped_long"] or metrics["errors"]:
        note += (
            f" Left out of every arm: {metrics['skipped_long']} too long, {metrics['errors']} with errors."
        )
    return Table("Task success", ["Arm", "Success", "Kept - this arm", "Repeats a call", "n"], rows, note)


def _screen(metrics: Metrics) -> Table:
    screen, check = metrics["screen"], metrics["reasoning_check"]
    rows = [
        ["The paper's screen", screen["paper"] and f"{screen['paper']} the reasoning"],
        ["Three-way verdict", screen["verdict"] or "none"],
        ["Margin, in points", 100 * screen["margin"]],
        ["Prompts that kept reasoning lengthened", f"{check['kept_longer']} of {check['compared']}"],
    ]
    if screen["tasks_needed"]:
        rows.insert(2, ["Tasks needed to decide", screen["tasks_needed"]])
    return Table("Does the model need its earlier reasoning?", ["Measure", "Value"], rows, screen["note"])


def _outcomes(arms: Metrics) -> Table:
    def rows(key: str, suffix: str) -> list[list[object]]:
        names = sorted({name for scores in arms.values() for name in scores[key]})
        return [
            [label(name) + suffix, *(scores[key].get(name, 0) for scores in arms.values())] for name in names
        ]

    note = (
        "An episode that fails the checker is named by BFCL's error type. Any step but a call ends its turn."
    )
    return Table(
        "Episodes and steps", ["", *map(label, arms)], rows("outcomes", "") + rows("steps", " steps"), note
    )
