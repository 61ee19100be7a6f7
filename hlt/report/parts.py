"""What a job's results are made of, as plain data that the terminal and the page both draw."""

import dataclasses
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from etils import epath

from hlt.chat.messages import Call, to_json
from hlt.runtime import files
from hlt.runtime.workdir import flatten, shapes_items
from hlt.suites import stats

Metrics = Mapping[str, Any]

MISSING = "-"
_LONGEST_FIGURE = 14
_SPELLINGS = {"bta": "BTA", "auc": "AUC", "noncall": "non-call"}
INTERVALS = "Percent, with 95% intervals."


class Cell(NamedTuple):
    text: str
    detail: str = ""  # shown more quietly, such as an interval


@dataclasses.dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]  # of cells, or of plain values; the first column names the row
    note: str = ""

    def cells(self) -> list[list[Cell]]:
        return [[cell(value) for value in row] for row in self.rows]

    def text_columns(self) -> list[bool]:
        """Which columns hold names or sentences, which may wrap. The others hold figures."""
        _, *others = zip(*self.cells(), strict=True)
        return [True, *(any(len(value.text) > _LONGEST_FIGURE for value in column) for column in others)]

    def detail_widths(self) -> list[int]:
        """The longest detail in each column. With details padded to it, the figures before them line up."""
        return [max(len(value.detail) for value in column) for column in zip(*self.cells(), strict=True)]


class Verdict(NamedTuple):
    text: str  # what the results mean, in plain words
    command: str = ""  # what to run next
    status: int = 0  # the exit status of the command line


class Point(NamedTuple):
    x: str | float
    y: float | None
    interval: Sequence[float] | None = None


@dataclasses.dataclass(frozen=True)
class Chart:
    """Lines where x is a number, and one row of dots per name where it is text."""

    title: str
    series: Mapping[str, Sequence[Point]]
    x_label: str = ""
    y_label: str = ""
    percent: bool = True  # y is a fraction
    note: str = ""


def cell(value: Any) -> Cell:
    if isinstance(value, Cell):
        return value
    if isinstance(value, bool):
        return Cell("yes" if value else "no")
    if isinstance(value, list):
        return Cell(", ".join(map(str, value)) or "none")
    if isinstance(value, int):
        return Cell(f"{value:,}")
    if isinstance(value, float):
        return Cell(f"{value:.4g}")
    return Cell(MISSING if value is None else str(value))


def percent(metrics: Metrics, name: str, signed: bool = False) -> Cell:
    """The fraction `metrics[name]`, with the interval beside it if there is one. Differences are `signed`."""
    _, value, interval = point(name, metrics, name)
    if value is None:
        return Cell(MISSING)
    text, *ends = (f"{100 * number:{'+' if signed else ''}z.1f}" for number in (value, *(interval or ())))
    return Cell(text, f"[{', '.join(ends)}]" if ends else "")


def point(x: str | float, metrics: Metrics, name: str) -> Point:
    return Point(x, metrics.get(name), metrics.get(f"{name}_interval"))


def describe(text: str, calls: Iterable[Call] = (), longest: int = 8000) -> str:
    """A turn as people read it, with its calls written as code."""
    lines = [f"{c.name}({', '.join(f'{k}={to_json(v)}' for k, v in c.arguments.items())})" for c in calls]
    whole = "\n".join(filter(None, [text, *lines]))
    extra = len(whole) - longest
    return f"{whole[:longest]} [and {extra:,} more characters]" if extra > 0 else whole


def figure(metrics: Metrics, name: str, signed: bool = False) -> str:
    """`percent` as it stands in a sentence."""
    return " ".join(percent(metrics, name, signed)).strip()


def direction(metrics: Metrics, name: str) -> int:
    """1 or -1 if the paired difference `metrics[name]` is significant, and otherwise 0."""
    return stats.direction(metrics.get(f"{name}_interval"), metrics.get(f"{name}_p"))


def command(config: str, workdir: object, settings: Mapping[str, object]) -> str:
    """A command to paste. Empty settings are left out."""
    texts = {key: ",".join(map(str, v)) if isinstance(v, list) else str(v) for key, v in settings.items()}
    flags = [f"--config.{key}={text}" for key, text in texts.items() if text]
    return shlex.join(["hlt", f"--config={config}", f"--workdir={workdir}", *flags])


def settings_of(workdir: epath.Path, *keys: str) -> dict[str, Any]:
    """Some of a run's settings, to hand on to the next command.

    `data.source` brings every changed key that shapes the items, so that the next job works on the same ones.
    """
    path = workdir / "config.json"
    stored = flatten(files.read_json(path)) if path.exists() else {}
    brought = filter(shapes_items, stored.get("changed", ())) if "data.source" in keys else ()
    return {key: stored.get(key, "") for key in (*keys, *brought)}


def label(name: str) -> str:
    """A key of metrics.json as a heading."""
    words = " ".join(_SPELLINGS.get(word, word) for word in name.replace("_", " ").split())
    return words[:1].upper() + words[1:]


def labelled(*names: str) -> dict[str, str]:
    """Columns of a `grid` that are headed by their own names."""
    return {name if name == "n" else label(name.lstrip("+")): name for name in names}


def grid(
    title: str, heading: str, rows: Mapping[str, Metrics], columns: Mapping[str, str], note: str = ""
) -> Table:
    """A table with a row for each part of the metrics, less those that a run lacks.

    `columns` maps a heading to a dotted path within a row. A leading + marks a difference.
    """
    cells = [
        [Cell(name), *(_cell_at(row, path) for path in columns.values())] for name, row in rows.items() if row
    ]
    cells = [row for row in cells if any(value.text != MISSING for value in row[1:])]
    has_intervals = any(value.detail for row in cells for value in row)
    return Table(title, [heading, *columns], cells, f"{INTERVALS} {note}".strip() if has_intervals else note)


def headed(parts: Metrics) -> dict[str, Metrics]:
    """Rows of a `grid`, with their keys written as headings."""
    return {label(key): part for key, part in parts.items()}


def at(metrics: Metrics, path: str) -> Metrics:
    """The part of the metrics at a dotted path, or an empty one."""
    for key in filter(None, path.split(".")):
        metrics = metrics.get(key) or {}
    return metrics


def _cell_at(row: Metrics, path: str) -> Cell:
    parent, _, name = path.lstrip("+").rpartition(".")
    part = at(row, parent)
    is_score = isinstance(part.get(name), float) or part.get(f"{name}_interval")
    return percent(part, name, path.startswith("+")) if is_score else cell(part.get(name))
