"""The word lists of `wording.toml`."""

import functools
import tomllib
from importlib import resources
from typing import Any


def variants(line: str) -> list[str]:
    return _tables()["lines"][line]


@functools.cache
def vocabulary(*names: str) -> frozenset[str]:
    return frozenset(word for name in names for word in _tables()["vocabulary"][name])


@functools.cache
def _tables() -> dict[str, Any]:
    return tomllib.loads(resources.files("hlt.reading").joinpath("wording.toml").read_text(encoding="utf-8"))
