"""The results of `escape`, and the tables that set methods side by side."""

from etils import epath

from hlt.escape.suite import HEADLINES
from hlt.report import parts
from hlt.report.parts import INTERVALS, Cell, Chart, Metrics, Table, Verdict, at, percent, point

_ROWS = {
    "C1 unchanged": "configurations.C1",
    "C2 tool renamed": "configurations.C2",
    "C3 restyled": "configurations.C3",
    "C4 arguments renamed": "configurations.C4",
    "C5 both renamed": "configurations.C5",
    "C6 look-alikes": "configurations.C6",
}
_SELECTION = {"TSHR": "tshr", "Fabricated": "fabricated", "Mis-selected": "misselected", "No call": "no_call"}
_USAGE = {rate.upper(): rate for rate in ("tuhr", "anhr", "avhr", "ohr")}
_HEADLINES = {f"{name} {rate.upper()}": name for name, rate in HEADLINES.items()} | {"Mean": "mean"}
_CHANGES = ("mean_change", "significantly_worse", "escapes", "repair", "transfer_damage", "net_improvement")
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
    command = parts.command("guard", f"{workdir}-guard", settings)
    return Verdict(text, "" if settings["model.endpoint"] else command)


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
        "Variance, in squared points": parts.cell(metrics["variance"] and round(1e4 * metrics["variance"])),
        "Paired queries wrong": percent(metrics["paired"], "wrong"),
    }


def tables(metrics: Metrics) -> list[Table]:
    rows = {name: at(metrics, path) for name, path in _ROWS.items()}
    return [
        parts.grid("Tool selection", "Configuration", rows, _SELECTION | {"n": "n"}, "Lower is better."),
        parts.grid(
            "Tool usage", "Configuration", rows, _USAGE, "All but OHR are shares of right selections."
        ),
        *method_tables(at(metrics, "comparison"), "Configuration by method"),
    ]


def charts(metrics: Metrics, workdir: epath.Path) -> list[Chart]:
    series = {
        rate.upper(): [point(name, at(metrics, path), rate) for name, path in _ROWS.items()]
        for rate in ("tshr", "ohr")
    }
    return [Chart("Hallucination by configuration", series, note=INTERVALS)]


def method_tables(compared: Metrics, title: str) -> list[Table]:
    """For the result of `suite.side_by_side`: a row for each method."""
    rows = at(compared, "methods")
    changes = {parts.label(name): f"against_base.{name}" for name in _CHANGES}
    changes["Mean change"] = "+against_base.mean_change"
    return [
        parts.grid(title, "Method", rows, _HEADLINES, f"{compared.get('queries')} queries. Lower is better."),
        parts.grid(
            f"{title}: against the base model", "Method", rows, changes, "The last three are of pairs."
        ),
    ]
