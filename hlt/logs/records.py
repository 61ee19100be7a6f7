"""Yields the records of a file with their places, and goes on after a broken one.

A file is Parquet, Inspect's archive, or JSON text: one value a line, indented values one after another, an array,
or an object around an array. The standard decoder reads them, because ijson has no line numbers and gives up the
rest of a file at a broken record, at the NaN that Python writes, or at an integer of over 64 bits.
"""

import contextlib
import dataclasses
import datetime
import io
import itertools
import json
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

from etils import epath

from hlt.logs.files import head, open_bytes
from hlt.logs.layouts import HOLDS_TURNS, Json, find, is_turn

MOST_CHARACTERS = 16_000_000
MOST_LEVELS = 64
TOO_DEEP = f"it is nested more than {MOST_LEVELS} levels deep"

# Where one big object may list the records.
_LISTS: tuple[str, ...] = ("data", "records", "logs", "conversations")
_LISTS += ("samples", "runs", "traces", "observations", "simulations")
_GAP = re.compile(r"[\s,]*")
_KEY = re.compile(r'\s*[{,]\s*"([^"]*)"\s*:\s*')
_ARRAY = re.compile(r'\[\s*(?=[{\[\]"]|null)')  # A line such as "[INFO] ..." is none.
_DECODER = json.JSONDecoder(parse_constant=lambda _: None)  # pandas writes a missing value as NaN


@dataclasses.dataclass(frozen=True)
class Record:
    where: str  # Such as "line 3", or "line 1, record 3" in an array, whose values may share a line.
    value: Any = None
    fault: str = ""  # Why there is no value.
    around: Json | None = None  # The object that lists it.


@dataclasses.dataclass(frozen=True, order=True)
class Place:
    file: str
    number: int  # Counts the file's records from 1.
    where: str

    def __str__(self) -> str:
        return f"{self.file}, {self.where}"


def read_records(path: epath.Path) -> Iterator[Record]:
    last = Record("line 1")
    try:
        with open_bytes(path) as file:
            for last in {b"PAR1": _rows, b"PK\x03\x04": _samples}.get(head(file), _values)(file):
                yield last
    except (EOFError, OSError, ValueError, zlib.error) as error:
        yield Record(last.where, fault=f"the file is cut off or damaged ({error}); nothing after it is read")


def check_depth(value: Any) -> None:
    level = [value]
    for _ in range(MOST_LEVELS + 1):
        nests = [v.values() if type(v) is dict else v for v in level if type(v) in (dict, list)]
        if not nests:
            return
        level = list(itertools.chain.from_iterable(nests))
    raise ValueError(TOO_DEEP)


def _rows(file: Any) -> Iterator[Record]:
    from pyarrow import parquet

    batches = parquet.ParquetFile(file, buffer_size=1 << 16, pre_buffer=False).iter_batches(batch_size=32)
    rows = (row for batch in batches for row in batch.to_pylist(maps_as_pydicts="lossy"))
    for number, row in enumerate(rows, 1):
        for record in _scan(json.dumps(row, default=_as_text), number):
            yield dataclasses.replace(record, where=f"row {number}")


def _as_text(value: Any) -> str:
    """Arrow turns the dates that it finds in JSON into times at midnight."""
    if isinstance(value, datetime.datetime):
        return value.isoformat().removesuffix("T00:00:00")
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _samples(file: Any) -> Iterator[Record]:
    """Inspect's .eval file is a zip archive, compressed with Zstandard, that has a JSON file for each sample."""
    if sys.version_info < (3, 14):
        from backports.zstd import zipfile
    else:
        import zipfile

    try:
        archive = zipfile.ZipFile(file)
        for name in dict.fromkeys(archive.namelist()):
            if name.startswith("samples/"):
                yield from (dataclasses.replace(record, where=name) for record in _values(archive.open(name)))
    except Exception as error:  # Each kind of compression has errors of its own.
        raise ValueError(error) from None


