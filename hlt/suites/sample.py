"""A suite's examples: read from a published file, and cut down to a seeded, balanced subset."""

import gzip
import json
import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TypeVar

from etils import epath

from hlt.bench.select import interleave
from hlt.errors import UserError
from hlt.runtime.files import Record

T = TypeVar("T")


def read_rows(source: str, key: str, convert: Callable[[Record], T]) -> list[T]:
    """The converted rows of a JSON array or a JSONL file. `key` is the config key that named it."""
    if not source:
        raise UserError(f"This suite needs its published file. Set {key}; docs/transfer.md says where it is.")
    try:
        data = epath.Path(source).expanduser().read_bytes()
        text = (gzip.decompress(data) if source.endswith(".gz") else data).decode("utf-8-sig")
        is_array = text.lstrip().startswith("[")
        rows = json.loads(text) if is_array else list(filter(str.strip, text.split("\n")))
    except (OSError, EOFError, ValueError) as error:
        raise UserError(f"Cannot read {key}={source}: {error}. Give the published file.") from None
    if not rows:
        raise UserError(f"{key}={source} holds no rows.")
    converted = []
    for number, row in enumerate(rows, 1):
        try:
            converted.append(convert(json.loads(row) if isinstance(row, str) else row))
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            raise UserError(f"{source}, row {number}: {cause}. {key} takes the file as published.") from None
    return converted


def balanced(examples: Sequence[T], label: Callable[[T], str], limit: int, seed: int) -> list[T]:
    """At most `limit` examples (0 is all), from each label in turn. A higher limit only adds to them."""
    by_label = defaultdict(list)
    for example in examples:
        by_label[label(example)].append(example)
    for name, members in by_label.items():
        random.Random(f"{seed}/{name}").shuffle(members)
    return interleave(by_label.values())[: limit or None]
