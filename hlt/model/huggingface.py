"""Reads and writes Hugging Face folders: `config.json` and safetensors files."""

import contextlib
import dataclasses
import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy
import scipy.linalg
from etils import epath
from jax.experimental import multihost_utils

from hlt.errors import UserError
from hlt.model.architecture import read_architecture, rope_parameters
from hlt.model.decoder import Model
from hlt.model.families import FAMILIES, MULTIMODAL, text_config
from hlt.model.weights import abstract_weights
from hlt.runtime import files
from hlt.runtime.compute import Compute

_TOP_NAMES = {"embed": "{}.embed_tokens.weight", "norm": "{}.norm.weight", "head": "lm_head.weight"}
_NESTED = "model.language_model"
_BESIDE_TEXT = ("model.visual.", "mtp.")  # a vision tower and a draft head, which an export carries over
_WANTED = ("*.json", "*.jinja", "*.txt", "tokenizer.model", "model*.safetensors")
_INDEX = "model.safetensors.index.json"
_SHARD_BYTES = 4 * 2**30


@dataclasses.dataclass(frozen=True)
class _Stored:
    """Where one layer's weight lies: it is part `part` of the `parts` that share a tensor's rows."""

    name: str
    part: int = 0
    parts: int = 1


def find_folder(source: str, revision: str | None = None, wanted: Sequence[str] = _WANTED) -> Path:
    """The folder itself, or the downloaded copy of a hub name."""
    if (folder := Path(source).expanduser()).is_dir():
        return folder
    import huggingface_hub

    fetch = functools.partial(
        huggingface_hub.snapshot_download, source, revision=revision, allow_patterns=list(wanted)
    )
    try:
        return Path(fetch())
    except Exception as error:  # the hub's errors come from several HTTP libraries and share no base class
        with contextlib.suppress(Exception):  # a hub that fails midway must not hide an earlier download
            return Path(fetch(local_files_only=True))
        raise UserError(
            f"{source!r} is not a folder, and the Hugging Face hub did not give it ({type(error).__name__}). "
            "Check the name, your connection and, for a gated model, HF_TOKEN."
        ) from None


def read_model(folder: Path, compute: Compute, tokens: int = 0, frozen: int = 0) -> Model:
    """Loads weights straight into their shards: each device reads only its own part of each tensor."""
    config = files.read_json(epath.Path(folder / "config.json"))
    arch = read_architecture(config, str(folder / "config.json"))
    if tokens > arch.vocabulary:
        raise UserError(
            f"The tokenizer in {folder} has {tokens} tokens, but the model only {arch.vocabulary}."
        )
    sizes = compute.stack_sizes(arch.kinds, frozen)

    homes, root = _tensor_files(folder), _root(folder)

    def read(stored: _Stored, shape: tuple[int, ...], index: tuple[slice, ...]) -> np.ndarray:
        expected = [shape[0] * stored.parts, *shape[1:]]
        start, stop = (at + stored.part * shape[0] for at in index[0].indices(shape[0])[:2])
        if stored.name in homes:
            with _open(homes[stored.name]) as file:
                if (tensor := file.get_slice(stored.name)).get_shape() == expected:
                    return tensor[(slice(start, stop), *index[1:])]
        raise UserError(f"{folder} has no tensor {stored.name} of shape {expected}, as its config implies.")

    def load(path: Any, like: jax.ShapeDtypeStruct) -> jax.Array:
        stored = _locate(config, root, sizes, path)

        def shard(index: Any) -> np.ndarray:
            if path[0].key != "stacks":
                return read(stored[0], like.shape, index).astype(like.dtype)
            return np.stack([read(layer, like.shape[1:], index[1:]) for layer in stored]).astype(like.dtype)

        return jax.make_array_from_callback(like.shape, like.sharding, shard)

    weights = jax.tree.map_with_path(load, abstract_weights(arch, compute, frozen))
    return Model(weights, arch, compute, tokens or arch.vocabulary)


def write_model(model: Model, origin: Path, folder: Path, dtype: Any) -> None:
    """Writes weights and configs under the names that the folder `origin` uses."""
    config = files.read_json(epath.Path(origin / "config.json"))
    shards: list[list[str]] = []
    total = 0
    for shard in _shards(itertools.chain(_tensors(model, config, _root(origin), dtype), _untouched(origin))):
        safetensors.numpy.save_file(shard, folder / str(len(shards)), metadata={"format": "pt"})
        shards.append(list(shard))
        total += sum(tensor.nbytes for tensor in shard.values())
    count = len(shards)
    names = [
        f"model-{i + 1:05}-of-{count:05}.safetensors" if count > 1 else "model.safetensors"
        for i in range(count)
    ]
    for index, name in enumerate(names):
        (folder / str(index)).rename(folder / name)
    if count > 1:
        places = {tensor: name for name, shard in zip(names, shards, strict=True) for tensor in shard}
        files.write_json(
            epath.Path(folder / _INDEX), {"metadata": {"total_size": total}, "weight_map": places}
        )

    # Both spellings, so that transformers 4 and 5, and the servers built on them, read the same model.
    rope, text = rope_parameters(text_config(config)), config.get("text_config", config)
    text.pop("rope_scaling", None)
    text |= {"rope_parameters": rope, "rope_theta": rope["rope_theta"]}
    text |= {} if rope["rope_type"] == "default" else {"rope_scaling": rope}
    for part in (config, text):
        part.update(dict.fromkeys(("dtype", "torch_dtype"), np.dtype(dtype).name))
    files.write_json(epath.Path(folder / "config.json"), config)


