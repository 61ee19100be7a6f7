"""The `export:peft` job: a checkpoint's LoRA as an adapter for PEFT. The base model's weights are not loaded."""

from pathlib import Path
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from hlt import common
from hlt.errors import UserError
from hlt.export.job import write_once
from hlt.model.huggingface import write_adapter
from hlt.model.sources import find_source, with_trained_weights
from hlt.model.weights import abstract_model
from hlt.runtime.compute import DTYPES, Compute


def run(config: ConfigDict, workdir: epath.Path) -> dict[str, Any]:
    source = find_source(config.model.source, config.checkpoint)
    if not (source.notes and source.notes["tuning"]["rank"]):
        raise UserError(
            f"{source.name} holds no LoRA. Name a run with train.lora_rank above 0, or use --config=export."
        )
    base = find_source(*source.notes["base"])
    if base.notes:
        raise UserError(
            f"{source.name} was trained on top of the run {base.name}, which PEFT cannot load. Use --config=export."
        )
    compute = Compute(common.open_mesh(config), scan=source.notes["scan"])
    shapes = abstract_model(base.architecture, compute, source.notes["tuning"]["frozen"])

    def write(staged: Path) -> Any:
        model = with_trained_weights(shapes, source)
        write_adapter(model, base.folder, base.name, staged, DTYPES[config.model.dtype])
        return model.lora

    return write_once(source, config.model.dtype, workdir / "adapter", write) | {"base": base.name}
