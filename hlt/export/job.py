"""The `export` job: a checkpoint as a Hugging Face folder, with LoRA merged in."""

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
from etils import epath
from ml_collections import ConfigDict

from hlt import common
from hlt.errors import UserError
from hlt.model.huggingface import write_model
from hlt.model.sources import ModelSource, find_source, load_model
from hlt.report.parts import Metrics, Verdict, command
from hlt.runtime import files, hosts
from hlt.runtime.compute import DTYPES, choose_compute

_STAMP = "export.json"
_COPIED = (
    "tokenizer*",
    "*_tokens*.json",
    "vocab.json",
    "merges.txt",
    "chat_template.*",
    "generation_config.json",
    "*processor_config.json",
)


def run(config: ConfigDict, workdir: epath.Path) -> dict[str, Any]:
    source = find_source(config.model.source, config.checkpoint)
    return export(source, common.open_mesh(config), config.model.dtype, workdir / "hf")


def export(source: ModelSource, mesh: Any, dtype: str, folder: epath.Path) -> dict[str, Any]:
    def write(staged: Path) -> Any:
        # The model is loaded in float32 whatever is written, so that LoRA is merged before any rounding.
        model = load_model(source, choose_compute(mesh, "float32"), tokens=0)
        write_model(model, source.folder, staged, DTYPES[dtype])
        for path in (path for pattern in _COPIED for path in source.folder.glob(pattern)):
            shutil.copyfile(path, staged / path.name)
        return model.weights

    return write_once(source, dtype, folder, write)


def write_once(
    source: ModelSource, dtype: str, folder: epath.Path, write: Callable[[Path], Any]
) -> dict[str, Any]:
    """Makes `folder` appear whole or not at all. `write` fills a folder, and returns the weights that it wrote."""
    stamp = {"step": int(source.revision) if source.notes else None, "dtype": dtype}
    if (folder if files.is_local(folder) else folder / _STAMP).exists():  # An upload may have been cut short.
        stored = files.read_json(folder / _STAMP) if (folder / _STAMP).exists() else {}
        if not stamp.items() <= stored.items():
            raise UserError(f"{folder} holds another export. Move it, or choose another --workdir.")
        return {"path": str(folder)} | stored

    local = files.is_local(folder) and hosts.is_first()
    with tempfile.TemporaryDirectory(
        files.PARTIAL, f"{folder.name}-", folder.parent if local else None
    ) as scratch:
        staged = Path(scratch, folder.name)
        staged.mkdir()
        stamp["parameters"] = sum(weight.size for weight in jax.tree.leaves(write(staged)))
        files.write_json(epath.Path(staged / _STAMP), stamp)
        for path in staged.glob("*.safetensors"):  # As written, only their owner could read them.
            shutil.copymode(staged / _STAMP, path)
        with hosts.first_goes_first():
            if local:
                staged.rename(folder)
            elif hosts.is_first():  # an object store has no rename, so the stamp goes last
                for path in sorted(staged.iterdir(), key=lambda path: path.name == _STAMP):
                    epath.Path(path).copy(folder / path.name, overwrite=True)
    return {"path": str(folder)} | stamp


def verdict(metrics: Metrics, workdir: epath.Path) -> Verdict:
    text = (
        f"The model is in {metrics['path']}. A server's template, parser or quantisation can change what it does, "
        "so serve it and score it there before you ship."
    )
    served = {"model.endpoint": "SERVER_URL", "model.source": "SERVED_NAME"}
    return Verdict(text, command("eval", f"{workdir}-served", served))
