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

FORMAT_VERSION = 2  # adds the threshold to the notes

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

    @contextlib.contextmanager
    def explained() -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:  # tensorstore reports a full disk as a ValueError
            raise UserError(
                f"Cannot write a checkpoint in {workdir}: {_first_line(error)}. Earlier ones are intact; "
                "make room and run the same command again."
            ) from None

    def save(step: int, notes: dict[str, Any], **trees: Any) -> None:
        items = {name: ocp.args.StandardSave(tree) for name, tree in trees.items()}
        stamped = ocp.args.JsonSave({"format_version": FORMAT_VERSION} | notes)
        with explained():
            manager.wait_until_finished()
            _check_room(workdir, sum(array.nbytes for array in jax.tree.leaves(trees)))
            manager.save(step, args=ocp.args.Composite(notes=stamped, **items), force=True)

    options = ocp.CheckpointManagerOptions(
        preservation_policy=policies.AnyPreservationPolicy([policies.LatestN(_RECENT), _Best(best_step)]),
        cleanup_tmp_directories=True,
    )
    manager = ocp.CheckpointManager(workdir / "checkpoints", options=options)
    try:
        yield save
    finally:
        with explained():
            manager.close()


@dataclasses.dataclass
class _Best:
    """Orbax's own `BestN` ranks by metrics stored with each checkpoint, which those of format 1 lack."""

    step: Callable[[], int]

    def should_preserve(self, checkpoints: Sequence[Any], *, context: Any) -> list[bool]:
        return [checkpoint.step == self.step() for checkpoint in checkpoints]


def _check_room(workdir: epath.Path, size: int) -> None:
    """Orbax writes in threads that print tracebacks of their own when the disk fills."""
    if files.is_local(workdir) and shutil.disk_usage(workdir).free < size + _SPARE_BYTES:
        raise OSError(f"No space left on device for {(size + _SPARE_BYTES) >> 20:,} MiB")


def _restore(workdir: epath.Path, step: int, **items: Any) -> dict[str, Any]:
    path = workdir / "checkpoints" / str(step)
    try:
        with ocp.Checkpointer(ocp.CompositeCheckpointHandler()) as checkpointer:
            return dict(checkpointer.restore(path, args=ocp.args.Composite(**items)).items())
    except Exception as error:  # Orbax wraps a failed read in a bare Exception
        if "RESOURCE_EXHAUSTED" in str(error) or isinstance(error, MemoryError):
            raise
        raise Unreadable(f"Cannot read the checkpoint {path}: {_first_line(error)}.") from None


def _first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0][:160]
