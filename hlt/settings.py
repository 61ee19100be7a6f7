"""A setting is one field of a frozen dataclass, with its default, its help and its range."""

import dataclasses
import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from hlt.errors import UserError, unknown

T = TypeVar("T")


class Range(NamedTuple):
    lowest: float
    highest: float
    wanted: str


_LARGEST = 2**31 - 1  # Counts become 32-bit integers in JAX.
FINITE = Range(-_LARGEST, _LARGEST, "a finite number")
NOT_NEGATIVE = Range(0, _LARGEST, f"0 or more, up to {_LARGEST}")
POSITIVE = Range(math.ulp(0), _LARGEST, f"a number above 0, up to {_LARGEST}")
SHARE = Range(0, 1, "a share, from 0 to 1")
POSITIVE_SHARE = Range(math.ulp(0), 1, "a share above 0, up to 1")


def setting(default: T, help: str, allowed: Range | Collection[str] = NOT_NEGATIVE) -> T:
    """`allowed` is the range of a number, or the choices of a name. A tuple's members are checked one by one."""
    return dataclasses.field(default=default, metadata={"help": help, "allowed": allowed})


def by_key(section: Any, prefix: str = "") -> Iterator[tuple[str, dataclasses.Field]]:
    """The settings of a section and of the sections in it, each under its dotted key."""
    for field in dataclasses.fields(section):
        if dataclasses.is_dataclass(field.default):
            yield from by_key(field.default, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name, field


def check(section: Any, values: Mapping[str, Any]) -> None:
    """Refuses a value that its setting does not allow. `values` is a config as dotted keys."""
    for key, field in by_key(section):
        allowed, given = field.metadata["allowed"], values.get(key, ())
        for value in given if isinstance(given, tuple | list) else [given]:
            if not isinstance(allowed, Range):
                if value not in allowed:
                    raise unknown(key, value, allowed)
            elif isinstance(value, int | float) and not allowed.lowest <= value <= allowed.highest:
                raise UserError(f"{key} is {value}. Give {allowed.wanted}.")


@dataclasses.dataclass(frozen=True)
class JobSettings:
    """What every job has. A job's own class adds its sections and keys."""

    seed: int = setting(0, "decides every random choice")
