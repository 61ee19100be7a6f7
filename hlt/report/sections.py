"""What a job shows. `job` is its report module, which the caller hands in.

It has `TABLES` or `tables(metrics)`. It may have `headline(metrics)`, and, as functions of the metrics and the
workdir, `verdict`, `charts` and `details`: more tables, for the page alone.
"""

from typing import Any

from etils import epath

from hlt.report.parts import MISSING, Cell, Chart, Metrics, Table, Verdict, fill
from hlt.suites.compare import MOST_LOST, lost_share
from hlt.suites.contract import TableSpec

LOST_ITEMS = 4  # the exit status of a run that left out too many items


def verdict(job: Any, metrics: Metrics, workdir: epath.Path) -> Verdict | None:
    if (lost := lost_share(metrics)) > MOST_LOST:
        text = (
            f"Do not rely on these scores: {lost:.1%} of the items were left out, because a prompt was too long "
            "or a request failed. Long items tend to be the hard ones. Run the same command again to retry "
            "failed requests. For long prompts, raise model.max_prompt_tokens or the server's context length."
        )
        return Verdict(text, status=LOST_ITEMS)
    return job.verdict(metrics, workdir) if hasattr(job, "verdict") else None


def tables(job: Any, metrics: Metrics) -> list[Table]:
    found = getattr(job, "TABLES", None) or job.tables(metrics)
    filled = (fill(table, metrics) if isinstance(table, TableSpec) else table for table in found)
    return [table for table in filled if table.rows]


def headline(job: Any, metrics: Metrics) -> dict[str, Cell]:
    """The few figures that matter most."""
    figures = job.headline(metrics) if hasattr(job, "headline") else {}
    if lost := lost_share(metrics):
        figures["Items left out"] = Cell(f"{lost:.1%}")
    return {name: cell for name, cell in figures.items() if cell.text != MISSING}


def details(job: Any, metrics: Metrics, workdir: epath.Path) -> list[Table]:
    return [table for table in job.details(metrics, workdir) if table.rows] if hasattr(job, "details") else []


def charts(job: Any, metrics: Metrics, workdir: epath.Path) -> list[Chart]:
    return job.charts(metrics, workdir) if hasattr(job, "charts") else []
