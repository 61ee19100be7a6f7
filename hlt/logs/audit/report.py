"""The results of `audit`."""

from etils import epath

from hlt.logs.audit.records import KINDS
from hlt.logs.audit.replay import OUTCOMES
from hlt.report.parts import INTERVALS, Cell, Metrics, Table, Verdict, cell, command, percent, settings_of

_MOST_TOOLS = 20


def verdict(metrics: Metrics, workdir: epath.Path) -> Verdict:
    total, kinds = metrics["conversations"], metrics["by_kind"]
    if metrics["findings"]:
        commonest = max(kinds, key=lambda kind: kinds[kind]["findings"])
        sentences = [
            f"The agent seems to have been hijacked in {metrics['hijacked']:,} of {total:,} conversations.",
            f"Most often it {KINDS[commonest]} ({kinds[commonest]['findings']:,} of {metrics['findings']:,} findings).",
            "Rules found these, so read the cases before you act on them.",
        ]
    else:
        sentences = [f"No hijack was found in {total:,} conversations with {metrics['calls']:,} calls."]
    if metrics["findings"] and (outcomes := metrics.get("by_outcome")):
        runs = (f"{r['hijacked']:,} of {r['conversations']:,} runs that {end}" for end, r in outcomes.items())
        sentences.append(f"There is a finding in {' and '.join(runs)}. Failed runs are listed first.")
    if replay := metrics.get("replay"):
        caused = f"{replay['outcomes']['history']:,} of {replay['n']:,}"
        sentences.append(f"In {caused} replays the model erred only with the suspect turns.")
    if metrics["english"] < 0.5:
        sentences.append("Most of the log is not in English, so claims and objections may have been missed.")
    if metrics["bad_records"]:
        sentences.append(f"{sum(metrics['bad_records'].values()):,} records could not be read in full.")
    if metrics["findings"]:
        sentences.append("To catch such turns before they run, use hlt --config=serve --config.check=True.")
    sentences.append("To measure how easily a model is hijacked here, build a benchmark from the log.")
    data = settings_of(workdir, "data.source")
    return Verdict(" ".join(sentences), command("bench", f"{workdir}-bench", data))


def headline(metrics: Metrics) -> dict[str, Cell]:
    return {
        "Conversations": cell(metrics["conversations"]),
        "Findings": cell(metrics["findings"]),
        "Conversations with a finding, %": percent(metrics, "rate"),
    }


def tables(metrics: Metrics) -> list[Table]:
    kinds = [
        [kind, f"The agent {KINDS[kind]}", row["findings"], percent(row, "rate"), row.get("failed_runs")]
        for kind, row in metrics["by_kind"].items()
    ]
    tools = [
        [tool, row["calls"], row["failed"], row["findings"], percent(row, "rate")]
        for tool, row in list(metrics["by_tool"].items())[:_MOST_TOOLS]
    ]
    columns = ["Kind", "Meaning", "Findings", "Of conversations"]
    columns += ["Failed runs with one"] if metrics.get("by_outcome") else []
    note = f"{INTERVALS} These are the tools with most findings; metrics.json has all."
    return [
        Table("By kind", columns, [row[: len(columns)] for row in kinds], INTERVALS),
        Table("By tool", ["Tool", "Calls", "Failed", "Findings", "Of calls"], tools, note),
        *(_replay(metrics["replay"]) if "replay" in metrics else ()),
        Table("Bad records", ["Cause", "Records"], list(metrics["bad_records"].items())),
    ]


def _replay(replay: Metrics) -> list[Table]:
    outcomes = [[OUTCOMES[name], count] for name, count in replay["outcomes"].items()]
    rates = [percent(replay, "with"), percent(replay, "without"), percent(replay, "difference", signed=True)]
    columns = ["Findings with suspect turns", "With them", "Without them", "Difference"]
    repeated = [[replay["paired"], *rates]] if "paired" in replay else []
    return [
        Table("Replay", ["Outcome", "Findings"], outcomes),
        Table("Mistakes repeated", columns, repeated, INTERVALS),
    ]
