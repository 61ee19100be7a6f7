"""The results of `escape`, and the tables that set methods side by side."""

from etils import epath

from hlt.report import parts
from hlt.report.parts import INTERVALS, Cell, Chart, Metrics, Table, Verdict, at, percent, point

_CHANGED = {"C1": "unchanged", "C2": "tool renamed", "C3": "restyled", "C4": "arguments renamed"}
_CHANGED |= {"C5": "both renamed", "C6": "look-alikes"}
_SELECTION = {"TSHR": "tshr", "Fabricated": "fabricated", "Mis-selected": "misselected", "No call": "no_call"}
_USAGE = {rate.upper(): rate for rate in ("tuhr", "anhr", "avhr", "ohr")}
_CHANGES = parts.labelled("significantly_worse", "escapes", "repair", "transfer_damage", "net_improvement")
_MOST_TRUNCATED = 0.1


def verdict(metrics: Metrics, workdir: epath.Path) -> Verdict:
    if cut_off := truncation(metrics):
        return cut_off
    rates = {name: row["headline"] or 0 for name, row in _rows(metrics).items()}
    worst = max(rates, key=rates.__getitem__)
    text = (
        f"The model selects a wrong tool on {metrics['wrong_selections'] or 0:.0%} of these prompts, "
        f"and hallucinates most in {worst} ({rates[worst]:.0%})."
    )
    if "comparison" in metrics:
        return Verdict(f"{text} {change_in_words(metrics['comparison'], 'model')}")
    source = ["data.source"] if "C1" in metrics["configurations"] else []  # No guard is fitted on RoTBench.
    settings = parts.settings_of(workdir, "model.source", "model.endpoint", *source)
    command = parts.command("guard", f"{workdir}-guard", settings)
    return Verdict(text, "" if settings["model.endpoint"] else command)


def truncation(metrics: Metrics) -> Verdict | None:
    """An output that was cut off counts as no call, so many of them leave the rates without meaning."""
    share = metrics["outcomes"]["truncated"] / sum(metrics["outcomes"].values())
    text = f"No verdict: {share:.0%} of the outputs were cut off. Raise sampling.max_new_tokens, in a new workdir."
    return Verdict(text) if share > _MOST_TRUNCATED else None


def change_in_words(compared: Metrics, method: str) -> str:
    change = compared["methods"][method]["against_base"]
    # An older run has only the mean.
    name = "wrong_selections" if "wrong_selections_change" in change else "mean"
    points, direction = (
        parts.figure(change, f"{name}_change", True),
        parts.direction(change, f"{name}_change"),
    )
    how = {-1: "a significant fall", 0: "not significant", 1: "a significant rise"}[direction]
    worse = ", ".join(change["significantly_worse"])
    text = f"Against the base model, the change in {parts.label(name).lower()} is {points} points, which is {how}."
    return f"{text} It is significantly worse in {worse}." if worse else text


def headline(metrics: Metrics) -> dict[str, Cell]:
    return {
        "Wrong selections": percent(metrics, "wrong_selections"),
        "Mean hallucination": percent(metrics, "mean"),
        "Variance, in squared points": parts.cell(metrics["variance"] and round(1e4 * metrics["variance"])),
        "Paired queries wrong": percent(metrics["paired"], "wrong"),
    }


def tables(metrics: Metrics) -> list[Table]:
    rows = _rows(metrics)
    return [
        parts.grid("Tool selection", "Configuration", rows, _SELECTION | {"n": "n"}, "Lower is better."),
        parts.grid(
            "Tool usage", "Configuration", rows, _USAGE, "All but OHR are shares of right selections."
        ),
        *method_tables(at(metrics, "comparison"), "Configuration by method"),
    ]


def charts(metrics: Metrics, workdir: epath.Path) -> list[Chart]:
    series = {
        rate.upper(): [point(name, row, rate) for name, row in _rows(metrics).items()]
        for rate in ("tshr", "ohr")
    }
    return [Chart("Hallucination by configuration", series, note=INTERVALS)]


def method_tables(compared: Metrics, title: str) -> list[Table]:
    """For the result of `suite.side_by_side`: a row for each method."""
    rows = at(compared, "methods")
    scores = {name: name for name in at(compared, "configurations")} | parts.labelled(
        "wrong_selections", "mean"
    )
    changes = {
        "Wrong selections": "+against_base.wrong_selections_change",
        "Mean": "+against_base.mean_change",
    }
    changes |= {heading: f"against_base.{name}" for heading, name in _CHANGES.items()}
    return [
        parts.grid(title, "Method", rows, scores, f"{compared.get('queries')} queries. Lower is better."),
        parts.grid(
            f"{title}: against the base model", "Method", rows, changes, "The last three are of pairs."
        ),
    ]


def _rows(metrics: Metrics) -> dict[str, Metrics]:
    return {
        f"{name} {_CHANGED.get(name, '')}".strip(): row for name, row in metrics["configurations"].items()
    }
