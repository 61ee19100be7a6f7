"""Charts as SVG."""

import io
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from hlt.report.parts import Chart, Point

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The first four are the views' colours in style.css. Markers tell series apart without colour.
_COLOURS = ("#5b6b7c", "#c8552b", "#1f8a76", "#7a5fb5", "#2f76c0", "#b8860b", "#b5487f", "#333333")
_MARKERS = "osD^vPX*"
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "hlt",
    "text.parse_math": False,
    "font.size": 9.5,
    "text.color": "#22272e",
    "axes.labelcolor": "#66707c",
    "axes.edgecolor": "#d9dce1",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#eceef1",
    "xtick.color": "#66707c",
    "ytick.color": "#444c56",
    "xtick.major.size": 0,
    "ytick.major.size": 0,
}

Series = Mapping[str, Sequence[Point]]


def has_rows(chart: Chart) -> bool:
    return any(isinstance(point.x, str) for points in chart.series.values() for point in points)


def draw(chart: Chart) -> bytes:
    """The chart as an SVG file, or nothing if it has no values."""
    series = {name: [p for p in points if p.y is not None] for name, points in chart.series.items()}
    if not any(series.values()):
        return b""
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser draws the text in its own fonts.
        figure = Figure(figsize=(5.6, 2.9), layout="constrained")
        axes = figure.add_subplot()
        axes.set_prop_cycle(color=_COLOURS, marker=list(_MARKERS))
        if has_rows(chart):
            rows = _dots(axes, series)
            figure.set_size_inches(11.6, 1 + rows * (0.16 + 0.09 * len(series)))
        else:
            _lines(axes, series)
        names, values = (axes.yaxis, axes.xaxis) if has_rows(chart) else (axes.xaxis, axes.yaxis)
        names.set_label_text(chart.x_label)
        values.set_label_text(chart.y_label)
        values.grid(True)
        if chart.percent:
            values.set_major_formatter(PercentFormatter(1))
        if len(series) > 1:
            columns = 6 if has_rows(chart) else 2
            figure.legend(axes.lines, series, loc="outside upper center", ncols=columns, frameon=False)
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return svg.getvalue()


def _dots(axes: "Axes", series: Series) -> int:
    rows = list(dict.fromkeys(str(point.x) for points in series.values() for point in points))
    for number, points in enumerate(series.values()):
        shift = 0.8 * ((number + 0.5) / len(series) - 0.5)
        heights = [rows.index(str(point.x)) + shift for point in points]
        [dots] = axes.plot([point.y for point in points], heights, linestyle="", markersize=5)
        for height, point in zip(heights, points, strict=True):
            if point.interval:
                axes.hlines(height, *point.interval, color=dots.get_color(), alpha=0.35, linewidth=2.5)
    for row in range(0, len(rows), 2):
        axes.axhspan(row - 0.5, row + 0.5, color="#f6f7f8", linewidth=0, zorder=0)
    axes.set_yticks(range(len(rows)), rows)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.spines["left"].set_visible(False)
    return len(rows)


def _lines(axes: "Axes", series: Series) -> None:
    from matplotlib.ticker import MaxNLocator

    for points in series.values():
        xs, ys = [point.x for point in points], [point.y for point in points]
        [line] = axes.plot(xs, ys, linewidth=1.6, markersize=4 if len(xs) < 20 else 0)
        if bands := [(point.x, *point.interval) for point in points if point.interval]:
            axes.fill_between(*zip(*bands, strict=True), color=line.get_color(), alpha=0.12, linewidth=0)
    if all(isinstance(point.x, int) for points in series.values() for point in points):
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
