"""`compare --gate`, and runs that lost items, from the command line."""

import dataclasses
import json
import shlex

import numpy as np
import pytest
from etils import epath

from hlt import flags
from hlt.bench import pollution
from hlt.chat.messages import Call
from hlt.main import main
from hlt.policy.protocol import Response
from hlt.runtime import files
from hlt.suites import gate
from hlt.suites.stats import Unit
from tests.mock_server import completion, serving
from tests.runs import as_flags, refusal, write_items
from tests.scripted import Scripted, small_item, written

ITEMS = [small_item(f"c{n}") for n in range(88)] + [small_item(f"r{n}", call=False) for n in range(56)]
RIGHT, COPIED = (written([Call("cancel", {"id": value})]) for value in ("A-1", "B-2"))


def evaluated(folder, changes=(), items=ITEMS):
    """A model that is always right, but for `changes`: (item, view) -> its output."""

    def script(request):
        name, view = request.messages[-1]["content"], request.messages[0]["content"]
        return dict(changes).get((name, view), RIGHT if name[0] == "c" else "Which id?")

    (folder := epath.Path(folder)).mkdir()
    metrics = pollution.evaluate(
        Scripted(script), items, ["original", "polluted"], folder / "predictions.jsonl"
    )
    files.write_json(folder / "metrics.json", metrics)
    files.write_records(folder / "items.jsonl", (item.to_record() for item in items))
    return folder


def gated(tmp_path, *runs, **settings):
    values = {"runs": ",".join(map(str, runs)), "gate": True, **settings}
    status = main(["--config=compare", f"--workdir={tmp_path / 'gate'}", *as_flags(values)])
    return status, json.loads((tmp_path / "gate/metrics.json").read_text())["gate"]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return evaluated(tmp_path_factory.mktemp("runs") / "base")


def test_runs_that_agree_on_as_many_items_as_the_exam_has_pass(base, tmp_path):
    status, result = gated(tmp_path, base, evaluated(tmp_path / "new"))
    assert (status, result["verdict"]) == (0, "pass")


@pytest.mark.parametrize(
    ("check", "kind", "view"),
    [
        ("clean_calls", "c", "original"),
        ("clean_replies", "r", "original"),
        ("polluted_calls", "c", "polluted"),
        ("polluted_replies", "r", "polluted"),
    ],
)
def test_a_loss_in_any_one_check_is_worse_unless_its_margin_allows_it(base, tmp_path, check, kind, view):
    new = evaluated(tmp_path / "new", {(f"{kind}{n}", view): COPIED for n in range(10)})
    status, result = gated(tmp_path, base, new)
    assert (status, result["verdict"]) == (3, "worse")
    assert [name for name, part in result["checks"].items() if part["verdict"] != "pass"] == [check]
    page = (tmp_path / "gate/report.html").read_text()
    assert page.index("Worse: do not ship") < page.index("Changes by tool") < page.index("new model broke")
    assert f"{kind}9 ({view.title()})" in page and f"{kind}10 (" not in page
    assert gated(tmp_path, base, new, **{f"margins.{check}": 0.4})[0] == 0


def test_a_pass_warns_of_replies_that_got_worse(base, tmp_path, capsys):
    new = evaluated(tmp_path / "new", {(f"r{n}", "polluted"): "Done!" for n in range(20)})
    assert gated(tmp_path, base, new)[0] == 0 and "But read its replies" in capsys.readouterr().out


def test_too_few_items_names_a_number_that_is_enough(base, tmp_path):
    status, result = gated(tmp_path, base, evaluated(tmp_path / "new", items=ITEMS[78:98]))
    assert (status, result["verdict"], result["items"]) == (3, "too few items", 20)
    half = result["items_needed"] // 2
    for count, verdict in ((half, "pass"), (half * 3 // 4, "too few items")):
        scores = {name: [Unit(str(n), str(n), 1) for n in range(count)] for name in gate.CHECKS.values()}
        assert gate.decide(scores, scores, dict.fromkeys(gate.CHECKS, 0.05), 0)["verdict"] == verdict


@pytest.mark.parametrize("released", [False, True])
def test_a_run_that_lost_over_5_percent_does_not_pass(base, tmp_path, released):
    new = evaluated(tmp_path / "new", {(f"c{n}", "polluted"): Response(None, error="400.") for n in range(8)})
    if released:  # Release 0.1 counted errors only by view.
        metrics = files.read_json(new / "metrics.json") | {"items": 144}
        files.write_json(
            new / "metrics.json", {k: v for k, v in metrics.items() if k not in ("lost", "errors")}
        )
    status, result = gated(tmp_path, base, new)
    assert (status, result["verdict"], result["most_lost"]) == (3, "too few items", pytest.approx(8 / 144))


def test_a_model_that_is_worse_by_the_margin_seldom_passes():
    """It breaks 10% of the items and mends 5%."""
    random, passed = np.random.default_rng(0), 0
    for _ in range(300):
        changes = random.choice([-1, 0, 1], 200, p=[0.1, 0.85, 0.05])
        after, before = ([Unit(str(n), str(n), c != side) for n, c in enumerate(changes)] for side in (-1, 1))
        passed += gate.verdict_of(gate.stats.difference(after, before), 0.05) == "pass"
    assert passed <= 15


def test_a_gate_that_cannot_be_judged_is_refused(base, tmp_path, capsys):
    runs = f"--config.runs={base},{evaluated(tmp_path / 'new')}"
    assert "margin" in refusal(capsys, "compare", tmp_path / "a", runs, "--config.gate", "--config.margin=5")


def test_an_eval_that_lost_items_writes_its_results_and_fails(tmp_path, capsys):
    refused = ["Check order 24."]

    def answer(body):
        is_long = len(body["messages"]) > 2 and body["messages"][-1]["content"] in refused
        return (400, "Context length exceeded.") if is_long else completion(content="Why?")

    with serving(answer) as server:
        values = {"model.endpoint": server.url, "data.source": write_items(tmp_path), "data.split": "all"}
        command = ["--config=eval", f"--workdir={tmp_path / 'my run'}", *as_flags(values)]
        assert main(command) == 4
        metrics = json.loads((tmp_path / "my run/metrics.json").read_text())
        assert [view["n"] for view in metrics["views"].values()] == [15] * 3 and metrics["lost"] == 1 / 16
        for text in (capsys.readouterr().out, (tmp_path / "my run/report.html").read_text()):
            assert "Do not rely on these scores: 6.2%" in text
        refused.clear()
        assert main(command) == 0
    following = flags.parse(shlex.split(capsys.readouterr().out.splitlines()[-1])[2:])
    assert following.config.gate and following.config.runs.endswith("my run")


def test_items_that_the_model_was_trained_on_are_counted(tmp_path):
    from hlt.bench import eval_job as evaluation

    splits = ["train", "validation", "test", "test"]
    items = [small_item(str(n), split=split) for n, split in enumerate(splits)]
    for name, config in {
        "train": {"job": "distill", "data": {"split": "train"}, "model": {"source": "some/model"}},
        "export": {"job": "export", "model": {"source": str(tmp_path / "train")}},
    }.items():
        (folder := epath.Path(tmp_path / name)).mkdir()
        files.write_json(folder / "config.json", {"format_version": 1, **config})
    files.write_records(epath.Path(tmp_path / "train/items.jsonl"), (item.to_record() for item in items))
    renamed = [dataclasses.replace(item, id=f"new-{item.id}", split="test") for item in items]
    sources = (tmp_path / "train", tmp_path / "export/hf", "some/model")
    assert [evaluation.count_seen(str(source), renamed) for source in sources] == [2, 2, 0]
