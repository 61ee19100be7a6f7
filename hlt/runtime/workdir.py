"""A run's folder: hlt's own, locked while the run lasts, and tied to the config that filled it."""

import contextlib
import importlib.metadata
import platform
import re
import shutil
import threading
import time
import urllib.parse
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import filelock
from etils import epath

import hlt
from hlt import console
from hlt.errors import UserError
from hlt.runtime import files, hosts
from hlt.runtime.fingerprints import Fingerprint, changed_parts

FORMAT_VERSION = 1
COMPILED = "compiled"  # the folder in which several hosts share compiled programs
HEARTBEAT_SECONDS = 5.0  # between the signs of life that a run leaves in a bucket

_STAMPS = ("format_version", "versions", "inputs", "changed", "migrated")
_ANSWERS = ("predictions.jsonl", "episodes.jsonl")
_SUMMARIES = {"metrics.json", "scores.jsonl", "cases.jsonl", "findings.jsonl", "report.html"}
_TRAINING_LOGS = {"train.jsonl", "tensorboard"}
_ITEM_FILES = {"items.jsonl", "build.json"}
_NEVER_OURS = (".log", ".out", ".err", ".txt", ".md", ".sh", ".py")  # A new workdir may hold such files.
# Each library has an error of its own for a full disk, but all quote the system's words.
_FULL_DISK = re.compile("No space left on device|Disk quota exceeded|File too large|disk is full")

_in_use: set[epath.Path] = set()  # A job may prepare folders inside its own for the jobs that it runs.


def resolve(location: str) -> epath.Path:
    return epath.Path(location if "://" in location else Path(location).expanduser().resolve())


@contextlib.contextmanager
def opened(
    workdir: epath.Path,
    config: dict[str, Any],
    free_keys: Collection[str],
    inputs: dict[str, Fingerprint],
    **stamps: Any,
) -> Iterator[None]:
    """Claims a workdir for `config`, and for the content of the `inputs` that its keys name.

    Only `free_keys`, and keys under them, may differ from an earlier run's.
    """
    with contextlib.ExitStack() as stack:
        stack.enter_context(_explaining_a_full_disk(workdir))
        with hosts.first_goes_first():
            if hosts.is_first():
                _check_ours(workdir)
                stack.enter_context(_locked(workdir) if files.is_local(workdir) else _marked(workdir))
                fixed = {k: v for k, v in binding_settings(workdir).items() if not is_under(k, free_keys)}
                _check_settings(workdir, fixed, flatten(config))
                recorded = {
                    key: parts for key, parts in read_stamp(workdir, "inputs").items() if key in fixed
                }
                _check_inputs(workdir, fixed, recorded, inputs)
                stamps |= {"versions": _versions(), "inputs": recorded | inputs}
                files.write_json(
                    workdir / "config.json", {"format_version": FORMAT_VERSION} | config | stamps
                )
        _in_use.add(workdir)
        stack.callback(_in_use.remove, workdir)
        yield


def read_stamp(workdir: epath.Path, name: str) -> dict[str, Any]:
    """What config.json records beside the settings, such as the fingerprints under `inputs`."""
    return _read(workdir).get(name, {}) if (workdir / "config.json").exists() else {}


def read_config(workdir: epath.Path) -> dict[str, Any]:
    return {key: value for key, value in _read(workdir).items() if key not in _STAMPS}


def binding_settings(workdir: epath.Path) -> dict[str, Any]:
    """The settings, by dotted key, that shaped what a workdir holds, and so bind any later run in it."""
    if not (workdir / "config.json").exists():
        return {}
    stored = flatten(read_config(workdir))
    made = _contents(workdir) - {"config.json", COMPILED}
    if any((workdir / name).exists() and _holds_only_errors(workdir / name) for name in _ANSWERS):
        made -= {*_ANSWERS, *_SUMMARIES}
    if "checkpoints" not in made:
        made -= _TRAINING_LOGS
    if not made:
        return {}
    # The earlier run stopped early, as on a mistyped model, which may now be mended. `bench` stores only its choice.
    if made <= _ITEM_FILES and stored.get("job") != "bench":
        return {key: value for key, value in stored.items() if key == "job" or shapes_items(key)}
    return stored


def shapes_items(key: str) -> bool:
    """Whether a setting decides what the items are, as opposed to which of them a job uses."""
    return is_under(key, ("seed", "data", "bench")) and key not in ("data.split", "data.limit")


