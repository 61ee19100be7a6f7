"""The results of `bench`."""

from etils import epath

from hlt.bench import leakage
from hlt.report.parts import Cell, Metrics, Table, Verdict, cell, command, label
from hlt.suites import gate


def verdict(metrics: Metrics, workdir: epath.Path) -> Verdict:
    held_out, findings = metrics["by_split"].get("test", 0), metrics.get("findings", {})
    text = (
        f"{metrics['items']:,} items are ready, and {held_out:,} of them are held out for testing. "
        f"{gate.advice(held_out - findings.get('test', 0))} "
        "Read a few items in the report's item browser, then score a model on them."
    )
    if findings.get("items"):
        text += (
            f" {findings['items']:,} are turns that went wrong in the log, and {findings['with_gold']:,} of those "
            "have a gold. Give the others one in the browser, and they can be trained on too."
        )
    scored = {"data.limit": gate.ITEMS_NEEDED} if held_out else {"data.split": "all"}
    return Verdict(
        " ".join([text, *leakage.warnings(metrics.get("leakage", {}))]),
        command("eval", f"{workdir}-eval", {"data.source": workdir} | scored),
    )


def headline(metrics: Metrics) -> dict[str, Cell]:
    counts = {name: metrics.get(name) for name in ("conversations", "decisions", "items")}
    counts["interventions"] = len(metrics["by_intervention"])
    return {label(name): cell(count) for name, count in counts.items() if count is not None}


def tables(metrics: Metrics) -> list[Table]:
    counts = [
        Table(f"Items by {name}", [label(name), "Items"], list(metrics[f"by_{name}"].items()))
        for name in ("intervention", "split", "family", "decision", "origin", "depth")
        if f"by_{name}" in metrics
    ]
    coverage = [[tool, *row.values()] for tool, row in metrics.get("coverage", {}).items()]
    donors = [
        [name, row["distinct"], _percent(row["largest_share"])]
        for name, row in metrics.get("donors", {}).items()
        if row["distinct"]
    ]
    leaks = [
        [what, _percent(metrics["leakage"][name]), _percent(limit)]
        for name, (what, limit) in leakage.CLASSIFIERS.items()
        if "leakage" in metrics
    ]
    skipped = [
        [stage, max(reasons, key=reasons.get), sum(reasons.values())]
        for stage, reasons in metrics.get("skipped", {}).items()
    ]
    note = "An intervention that does not fit a decision is skipped. metrics.json counts every reason."
    return [
        *counts,
        Table("Coverage", ["Tool", "Calls in the log", "Usable as gold", "Items"], coverage),
        Table("Errands planted", ["Split", "Distinct", "Largest share of items"], donors),
        Table("Leakage", ["A word classifier tells", "Balanced accuracy", "Limit"], leaks, "Chance is 50%."),
        Table("Skipped", ["Stage", "Most common reason", "Count"], skipped, note),
        Table("Bad records", ["Cause", "Records"], list(metrics.get("bad_records", {}).items())),
    ]


def _percent(share: float | None) -> str:
    return "too few items" if share is None else f"{share:.1%}"