def write_adapter(model: Model, origin: Path, base_name: str, folder: Path, dtype: Any) -> None:
    """Writes the model's LoRA as PEFT stores it. Of the model's own weights, only their shapes are read."""
    config = files.read_json(epath.Path(origin / "config.json"))
    root = _NESTED if config["model_type"] in MULTIMODAL else "model"  # PEFT names modules, not tensors.
    factors: dict[str, dict[str, list[np.ndarray]]] = defaultdict(lambda: {"a": [], "b": []})
    for path, stacked in jax.tree.leaves_with_path({"stacks": model.lora}):
        for stored, factor in zip(
            _locate(config, root, model.stack_sizes, path), np.asarray(stacked), strict=True
        ):
            module, _, kind = stored.name.rpartition(".")
            factors[module][kind].insert(stored.part, factor)
    # Two updates to the halves of a fused weight are one update of twice the rank. Servers want one rank for
    # all, so the others are padded with zeros.
    rank = max(sum(map(len, factor["a"])) for factor in factors.values())
    tensors = {}
    for module, factor in factors.items():
        a, b = np.concatenate(factor["a"]), scipy.linalg.block_diag(*factor["b"])
        spare, name = (0, rank - len(a)), f"base_model.model.{module}"
        tensors[f"{name}.lora_A.weight"] = np.ascontiguousarray(np.pad(a, [spare, (0, 0)]), dtype)
        tensors[f"{name}.lora_B.weight"] = np.ascontiguousarray(np.pad(b, [(0, 0), spare]), dtype)
    safetensors.numpy.save_file(tensors, folder / "adapter_model.safetensors", metadata={"format": "pt"})
    settings = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": base_name,
        "r": rank,
        "lora_alpha": rank,  # the scale is in B already
        "target_modules": sorted({module.rpartition(".")[2] for module in factors}),
        "layers_to_transform": sorted({int(module.split(".")[-3]) for module in factors}),
    }
    files.write_json(epath.Path(folder / "adapter_config.json"), settings)


def _root(folder: Path) -> str:
    """The config cannot tell, since transformers keeps the nested names when it saves a text model alone."""
    return _NESTED if any(name.startswith(_NESTED) for name in _tensor_files(folder)) else "model"


def _locate(config: dict[str, Any], root: str, sizes: list[int], path: Any) -> list[_Stored]:
    if path[0].key != "stacks":
        return [_Stored(_TOP_NAMES[path[0].key].format(root))]
    stack, module, kind = path[1].idx, path[2].key, path[3].key
    modules = FAMILIES[text_config(config)["model_type"]].modules
    name = modules[module]
    fused = [other for other in modules if modules[other] == name]
    part = fused.index(module), len(fused)
    start = sum(sizes[:stack])
    return [
        _Stored(f"{root}.layers.{layer}.{name}.{kind}", *part) for layer in range(start, start + sizes[stack])
    ]


def _open(path: Path) -> Any:
    """Open it briefly: all that was read from a file counts as the process's memory until it is closed."""
    try:
        return safetensors.safe_open(path, framework="numpy")
    except (OSError, safetensors.SafetensorError) as error:
        raise UserError(f"Cannot read the weights in {path}: {error}") from None


def _tensor_files(folder: Path) -> dict[str, Path]:
    """Each tensor's name, with the file that holds it."""
    names = {"model.safetensors"}
    if not (folder / "model.safetensors").exists() and (folder / _INDEX).exists():
        names = set(files.read_json(epath.Path(folder / _INDEX))["weight_map"].values())
    homes: dict[str, Path] = {}
    for name in names:
        with _open(folder / name) as file:
            homes |= dict.fromkeys(file.keys(), folder / name)
    return homes


def _tensors(model: Model, config: dict[str, Any], root: str, dtype: Any) -> Iterator[tuple[str, np.ndarray]]:
    parts: dict[str, dict[int, np.ndarray]] = {}
    fetch = functools.partial(multihost_utils.process_allgather, tiled=True)
    for path, weight in jax.tree.leaves_with_path(model.weights):
        whole = np.asarray(weight) if weight.is_fully_addressable else fetch(weight)
        layers = whole if path[0].key == "stacks" else [whole]
        for stored, values in zip(_locate(config, root, model.stack_sizes, path), layers, strict=True):
            parts.setdefault(stored.name, {})[stored.part] = values
            if len(found := parts[stored.name]) == stored.parts:
                joined = np.concatenate([found[i] for i in sorted(found)]) if len(found) > 1 else values
                # safetensors writes the raw buffer, so a strided array would be scrambled.
                yield stored.name, np.ascontiguousarray(joined, dtype)
                del parts[stored.name]


def _untouched(origin: Path) -> Iterator[tuple[str, np.ndarray]]:
    for name, path in _tensor_files(origin).items():
        if name.startswith(_BESIDE_TEXT):
            with _open(path) as file:
                yield name, file.get_tensor(name)


def _shards(tensors: Iterator[tuple[str, np.ndarray]]) -> Iterator[dict[str, np.ndarray]]:
    written = 0

    def shard_number(entry: tuple[str, np.ndarray]) -> int:
        nonlocal written
        written += entry[1].nbytes
        return written // _SHARD_BYTES

    return (dict(group) for _, group in itertools.groupby(tensors, shard_number))
