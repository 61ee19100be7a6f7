"""The report of a job with no tables of its own: every value of its metrics, by its dotted path."""

from collections.abc import Iterator, Mapping
from typing import Any

from hlt.report.parts import Metrics, Table, percent


def tables(metrics: Metrics) -> list[Table]:
    return [Table("Results", ["Name", "Value"], list(flatten(metrics)))]


def flatten(values: Metrics, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{name}.")
        elif f"{name}_interval" in values:
            yield prefix + name, percent(values, name)
        elif not name.endswith("_interval"):
            yield prefix + name, value
