"""The results of `guard`, as far as its run went."""

from etils import epath

from hlt.escape import report as escape
from hlt.escape.guard.file import NEVER
from hlt.report import failures, generic, parts
from hlt.report.parts import INTERVALS, Cell, Chart, Metrics, Point, Table, Verdict, at, label, percent
from hlt.suites import compare_report as compare
from hlt.suites.contract import TableSpec

_METHODS = ("base", "guard")
_PRIORS = parts.labelled("selection_prior", "usage_prior", "n")
_TABLES = (
    TableSpec(
        "Search on validation",
        "Layers, strength, spans, threshold",
        {"{layers}, {strength:g}, {spans}, {threshold:g}": "search.settings.*"},
        parts.labelled("error", "chosen"),
        "Percent, on {search[n]} prompts. The unguarded model's error is {search[base_error]:.1%}.",
    ),
    TableSpec("Tendencies with no tools offered", "Queries", {"The probes'": "tendencies"}, _PRIORS),
    TableSpec(
        "Probes",
        "Probe",
        {"{}": "probes.*"},
        {"Layer": "layer", "Accuracy": "accuracy", "Labels shuffled": "shuffled_accuracy", "Pairs": "n"},
        "Percent right on the held-out fifth, the mean of five splits. Chance is 50.",
    ),
    TableSpec(
        "Mean conflict score",
        "Probe",
        {name: f"probes.{name}.control" for name in ("selection", "arguments", "pollution")},
        {"No conflict": "calm", **parts.labelled("unfamiliar", "conflicting", "+gap", "n")},
        "The gap is conflicting less unfamiliar, and should be above zero.",
    ),
    TableSpec(
        "Attention on each span",
        "Stage and span",
        {f"{stage}: {{}}": f"attention.stages.{stage}.*" for stage in ("selection", "arguments")},
        parts.labelled(*_METHODS),
        "Percent of attention in each stage's layers while the gold call is written, on {attention[n]} test "
        "prompts, with the gate held closed and open.",
    ),
)


def verdict(metrics: Metrics, workdir: epath.Path) -> Verdict:
    if at(metrics, "chosen").get("threshold") == NEVER:
        return Verdict("Every setting did worse on validation than no guard, so the gate stays shut.")
    if "test" in metrics:
        if cut_off := escape.truncation(metrics["base"]):
            return cut_off
        text, job = escape.change_in_words(metrics["test"], "guard"), "escape"
        helps = parts.direction(at(metrics, "test.methods.guard.against_base"), "mean_change") < 0
    elif "change" in metrics:
        text, job = compare.changes(metrics["change"], "the base model", "the guard"), "eval"
        polluted = metrics["change"]["scores"].get("views.polluted.bta", {})
        helps = parts.direction(at(polluted, "runs.guard"), "difference") > 0
    else:
        return Verdict("The guard is not tested yet. Run the same command with --config.stop_after=test.")
    if not helps:
        return Verdict(f"These results give no reason to use the guard. {text}")
    settings = parts.settings_of(workdir, "model.source", "data.source") | {"model.guard": workdir}
    return Verdict(f"The guard helps. {text}", parts.command(job, f"{workdir}-{job}", settings))


def details(metrics: Metrics, workdir: epath.Path) -> list[Table]:
    return failures.changed(workdir / "base", workdir / "guard") if "change" in metrics else []


def headline(metrics: Metrics) -> dict[str, Cell]:
    if "test" in metrics:
        return {f"Mean hallucination, {name}": percent(metrics[name], "mean") for name in _METHODS}
    if "change" in metrics:
        return {f"Polluted BTA, {m}": percent(metrics[m]["views"]["polluted"], "bta") for m in _METHODS}
    return {f"{label(name)} probe": percent(probe, "accuracy") for name, probe in metrics["probes"].items()}


def tables(metrics: Metrics) -> list[Table | TableSpec]:
    gates, scales = generic.flatten(at(metrics, "gate_open")), at(metrics, "comparisons.scales").items()
    return [
        *(compare.tables(metrics["change"]) if "change" in metrics else []),
        *escape.method_tables("test", "The guard on test queries"),
        *escape.method_tables("comparisons", "Comparisons on a subset"),
        Table("How often the gate opens", ["Prompts", "Open"], list(gates), INTERVALS),
        Table("Steering baselines", ["Method", "Scale"], list(scales), "Tuned on C1 of validation."),
        *_TABLES,
    ]


def charts(metrics: Metrics, workdir: epath.Path) -> list[Chart]:
    by_layer = {
        name: [Point(layer, value) for layer, value in enumerate(probe["accuracy_by_layer"])]
        for name, probe in metrics["probes"].items()
    }
    return [Chart("Probe accuracy by layer", by_layer, "Layer", "Validation accuracy, over five splits")]
