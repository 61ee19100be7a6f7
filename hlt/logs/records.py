"""Streams the records of a file with their places, and goes on after a broken one.

A file is Parquet, Inspect's archive, or JSON text: one value a line, indented values one after another, an array,
or an object around an array. Memory holds one record at a time.

The scanner is ours, around the standard decoder, because ijson has no line numbers and gives up the rest of the file
at a broken record, at the NaN that Python writes, or at an integer of over 64 bits.
"""

import dataclasses
import datetime
import io
import itertools
import json
import re
import sys
import zlib
from collections.abc import Iterator
from typing import Any, TextIO

from etils import epath

from hlt.logs.files import head, open_bytes
from hlt.logs.layouts import HOLDS_TURNS, defined, find, is_turn

MOST_CHARACTERS = 16_000_000
MOST_LEVELS = 64
TOO_DEEP = f"it is nested more than {MOST_LEVELS} levels deep"

_CHUNK = 1 << 16
_LONGEST_TOKEN = 16  # an error this near the end of the buffer may be a token that the buffer cuts
_LISTED_UNDER = ("data", "records", "logs", "conversations")  # Layouts add their own.
_THE_END = "; nothing after it is read"
_SPACE = re.compile(r"\s*")
_DECODER = json.JSONDecoder(parse_constant=lambda _: None)  # pandas writes a missing value as NaN


@dataclasses.dataclass(frozen=True)
class Record:
    where: str  # Such as "line 3", or "line 1, record 3" in an array, whose values may share a line.
    value: Any = None
    fault: str = ""  # Why there is no value.
    member: str = ""  # Its key, for a value that stands beside the array of records.


@dataclasses.dataclass(frozen=True)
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
        yield Record(last.where, fault=f"the file is cut off or damaged ({error}){_THE_END}")


def _rows(file: Any) -> Iterator[Record]:
    from pyarrow import parquet

    batches = parquet.ParquetFile(file, buffer_size=_CHUNK, pre_buffer=False).iter_batches(batch_size=32)
    rows = (row for batch in batches for row in batch.to_pylist(maps_as_pydicts="lossy"))
    for number, row in enumerate(rows, 1):
        record = _record(_Scanner(io.StringIO(json.dumps(row, default=_as_text))))
        yield dataclasses.replace(record, where=f"row {number}", fault=record.fault.partition("; ")[0])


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
    """Turns that follow one another, each a record of its own, make up one conversation."""
    # Bytes that are not UTF-8 come through as lone surrogates, so that they spoil only their own record.
    text = io.TextIOWrapper(file, json.detect_encoding(head(file)), errors="surrogateescape")
    for is_one, records in itertools.groupby(_scan(_Scanner(text)), _conversation_key):
        if is_one:
            turns = list(records)
            yield Record(turns[0].where, [turn.value for turn in turns])
        else:
            yield from records


def _conversation_key(record: Record) -> tuple[Any] | None:
    if record.member or not is_turn(record.value):
        return None
    return (find(record.value, "session_id", "conversation_id", "thread_id"),)


def _scan(scanner: "_Scanner") -> Iterator[Record]:
    while scanner.peek() == "{" and (key := _key_of_records(scanner)) and not _has_own_turns(scanner, key):
        yield from _members(scanner, key)
    while first := scanner.peek():
        if first == "[" and _lists_records(scanner):
            yield from _elements(scanner)
        else:
            yield _record(scanner)
        scanner.take(",")


def check_depth(value: Any) -> None:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MOST_LEVELS):
        level = [
            inner
            for outer in level
            for inner in (outer.values() if type(outer) is dict else outer)
            if type(inner) is dict or type(inner) is list
        ]
        if not level:
            return
    raise ValueError(TOO_DEEP)


