"""`tpu.sh` from end to end, on a pod of two folders, with stand-ins for gcloud, the installers and hlt."""

import os
import shlex
import subprocess

import pytest

from tests.launch.test_launch import FLAGS, LAUNCH, needs_git

pytestmark = needs_git

# Like gcloud, it runs the command again after a drop. A drop kills all that the connection started.
GCLOUD = r"""#!/bin/bash
[[ "$1 $2 $3" == "compute tpus tpu-vm" && $* == *"--worker=all --zone=b"* ]] || exit 2
status=0
for home in "$POD"/*; do
  if [[ $4 == scp ]]; then
    [[ $5 == --recurse && $7 == pod: ]] && cp -R "$6" "$home"
    continue
  fi
  cd "$home"
  command=${*: -1} command=${command#--command=}
  if [[ -n $DROP ]]; then
    setsid sh -c "$command" >/dev/null &
    until [[ -e starts ]]; do sleep 0.01; done
    kill -KILL -- -$!
    [[ $DROP == retry ]] || { status=255; continue; }
    touch finish
    sh -c "$command" >/dev/null
  fi
  sh -c "$command" || status=$?
done
exit $status
"""
# Installing leaves a Python that notes how it was started, and runs until it is told to finish.
PYTHON = r"""#!/bin/bash
if [[ $2 != hlt.main ]]; then
  mkdir -p hlt-uv/bin hlt-venv/bin
  cp -n "$0" hlt-uv/bin/uv
  cp -n "$0" hlt-venv/bin/python
  exit 0
fi
trap 'echo saved; exit 143' TERM
printf '%s\0' "$HLT_CLUSTER" "${@:3}" >arguments
echo started >>starts
until [[ -e finish ]] || ((SECONDS > 100)); do sleep 0.01; done
echo trained
exit 3
"""


@pytest.fixture
def workers(tmp_path):
    homes = [tmp_path / "pod" / name for name in "01"]
    for folder in (*homes, tmp_path / "bin", tmp_path / "project"):
        folder.mkdir(parents=True)
    for name, script in {"gcloud": GCLOUD, "python3": PYTHON}.items():
        (tmp_path / "bin" / name).write_text(script)
        (tmp_path / "bin" / name).chmod(0o755)
    yield homes
    for home in homes:
        (home / "finish").touch()


@pytest.fixture
def call(tmp_path, workers):
    def call(*command, drop=""):
        environment = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "POD": tmp_path / "pod", "DROP": drop}
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(command, cwd=tmp_path / "project", env=environment, **options)

    return call


TPU = [LAUNCH / "tpu.sh", "--name=pod", "--zone", "b"]


def ended(process):
    output, _ = process.communicate(timeout=100)
    return process.returncode, output


def starts(workers):
    return [(home / "starts").read_text().count("started") for home in workers]


def test_retries_start_nothing_and_the_users_files_and_flags_arrive(tmp_path, workers, call):
    files = {
        "configs/__init__.py": "",
        "configs/shared.py": "",
        "configs/mine.py": "import helpers, configs.shared\nfrom hlt import defaults\nPLUGINS = 'stale.py,ours.more'",
        "helpers.py": "",
        "stale.py": "import helpers",
        "ours/__init__.py": "",
        "ours/more.py": "",
        "by_name.py": "",
        "logs/a.jsonl": "{}",
    }
    for name, text in (files | {"private.py": "", "hlt/__init__.py": "", "../far away.py": "far"}).items():
        (tmp_path / "project" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "project" / name).write_text(text)
    flags = ["--config", "configs/mine.py:big", *FLAGS, "--config.bench.plugins=by_name,../far away.py"]

    status, output = ended(call(*TPU, "--copy=logs", "--", *flags, drop="retry"))
    assert (status, output.count("trained"), starts(workers)) == (3, 2, [1, 1]), output
    for home in workers:
        cluster, *given, plugins = (home / "arguments").read_text().split("\0")[:-1]
        assert (cluster, given) == ("tpu", flags[:-1])
        assert (home / plugins.removeprefix("--config.bench.plugins=by_name,")).read_text() == "far"
        assert {name: (home / name).read_text() for name in files} == files
        assert not (home / "private.py").exists() and not (home / "hlt").exists()

    (tmp_path / "project/logs/a.jsonl").rename(tmp_path / "project/logs/b.jsonl")
    ended(call(*TPU, "--copy=logs", "--", *FLAGS))
    assert [path.name for path in (workers[0] / "logs").iterdir()] == ["b.jsonl"]


def test_a_run_outlives_its_connection_and_can_be_followed_stopped_and_resumed(workers, call):
    status, output = ended(call(*TPU, "--", *FLAGS, drop="for good"))
    assert status == 255, output
    stop = shlex.split(next(line for line in output.splitlines() if line.startswith("  gcloud")))

    status, output = ended(call(*TPU, "--", "--config=eval"))
    assert status == 1 and "running another command" in output
    following = call(*TPU, "--", *FLAGS)
    assert any("already running" in line for line in following.stdout)
    subprocess.run(stop[-1].removeprefix("--command="), shell=True, cwd=workers[0], check=True)
    assert any("already running" in line for line in following.stdout)
    (workers[1] / "finish").touch()
    assert ended(following)[0] == 3 and starts(workers) == [1, 1]
    assert (workers[0] / "hlt-latest/status").read_text() == "143\n"

    (workers[0] / "finish").touch()
    assert ended(call(*TPU, "--", *FLAGS))[0] == 3 and starts(workers) == [2, 2]
