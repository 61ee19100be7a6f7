"""The results of `escape`, and the tables that set methods side by side."""

from etils import epath

from hlt.escape.suite import HEADLINES
from hlt.report import parts
from hlt.report.parts import INTERVALS, MISSING, Cell, Chart, Metrics, Table, Verdict, at, percent, point
from hlt.suites.contract import TableSpec

_CHANGES = {
    "C1": "unchanged",
    "C2": "tool renamed",
    "C3": "restyled",
    "C4": "arguments renamed",
    "C5": "both renamed",
    "C6": "look-alikes",
}
_NAMES = {name: f"{name} {HEADLINES[name].upper()}" for name in HEADLINES}
_ROWS = {f"{name} {change}": f"configurations.{name}" for name, change in _CHANGES.items()}
_SELECTION = {"TSHR": "tshr", "Fabricated": "fabricated", "Mis-selected": "misselected", "No call": "no_call"}
_USAGE = {rate.upper(): rate for rate in ("tuhr", "anhr", "avhr", "ohr")}
_TABLES = (
    TableSpec("Tool selection", "Configuration", _ROWS, _SELECTION | {"n": "n"}, "Lower is better."),
    TableSpec(
        "Tool usage",
        "Configuration",
        _ROWS,
        _USAGE | {"n": "n"},
        "TUHR, ANHR and AVHR are shares of the right selections.",
    ),
)


def verdict(metrics: Metrics, workdir: epath.Path) -> Verdict:
    rates = {name: at(metrics, path)["headline"] or 0 for name, path in _ROWS.items()}
    worst = max(rates, key=rates.__getitem__)
    text = (
        f"The model hallucinates on {metrics['mean']:.0%} of these queries, "
        f"and most in {worst} ({rates[worst]:.0%})."
    )
    if "comparison" in metrics:
        return Verdict(f"{text} {change_in_words(metrics['comparison'], 'model')}")
    settings = parts.settings_of(workdir, "model.source", "model.endpoint", "data.source")
    return Verdict(
        text, "" if settings["model.endpoint"] else parts.command("guard", f"{workdir}-guard", settings)
    )


def change_in_words(compared: Metrics, method: str) -> str:
    change = compared["methods"][method]["against_base"]
    how = {-1: "a significant fall", 0: "not significant", 1: "a significant rise"}[
        parts.direction(change, "mean_change")
    ]
    worse = ", ".join(change["significantly_worse"])
    return (
        f"Against the base model, hallucination changes by {parts.figure(change, 'mean_change', signed=True)} points, "
        f"which is {how}.{f' It is significantly worse in {worse}.' if worse else ''}"
    )


def headline(metrics: Metrics) -> dict[str, Cell]:
    return {"Mean hallucination": percent(metrics, "mean"), "Variance": _variance(metrics)}


def tables(metrics: Metrics) -> list[Table | TableSpec]:
    paired = metrics["paired"]
    summary = [percent(metrics, "mean"), _variance(metrics), percent(paired, "wrong"), paired["n"]]
    return [
        *_TABLES,
        Table(
            "Over the six configurations",
            ["Mean", "Variance", "Paired queries wrong", "Paired queries"],
            [summary],
            "Of TSHR in C1, C2, C3 and C6, and OHR in C4 and C5. The variance is in squared points.",
        ),
        *(method_tables(metrics["comparison"]) if "comparison" in metrics else []),
    ]


def charts(metrics: Metrics, workdir: epath.Path) -> list[Chart]:
    series = {
        rate.upper(): [point(name, at(metrics, path), rate) for name, path in _ROWS.items()]
        for rate in ("tshr", "ohr")
    }
    return [Chart("Hallucination by configuration", series, note=INTERVALS)]


def method_tables(compared: Metrics, title: str = "Configuration by method") -> list[Table]:
    """For the result of `suite.side_by_side`."""
    methods = compared["methods"]
    base, *others = methods
    rates = [
        [label, *(percent(methods[m], key) for m in methods)]
        for key, label in (_NAMES | {"mean": "Mean"}).items()
    ]
    rates.append(["Variance", *(_variance(methods[m]) for m in methods)])

    changes = [methods[m]["against_base"] for m in others]
    rows: list[list[object]] = [
        [label, *(percent(change["configurations"][key], "change", True) for change in changes)]
        for key, label in _NAMES.items()
    ]
    rows += [
        ["Mean", *(percent(change, "mean_change", True) for change in changes)],
        ["Significantly worse", *(", ".join(change["significantly_worse"]) or "none" for change in changes)],
        ["Escapes", *(change["escapes"] for change in changes)],
        ["Repair", *(percent(change, "repair") for change in changes)],
        ["Transfer damage", *(percent(change, "transfer_damage") for change in changes)],
        ["Net improvement", *(percent(change, "net_improvement") for change in changes)],
    ]
    paired = f"{changes[0]['wrong_targets']} wrong and {changes[0]['right_partners']} right paired queries"
    return [
        Table(
            title, ["Score", *methods], rates, f"{INTERVALS} {compared['queries']} queries. Lower is better."
        ),
        Table(
            f"{title}: change from {base}",
            ["Score", *others],
            rows,
            f"The last three rows are of {base}'s {paired}.",
        ),
    ]


def method_chart(compared: Metrics, title: str = "Configuration by method") -> Chart:
    series = {
        method: [point(label, scores, key) for key, label in _NAMES.items()]
        for method, scores in compared["methods"].items()
    }
    return Chart(title, series, note=f"{INTERVALS} {compared['queries']} queries.")


def _variance(metrics: Metrics) -> Cell:
    if metrics["variance"] is None:
        return Cell(MISSING)
    value, low, high = (
        f"{1e4 * number:.0f}" for number in (metrics["variance"], *metrics["variance_interval"])
    )
    return Cell(value, f"[{low}, {high}]")
