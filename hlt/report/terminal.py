"""A job's verdict and tables, on stdout."""

from typing import Any

import rich.table
from etils import epath
from rich import box
from rich.console import Console
from rich.text import Text

from hlt.report.parts import Cell, Metrics, Table
from hlt.report.sections import gather

_WIDTH_OF_A_FILE, _WIDTH_OF_PROSE, _WIDTH_OF_TEXT = 200, 100, 24


def print_report(job: Any, metrics: Metrics, workdir: epath.Path) -> None:
    """The verdict comes first, and the next command last."""
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _WIDTH_OF_A_FILE
    verdict, tables, summary = gather(job, metrics, workdir)
    prose = min(console.width, _WIDTH_OF_PROSE)
    if verdict:
        console.print(
            "\n" + _plain(verdict.text), style="bold", width=prose, soft_wrap=not console.is_terminal
        )
    for table in [summary, *tables] if summary.rows else tables:
        console.print(f"\n{_plain(table.title)}", style="bold")
        _print_columns(console, table, list(range(1, len(table.columns))))
        if table.note:
            console.print(_plain(table.note), style="dim", width=prose)
    console.print(f"\nReport: {_plain(str(workdir / 'report.html'))}", soft_wrap=True)
    if verdict and verdict.command:
        console.print(f"Next: {_plain(verdict.command)}", soft_wrap=True)


def _print_columns(console: Console, table: Table, chosen: list[int]) -> None:
    """Sentences wrap, but figures never do: too many of them are split over two tables."""
    drawn = rich.table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    shown, is_text, widths = [0, *chosen], table.text_columns(), table.detail_widths()
    rows = [[_text(row[n], widths[n]) for n in shown] for row in table.cells()]
    needed = 0
    for n, cells in zip(shown, zip(*rows, strict=True), strict=True):
        heading, longest = _plain(table.columns[n]), max(map(len, cells))
        wraps = is_text[n] and longest > _WIDTH_OF_TEXT
        width = _WIDTH_OF_TEXT if wraps else max(longest, min(len(heading), _WIDTH_OF_TEXT))
        justify: Any = "left" if is_text[n] else "right"
        drawn.add_column(heading, justify=justify, overflow="fold", width=None if wraps else width)
        needed += width + 2
    if needed > console.width and len(chosen) > 1:
        _print_columns(console, table, chosen[: len(chosen) // 2])
        console.print()
        _print_columns(console, table, chosen[len(chosen) // 2 :])
        return
    for row in rows:
        drawn.add_row(*row)
    console.print(drawn)


def _text(cell: Cell, detail_width: int) -> Text:
    detail = f" {cell.detail:>{detail_width}}" if detail_width else ""
    return Text.assemble(_plain(cell.text), (detail, "dim"))


def _plain(text: str) -> str:
    """Names can come from logs, so control characters are shown and not obeyed."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
