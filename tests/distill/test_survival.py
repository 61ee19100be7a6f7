"""Kills, damage and other meshes, each against one undisturbed run."""

import errno
import os
import shutil
import signal
import socket
import subprocess
import sys
import time

import jax
import numpy as np
import pytest
from etils import epath
from safetensors.numpy import load_file

from hlt.runtime import checkpoints
from tests.runs import losses, refusal, run, spawn, steps
from tests.tiny import make_model


@pytest.fixture(scope="module")
def flags(train_flags):
    return [*train_flags, "--config.train.steps=6", "--config.train.lora_rank=0"]


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory, flags):
    jax.clear_caches()  # Other tests compile these shapes with patched constants, which round differently.
    workdir = tmp_path_factory.mktemp("undisturbed")
    run("distill:opd", workdir, *flags)
    return workdir


def weights(workdir):
    exported = workdir.with_name(f"{workdir.name}-export")
    run("export", exported, f"--config.model.source={workdir}")
    return load_file(exported / "hf/model.safetensors")


def stop_after(process, ready, sign):
    while not ready():
        assert process.poll() is None
        time.sleep(0.002)
    process.send_signal(sign)
    return process.wait(300)


def cut_back(undisturbed, workdir):
    """A copy whose last checkpoint is torn."""
    shutil.copytree(undisturbed, workdir)
    for path in (workdir / "checkpoints/6/weights").rglob("*"):
        if path.is_file():
            path.write_bytes(path.read_bytes()[:20])
    return workdir


def test_sigkill_and_sigterm_change_no_bit(tmp_path, flags, undisturbed):
    stop_after(spawn("distill:opd", tmp_path, *flags), (tmp_path / "checkpoints/1").exists, signal.SIGKILL)
    assert (killed_at := len(steps(tmp_path))) < 4
    process = spawn("distill:opd", tmp_path, *flags, "--config.train.checkpoint_every=100")
    assert stop_after(process, lambda: len(steps(tmp_path)) > killed_at, signal.SIGTERM) == 143
    assert (tmp_path / "checkpoints" / str(len(steps(tmp_path)))).exists()
    run("distill:opd", tmp_path, *flags)
    assert losses(tmp_path) == losses(undisturbed)
    np.testing.assert_equal(weights(tmp_path), weights(undisturbed))


def test_a_torn_checkpoint_and_a_full_disk_leave_the_last_good_one(
    tmp_path, flags, undisturbed, monkeypatch, capsys
):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    workdir = cut_back(undisturbed, tmp_path / "run")
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints.ocp.AsyncCheckpointer, "save", full)
        assert "No space left" in refusal(capsys, "distill:opd", workdir, *flags)
    run("distill:opd", workdir, *flags)
    assert "Resuming after step 5" in capsys.readouterr().err
    assert losses(workdir) == losses(undisturbed) and list(workdir.glob("checkpoints/damaged-6*"))


def test_eight_devices_give_the_losses_of_one_and_either_resumes_the_other(tmp_path, flags, undisturbed):
    mesh = [f"--config.mesh.{axis}=2" for axis in ("data", "fsdp", "tensor")]
    assert spawn("distill:opd", tmp_path / "eight", *flags, *mesh, devices=8).wait() == 0
    np.testing.assert_allclose(losses(tmp_path / "eight"), losses(undisturbed), atol=1e-4, rtol=0)
    run("distill:opd", cut_back(tmp_path / "eight", tmp_path / "one"), *flags)
    np.testing.assert_allclose(losses(tmp_path / "one"), losses(undisturbed), atol=1e-4, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["qwen3_5", "smollm3"])
def test_other_families_shard(tmp_path, flags, family):
    flags = [
        *flags,
        f"--config.model.source={make_model(tmp_path / 'model', family)}",
        "--config.train.steps=2",
    ]
    mesh = [f"--config.mesh.{axis}=2" for axis in ("fsdp", "tensor")]
    assert spawn("distill:opd", tmp_path / "four", *flags, *mesh, devices=4).wait() == 0
    run("distill:opd", tmp_path / "one", *flags)
    np.testing.assert_allclose(losses(tmp_path / "four"), losses(tmp_path / "one"), atol=1e-4, rtol=0)


def test_two_hosts_give_the_losses_of_one_and_both_stop_when_one_is_preempted(tmp_path, flags, undisturbed):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        cluster = {"HLT_COORDINATOR": f"127.0.0.1:{free.getsockname()[1]}", "HLT_PROCESSES": "2"}
    flags = [*flags, "--config.train.checkpoint_every=100"]
    hosts = [spawn("distill:opd", tmp_path, *flags, HLT_PROCESS_ID=index, **cluster) for index in "01"]
    try:
        assert stop_after(hosts[1], lambda: steps(tmp_path), signal.SIGTERM) == hosts[0].wait(120) == 143
    finally:
        for process in hosts:
            process.kill()
    assert checkpoints.steps(epath.Path(tmp_path)) == [len(steps(tmp_path))]
    run("distill:opd", tmp_path, *flags)
    np.testing.assert_allclose(losses(tmp_path), losses(undisturbed), atol=1e-4, rtol=0)


def test_sigterm_ends_a_host_that_has_joined_but_is_not_training():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        cluster = {"HLT_COORDINATOR": f"127.0.0.1:{free.getsockname()[1]}", "HLT_PROCESSES": "1"}
    script = "import signal; from hlt.runtime import hosts; hosts.join(); signal.raise_signal(signal.SIGTERM)"
    ended = subprocess.run([sys.executable, "-c", script], env=os.environ | cluster | {"HLT_PROCESS_ID": "0"})
    assert ended.returncode == -signal.SIGTERM