class _Scanner:
    """A window on the text. What lies before `start`, the beginning of the current record, is let go."""

    def __init__(self, file: TextIO) -> None:
        self._file, self._text = file, ""
        self._start = self._at = 0
        self.line, self.column = 1, 0  # of `start`

    def mark(self) -> None:
        """Begins a record here."""
        newline = self._text.rfind("\n", self._start, self._at)
        self.column = self.column + self._at - self._start if newline < 0 else self._at - newline - 1
        self.line += self._text.count("\n", self._start, self._at)
        self._start = self._at

    def rewind(self) -> None:
        self._at = self._start

    def peek(self, marking: bool = True) -> str:
        """The next character that is not a space, or nothing at the end of the file."""
        while True:
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if marking:
                self.mark()
            if self._at < len(self._text) or not self._extend():
                return self._text[self._at : self._at + 1]

    def take(self, character: str, marking: bool = True) -> bool:
        found = self.peek(marking) == character
        self._at += found
        return found

    def value(self) -> Any:
        """Decodes the next value. ValueError says why it cannot."""
        self.peek(marking=False)
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
                if isinstance(value, int | float) and self._is_cut(end) and self._extend():
                    continue
                break
            except RecursionError:
                raise ValueError(TOO_DEEP) from None
            except json.JSONDecodeError as error:
                if not ((error.msg.startswith("Unterminated") or self._is_cut(error.pos)) and self._extend()):
                    raise ValueError(f"it is not valid JSON ({self._explain(error)})") from None
        self._check_size(end)
        try:
            self._text[self._at : end].encode()
        except UnicodeError:
            raise ValueError("it holds bytes that are not UTF-8") from None
        self._at = end
        return value

    def skip(self) -> bool:
        """Moves to the next line on which a value opens no further right than this record, if there is one."""
        opening = re.compile(rf"\n[ \t]{{0,{self.column}}}[{{\[]")
        overlap = min(self.column, _CHUNK) + 2
        self.rewind()
        while not (found := opening.search(self._text, self._at)):
            self._at = max(self._at, len(self._text) - overlap)
            self.mark()
            if not self._extend():
                self._at = len(self._text)
                return False
        self._at = found.end() - 1
        self.mark()
        return True

    def _is_cut(self, position: int) -> bool:
        return position > len(self._text) - _LONGEST_TOKEN

    def _check_size(self, end: int) -> None:
        if end - self._start > MOST_CHARACTERS:
            raise ValueError(f"it is longer than {MOST_CHARACTERS:,} characters")

    def _explain(self, error: json.JSONDecodeError) -> str:
        found = self._text[error.pos : error.pos + 20].partition("\n")[0]
        line = self.line + self._text.count("\n", self._start, error.pos)
        place = f"{found!r} on line {line}" if found else f"the end of line {line}"
        return f"{error.msg.removesuffix(' at').lower()} at {place}"

    def _extend(self) -> bool:
        """Reads on. The window doubles, so that a long record is decoded only a few times."""
        self._check_size(len(self._text) - _LONGEST_TOKEN)
        kept = self._text[self._start :]
        more = self._file.read(max(_CHUNK, min(len(kept), MOST_CHARACTERS - len(kept) + _CHUNK)))
        if more:
            self._text, self._at, self._start = kept + more, self._at - self._start, 0
        return bool(more)


def _record(scanner: _Scanner) -> Record:
    line = f"line {scanner.line}"
    try:
        value = scanner.value()
    except ValueError as error:
        rest = f"; reading goes on at line {scanner.line}" if scanner.skip() else _THE_END
        return Record(line, fault=f"{error}{rest}")
    try:
        check_depth(value)
    except ValueError as error:
        return Record(line, fault=str(error))
    return Record(line, value)


def _elements(scanner: _Scanner) -> Iterator[Record]:
    scanner.take("[")
    fault, index = "", 0
    while not scanner.take("]"):
        if not scanner.peek():
            if not fault:
                yield Record(f"line {scanner.line}", fault="the file ends before its array is closed")
            return
        record = _record(scanner)
        fault, index = record.fault, index + 1
        yield dataclasses.replace(record, where=f"{record.where}, record {index}")
        scanner.take(",")


def _members(scanner: _Scanner, listing: str) -> Iterator[Record]:
    scanner.take("{")
    while scanner.peek() == '"':
        key = _record(scanner).value
        scanner.take(":")
        if scanner.peek() == "[" and key == listing:
            yield from _elements(scanner)
        else:
            yield dataclasses.replace(_record(scanner), member=str(key))
        scanner.take(",")
    scanner.take("}")


def _key_of_records(scanner: _Scanner) -> str:
    """Looks ahead through an object for an array of records. Returns its key, or nothing."""
    listings = [*_LISTED_UNDER, *itertools.chain(*defined("LISTED_UNDER"))]
    try:
        more = scanner.take("{")
        while more:
            key = scanner.value()
            scanner.take(":", marking=False)
            if key in listings and scanner.take("[", marking=False):
                return key if scanner.peek(marking=False) == "{" and _is_record(scanner) else ""
            scanner.value()
            more = scanner.take(",", marking=False)
    except ValueError:
        pass  # it is reported when the object is read
    finally:
        scanner.rewind()
    return ""


def _has_own_turns(scanner: _Scanner, listing: str) -> bool:
    """A record may have an array such as "logs" beside its turns."""
    try:
        return bool((scanner.value().keys() - {listing}) & HOLDS_TURNS)
    except ValueError:  # It is too long for a record, or one of the records in it is broken.
        return False
    finally:
        scanner.rewind()


def _lists_records(scanner: _Scanner) -> bool:
    """Looks ahead to tell an array of records from one of messages, and from a line such as "[INFO] ..."."""
    try:
        scanner.take("[")
        return scanner.peek(marking=False) in ("{", "[", "]", '"', "n") and _is_record(scanner)
    finally:
        scanner.rewind()


def _is_record(scanner: _Scanner) -> bool:
    """Whether the next value is anything but a turn. A broken one is reported when it is read."""
    try:
        return not is_turn(scanner.value())
    except ValueError:
        return True
