"""Logs and workdirs in a `gs://` bucket, through Google's real clients and a stand-in for the service."""

import gzip
import json
import os
import subprocess
import sys

import pytest
from etils import epath

from hlt.errors import UserError
from hlt.runtime import workdir
from tests.runs import ROOT, run
from tests.runtime.bucket import serving

LOG = ROOT / "tests/logs/layouts/clean.jsonl"
# The clients read their environment once, so the commands of a test share a process of their own.
RUN_ALL = "import json, sys; from hlt.main import main; sys.exit(any(map(main, json.loads(sys.argv[1]))))"


@pytest.fixture
def cloud():
    with serving() as (bucket, environment):

        def run_all(*commands):
            command = [sys.executable, "-c", RUN_ALL, json.dumps(commands)]
            ended = subprocess.run(
                command, env=os.environ | environment, capture_output=True, text=True, timeout=300
            )
            assert ended.returncode == 0, ended.stderr[-3000:]
            return ended.stderr

        yield bucket, run_all


def test_a_folder_of_logs_gives_the_items_that_it_gives_on_disk(cloud, tmp_path):
    bucket, run_all = cloud
    bucket.put("logs/", b"")  # The Cloud console makes these.
    bucket.put("logs/day/clean.jsonl.gz", gzip.compress(LOG.read_bytes()))
    source = "--config.data.source=gs://bucket/logs"
    run_all(["--config=bench", "--workdir=gs://bucket/new", source])
    assert "new/.lock" not in bucket.objects

    run("bench", tmp_path, f"--config.data.source={LOG}")
    remote, local = (
        [json.loads(line)["views"] for line in data.splitlines()]
        for data in (bucket.objects["new/items.jsonl"], (tmp_path / "items.jsonl").read_bytes())
    )
    assert remote == local != []


def test_a_live_runs_marker_refuses_a_second_and_a_dead_ones_does_not(tmp_path, monkeypatch):
    monkeypatch.setattr(workdir, "HEARTBEAT_SECONDS", 0.2)
    folder = epath.Path(tmp_path)
    (folder / ".lock").write_text("of a run that was killed")
    with workdir._marked(folder), pytest.raises(UserError, match="Another run"), workdir._marked(folder):
        pass
    assert not (folder / ".lock").exists()


def test_a_run_trains_resumes_and_exports_in_a_new_bucket(cloud, train_flags):
    bucket, run_all = cloud
    train = ["--config=distill", "--workdir=gs://bucket/run", *train_flags]
    bucket.put("out/config.json", b'{"format_version": 1}')
    bucket.put("out/hf/config.json", b"{")  # as a killed upload leaves it
    said = run_all(
        train,
        train,
        ["--config=export", "--workdir=gs://bucket/out", "--config.model.source=gs://bucket/run"],
    )
    assert "Resuming after step 4" in said
    assert {name.split("/")[2] for name in bucket.objects if name.startswith("run/checkpoints/")} - {""} == {
        "3",
        "4",
    }
    assert len(bucket.objects["run/train.jsonl"].splitlines()) == 4
    assert {"run/report.html", "out/hf/model.safetensors"} <= bucket.objects.keys()
