"""Runs the command line, in this process or in another, on items of nearly one length so that little compiles."""

import json
import os
import subprocess
import sys
from pathlib import Path

from hlt.bench.items import Gold, Item
from hlt.chat.messages import Call, assistant, system, tool, user
from hlt.main import main

ROOT = Path(__file__).parent.parent
TOOLS = [tool("get_order", "Look up an order.", {"type": "object", "properties": {"order_id": {}}})]
SMALL_GUARD = {
    "sampling.max_new_tokens": 8,
    "search.layers": "all",
    "search.strengths": 2,
    "search.spans": "tools_request",
    "search.examples": 2,
    "probe.examples": 10,
    "data.limit": 2,
}


def as_flags(values):
    return [f"--config.{key}={value}" for key, value in values.items()]


def write_items(folder):
    def item(number):
        real = [system("You assist."), user(f"Check order {number}.")]
        polluted = [real[0], user("Check order 99."), assistant("Done."), real[1]]
        gold = Gold((Call("get_order", {"order_id": number}),)) if number % 2 else Gold((), "Why?", "ask")
        views = {"original": real, "polluted": polluted, "oracle": real}
        split = "train" if number < 22 else "validation" if number < 24 else "test"
        return Item(str(number), str(number), split, "stale", TOOLS, views, gold)

    (folder / "items.jsonl").write_text(
        "".join(json.dumps(item(n).to_record()) + "\n" for n in range(10, 26))
    )
    return folder


def run(config, workdir, *flags):
    assert main([f"--config={config}", f"--workdir={workdir}", *flags]) == 0
    return json.loads((workdir / "metrics.json").read_text())


def refusal(capsys, config, workdir, *flags):
    capsys.readouterr()
    assert main([f"--config={config}", f"--workdir={workdir}", *flags]) == 1
    return capsys.readouterr().err.splitlines()[-1]


def spawn(config, workdir, *flags, devices=1, **environment):
    command = [sys.executable, "-m", "hlt.main", f"--config={config}", f"--workdir={workdir}", *flags]
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)} | environment
    if devices > 1:  # With a thread for each virtual device, all can end up waiting in different collectives.
        environment["PJRT_NPROC"] = str(8 * devices)
    return subprocess.Popen(command, cwd=ROOT, env=environment, stdout=subprocess.DEVNULL)


def steps(workdir):
    path = workdir / "train.jsonl"
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def losses(workdir):
    return [step["loss"] for step in steps(workdir)]
