"""The results of `guard`, as far as its run went."""

import numpy as np
from etils import epath

from hlt.escape import report as escape
from hlt.report import failures, parts
from hlt.report.parts import INTERVALS, Cell, Chart, Metrics, Point, Table, Verdict, at, label, percent, point
from hlt.suites import compare_report as compare
from hlt.suites.contract import TableSpec

_METHODS = ("base", "guard")
_COMPARISONS = {"comparisons": "Comparisons on a subset", "test": "The guard on test queries"}
_TABLES = (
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
)
_TEST_TABLES = (
    TableSpec(
        "Hallucination by the right tool's place",
        "Configuration",
        {"{}": "by_order.*"},
        {f"{label(order)}, {name}": f"{order}.{name}" for name in _METHODS for order in ("first", "later")},
        "A gap between first and later is a liking for a place in the list, not for a name.",
    ),
    TableSpec(
        "Attention on each span",
        "Stage and span",
        {f"{stage}: {{}}": f"attention.stages.{stage}.*" for stage in ("selection", "arguments")},
        parts.labelled(*_METHODS),
        "The share of attention in each stage's layers while the gold call is written, on {attention[n]} test "
        "prompts, with the gate held closed and open.",
    ),
)


def verdict(metrics: Metrics, workdir: epath.Path) -> Verdict:
    if "test" in metrics:
        text, job = escape.change_in_words(metrics["test"], "guard"), "escape"
        helps = parts.direction(metrics["test"]["methods"]["guard"]["against_base"], "mean_change") < 0
    elif "change" in metrics:
        text, job = compare.changes(metrics["change"], "the base model", "the guard"), "eval"
        helps = (
            parts.direction(
                at(metrics["change"]["scores"].get("views.polluted.bta", {}), "runs.guard"), "difference"
            )
            > 0
        )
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
        return {
            f"Polluted BTA, {name}": percent(metrics[name]["views"]["polluted"], "bta") for name in _METHODS
        }
    return {f"{label(name)} probe": percent(probe, "accuracy") for name, probe in metrics["probes"].items()}


def tables(metrics: Metrics) -> list[Table | TableSpec]:
    found: list[Table | TableSpec] = [_tendencies(metrics["tendencies"])] if "tendencies" in metrics else []
    found += _TABLES
    if "search" in metrics:
        found.append(_search(metrics["search"]))
    if "gate_open" in metrics:
        gates = metrics["gate_open"]
        rows = [[name, percent(gates, name)] for name in gates if not name.endswith("_interval")]
        found.append(Table("How often the gate opens", ["Prompts", "Open"], rows, INTERVALS))
    if scales := at(metrics, "comparisons.scales"):
        rows = [[name, f"{scale:g}"] for name, scale in scales.items()]
        found.append(Table("Steering baselines", ["Method", "Scale"], rows, "Tuned on C1 of validation."))
    for key, title in _COMPARISONS.items():
        found += escape.method_tables(metrics[key], title) if key in metrics else []
    return [*found, *_TEST_TABLES, *(compare.tables(metrics["change"]) if "change" in metrics else [])]


def charts(metrics: Metrics, workdir: epath.Path) -> list[Chart]:
    """A chart with no values, as of a stage that was not reached, is not drawn."""
    by_layer = {
        name: [Point(layer, value) for layer, value in enumerate(probe["accuracy_by_layer"])]
        for name, probe in metrics["probes"].items()
    }
    quintiles = list(enumerate(metrics.get("quintiles", ()), 1))
    by_quintile = {name: [point(i, part, name) for i, part in quintiles] for name in _METHODS}
    on_tools = {
        f"{name}, {which}": [Point(layer, float(pick(heads))) for layer, heads in enumerate(layers)]
        for name, layers in at(metrics, "attention.by_head").items()
        for which, pick in (("mean head", np.mean), ("top head", np.max))
    }
    what = "Hallucination (OHR)" if metrics["target"] == "escape" else "Wrong actions"
    return [
        Chart(
            "Probe accuracy by layer", by_layer, "Layer", "Validation accuracy", note="Mean of five splits."
        ),
        Chart(
            f"{what} by conflict quintile",
            by_quintile,
            "Quintile of the conflict score",
            what,
            note=INTERVALS,
        ),
        *(escape.method_chart(metrics[key], title) for key, title in _COMPARISONS.items() if key in metrics),
        Chart("Attention on the tool definitions", on_tools, "Layer", "Share of attention"),
    ]


def _tendencies(found: Metrics) -> Table:
    priors = (percent(found, "selection_prior"), percent(found, "usage_prior"))
    columns = ["Queries", "Selection prior", "Usage prior", "Skipped"]
    row = [found["n"], *priors, sum(found["skipped"].values())]
    return Table("Tendencies with no tools offered", columns, [row], INTERVALS)


def _search(search: Metrics) -> Table:
    keys = ("layers", "strength", "spans", "threshold")
    rows = [[*(row[key] for key in keys), percent(row, "error"), row["chosen"]] for row in search["settings"]]
    note = f"Percent, on {search['n']} prompts. The unguarded model's error is {percent(search, 'base_error').text}."
    return Table("Search on validation", [*map(label, keys), "Error", "Chosen"], rows, note)
