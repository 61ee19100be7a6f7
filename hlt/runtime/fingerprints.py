"""Digests of the content of a run's inputs, by which a later run knows that one of them has changed."""

import contextlib
import hashlib
import json
from collections.abc import Iterable
from typing import Any

from etils import epath

from hlt.runtime.files import walk

Fingerprint = dict[str, str]  # a digest for each part of an input, by name; empty if the input is not there

_MODEL_FILES = (".safetensors", ".json", ".jinja", ".model", ".txt")
_WHOLE_UP_TO = 1 << 24  # Of a larger file of weights, only some blocks are read.
_BLOCK, _BLOCKS = 1 << 12, 256


def of_files(paths: Iterable[epath.Path]) -> Fingerprint:
    """All that the files hold, in their order, as one part."""
    return _as_one("its content", [_digest(path) for path in paths])


def of_model(folder: epath.Path) -> Fingerprint:
    """Each file of a Hugging Face folder, or each checkpoint of a training workdir."""
    if not (folder / "checkpoints").is_dir():
        paths = folder.iterdir() if folder.is_dir() else ()
        return {p.name: _sampled_digest(p) for p in paths if p.name.endswith(_MODEL_FILES) and p.exists()}
    parts: Fingerprint = {}
    for step in (folder / "checkpoints").iterdir():
        if step.name.isdigit():
            paths = (parent / name for parent, _, names in walk(step) for name in names)
            parts |= _as_one(f"step {step.name}", sorted(map(_sampled_digest, paths)))
    return parts


def changed_parts(before: Fingerprint, now: Fingerprint) -> list[str]:
    """An input that was never recorded, or that is gone, is not known to have changed."""
    if not (before and now):
        return []
    return sorted(part for part in before | now if before.get(part) != now.get(part))


def _as_one(name: str, digests: list[str]) -> Fingerprint:
    return {name: hashlib.sha256(" ".join(digests).encode()).hexdigest()[:16]} if digests else {}


def _digest(path: epath.Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _sampled_digest(path: epath.Path) -> str:
    """Training changes a tensor throughout, so the start of each one and some evenly spaced blocks will do."""
    size = path.stat().length
    if size <= _WHOLE_UP_TO or path.suffix == ".json":
        return _digest(path)
    digest = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        starts = _tensor_starts(file) if path.suffix == ".safetensors" else []
        for start in sorted({*starts, *range(0, size, size // _BLOCKS), size - _BLOCK}):
            file.seek(start)
            digest.update(file.read(_BLOCK))
    return digest.hexdigest()[:16]


def _tensor_starts(file: Any) -> list[int]:
    """A safetensors file begins with the length of a JSON header, which places each tensor after itself."""
    length = int.from_bytes(file.read(8), "little")
    with contextlib.suppress(ValueError):  # Loading the model will say that the file is damaged.
        header = json.loads(file.read(min(length, _WHOLE_UP_TO)))
        return [
            8 + length + entry["data_offsets"][0] for name, entry in header.items() if name != "__metadata__"
        ]
    return []
