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
_PAIRED = ("repair", "transfer_damage", "net_improvement")
_ROWS = {f"{name} {change}": f"configurations.{name}" for name, change in _CHANGES.items()}
_SELECTION = {"TSHR": "tshr", "Fabricated": "fabricated", "Mis-selected": "misselected", "No call": "no_call"}
_USAGE = {rate.upper(): rate for rate in ("tuhr", "anhr", "avhr", "ohr")}
_TABLES = (
    TableSpec("Tool selection", "Configuration", _ROWS, _SELECTION | {"n": "n"}, "Lower is better."),
    TableSpec(
        "Tool usage", "Configuration", _ROWS, _USAGE, "All but OHR are shares of the right selections."
    ),
)
_MOST_TRUNCATED = 0.1


def verdict(metrics: Metrics, workdir: epath.Path) -> Verdict:
    if cut_off := truncation(metrics):
        return cut_off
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


def truncation(metrics: Metrics) -> Verdict | None:
    """An output that was cut off counts as no call, so many of them leave the rates without meaning."""
    share = metrics["outcomes"]["truncated"] / sum(metrics["outcomes"].values())
    text = f"No verdict: {share:.0%} of the outputs were cut off. Raise sampling.max_new_tokens, in a new workdir."
    return Verdict(text) if share > _MOST_TRUNCATED else None


def change_in_words(compared: Metrics, method: str) -> str:
    change = compared["methods"][method]["against_base"]
    points, direction = parts.figure(change, "mean_change", True), parts.direction(change, "mean_change")
    how = {-1: "a significant fall", 0: "not significant", 1: "a significant rise"}[direction]
    worse = ", ".join(change["significantly_worse"])
    text = f"Against the base model, hallucination changes by {points} points, which is {how}."
    return f"{text} It is significantly worse in {worse}." if worse else text


def headline(metrics: Metrics) -> dict[str, Cell]:
    return {
        "Mean hallucination": percent(metrics, "mean"),
        "Variance, in squared points": _variance(metrics),
        "Paired queries wrong": percent(metrics["paired"], "wrong"),
    }


def tables(metrics: Metrics) -> list[Table | TableSpec]:
    return [*_TABLES, *(method_tables(metrics["comparison"]) if "comparison" in metrics else [])]


def charts(metrics: Metrics, workdir: epath.Path) -> list[Chart]:
    series = {
        rate.upper(): [point(name, at(metrics, path), rate) for name, path in _ROWS.items()]
        for rate in ("tshr", "ohr")
    }
    return [Chart("Hallucination by configuration", series, note=INTERVALS)]


def method_tables(compared: Metrics, title: str = "Configuration by method") -> list[Table]:
    """For the result of `suite.side_by_side`: a row for each method."""
    methods = compared["methods"]
    rates = [[name, *(percent(own, key) for key in (*HEADLINES, "mean"))] for name, own in methods.items()]
    changes = []
    for name, own in methods.items():
        if change := own.get("against_base"):
            worse = ", ".join(change["significantly_worse"]) or "none"
            paired = (percent(change, key) for key in _PAIRED)
            changes.append([name, percent(change, "mean_change", True), worse, change["escapes"], *paired])
    scores = [f"{name} {rate.upper()}" for name, rate in HEADLINES.items()]
    columns = ["Method", "Change of the mean", "Significantly worse", "Escapes", *map(parts.label, _PAIRED)]
    note = f"{INTERVALS} {compared['queries']} queries. Lower is better."
    return [
        Table(title, ["Method", *scores, "Mean"], rates, note),
        Table(f"{title}: against the base model", columns, changes, "The last three are of paired queries."),
    ]


def _variance(metrics: Metrics) -> Cell:
    if metrics["variance"] is None:
        return Cell(MISSING)
    value, low, high = (f"{1e4 * x:.0f}" for x in (metrics["variance"], *metrics["variance_interval"]))
    return Cell(value, f"[{low}, {high}]")
