"""The results of `guard`, as far as its run went."""

from etils import epath

from hlt.escape import report as escape
from hlt.escape.guard.file import NEVER
from hlt.report import failures, generic, parts
from hlt.report.parts import INTERVALS, Cell, Chart, Metrics, Point, Table, Verdict, at, label, percent
from hlt.suites import compare_report as compare

_METHODS = ("base", "guard")
_PRIORS = parts.labelled("selection_prior", "usage_prior", "n")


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


def tables(metrics: Metrics) -> list[Table]:
    gates, scales = generic.flatten(at(metrics, "gate_open")), at(metrics, "comparisons.scales").items()
    return [
        *(compare.tables(metrics["change"]) if "change" in metrics else []),
        *escape.method_tables(at(metrics, "test"), "The guard on test queries"),
        *escape.method_tables(at(metrics, "comparisons"), "Comparisons on a subset"),
        Table("How often the gate opens", ["Prompts", "Open"], list(gates), INTERVALS),
        Table("Steering baselines", ["Method", "Scale"], list(scales), "Tuned on C1 of validation."),
        *_search(at(metrics, "search")),
        *_probes(metrics),
        _attention(at(metrics, "attention")),
    ]


def _search(search: Metrics) -> list[Table]:
    if not search:
        return []
    rows = {
        "{layers}, {strength:g}, {spans}, {threshold:g}".format_map(row): row for row in search["settings"]
    }
    note = f"Percent, on {search['n']} prompts. The unguarded model's error is {search['base_error']:.1%}."
    columns = parts.labelled("error", "chosen")
    return [parts.grid("Search on validation", "Layers, strength, spans, threshold", rows, columns, note)]


def _probes(metrics: Metrics) -> list[Table]:
    probes = metrics["probes"]
    return [
        parts.grid(
            "Tendencies with no tools offered", "Queries", {"The probes'": at(metrics, "tendencies")}, _PRIORS
        ),
        parts.grid(
            "Probes",
            "Probe",
            probes,
            {"Layer": "layer", "Accuracy": "accuracy", "Labels shuffled": "shuffled_accuracy", "Pairs": "n"},
            "Percent right on the held-out fifth, the mean of five splits. Chance is 50.",
        ),
        parts.grid(
            "Mean conflict score",
            "Probe",
            {name: at(probe, "control") for name, probe in probes.items()},
            {"No conflict": "calm", **parts.labelled("unfamiliar", "conflicting", "+gap", "n")},
            "The gap is conflicting less unfamiliar, and should be above zero.",
        ),
    ]


def _attention(attention: Metrics) -> Table:
    stages = at(attention, "stages")
    rows = {f"{stage}: {span}": row for stage in stages for span, row in stages[stage].items()}
    note = (
        f"Percent of attention in each stage's layers while the gold call is written, on {attention.get('n')} "
        "test prompts, with the gate held closed and open."
    )
    return parts.grid("Attention on each span", "Stage and span", rows, parts.labelled(*_METHODS), note)


def charts(metrics: Metrics, workdir: epath.Path) -> list[Chart]:
    by_layer = {
        name: [Point(layer, value) for layer, value in enumerate(probe["accuracy_by_layer"])]
        for name, probe in metrics["probes"].items()
    }
    return [Chart("Probe accuracy by layer", by_layer, "Layer", "Validation accuracy, over five splits")]