def flatten(config: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested sections as dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


def _read(workdir: epath.Path) -> dict[str, Any]:
    stored = files.read_json(workdir / "config.json")
    if not isinstance(stored, dict) or "format_version" not in stored:
        raise UserError(f"{workdir} holds a config.json that hlt did not write. Choose another folder.")
    if stored["format_version"] > FORMAT_VERSION:
        raise UserError(f"{workdir} has format version {stored['format_version']}. Upgrade hlt to open it.")
    return stored


def _check_ours(workdir: epath.Path) -> None:
    """A run starts only where there is nothing that it could write over."""
    if (workdir / "config.json").exists():
        _read(workdir)
    elif workdir.exists() and not _in_use.intersection(workdir.parents) and (found := _contents(workdir)):
        raise UserError(
            f"{workdir} holds {min(found)} but is no workdir of hlt. Give a new or empty folder as --workdir."
        )


def _contents(workdir: epath.Path) -> set[str]:
    """The names that a job could have written, and that hold something."""
    paths = (path for path in workdir.iterdir() if not path.name.startswith("."))
    return {path.name for path in paths if not (path.name.endswith(_NEVER_OURS) or _is_empty(path))}


def _is_empty(path: epath.Path) -> bool:
    return all(map(_is_empty, path.iterdir())) if path.is_dir() else not path.stat().length


def _holds_only_errors(answers: epath.Path) -> bool:
    return all(isinstance(record, dict) and record.get("error") for record in files.read_records(answers))


@contextlib.contextmanager
def _locked(workdir: epath.Path) -> Iterator[None]:
    workdir.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(str(workdir / ".lock"), timeout=0).acquire()
    except filelock.Timeout:
        raise UserError(
            f"Another run is using {workdir}. Wait for it, or choose another --workdir."
        ) from None
    with lock:
        _remove_partial_files(workdir)  # A run that is killed cannot remove its own.
        try:
            yield
        finally:
            _remove_partial_files(workdir)


def _remove_partial_files(workdir: epath.Path) -> None:
    for pattern in (f"*{files.PARTIAL}", "checkpoints/*.orbax-checkpoint-tmp*"):
        for path in Path(workdir).glob(pattern):
            shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink()


@contextlib.contextmanager
def _marked(workdir: epath.Path) -> Iterator[None]:
    """A bucket has no locks. A live run keeps rewriting its marker, and a killed one leaves it as it was."""
    marker, ended = workdir / ".lock", threading.Event()

    def read() -> str:
        return marker.read_text() if marker.exists() else ""

    def beat() -> None:
        marker.write_text(f"on {platform.node()}, alive at {time.time():.2f}")

    def keep_beating() -> None:
        while not ended.wait(HEARTBEAT_SECONDS):
            with contextlib.suppress(OSError):  # The next beat may get through.
                beat()

    if found := read():
        console.log(f"Checking that the last run in {workdir} has ended.")
        time.sleep(3 * HEARTBEAT_SECONDS)
        if read() not in (found, ""):
            raise UserError(f"Another run is using {workdir}. Wait for it, or choose another --workdir.")
    beat()
    heart = threading.Thread(target=keep_beating, daemon=True)
    heart.start()
    try:
        yield
    finally:
        ended.set()
        heart.join()
        marker.unlink(missing_ok=True)


@contextlib.contextmanager
def _explaining_a_full_disk(workdir: epath.Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, UserError) or not (cause := _FULL_DISK.search(str(error))):
            raise
        raise UserError(
            f"The run in {workdir} could not write: {cause[0]}. What it finished is intact. "
            "Make room there and in the temporary folder, and run the same command again."
        ) from None


def _check_settings(workdir: epath.Path, fixed: dict[str, Any], settings: dict[str, Any]) -> None:
    differences = []
    for key, value in settings.items():
        stored = fixed.get(key, value)
        if stored == value or (isinstance(value, tuple) and stored == list(value)):  # JSON has no tuples.
            continue
        if not (key.endswith("endpoint") and _server(stored) == _server(value)):
            differences.append(f"{key}={stored!r}, not {value!r}")
    if differences:
        raise UserError(
            f"{workdir} was made with {'; '.join(differences[:8])}. "
            "Use the stored values to resume, or choose another --workdir."
        )


def _server(url: str) -> tuple[str | None, str]:
    """A server that is started again may get another port."""
    parts = urllib.parse.urlsplit(url)
    return parts.hostname, parts.path.rstrip("/")


def _check_inputs(
    workdir: epath.Path, fixed: dict[str, Any], recorded: dict[str, Fingerprint], now: dict[str, Fingerprint]
) -> None:
    for key, before in recorded.items():
        if parts := changed_parts(before, now.get(key, {})):
            raise UserError(
                f"{key}={fixed[key]} has changed ({', '.join(parts):.200}) since {workdir} was made from it, so "
                "the results there are out of date. Choose another --workdir, or restore what was there."
            )


def is_under(key: str, names: Collection[str]) -> bool:
    return any(key == name or key.startswith(f"{name}.") for name in names)


def _versions() -> dict[str, str]:
    libraries = ("jax", "flax", "optax", "orbax-checkpoint", "grain", "transformers")
    ours = {"hlt": hlt.__version__, "python": platform.python_version()}
    return ours | {name: importlib.metadata.version(name) for name in libraries}
