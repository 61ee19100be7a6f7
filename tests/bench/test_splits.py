import json
from collections import Counter

import pytest

import hlt
from hlt.bench import splits
from hlt.chat.messages import Call, Conversation, assistant, number_calls, result, user
from hlt.errors import UserError
from hlt.main import main
from tests.runs import TOOLS


def log(tasks):
    for n in range(tasks):
        call = Call("get_order", {"order_id": f"A-{n}00"})
        turns = [
            user(f"Check A-{n}00."),
            assistant(calls=[call]),
            result("shipped"),
            assistant("It shipped."),
        ]
        yield Conversation(str(n), f"task {n}", number_calls(turns), TOOLS)


def written(folder, tasks):
    lines = (json.dumps({"task_id": c.group, "messages": c.messages, "tools": c.tools}) for c in log(tasks))
    (folder / "log.jsonl").write_text("\n".join(lines))
    return folder / "log.jsonl"


def test_the_test_split_is_sized_for_the_gate_and_never_takes_a_task_that_was_trained_on():
    found = [{c.group: c.split for c in splits.assign(log(tasks), 0, 0.1)} for tasks in (300, 800, 3000)]
    assert [Counter(each.values())["test"] for each in found] == pytest.approx([150, 266, 600], rel=0.12)
    assert all(found[2][task] == "train" for task, split in found[0].items() if split == "train")


def test_users_set_the_shares(tmp_path):
    values = {"data.source": written(tmp_path, 12), "bench.test_share": 1}
    assert list(hlt.run("bench", tmp_path / "a", values | {"bench.validation_share": 0})["by_split"]) == [
        "test"
    ]
    with pytest.raises(UserError, match="more than 1"):
        hlt.run("bench", tmp_path / "b", values)


def test_bench_says_how_many_items_a_verdict_needs(tmp_path, capsys):
    assert not main(
        ["--config=bench", f"--workdir={tmp_path / 'a'}", f"--config.data.source={written(tmp_path, 12)}"]
    )
    said = " ".join(capsys.readouterr().out.split())
    assert "needs about 400 test items" in said and "data.limit=400" in said
