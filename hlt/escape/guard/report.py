"""The results of `guard`, as far as its run went."""

from etils import epath

from hlt.escape import report as escape
from hlt.report import failures, generic, parts
from hlt.report.parts import INTERVALS, Cell, Chart, Metrics, Point, Table, Verdict, at, label, percent
from hlt.suites import compare_report as compare

_METHODS = ("base", "guard")


def verdict(metrics: Metrics, workdir: epath.Path) -> Verdict:
    if at(metrics, "chosen").get("shut"):
        where = "in the test" if "guard" in metrics else "on validation"
        return Verdict(f"The best guard did worse {where} than none, so its gate stays shut.")
    if "test" in metrics:
        if cut_off := escape.truncation(metrics["base"]):
            return cut_off
        text = escape.change_in_words(metrics["test"], "guard")
        change = at(metrics, "test.methods.guard.against_base")
        helps = parts.direction(change, "wrong_selections_change") < 0
        if not helps and (change.get("wrong_selections_change") or 0) < 0:
            advice = "To test it on more, run again with a higher data.limit and data.split=held_out."
            return Verdict(f"The guard may help, but these queries are too few to show it. {text} {advice}")
    elif "change" in metrics:
        text = compare.changes(metrics["change"], "the base model", "the guard")
        polluted = metrics["change"]["scores"].get("views.polluted.bta", {})
        helps = parts.direction(at(polluted, "runs.guard"), "difference") > 0
    else:
        return Verdict("The guard is not tested yet. Run the same command with --config.stop_after=test.")
    if not helps:
        return Verdict(f"These results give no reason to use the guard. {text}")
    settings = parts.settings_of(workdir, "model.source") | {"model.guard": workdir}
    return Verdict(f"The guard helps. {text}", parts.command("serve", f"{workdir}-serve", settings))


def details(metrics: Metrics, workdir: epath.Path) -> list[Table]:
    return failures.changed(workdir / "base", workdir / "guard") if "change" in metrics else []


def headline(metrics: Metrics) -> dict[str, Cell]:
    if "test" in metrics:
        return {f"Wrong selections, {name}": percent(metrics[name], "wrong_selections") for name in _METHODS}
    if "change" in metrics:
        return {f"Polluted BTA, {m}": percent(metrics[m]["views"]["polluted"], "bta") for m in _METHODS}
    return {f"{label(name)} probe": percent(probe, "accuracy") for name, probe in metrics["probes"].items()}


def tables(metrics: Metrics) -> list[Table]:
    probes, search = metrics["probes"], at(metrics, "search")
    rows = {
        name: {"error": error, "chosen": name == metrics["chosen"]["name"]}
        for name, error in at(search, "errors").items()
    }
    note = f"Percent, on {search.get('n')} prompts. A bias is named by its layers, strength, spans and threshold."
    return [
        *(compare.tables(metrics["change"]) if "change" in metrics else []),
        *escape.method_tables(at(metrics, "test"), "The guard on test queries"),
        parts.grid("Search on validation", "Guard", rows, parts.labelled("error", "chosen"), note),
        escape.method_tables(at(metrics, "validation"), "Every guard on validation queries")[0],
        Table(
            "How often the gate opens",
            ["Prompts", "Open"],
            list(generic.flatten(at(metrics, "gate_open"))),
            INTERVALS,
        ),
        parts.grid(
            "Probes",
            "Probe",
            probes,
            {"Layer": "layer", "Accuracy": "accuracy", "Labels shuffled": "shuffled_accuracy", "Pairs": "n"},
            "Percent right on the held-out fifth, the mean of five splits. Chance is 50.",
        ),
    ]


def charts(metrics: Metrics, workdir: epath.Path) -> list[Chart]:
    by_layer = {
        name: [Point(layer, value) for layer, value in enumerate(probe["accuracy_by_layer"])]
        for name, probe in metrics["probes"].items()
    }
    return [Chart("Probe accuracy by layer", by_layer, "Layer", "Validation accuracy, over five splits")]
