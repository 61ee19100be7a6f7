"""Finds BFCL's package, fetching the pinned wheel on first use, and reads its data and code in place."""

import functools
import hashlib
import importlib
import importlib.machinery
import importlib.util
import json
import os
import pathlib
import shutil
import subprocess
import sys
import tempfile
import types
import zipfile
from typing import Any

from hlt import console
from hlt.errors import UserError

MODEL_NAME = "hlt"  # BFCL's checkers want one
_PACKAGE = "bfcl_eval"


@functools.cache
def location() -> pathlib.Path:
    """The wheel, or the user's folder, that holds the package."""
    requirement, digest = map(str.strip, _pin().read_text().split("--hash=sha256:"))
    wheel_name = f"{_PACKAGE}-{requirement.partition('==')[2]}-py3-none-any.whl"
    if chosen := os.environ.get("HLT_BFCL"):
        path = pathlib.Path(chosen).expanduser().resolve()
        for folder in (path, path.parent, path / "berkeley-function-call-leaderboard"):
            if path.is_dir() and (folder / _PACKAGE / "data").is_dir():
                return folder
        wheel = path if path.is_file() else path / wheel_name
        if not wheel.is_file():
            raise UserError(f"HLT_BFCL={chosen} holds neither {wheel_name} nor a {_PACKAGE} folder.")
    else:
        cache = pathlib.Path(os.environ.get("XDG_CACHE_HOME") or pathlib.Path.home() / ".cache")
        wheel = cache / "hlt" / wheel_name
        if not wheel.exists():
            _fetch(requirement, wheel)
    if hashlib.sha256(wheel.read_bytes()).hexdigest() != digest:
        raise UserError(f"{wheel} is not the pinned {requirement}: its SHA-256 differs. Fetch it again.")
    return wheel


def read(name: str) -> list[dict[str, Any]]:
    """The records of a file in the package's data folder."""
    root = location()
    path = (root if root.is_dir() else zipfile.Path(root)) / _PACKAGE / "data" / name
    try:
        return [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read BFCL's {path}: {error}. Unset HLT_BFCL to use the pinned v4.") from None


def module(name: str) -> types.ModuleType:
    """One of BFCL's own modules, such as `constants.enums`."""
    _import_package()
    return importlib.import_module(f"{_PACKAGE}.{name}")


@functools.cache
def _import_package() -> None:
    spec = importlib.machinery.PathFinder.find_spec(_PACKAGE, [str(location())])
    assert spec is not None
    sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)
    # The real table of models imports every vendor's SDK. The checkers read this one flag from it.
    models = types.ModuleType(f"{_PACKAGE}.constants.model_config")
    vars(models)["MODEL_CONFIG_MAPPING"] = {MODEL_NAME: types.SimpleNamespace(underscore_to_dot=False)}
    sys.modules[models.__name__] = models


def _pin() -> pathlib.Path:
    package = pathlib.Path(__file__).parents[1]
    # An installed package holds third_party/; in a checkout it lies beside the package.
    root = package if (package / "third_party").is_dir() else package.parent
    return root / "third_party/bfcl/requirements.txt"


def _fetch(requirement: str, wheel: pathlib.Path) -> None:
    by_hand = f"Run `pip download --no-deps {requirement}` where that works, and set HLT_BFCL to the wheel."
    # Environments made by uv have no pip of their own.
    other_pip = None if importlib.util.find_spec("pip") else shutil.which("pip") or shutil.which("pip3")
    pip = [other_pip] if other_pip else [sys.executable, "-m", "pip"]
    console.log(f"Fetching {requirement} (2 MB) into {wheel.parent}")
    try:
        wheel.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=wheel.parent) as scratch:
            options = ["download", "--no-deps", "--only-binary=:all:", "--no-input", "--dest", scratch]
            # The pin holds a hash, so pip refuses any other file.
            done = subprocess.run([*pip, *options, "-r", str(_pin())], capture_output=True, text=True)
            if done.returncode:
                cause = " ".join(done.stderr.rpartition("ERROR: ")[2].split()).rstrip(".")
                raise UserError(f"pip could not fetch {requirement}: {cause}. {by_hand}")
            pathlib.Path(scratch, wheel.name).replace(wheel)
    except OSError as error:
        raise UserError(f"Cannot keep BFCL in {wheel.parent}: {error}. Set XDG_CACHE_HOME.") from None
