"""Several hosts as one run."""

import dataclasses
import json
import os
import socket
import subprocess
import sys

import numpy as np

from hlt.runtime.mesh import make_mesh
from tests.runs import ROOT, SMALL_GUARD, as_flags, losses

# Runs each command, takes away a file or folder that it left, and runs it again.
# Then prints the paths that Python wrote.
HOST = """
import json, os, shutil, sys
from hlt.main import main
from hlt.runtime import hosts

written = set()

def note(event, arguments):
    if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR) or event in ("os.rename", "os.remove"):
        written.add(str(arguments[0]))

sys.addaudithook(note)
for command, lost in json.loads(sys.argv[1]):
    assert main(command) == 0
    with hosts.first_goes_first():
        if hosts.is_first():
            shutil.move(lost, f"{os.path.dirname(lost)}/.lost")
    assert main(command) == 0
print(json.dumps(sorted(written)))
"""


@dataclasses.dataclass(frozen=True)
class Gpu:
    """JAX counts each host of GPUs as a slice."""

    id: int
    process_index: int
    slice_index: int
    platform: str = "gpu"
    device_kind: str = "NVIDIA H100"


def test_a_mesh_spans_gpu_hosts_and_keeps_tensor_parallelism_within_each():
    mesh = make_mesh(data=2, tensor=2, devices=[Gpu(n, n // 4, n // 4) for n in (0, 4, 1, 5, 2, 6, 3, 7)])
    host = np.vectorize(lambda gpu: gpu.process_index)(mesh.devices)
    assert host.tolist() == [[[0, 0], [0, 0]], [[1, 1], [1, 1]]]


def on_two_hosts(folder, commands):
    """The paths in `folder` that each host wrote."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        cluster = os.environ | {"HLT_COORDINATOR": f"127.0.0.1:{free.getsockname()[1]}", "HLT_PROCESSES": "2"}
    command = [sys.executable, "-c", HOST, json.dumps(commands)]
    hosts = [
        subprocess.Popen(command, cwd=ROOT, env=cluster | {"HLT_PROCESS_ID": index}, stdout=subprocess.PIPE)
        for index in "01"
    ]
    try:
        outputs = [host.communicate(timeout=900)[0] for host in hosts]
    finally:
        for host in hosts:
            host.kill()
    assert [host.returncode for host in hosts] == [0, 0]
    written = (json.loads(output.splitlines()[-1]) for output in outputs)
    return [{path for path in paths if path.startswith(str(folder))} for paths in written]


def test_two_hosts_train_guard_and_resume_with_one_writer(tmp_path, train_flags):
    train = ["--config=distill", f"--workdir={tmp_path}/train", *train_flags, "--config.train.steps=2"]
    train.append("--config.train.validation_items=2")
    guard = [
        "--config=guard:history",
        f"--workdir={tmp_path}/guard",
        *train_flags[:2],
        *as_flags(SMALL_GUARD),
    ]
    lost = [tmp_path / "train/checkpoints/2", tmp_path / "guard/guard.json"]
    first, second = on_two_hosts(tmp_path, [(train, str(lost[0])), (guard, str(lost[1]))])
    assert {f"{tmp_path}/train/train.jsonl", f"{lost[1]}.partial"} <= first
    assert not {path for path in second if "/checkpoints/" not in path}  # Each host saves its own shards.
    assert len(losses(tmp_path / "train")) == 2 and all(path.exists() for path in lost)
