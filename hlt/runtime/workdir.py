"""A run's folder: locked while the run lasts, and tied to the config that filled it."""

import contextlib
import importlib.metadata
import platform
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

_STAMPS = ("format_version", "versions", "inputs", "changed")
_ANSWERS = ("predictions.jsonl", "episodes.jsonl")
_SUMMARIES = {"metrics.json", "scores.jsonl", "cases.jsonl", "report.html"}
_ITEM_FILES = {"items.jsonl", "build.json"}
_OUTPUTS = (
    "metrics.json",
    "report.html",
    "items.jsonl",
    "predictions.jsonl",
    "train.jsonl",
    "checkpoints",
    "hf",
)


def resolve(location: str) -> epath.Path:
    return epath.Path(location if "://" in location else Path(location).expanduser().resolve())


@contextlib.contextmanager
def opened(
    location: str,
    config: dict[str, Any],
    free_keys: Collection[str],
    inputs: dict[str, Fingerprint] | None = None,
    changed: Collection[str] = (),
) -> Iterator[epath.Path]:
    """Claims a workdir for `config`, and for the content of the `inputs` that its keys name.

    Only `free_keys`, and keys under them, may differ from an earlier run's.
    """
    workdir = resolve(location)
    with contextlib.ExitStack() as stack:
        with hosts.first_goes_first():
            if hosts.is_first():
                stack.enter_context(_locked(workdir) if files.is_local(workdir) else _marked(workdir))
                _check_ours(workdir)
                stored = binding_settings(workdir)
                fixed = {key: value for key, value in stored.items() if not _is_under(key, free_keys)}
                _check_settings(workdir, fixed, flatten(config))
                recorded = {key: parts for key, parts in read_inputs(workdir).items() if key in fixed}
                _check_inputs(workdir, fixed, recorded, inputs or {})
                stamps = {"format_version": FORMAT_VERSION, "versions": _versions(), "changed": list(changed)}
                files.write_json(
                    workdir / "config.json", stamps | config | {"inputs": recorded | (inputs or {})}
                )
        yield workdir


def read_inputs(workdir: epath.Path) -> dict[str, Fingerprint]:
    """The fingerprints of a run's inputs, by config key. Version 0.1.0 recorded none."""
    path = workdir / "config.json"
    return files.read_json(path).get("inputs", {}) if path.exists() else {}


def read_config(workdir: epath.Path) -> dict[str, Any]:
    stored = files.read_json(workdir / "config.json")
    if not isinstance(stored, dict) or "format_version" not in stored:
        raise UserError(f"{workdir} holds a config.json that hlt did not write. Choose another folder.")
    if stored["format_version"] > FORMAT_VERSION:
        raise UserError(f"{workdir} has format version {stored['format_version']}. Upgrade hlt to open it.")
    return {key: value for key, value in stored.items() if key not in _STAMPS}


def binding_settings(workdir: epath.Path) -> dict[str, Any]:
    """The settings, by dotted key, that shaped what a workdir holds, and so bind any later run in it."""
    if not (workdir / "config.json").exists():
        return {}
    stored = flatten(read_config(workdir))
    made = {path.name for path in workdir.iterdir() if not _is_empty(path)} - {
        "config.json",
        ".lock",
        COMPILED,
    }
    if any((workdir / name).exists() and name not in made for name in _ANSWERS):
        made -= _SUMMARIES  # They sum up nothing but errors.
    if made <= _ITEM_FILES:  # The earlier run stopped early, as on a mistyped model, which may now be mended.
        return {key: value for key, value in stored.items() if made and (key == "job" or shapes_items(key))}
    return stored


def shapes_items(key: str) -> bool:
    """Whether a setting decides what the items are, as opposed to which of them a job uses."""
    return _is_under(key, ("seed", "data", "bench")) and key not in ("data.split", "data.limit")


def is_same(stored: Any, value: Any) -> bool:
    """JSON stores a tuple as a list."""
    return stored == value or (isinstance(value, tuple) and stored == list(value))


def flatten(config: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested sections as dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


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
        yield


@contextlib.contextmanager
def _marked(workdir: epath.Path) -> Iterator[None]:
    """A bucket has no locks. A marker can only warn, because a run that is killed leaves its own behind."""
    marker = workdir / ".lock"
    if marker.exists():
        console.warn(
            f"{workdir} may be in use by a run {marker.read_text():.100}. A bucket has no lock, so make sure "
            "that it has ended: two runs would overwrite each other."
        )
    marker.write_text(f"that began on {platform.node()} at {time.strftime('%Y-%m-%d %H:%M %Z')}")
    try:
        yield
    finally:
        marker.unlink(missing_ok=True)


def _check_ours(workdir: epath.Path) -> None:
    present = {path.name for path in workdir.iterdir()}
    if "config.json" not in present and (clash := sorted(present.intersection(_OUTPUTS))):
        raise UserError(f"{workdir} holds {clash[0]} but is no workdir of hlt. Choose another --workdir.")


def _check_settings(workdir: epath.Path, fixed: dict[str, Any], settings: dict[str, Any]) -> None:
    for key, value in settings.items():
        if is_same(fixed.get(key, value), value):
            continue
        if not key.endswith("endpoint") or _server(fixed[key]) != _server(value):
            raise UserError(
                f"{workdir} was made with {key}={fixed[key]!r}, not {value!r}. "
                "Use that value to resume, or choose another --workdir."
            )
        console.warn(
            f"{workdir} was begun at {fixed[key]}. It goes on at {value}, as if that is the same model."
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


def _is_under(key: str, names: Collection[str]) -> bool:
    return any(key == name or key.startswith(f"{name}.") for name in names)


def _is_empty(path: epath.Path) -> bool:
    """A file of answers that are all errors holds nothing to keep either."""
    if path.name in _ANSWERS:
        return all(isinstance(record, dict) and record.get("error") for record in files.read_records(path))
    return all(map(_is_empty, path.iterdir())) if path.is_dir() else not path.stat().length


def _versions() -> dict[str, str]:
    libraries = ("jax", "flax", "optax", "orbax-checkpoint", "grain", "transformers")
    ours = {"hlt": hlt.__version__, "python": platform.python_version()}
    return ours | {name: importlib.metadata.version(name) for name in libraries}
