"""Each step's figures, to train.jsonl and TensorBoard."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator

from etils import epath
from tensorboardX import SummaryWriter

from hlt.runtime import files, hosts
from hlt.runtime.workdir import flatten


@contextlib.contextmanager
def opened(workdir: epath.Path, step: int) -> Iterator[Callable[[files.Record], None]]:
    """Yields a function that logs one step. Lines after `step` go: those steps are about to run again."""
    if not hosts.is_first():
        yield lambda record: None
        return
    path = workdir / "train.jsonl"
    files.write_records(path, [record for record in files.read_records(path) if record["step"] <= step])
    with (
        files.appending(path) as append,
        _on_disk(workdir / "tensorboard") as events,
        SummaryWriter(events, purge_step=step + 1) as board,
    ):

        def log(record: files.Record) -> None:
            append(record)
            for name, value in flatten(record).items():
                if name != "step" and isinstance(value, int | float):
                    board.add_scalar(name.replace(".", "/"), value, record["step"])

        yield log


@contextlib.contextmanager
def _on_disk(folder: epath.Path) -> Iterator[str]:
    """TensorBoardX's own uploads to a bucket race with each other and fail, so its files are copied at the end."""
    if files.is_local(folder):
        yield str(folder)
        return
    with tempfile.TemporaryDirectory() as scratch:
        try:
            yield scratch
        finally:
            for path in epath.Path(scratch).iterdir():
                path.copy(folder / path.name)
