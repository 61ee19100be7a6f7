"""Finds the files that `data.source` or `data.tools` names, and opens them."""

import contextlib
import gzip
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from etils import epath

from hlt.errors import UserError
from hlt.runtime.files import walk

LOG_KINDS = ".json, .jsonl, .ndjson, .parquet, .eval or .traj"

_HUB_FILE = re.compile(r"hf://datasets/(?P<repo_id>[^/]+/[^/@]+)(?:@(?P<revision>[^/]+))?/(?P<filename>.+)")
_LOG_NAME = re.compile(r"\.(?:json|jsonl|ndjson|parquet|eval|traj)(?:\.[\d-]+)?(?:\.gz)?$", re.I)
_OWN_FILES = re.compile(
    r"(?:config|metrics|build)\.json|(?:items|cases|findings|predictions|scores|episodes|sft|dpo|train|written)\.jsonl"
)
_MOST_NAMED = 20
_GZIP = b"\x1f\x8b"


def locate(name: str, key: str) -> epath.Path:
    """The file or folder that the config's `key` names. A file on the hub is downloaded."""
    if name.startswith("hf://"):
        return _download(name, key)
    try:
        path = epath.Path(name).expanduser()
        exists = bool(name) and path.exists()
    except (OSError, ImportError, RuntimeError, ValueError) as error:
        raise UserError(f"{key} is {name!r}, which cannot be opened: {error}.") from None
    if not exists:
        raise UserError(f"{key} is {name!r}, and there is no such file or folder. Check the path.")
    if Path(path).is_fifo() or Path(path).is_char_device():
        raise UserError(f"{key} is {name!r}, a stream, which can be read only once. Save it to a file.")
    return path


def logs_under(folder: epath.Path) -> tuple[list[epath.Path], list[epath.Path]]:
    """The logs at any depth, by name, and the other files. What hlt wrote is no log: it holds planted turns."""
    found: list[epath.Path] = []
    others: list[epath.Path] = []
    is_workdir = _is_workdir(folder)  # A user's logs may lie beside a run's files.
    for parent, folders, names in walk(folder, _refuse):
        passed = [name for name in folders if _is_passed(parent / name)]
        folders[:] = [name for name in folders if name not in passed]
        others += [parent / name for name in passed]
        for name in names:
            is_passed = name.startswith(".") or (is_workdir and _OWN_FILES.fullmatch(name))
            (found if _LOG_NAME.search(name) and not is_passed else others).append(parent / name)
    if not found:
        raise UserError(
            f"The folder {folder} holds no {LOG_KINDS} file, plain or gzipped, but for what hlt wrote."
        )
    return sorted(found, key=str), others


def some_of(paths: list[epath.Path]) -> str:
    """Names files in a message of bounded length."""
    named = ", ".join(sorted(map(str, paths))[:_MOST_NAMED])
    return named if len(paths) <= _MOST_NAMED else f"{named} and {len(paths) - _MOST_NAMED} more"


@contextlib.contextmanager
def open_bytes(path: epath.Path) -> Iterator[Any]:
    """The file's content, which may be gzipped."""
    try:
        file: Any = path.open("rb")
    except OSError as error:
        _refuse(error)
    with file:
        yield gzip.GzipFile(fileobj=file) if head(file).startswith(_GZIP) else file


def head(file: Any) -> bytes:
    """The first four bytes, which tell what kind of file it is."""
    first = file.read(4)
    file.seek(0)
    return first


def _is_passed(folder: epath.Path) -> bool:
    return folder.name.startswith(".") or Path(folder).is_symlink() or _is_workdir(folder)


def _is_workdir(folder: epath.Path) -> bool:
    config = folder / "config.json"
    return config.exists() and not config.is_dir() and b'"format_version"' in config.read_bytes()


def _refuse(error: OSError) -> None:
    raise UserError(f"{error.filename} cannot be read: {error.strerror}.") from None


def _download(name: str, key: str) -> epath.Path:
    if not (parts := _HUB_FILE.fullmatch(name)):
        raise UserError(f"{key} is {name!r}. Name one file, as hf://datasets/OWNER/NAME/FILE.")
    import huggingface_hub

    try:
        wanted: dict[str, Any] = parts.groupdict()
        return epath.Path(huggingface_hub.hf_hub_download(repo_type="dataset", **wanted))
    except Exception as error:  # the hub's errors come from several HTTP libraries and share no base class
        raise UserError(
            f"The Hugging Face hub did not give {name} ({type(error).__name__}). "
            "Check the name, your connection and, for a gated data set, HF_TOKEN."
        ) from None
