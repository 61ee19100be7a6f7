"""Nothing is overwritten, lost, or passed off as what it is not."""

import contextlib
import resource
import shutil
import types

import filelock
import pytest

import hlt
from tests.release.stored import unpack
from tests.runs import ROOT, as_flags, refusal, run

LOG = f"--config.data.source={ROOT}/tests/logs/layouts/clean.jsonl"
TRAINING = {"steps": 2, "batch_size": 2, "rollouts": 2, "max_new_tokens": 8, "lora_rank": 2}
TRAINING |= {"validation_items": 0, "checkpoint_every": 1}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A finished `opd` run, and its flags."""
    root = unpack("v1.zip", tmp_path_factory.mktemp("root"))
    sources = {"model.source": root / "model", "data.source": root / "items", "sampling.max_new_tokens": 8}
    flags = as_flags(sources | {f"train.{key}": value for key, value in TRAINING.items()})
    run("distill:opd", root / "trained", *flags)
    return root / "trained", flags


@contextlib.contextmanager
def room_for(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize(
    ("config", "name"),
    [
        ("audit", "cases.jsonl"),
        ("audit", "config.json"),
        ("export:data", "sft.jsonl"),
        ("bench", "build.json"),
        ("bench", "tensorboard/events"),
    ],
)
def test_a_users_file_is_never_written_over(tmp_path, capsys, config, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text('{"mine": true}\n')
    before = sorted(tmp_path.rglob("*"))
    assert str(tmp_path) in refusal(capsys, config, tmp_path, LOG)
    assert (tmp_path / name).read_text() == '{"mine": true}\n' and sorted(tmp_path.rglob("*")) == before


def test_a_workdir_may_hold_the_runs_own_log_and_takes_one_run_at_a_time(tmp_path, capsys):
    (tmp_path / "run.log").write_text("Starting.")
    with filelock.FileLock(tmp_path / ".lock"):
        assert "Another run" in refusal(capsys, "bench", tmp_path, LOG)
    assert run("bench", tmp_path, LOG)["items"]


def test_another_method_is_refused_in_a_training_workdir(trained, capsys):
    assert "train.tokens=" in refusal(capsys, "distill:sft", trained[0], *trained[1])


def test_a_run_that_was_killed_is_used_only_by_naming_a_checkpoint(trained, tmp_path, capsys):
    killed = shutil.copytree(trained[0], tmp_path / "killed")
    shutil.rmtree(killed / "checkpoints/2")
    source = f"--config.model.source={killed}"
    for config, *flags in (["export"], ["export:peft"], ["eval", trained[1][1]]):
        assert "1 of its 2 steps" in refusal(capsys, config, tmp_path / config, source, *flags)
    with pytest.raises(hlt.UserError, match="1 of its 2 steps"):
        hlt.load(killed)
    assert hlt.load(killed, checkpoint=1).logits([1, 2]).any()
    assert run("export", tmp_path / "export", source, "--config.checkpoint=last")["step"] == 1


@pytest.mark.parametrize("config", ["bench", "export"])
def test_a_full_disk_gives_a_message_and_leaves_nothing_partial(trained, tmp_path, capsys, config):
    flag = LOG if config == "bench" else f"--config.model.source={trained[0]}"
    with room_for(8192):
        message = refusal(capsys, config, tmp_path, flag)
    assert "File too large" in message and str(tmp_path) in message
    assert not list(tmp_path.rglob("*.partial"))
    run(config, tmp_path, flag)


def test_no_checkpoint_is_begun_that_the_disk_has_no_room_for(trained, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: types.SimpleNamespace(free=1000))
    assert "No space left" in refusal(capsys, "distill:opd", tmp_path, *trained[1])
    assert not list(tmp_path.glob("checkpoints/*"))


def test_what_a_killed_run_left_half_written_is_removed(tmp_path):
    run("bench", tmp_path, LOG)
    (tmp_path / "hf-x.partial").mkdir()
    (tmp_path / "hf-x.partial/weights").write_text("half")
    run("bench", tmp_path, LOG)
    assert not list(tmp_path.rglob("*.partial"))
