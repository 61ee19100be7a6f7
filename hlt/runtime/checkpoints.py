"""Orbax checkpoints in `checkpoints/<step>`: written in the background, and named only once they are whole."""

import contextlib
import dataclasses
import shutil
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import orbax.checkpoint as ocp
from etils import epath
from orbax.checkpoint import checkpoint_managers as policies

from hlt.errors import UserError
from hlt.runtime import files, hosts

FORMAT_VERSION = 2  # adds the threshold to the notes, and has Muon's state for LoRA

_RECENT = 2  # if the newest turns out torn, the one before it is still there
_SPARE_BYTES = 2**24  # for a checkpoint's many small files, and the logs


class Unreadable(UserError):
    """A checkpoint's files are damaged or incomplete."""


def steps(workdir: epath.Path) -> list[int]:
    folder = workdir / "checkpoints"
    whole = (path for path in folder.iterdir() if path.name.isdigit()) if folder.exists() else ()
    return sorted(int(path.name) for path in whole if ocp.utils.is_checkpoint_finalized(path))


def read_notes(workdir: epath.Path, step: int) -> dict[str, Any]:
    """The JSON that was saved beside the arrays."""
    notes = _restore(workdir, step, notes=ocp.args.JsonRestore())["notes"]
    if notes["format_version"] > FORMAT_VERSION:
        raise UserError(f"The checkpoints in {workdir} are of a newer format. Upgrade hlt to open them.")
    return notes


def newest_notes(workdir: epath.Path) -> dict[str, Any]:
    """The notes of the newest checkpoint whose notes can be read. Empty if there is none."""
    for step in reversed(steps(workdir)):
        with contextlib.suppress(Unreadable):
            return read_notes(workdir, step)
    return {}


def read_arrays(workdir: epath.Path, step: int, **targets: Any) -> dict[str, Any]:
    """Restores into explicit targets, which carry the shardings of whatever mesh is in use now."""
    return _restore(workdir, step, **{name: ocp.args.StandardRestore(tree) for name, tree in targets.items()})


def set_aside(workdir: epath.Path, step: int) -> None:
    """Renames a damaged checkpoint, so that nothing is lost and its step can be saved again."""
    with hosts.first_goes_first():
        if hosts.is_first():
            folder = workdir / "checkpoints"
            (folder / str(step)).rename(folder / f"damaged-{step}-{len(list(folder.glob('damaged-*')))}")


@contextlib.contextmanager
def saving(workdir: epath.Path, best_step: Callable[[], int]) -> Iterator[Callable[..., None]]:
    """Yields `save(step, notes, **trees)`. The newest checkpoints are kept, and that of the best step."""

    def save(step: int, notes: dict[str, Any], **trees: Any) -> None:
        items = {name: ocp.args.StandardSave(tree) for name, tree in trees.items()}
        stamped = ocp.args.JsonSave({"format_version": FORMAT_VERSION} | notes)
        manager.wait_until_finished()
        _check_room(workdir, sum(array.nbytes for array in jax.tree.leaves(trees)))
        manager.save(step, args=ocp.args.Composite(notes=stamped, **items), force=True)

    options = ocp.CheckpointManagerOptions(
        preservation_policy=policies.AnyPreservationPolicy([policies.LatestN(_RECENT), _Best(best_step)]),
        cleanup_tmp_directories=True,
    )
    with ocp.CheckpointManager(workdir / "checkpoints", options=options) as manager:
        yield save


@dataclasses.dataclass
class _Best:
    """Orbax's own `BestN` ranks by metrics stored with each checkpoint, which those of format 1 lack."""

    step: Callable[[], int]

    def should_preserve(self, checkpoints: Sequence[Any], *, context: Any) -> list[bool]:
        return [checkpoint.step == self.step() for checkpoint in checkpoints]


def _check_room(workdir: epath.Path, size: int) -> None:
    """Orbax writes in threads that print tracebacks of their own when the disk fills."""
    if files.is_local(workdir) and shutil.disk_usage(workdir).free < size + _SPARE_BYTES:
        raise OSError("No space left on device")


def _restore(workdir: epath.Path, step: int, **items: Any) -> dict[str, Any]:
    path = workdir / "checkpoints" / str(step)
    try:
        with ocp.Checkpointer(ocp.CompositeCheckpointHandler()) as checkpointer:
            return dict(checkpointer.restore(path, args=ocp.args.Composite(**items)).items())
    except Exception as error:  # Orbax wraps a failed read in a bare Exception
        if "RESOURCE_EXHAUSTED" in str(error) or isinstance(error, MemoryError):
            raise
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise Unreadable(f"Cannot read the checkpoint {path}: {cause:.160}.") from None
