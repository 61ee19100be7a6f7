"""A job's tables, on stdout."""

from typing import Any

import rich.table
from rich import box
from rich.console import Console
from rich.text import Text

from hlt.report import sections as jobs
from hlt.report.parts import Cell, Metrics, Table, Verdict

_WIDTH_OF_A_FILE = 200
_LONGEST_WHOLE_NAME = 24  # In a narrow terminal, other columns wrap before such a row name does.


def print_tables(job: Any, metrics: Metrics) -> None:
    """The headline comes last, where it stays on the screen."""
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _WIDTH_OF_A_FILE
    summary = Table("Summary", ["Measure", "Value"], list(jobs.headline(job, metrics).items()))
    for table in filter(lambda table: table.rows, [*jobs.tables(job, metrics), summary]):
        drawn = _draw(table, " ")
        if console.measure(drawn, options=console.options.update_width(_WIDTH_OF_A_FILE))[1] > console.width:
            drawn = _draw(table, "\n")
        console.print()
        console.print(_text(Cell(table.title)), style="bold")
        console.print(drawn)
        if table.note:
            console.print(_text(Cell(table.note)), style="dim", width=min(console.width, 100))


def print_verdict(verdict: Verdict) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    console.print()
    console.print(
        _text(Cell(verdict.text)),
        style="bold",
        width=min(console.width, 100),
        soft_wrap=not console.is_terminal,
    )
    if verdict.command:
        console.print(_text(Cell(f"Next: {verdict.command}")), soft_wrap=True)


def _draw(table: Table, before_detail: str) -> rich.table.Table:
    drawn = rich.table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for number, column in enumerate(table.columns):
        drawn.add_column(
            _text(Cell(column)), justify="right" if number and not table.prose else "left", overflow="fold"
        )
    rows = table.cells()
    drawn.columns[0].no_wrap = all(len(row[0].text) <= _LONGEST_WHOLE_NAME for row in rows)
    widths = table.detail_widths() if before_detail == " " else [0] * len(table.columns)
    for row in rows:
        padded = (
            Cell(c.text, c.detail and c.detail.rjust(width)) for c, width in zip(row, widths, strict=True)
        )
        drawn.add_row(*(_text(cell, before_detail) for cell in padded))
    return drawn


def _text(cell: Cell, before_detail: str = "") -> Text:
    """Names can come from logs, so control characters are shown and not obeyed."""
    text, detail = ("".join(c if c.isprintable() else ascii(c)[1:-1] for c in part) for part in cell)
    return Text.assemble(text, (detail and before_detail + detail, "dim"))
