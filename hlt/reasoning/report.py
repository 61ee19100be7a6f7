"""The results of `traces`."""

from etils import epath

from hlt.report import parts
from hlt.report.parts import INTERVALS, Cell, Chart, Metrics, Table, Verdict, at, cell, label, percent, point

_TASKS = 800
_VERDICTS = {
    "sensitive": "Keep the earlier reasoning: deleting it costs this model more than the margin.",
    "tolerant": "The earlier reasoning can be deleted: that costs this model less than the margin.",
    "inconclusive": "These tasks are too few to say whether the model needs its earlier reasoning.",
}


def verdict(metrics: Metrics, workdir: epath.Path) -> Verdict | None:
    sentences = []
    if screen := metrics.get("screen"):
        sentences += [_VERDICTS.get(screen["verdict"], ""), screen["note"]]
        if needed := screen["tasks_needed"]:
            advice = "Raise data.limit." if needed <= _TASKS else f"BFCL has only {_TASKS}."
            sentences.append(f"About {needed:,} tasks would decide. {advice}")
    if (pollution := metrics.get("pollution")) and pollution["n"]:
        significant = "significant" if parts.direction(pollution, "loss") else "not significant"
        points = parts.figure(pollution, "loss")
        sentences.append(f"Planted history costs {points} points of task success, which is {significant}.")
    return Verdict(" ".join(filter(None, sentences))) if sentences else None


def headline(metrics: Metrics) -> dict[str, Cell]:
    arms = {arm: scores for arm, scores in metrics["arms"].items() if not arm.startswith("dose_")}
    figures = {f"Success, {label(arm).lower()}": percent(scores, "success") for arm, scores in arms.items()}
    screen = at(metrics, "screen")
    return figures | {"The paper's screen": cell(screen.get("paper")), "Verdict": cell(screen.get("verdict"))}


def tables(metrics: Metrics) -> list[Table]:
    arms, pollution = parts.headed(metrics["arms"]), at(metrics, "pollution")

    def by_arm(title: str, key: str, score: str = "", note: str = "") -> Table:
        names = sorted({name for scores in arms.values() for name in scores[key]})
        return parts.grid(title, "Arm", arms, {label(name): f"{key}.{name}{score}" for name in names}, note)

    counts = (
        "Tasks: {tasks}. Seeds: {seeds}. Left out of every arm: {skipped_long} too long, {errors} with errors. "
        "The ground truth itself repeats a call in {ground_truth_repeated_calls:.1%}."
    ).format_map(metrics)
    differences = parts.headed(at(metrics, "differences"))
    return [
        parts.grid("Task success", "Arm", arms, parts.labelled("success", "repeated_calls", "n"), counts),
        parts.grid("Paired differences", "Arms", differences, parts.labelled("+success", "n")),
        parts.grid(
            "Success with planted history",
            "Intervention",
            {"All": pollution, **at(pollution, "interventions")},
            parts.labelled("clean", "polluted", "+loss", "flip_rate", "n"),
            f"Flip rate: passed clean, then failed polluted. Runs that no trace fitted: {pollution.get('no_fit')}.",
        ),
        by_arm("Success by category", "categories", ".success"),
        by_arm("Episodes", "outcomes", note="One that fails the checker is named by BFCL's error type."),
        by_arm("Steps", "steps", note="Any step but a call ends its turn."),
    ]


def charts(metrics: Metrics, workdir: epath.Path) -> list[Chart]:
    curve = [point(100 * entry["dose"], entry, "success") for entry in metrics["dose_curve"]]
    axes = "Turns with reasoning deleted (%)", "Task success"
    return [Chart("Dose curve", {"Success": curve}, *axes, note=INTERVALS)] if len(curve) > 1 else []
