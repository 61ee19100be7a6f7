"""One module per job, named after it.

Each has `TABLES` or `tables(metrics)`. It may have `headline(metrics)`, and, as functions of the metrics and the
workdir, `verdict`, `charts` and `details`: more tables, for the page alone.
"""

import importlib
from types import ModuleType

from etils import epath

from hlt.report.parts import MISSING, Cell, Chart, Metrics, Table, Verdict, fill
from hlt.suites import runner
from hlt.suites.compare import MOST_LOST, lost_share
from hlt.suites.contract import TableSpec

LOST_ITEMS = 4  # the exit status of a run that left out too many items


def verdict(job: str, metrics: Metrics, workdir: epath.Path) -> Verdict | None:
    if (lost := lost_share(metrics)) > MOST_LOST:
        text = (
            f"Do not rely on these scores: {lost:.1%} of the items were left out, because a prompt was too long "
            "or a request failed. Long items tend to be the hard ones. Run the same command again to retry "
            "failed requests. For long prompts, raise model.max_prompt_tokens or the server's context length."
        )
        return Verdict(text, status=LOST_ITEMS)
    module = _module(job)
    return module.verdict(metrics, workdir) if hasattr(module, "verdict") else None


def tables(job: str, metrics: Metrics) -> list[Table]:
    module, suite = _module(job), runner.find(job)
    found = (suite and suite.tables) or getattr(module, "TABLES", None) or module.tables(metrics)
    filled = (fill(table, metrics) if isinstance(table, TableSpec) else table for table in found)
    return [table for table in filled if table.rows]


def headline(job: str, metrics: Metrics) -> dict[str, Cell]:
    """The few figures that matter most."""
    module = _module(job)
    figures = module.headline(metrics) if hasattr(module, "headline") else {}
    if lost := lost_share(metrics):
        figures["Items left out"] = Cell(f"{lost:.1%}")
    return {name: cell for name, cell in figures.items() if cell.text != MISSING}


def details(job: str, metrics: Metrics, workdir: epath.Path) -> list[Table]:
    module = _module(job)
    return (
        [table for table in module.details(metrics, workdir) if table.rows]
        if hasattr(module, "details")
        else []
    )


def charts(job: str, metrics: Metrics, workdir: epath.Path) -> list[Chart]:
    module = _module(job)
    return module.charts(metrics, workdir) if hasattr(module, "charts") else []


def _module(job: str) -> ModuleType:
    from hlt.jobs import ANY_SUITE, JOBS

    return importlib.import_module(f"hlt.{JOBS.get(job, ANY_SUITE).report}")
