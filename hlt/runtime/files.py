"""JSON and JSONL files that a kill or a full disk leaves readable. Paths may be local or `gs://`."""

import contextlib
import json
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

import fsspec
from etils import epath

from hlt.errors import UserError
from hlt.runtime import hosts

Record = dict[str, Any]

PARTIAL = ".partial"  # ends the name of what is still being written
_SECONDS_BETWEEN_UPLOADS = 10

# Orbax and the other hosts write to a bucket too, so a remembered listing of it would soon be wrong.
fsspec.config.conf.setdefault("gs", {}).setdefault("use_listings_cache", False)


@contextlib.contextmanager
def replacing(path: epath.Path) -> Iterator[IO[bytes]]:
    """A file that appears at `path` whole or not at all."""
    if not is_local(path):  # An object appears only when its upload is complete.
        with tempfile.TemporaryFile() as staged:
            yield staged
            staged.seek(0)
            with path.open("wb") as file:
                shutil.copyfileobj(staged, file)
        return
    partial = path.with_name(path.name + PARTIAL)
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: epath.Path, value: Any) -> None:
    with replacing(path) as file:
        file.write(_encode(value, indent=2))


def read_json(path: epath.Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        raise UserError(f"{path} does not exist.") from None
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from None


def write_records(path: epath.Path, records: Iterable[Record]) -> None:
    """Of several hosts, only the first writes."""
    if hosts.is_first():
        with replacing(path) as file:
            for record in records:
                file.write(_encode(record))


def read_records(path: epath.Path) -> Iterator[Record]:
    """The records of a JSONL file, if it exists, less a last line that was cut off while being written."""
    if not path.exists():
        return
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                if line.strip():
                    yield json.loads(line)
            except ValueError as error:
                if line.endswith(b"\n"):
                    raise UserError(
                        f"{path}, line {number}, is not valid JSON: {error}. Mend or remove it."
                    ) from None


@contextlib.contextmanager
def appending(path: epath.Path) -> Iterator[Callable[[Record], None]]:
    """Yields a function that adds one record to a JSONL file. Of several hosts, only the first writes."""
    if not hosts.is_first():
        yield lambda record: None
    elif is_local(path):
        if path.exists() and not path.read_bytes().endswith(b"\n"):
            write_records(path, list(read_records(path)))
        with path.open("ab") as file:

            def append(record: Record) -> None:
                file.write(_encode(record))
                file.flush()

            yield append
    else:
        yield from _rewriting(path)


def is_local(path: epath.Path) -> bool:
    return "://" not in str(path)


def walk(
    folder: epath.Path, on_error: Callable[[OSError], Any] | None = None
) -> Iterator[tuple[epath.Path, list[str], list[str]]]:
    """`folder.walk()`, which by itself drops the `gs://` from the folders that it finds."""
    scheme, separator, _ = str(folder).rpartition("://")
    for parent, folders, names in folder.walk(on_error=on_error):
        yield epath.Path(f"{scheme}{separator}{parent}"), folders, [name for name in names if name]


def _rewriting(path: epath.Path) -> Iterator[Callable[[Record], None]]:
    """An object store cannot append, and limits how often one object is written."""
    records, written = list(read_records(path)), time.monotonic()

    def append(record: Record) -> None:
        nonlocal written
        records.append(record)
        if time.monotonic() - written > _SECONDS_BETWEEN_UPLOADS:
            write_records(path, records)
            written = time.monotonic()

    try:
        yield append
    finally:
        write_records(path, records)


def _encode(value: Any, indent: int | None = None) -> bytes:
    # A lone surrogate from a log has no UTF-8 form; its backslash escape is valid JSON.
    return (json.dumps(value, ensure_ascii=False, indent=indent) + "\n").encode(errors="backslashreplace")
