"""Writes v2.zip beside this file, with the second release: run it from a checkout of 11df3a4.

    cd CHECKOUT && PYTHONPATH=. python PATH/TO/write_v2.py

It holds v1.zip's model and items, a workdir of each kind, and in `expected.json` the commands that made them.
"""

import json
import shutil
import tempfile
from pathlib import Path

from stored import unpack

import hlt
from tests.runs import SMALL_GUARD

LOCAL = {"model.source": "model", "data.source": "items", "sampling.max_new_tokens": 8}
TRAINING = {"steps": 2, "batch_size": 2, "rollouts": 2, "max_new_tokens": 8, "lora_rank": 2}
TRAINING |= {"learning_rate": 0.05, "validation_items": 2, "checkpoint_every": 1}
TRAINING = LOCAL | {f"train.{key}": value for key, value in TRAINING.items()}
RUNS = {
    "bench": ("bench", {"bench.conversations": 2, "bench.oracle": "state"}),
    "sft": ("distill", TRAINING),
    "opd": ("distill:opd", TRAINING),
    "eval": ("eval", LOCAL),
    "sft-eval": ("eval", LOCAL | {"model.source": "sft"}),
    "guard": ("guard:history", LOCAL | SMALL_GUARD | {"search.strengths": 8, "stop_after": "search"}),
    "guarded-eval": ("eval", LOCAL | {"model.guard": "guard"}),
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        root = unpack("v1.zip", Path(scratch))
        (root / "expected.json").unlink()
        for folder in [path for path in root.iterdir() if path.name not in ("model", "items")]:
            shutil.rmtree(folder)
        for name, (config, settings) in RUNS.items():
            paths = {k: root / value for k, value in settings.items() if k.endswith((".source", ".guard"))}
            hlt.run(config, root / name, settings | paths)
        # The `opd` run is cut back to its first step.
        shutil.rmtree(root / "opd/checkpoints/2")
        (root / "opd/metrics.json").unlink()
        runs = {name: {"config": config, "settings": settings} for name, (config, settings) in RUNS.items()}
        (root / "expected.json").write_text(json.dumps(runs, indent=1))
        for path in [path for path in root.rglob("*") if path.is_file()]:
            if path.name in ("report.html", ".lock") or path.parent.name == "tensorboard":
                path.unlink()
            else:
                path.write_bytes(path.read_bytes().replace(bytes(root), b"@ROOT@"))
        shutil.make_archive(Path(__file__).with_name("v2"), "zip", scratch)
