"""Finds the files that a config names, so that a workdir can be tied to their content."""

import contextlib
import json
from pathlib import Path
from typing import Any

from etils import epath

from hlt.bench.job import ITEMS, stored_items
from hlt.errors import UserError
from hlt.runtime import files, fingerprints, workdir

_MODELS = ("model.source", "teacher.source")
_FILES = ("data.source", "data.tools", "bench.plugins", "bench.corrections", "model.guard")
_OWN_FILE = {"data.source": ITEMS, "model.guard": "guard.json"}  # All that counts of another workdir.
_NAMED_SOURCES = ("builtin", "bfcl", "exam")


def fingerprint_inputs(settings: dict[str, Any], own: epath.Path) -> dict[str, fingerprints.Fingerprint]:
    """By config key. An input that cannot be read is left out, and the job says what is wrong with it."""
    found = {}
    for key in (*_MODELS, *_FILES):
        value = settings.get(key)
        is_served = key == "model.source" and settings.get("model.endpoint")
        if not value or is_served or value in _NAMED_SOURCES or value.startswith("hf://"):
            continue
        with contextlib.suppress(OSError, ImportError, RuntimeError, ValueError, UserError):
            if key in _MODELS:
                found[key] = fingerprints.of_model(workdir.resolve(value))
            else:
                names = value.split(",") if key == "bench.plugins" else [value]
                paths = [path for name in names for path in _files(key, workdir.resolve(name.strip()), own)]
                found[key] = fingerprints.of_files(paths)
    return {key: fingerprint for key, fingerprint in found.items() if fingerprint}


def _files(key: str, path: epath.Path, own: epath.Path) -> list[epath.Path]:
    if not path.is_dir():  # A pipe could be read only once.
        return [path] if (Path(path).is_file() if files.is_local(path) else path.exists()) else []
    if key in _OWN_FILE and (path / _OWN_FILE[key]).exists():
        return [path / _OWN_FILE[key]]
    from hlt.logs.files import logs_under

    return [log for log in logs_under(path)[0] if own not in log.parents] if key == "data.source" else []


def check_items(source: str, own: epath.Path) -> None:
    """Refuses items that were cut short: the workdir's own or, if it has none yet, those of `data.source`."""
    if (own / ITEMS).exists():
        _check_whole(own / ITEMS)
    elif (
        (stored := stored_items(source)) and stored.name == ITEMS and stored.with_name("build.json").exists()
    ):
        _check_whole(stored)


def _check_whole(path: epath.Path) -> None:
    """The summary beside the items says how many there were."""
    count, last = 0, b"{}"
    with path.open("rb") as file:
        for line in filter(bytes.strip, file):
            count, last = count + 1, line
    try:
        json.loads(last)
    except ValueError:
        raise UserError(f"{path} ends in the middle of an item. Restore it, or build it again.") from None
    summary = path.with_name("build.json")
    if summary.exists() and count < (built := files.read_json(summary).get("items", 0)):
        raise UserError(
            f"{path} holds {count} of the {built} items that were built. Restore it, or build it again. "
            "To use fewer on purpose, move it to a folder of its own and give that as data.source."
        )
