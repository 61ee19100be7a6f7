"""A workdir is tied to the content of its inputs, and a config's numbers to their ranges."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from etils import epath
from safetensors.numpy import save_file

import hlt
from hlt import flags, jobs, settings
from hlt.runtime import fingerprints
from hlt.runtime.workdir import flatten
from tests.mock_server import completion, serving
from tests.runs import as_flags, refusal, run, write_items

CLEAN = (Path(__file__).parents[1] / "logs/layouts/clean.jsonl").read_text().splitlines(keepends=True)


def test_a_log_that_has_grown_is_named_and_one_that_is_gone_is_not_missed(tmp_path, capsys):
    (logs := tmp_path / "logs").mkdir()
    (logs / "monday.jsonl").write_text(CLEAN[0])
    workdir, source = logs / "run", f"--config.data.source={logs}"
    metrics = run("bench", workdir, source)
    (logs / "monday.jsonl").touch()
    assert run("bench", workdir, source) == metrics
    (logs / "tuesday.jsonl").write_text(CLEAN[1])
    assert f"data.source={logs} has changed" in refusal(capsys, "bench", workdir, source)
    for log in logs.glob("*.jsonl"):
        log.unlink()
    assert run("bench", workdir, source) == metrics


def test_a_workdir_without_fingerprints_opens(tmp_path):
    (log := tmp_path / "log.jsonl").write_text(CLEAN[0])
    metrics = run("bench", tmp_path / "run", f"--config.data.source={log}")
    stored = json.loads((tmp_path / "run/config.json").read_text())
    assert stored.pop("inputs").keys() == {"data.source"}
    (tmp_path / "run/config.json").write_text(json.dumps(stored))
    assert run("bench", tmp_path / "run", f"--config.data.source={log}") == metrics


@pytest.mark.parametrize(("kept", "complaint"), [(0, "holds 1 of the"), (40, "in the middle of an item")])
def test_items_that_were_cut_short_are_refused(tmp_path, capsys, kept, complaint):
    few = "--config.bench.conversations=6"
    run("bench", tmp_path / "first", few)
    first, second, *_ = (tmp_path / "first/items.jsonl").read_text().splitlines(keepends=True)
    (tmp_path / "first/items.jsonl").write_text(first + second[:kept])
    assert complaint in refusal(capsys, "bench", tmp_path / "first", few)
    assert complaint in refusal(capsys, "bench", tmp_path / "next", f"--config.data.source={tmp_path}/first")


def test_retraining_or_another_base_gives_no_old_result(tmp_path, capsys, train_flags, tiny_model):
    base, trained = shutil.copytree(tiny_model, tmp_path / "base"), tmp_path / "trained"
    training = [*train_flags, f"--config.model.source={base}", "--config.train.steps=1"]
    run("distill:sft", trained, *training)
    run("export", tmp_path / "export", f"--config.model.source={trained}")
    run("distill:sft", trained, *training)
    run("export", tmp_path / "export", f"--config.model.source={trained}")

    shutil.rmtree(trained)
    run("distill:sft", trained, *training, "--config.seed=1")
    assert "has changed (step" in refusal(
        capsys, "export", tmp_path / "export", f"--config.model.source={trained}"
    )

    weights = next(base.glob("*.safetensors"))
    weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
    assert weights.name in refusal(capsys, "distill:sft", trained, *training, "--config.seed=1")
    with pytest.raises(hlt.UserError, match=f"trained from {base}, which has changed"):
        hlt.load(trained)


def test_a_large_model_shows_a_change_in_its_smallest_tensor(tmp_path):
    def fingerprint(norm):
        tensors = {
            "a": np.zeros(3_000_000, "f4"),
            "b": np.full(8, norm, "f4"),
            "c": np.zeros(2_000_001, "f4"),
        }
        save_file(tensors, tmp_path / "model.safetensors")
        return fingerprints.of_model(epath.Path(tmp_path))

    assert fingerprint(1) == fingerprint(1) != fingerprint(2)


def test_errors_bind_nothing_and_a_server_may_move_to_another_port(tmp_path, capsys):
    def served(url, model):
        values = {"model.endpoint": url, "model.source": model, "model.retries": 0}
        return as_flags(values | {"data.source": tmp_path})

    def script(body):
        return completion(content="Hmm.") if body["model"] == "right" else (404, "No such model")

    write_items(tmp_path)
    with serving(script) as first, serving(script) as second:
        hlt.main.main(["--config=eval", f"--workdir={tmp_path}/run", *served(first.url, "wrong")])
        assert first.bodies
        metrics = run("eval", tmp_path / "run", *served(first.url, "right"))
        assert run("eval", tmp_path / "run", *served(second.url + "/", "right")) == metrics
        assert "model.source='right'" in refusal(
            capsys, "eval", tmp_path / "run", *served(second.url, "other")
        )
        assert "model.endpoint=" in refusal(
            capsys, "eval", tmp_path / "run", *served(second.url + "/b", "right")
        )


@pytest.mark.parametrize(
    ("config", "setting"),
    [
        ("eval", "model.batch_size=0"),
        ("eval", "model.timeout=nan"),
        ("eval", "sampling.top_p=1.5"),
        ("eval", f"data.limit={10**30}"),
        ("bench", f"seed={2**64}"),
        ("distill", f"seed={2**32}"),
        ("distill", "train.learning_rate=inf"),
        ("guard", "seed=-1"),
        ("guard", "search.thresholds=0.5,2"),
    ],
)
def test_a_number_out_of_range_is_refused_before_anything_is_written(tmp_path, capsys, config, setting):
    assert f"{setting.partition('=')[0]} is " in refusal(capsys, config, tmp_path, f"--config.{setting}")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("path", sorted(flags.CONFIGS.glob("*.py")), ids=lambda path: path.stem)
def test_the_defaults_are_in_range(path):
    config = flags.load_config(path.stem)
    settings.check(jobs.settings_of(config.job), flatten(config.to_dict()))