def _values(file: Any) -> Iterator[Record]:
    """Memory holds the text of one outermost value at a time."""
    # Bytes that are not UTF-8 come through as lone surrogates, so that they spoil only their own record.
    lines = io.TextIOWrapper(file, json.detect_encoding(head(file)), errors="surrogateescape")
    held, first, goes_on = io.StringIO(), 1, True
    for number, line in enumerate(lines, 1):
        if line.startswith(("{", "[")) and not goes_on:
            yield from _scan(held.getvalue(), first)
            held, first = io.StringIO(), number
        held.write(line)
        if not line.isspace():
            goes_on = line.rstrip().endswith((",", ":", "[", "{"))
    yield from _scan(held.getvalue(), first)


def _scan(text: str, line: int) -> Iterator[Record]:
    """The values in text that begins on `line`. An array of records is decoded one record at a time."""
    start = end = 0
    index: int | None = None  # Of the last record, while in such an array.
    around: Json | None = None  # The fields before the array, if it is in a broken object.
    while (at := _GAP.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line, start = line + text.count("\n", start, at), at
        if index is None and _lists_records(text, at):
            index, end = 0, at + 1
            continue
        if index is not None and text[at] == "]":
            index, end = None, at + 1 if around is None else len(text)
            continue
        index = None if index is None else index + 1
        where = f"line {line}, record {index}" if index else f"line {line}"
        try:
            value, end = _DECODER.raw_decode(text, at)
        except (ValueError, RecursionError) as error:
            if index is None and (opened := _opened(text, at)):
                around, end = opened
                continue
            yield Record(where, fault=_explain(error))
            if (end := _next_record(text, at, bool(index))) == len(text):
                return
        else:
            yield from _listed(where, value) or [_checked(where, value, text[at:end], around)]
    if index is not None:
        yield Record(f"line {line}", fault="the file ends before its array is closed")


def _opened(text: str, at: int) -> tuple[Json, int] | None:
    """The first fields of a broken object that lists records, and where its array begins."""
    fields: Json = {}
    with contextlib.suppress(ValueError, RecursionError):
        while (key := _KEY.match(text, at)) and not fields.keys() & HOLDS_TURNS:
            if key[1] in _LISTS and _lists_records(text, key.end()):
                return fields, key.end()
            fields[key[1]], at = _DECODER.raw_decode(text, key.end())
    return None


def _lists_records(text: str, at: int) -> bool:
    """Tells an array of records from one of turns, which is a record itself."""
    if not (array := _ARRAY.match(text, at)):
        return False
    try:
        return not is_turn(_DECODER.raw_decode(text, array.end())[0])
    except (ValueError, RecursionError):  # It is reported when it is read.
        return True


def _listed(where: str, value: Any) -> Iterable[Record]:
    """The records that an object lists. A record may have an array such as "logs" beside its own turns."""
    for key in _LISTS:
        first = find(value, f"{key}.0")
        if isinstance(first, dict) and not is_turn(first) and not (value.keys() - {key}) & HOLDS_TURNS:
            return [_checked(f"{where}, record {n}", one, "", value) for n, one in enumerate(value[key], 1)]
    return []


def _checked(where: str, value: Any, text: str, around: Json | None = None) -> Record:
    try:
        check_depth(value)
        text = text or json.dumps(value, ensure_ascii=False)
        if len(text) > MOST_CHARACTERS:
            raise ValueError(f"it is longer than {MOST_CHARACTERS:,} characters")
        if not text.isascii() and re.search("[\udc80-\udcff]", text):
            raise ValueError("it holds bytes that are not UTF-8")
    except ValueError as error:
        return Record(where, fault=str(error))
    return Record(where, value, around=around)


def _explain(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"it is not valid JSON ({error.msg.removesuffix(' at').lower()} at column {error.colno})"
    return TOO_DEEP if isinstance(error, RecursionError) else f"it is not valid JSON ({error})"


def _next_record(text: str, broken: int, in_array: bool) -> int:
    """Where a value next opens a line, no further right than the broken one. An array may have no lines."""
    column = broken - text.rfind("\n", 0, broken) - 1
    if opening := re.compile(rf"\n[ \t]{{0,{column}}}(?=[{{\[])").search(text, broken):
        return opening.end()
    for comma in re.compile(r",\s*(?=\{)").finditer(text, broken) if in_array else ():
        with contextlib.suppress(ValueError, RecursionError):
            if _DECODER.raw_decode(text, comma.end())[0].keys() & HOLDS_TURNS - {"input"}:
                return comma.end()
    return len(text)
