"""Opens whatever `model.source` names: a hub name, a Hugging Face folder or a training workdir."""

import dataclasses
from pathlib import Path
from typing import Any

from etils import epath

from hlt import console
from hlt.errors import UserError
from hlt.model.architecture import Architecture, read_architecture
from hlt.model.catalogue import ARCHITECTURES
from hlt.model.decoder import Model
from hlt.model.huggingface import find_folder, read_model
from hlt.model.lora import merge_lora
from hlt.model.tuning import Threshold, Tuning, with_threshold
from hlt.model.weights import with_compute
from hlt.runtime import files, fingerprints, workdir
from hlt.runtime.compute import Compute


@dataclasses.dataclass(frozen=True)
class ModelSource:
    """A model pinned down, so that a checkpoint can name the very weights it was trained from."""

    name: str  # a hub name or an absolute path
    revision: str  # the hub's commit, or a workdir's step; empty for a folder
    folder: Path  # the Hugging Face folder that holds its config and tokenizer
    notes: dict[str, Any] | None = None  # for a workdir, those of its checkpoint

    @property
    def architecture(self) -> Architecture:
        path = epath.Path(self.folder / "config.json")
        return read_architecture(files.read_json(path), str(path))


def find_architecture(name: str) -> Architecture:
    """The numbers of a model, without fetching its weights."""
    if name in ARCHITECTURES or workdir.resolve(name).exists():
        return ARCHITECTURES.get(name) or find_source(name).architecture
    return ModelSource(name, "", find_folder(name, wanted=["config.json"])).architecture


def find_source(name: str, revision: str = "") -> ModelSource:
    """For a workdir, `revision` is a step, `last` or `best`. By default it is the best of a finished run."""
    if not name:
        raise UserError(
            "model.source is empty. Give a hub name, a Hugging Face folder or a training workdir."
        )
    path = workdir.resolve(name)
    if not (path / "config.json").exists() or "format_version" not in files.read_json(path / "config.json"):
        folder = find_folder(name, revision or None)
        return ModelSource(str(path), "", folder) if path.is_dir() else ModelSource(name, folder.name, folder)

    from hlt.runtime import checkpoints  # Orbax is slow to import

    planned = workdir.read_config(path).get("train", {}).get("steps", 0)
    steps, newest = checkpoints.steps(path), checkpoints.newest_notes(path)
    if not newest:
        raise UserError(
            f"The workdir {path} holds no readable checkpoint. Name the workdir of a training run."
        )
    if not revision and (done := newest["progress"]["steps"]) < planned:
        raise UserError(
            f"{path} has trained for {done} of its {planned} steps. Run its command again to finish it. To use it "
            "as it is, name a checkpoint: --config=export --config.checkpoint=last, or hlt.load(checkpoint='last')."
        )
    if revision in ("", "best"):
        revision = str(newest["progress"]["best_step"])
    step = str(steps[-1]) if revision == "last" else revision
    if step not in map(str, steps):
        raise UserError(
            f"{path} has no checkpoint {revision!r}. It holds steps {steps}; or say best or last."
        )
    notes = checkpoints.read_notes(path, int(step))
    _check_base(path, *notes["base"])
    return ModelSource(str(path), step, find_source(*notes["base"]).folder, notes)


def _check_base(trained: epath.Path, name: str, revision: str) -> None:
    """A checkpoint holds only what training changed, so it is worthless on other weights."""
    if recorded := workdir.read_stamp(trained, "inputs").get("model.source"):
        changed = fingerprints.changed_parts(recorded, fingerprints.of_model(workdir.resolve(name)))
        if changed := [part for part in changed if not revision or part == f"step {revision}"]:
            raise UserError(
                f"{trained} was trained from {name}, which has changed since ({', '.join(changed):.200}). "
                "Restore it, or train again."
            )


def load_model(source: ModelSource, compute: Compute, tokens: int, frozen: int = 0) -> Model:
    """The weights on the mesh, with a workdir's LoRA merged in."""
    if source.notes is None:
        return read_model(source.folder, compute, tokens, frozen)

    console.log(f"Using step {source.revision} of {source.name}.")
    as_trained = dataclasses.replace(compute, scan=source.notes["scan"])
    base = load_model(
        find_source(*source.notes["base"]), as_trained, tokens, source.notes["tuning"]["frozen"]
    )
    return with_compute(merge_lora(with_trained_weights(base, source)), compute, frozen)


def with_trained_weights(base: Model, source: ModelSource) -> Model:
    """`base`, stacked as it was in training, with the weights or the LoRA of a workdir's checkpoint."""
    from hlt.runtime import checkpoints

    assert source.notes is not None
    tuning, step = Tuning(**source.notes["tuning"]), int(source.revision)
    arrays = checkpoints.read_arrays(epath.Path(source.name), step, weights=tuning.abstract(base))
    model, threshold = tuning.apply(base, arrays["weights"]), source.notes.get("threshold")
    return with_threshold(model, Threshold(*threshold)) if threshold else model
