"""Each job's items, losses and predictions on a tiny model. A change that should alter no result keeps them.

After one that should, record them anew with HLT_RECORD_DIGESTS=1, and say why in the commit.
"""

import hashlib
import json
import os
from pathlib import Path

import pytest

import hlt
from tests.mock_server import completion, serving
from tests.release.stored import unpack

DIGESTS = Path(__file__).with_name("digests.json")
LOGS = Path(__file__).with_name("conversations.jsonl")
LOCAL = {
    "model.source": "model",
    "model.dtype": "float32",
    "data.source": "items",
    "sampling.max_new_tokens": 8,
}
TRAINING = {"steps": 3, "batch_size": 2, "rollouts": 2, "max_new_tokens": 8, "lora_rank": 2}
TRAINING = LOCAL | {f"train.{key}": value for key, value in TRAINING.items()}
TRAINING |= {"train.learning_rate": 0.05, "train.validation_items": 0, "teacher.view": "oracle"}
GUARD = {"search.layers": "all", "search.strengths": 8, "search.spans": "tools_request", "search.examples": 2}
SERVED = {"model.endpoint": "", "model.source": "mock", "data.limit": 4}
JOBS = {
    "audit": {"data.source": LOGS},
    "bench": {"data.source": LOGS},
    "eval": LOCAL,
    **{f"distill:{method}": TRAINING for method in ("sft", "seqkd", "offpolicy", "opd")},
    "guard:history": LOCAL | GUARD | {"probe.examples": 10, "data.limit": 2},
    "escape": SERVED | {"escape.pairs": 2},
    "transfer": SERVED,
    "traces": SERVED,
}
# What is kept of each file's records. Other fields may come and go.
FIELDS = {
    "items.jsonl": ("id", "tools", "views", "gold", "planted"),
    "findings.jsonl": ("kind", "evidence"),
    "predictions.jsonl": ("key", "prompt", "output"),
    "guard/predictions.jsonl": ("key", "output"),
    "episodes.jsonl": ("key", "success"),
}


def records(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()] if path.exists() else []


def digest(path, fields):
    lines = sorted(json.dumps([record[field] for field in fields]) for record in records(path))
    return f"{len(lines)}:{hashlib.sha256(''.join(lines).encode()).hexdigest()[:16]}"


@pytest.mark.parametrize("job", JOBS)
def test_a_job_gives_its_recorded_results(job, tmp_path, monkeypatch):
    monkeypatch.chdir(unpack("v1.zip", tmp_path))
    with serving(lambda body: completion(content="No.")) as server:
        endpoint = {"model.endpoint": server.url} if "model.endpoint" in JOBS[job] else {}
        hlt.run(job, "run", JOBS[job] | endpoint)
    run = tmp_path / "run"
    found = {name: digest(run / name, fields) for name, fields in FIELDS.items() if (run / name).exists()}
    losses = [round(step["loss"], 5) for step in records(run / "train.jsonl")]
    recorded = json.loads(DIGESTS.read_bytes())
    if os.environ.get("HLT_RECORD_DIGESTS"):
        recorded[job] = {"files": found, "losses": losses}
        DIGESTS.write_text(json.dumps(recorded, indent=1) + "\n")
    assert found and found == recorded[job]["files"]
    assert losses == pytest.approx(recorded[job]["losses"], rel=1e-4)
