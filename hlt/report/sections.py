"""What a job shows. `job` is its report module, which the caller hands in.

It may have `tables(metrics)`, or else all its metrics are listed, and `headline(metrics)`. As functions of the
metrics and the workdir, it may have `verdict`, `charts` and `details`: more tables, for the page alone.
"""

from typing import Any

from etils import epath

from hlt.report import generic
from hlt.report.parts import MISSING, Cell, Metrics, Table, Verdict
from hlt.suites.compare import MOST_LOST, lost_share

LOST_ITEMS = 4  # the exit status of a run that left out too many items


def gather(job: Any, metrics: Metrics, workdir: epath.Path) -> tuple[Verdict | None, list[Table], Table]:
    """The verdict, the tables that have rows, and the few figures that matter most."""
    figures = job.headline(metrics) if hasattr(job, "headline") else {}
    if lost := lost_share(metrics):
        figures["Items left out"] = Cell(f"{lost:.1%}")
    if lost > MOST_LOST:
        text = (
            f"Do not rely on these scores: {lost:.1%} of the items were left out, because a prompt was too long "
            "or a request failed. Long items tend to be the hard ones. Run the same command again to retry "
            "failed requests. For long prompts, raise model.max_prompt_tokens or the server's context length."
        )
        verdict: Verdict | None = Verdict(text, status=LOST_ITEMS)
    else:
        verdict = job.verdict(metrics, workdir) if hasattr(job, "verdict") else None
    tables = [table for table in getattr(job, "tables", generic.tables)(metrics) if table.rows]
    known = [(name, cell) for name, cell in figures.items() if cell.text != MISSING]
    return verdict, tables, Table("Summary", ["Measure", "Value"], known)
