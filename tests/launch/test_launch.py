"""The launch scripts, through their dry runs."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

LAUNCH = Path(__file__).parents[2] / "launch"
FLAGS = ["--config=paper:8b", '--workdir=it\'s a "dir" $(echo x) `echo y` $HOME; * & \\ é\nnext', ""]
HLT = ["python3", "-m", "hlt.main", *FLAGS]
needs_git = pytest.mark.skipif(not (LAUNCH.parent / ".git").exists(), reason="needs a git checkout")


def dry_run(script, *arguments, **environment):
    command = [LAUNCH / script, "--dry-run", *arguments]
    return subprocess.run(
        command, env={"PATH": os.environ["PATH"], **environment}, capture_output=True, text=True
    )


def words(line):
    """How a real shell splits and expands `line`, which it does not run."""
    printed = subprocess.run(
        ["sh", "-c", f"printf '%s\\0' {line}"], capture_output=True, text=True, check=True
    )
    return printed.stdout.split("\0")[:-1]


def settings(command):
    """The variables that an `env ... python3 -m hlt.main FLAGS` command sets."""
    assert command[0] == "env" and command[-len(HLT) :] == HLT
    return dict(word.split("=", 1) for word in command[1 : -len(HLT)])


def test_one_gpu_host_joins_no_cluster():
    environment = settings(words(dry_run("gpu.sh", "--gpus", "0,1", "--", *FLAGS).stdout))
    assert environment["CUDA_VISIBLE_DEVICES"] == "0,1"
    assert not [name for name in environment if name.startswith("HLT_")]


def test_a_tpu_vm_opts_in_to_cluster_detection():
    assert settings(words(dry_run("tpu.sh", "--", *FLAGS).stdout))["HLT_CLUSTER"] == "tpu"


def test_flags_pass_through_sbatch_and_srun_as_text(tmp_path):
    *sbatch, step = words(dry_run("slurm.sh", "--nodes=2", "--sbatch=--time=1:00", "--", *FLAGS).stdout)
    assert {"--nodes=2", "--time=1:00", "--signal=TERM@300"} <= set(sbatch)
    _, srun, _, task, *arguments = words(step.removeprefix("--wrap="))
    assert srun == "srun"

    scontrol = tmp_path / "scontrol"
    scontrol.write_text("#!/bin/sh\necho node1\necho node2\n")
    scontrol.chmod(0o755)
    job = {"SLURM_JOB_NODELIST": "node[1-2]", "SLURM_JOB_ID": "7", "SLURM_NTASKS": "2", "SLURM_PROCID": "1"}
    output = dry_run(task, *arguments, PATH=f"{tmp_path}:{os.environ['PATH']}", **job).stdout
    joining = {name: value for name, value in settings(words(output)).items() if name.startswith("HLT_")}
    assert joining == {"HLT_COORDINATOR": "node1:20007", "HLT_PROCESSES": "2", "HLT_PROCESS_ID": "1"}


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("gpu.sh --config=eval", "go after --"),
        ("gpu.sh --gpus 0", "Give hlt's flags"),
        ("gpu.sh --gpus -- x", "--gpus needs a value"),
        ("gpu.sh --hosts 2 --host-id 2 --coordinator a:1 -- x", "below --hosts"),
        ("gpu.sh --hosts 2 --host-id 0 -- x", "HOST:PORT"),
        ("slurm.sh --nodes two -- x", "whole number"),
        ("tpu.sh --zone b -- x", "need --name"),
        ("tpu.sh --name a --copy missing -- x", "missing does not exist"),
        ("tpu.sh --name a --copy .. -- x", "under the current folder"),
    ],
)
def test_mistakes_are_named(command, complaint):
    result = dry_run(*command.split())
    assert (result.returncode, result.stdout) == (2, "")
    assert complaint in result.stderr


@pytest.mark.parametrize("script", ["gpu.sh", "slurm.sh", "tpu.sh"])
def test_help(script):
    assert f"launch/{script} [options] -- --config=" in dry_run(script, "--help").stdout


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="needs shellcheck")
def test_shellcheck():
    result = subprocess.run(["shellcheck", *LAUNCH.glob("*.sh")], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
