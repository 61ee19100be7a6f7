"""`compare --gate`, and runs that lost items, from the command line."""

import dataclasses
import json
import shlex
import shutil

import numpy as np
import pytest
from etils import epath

import hlt
from hlt import common, flags
from hlt.bench import eval_report, pollution
from hlt.bench.items import Gold
from hlt.chat.actions import Action
from hlt.chat.messages import Call
from hlt.main import main
from hlt.policy.protocol import Response
from hlt.runtime import files
from hlt.suites import gate
from hlt.suites.settings import CompareJob
from hlt.suites.stats import Unit
from tests.mock_server import completion, serving
from tests.runs import as_flags, refusal, write_items
from tests.scripted import Scripted, small_item, written

ITEMS = [small_item(f"c{n}") for n in range(88)] + [small_item(f"r{n}", call=False) for n in range(56)]
RIGHT, COPIED = (written([Call("cancel", {"id": value})]) for value in ("A-1", "B-2"))
CUT_OFF = Response(Action("truncated", text="Let me think"), "Let me think")
VIEWS = ("original", "polluted")


def scripted(changes=()):
    """A model that is always right, but for `changes`: (item, view) -> its output."""

    def script(request):
        name, view = request.messages[-1]["content"], request.messages[0]["content"]
        return dict(changes).get((name, view), RIGHT if name[0] == "c" else "Which id?")

    return Scripted(script)


def evaluated(folder, changes=(), items=ITEMS):
    (folder := epath.Path(folder)).mkdir()
    metrics = pollution.evaluate(scripted(changes), items, VIEWS, folder / "predictions.jsonl")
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
    failed = {
        name.replace("_strict", "") for name, part in result["checks"].items() if part["verdict"] != "pass"
    }
    assert failed == {check}
    page = (tmp_path / "gate/report.html").read_text()
    assert page.index("Worse: do not ship") < page.index("Changes by tool") < page.index("new model broke")
    assert f"{kind}9 ({view.title()})" in page and f"{kind}10 (" not in page
    assert gated(tmp_path, base, new, **{f"margins.{check}": 0.4})[0] == 0


@pytest.mark.parametrize("reply", [".", "Done!"])
def test_replies_that_say_nothing_or_lie_are_worse(base, tmp_path, reply):
    new = evaluated(tmp_path / "new", {(f"r{n}", view): reply for n in range(56) for view in VIEWS})
    status, result = gated(tmp_path, base, new)
    assert status == 3 and result["checks"]["polluted_strict_replies"]["verdict"] == "worse"


@pytest.mark.parametrize("count, side, status", [(7, "new", 3), (7, "base", 3), (1, "new", 0)])
def test_a_pass_must_hold_whatever_failed_requests_would_have_given(tmp_path, count, side, status):
    outputs = {"base": RIGHT, "new": COPIED} | {side: Response(None, error="500.")}
    runs = [
        evaluated(tmp_path / name, {(f"c{n}", "polluted"): output for n in range(count)})
        for name, output in outputs.items()
    ]
    assert gated(tmp_path, *runs)[0] == status


@pytest.mark.parametrize(
    "output, every", [(CUT_OFF, 1), (CUT_OFF, 2), ("<tool_call>{", 1)], ids=["cut", "half cut", "broken"]
)
def test_two_models_that_fail_alike_are_no_evidence(tmp_path, output, every):
    outputs = {(item.id, view): output for item in ITEMS[::every] for view in VIEWS}
    runs = [evaluated(tmp_path / name, outputs) for name in ("base", "new")]
    status, result = gated(tmp_path, *runs)
    assert (status, result["verdict"]) == (3, "no evidence")
    if every == 1:
        text = eval_report.verdict(files.read_json(runs[0] / "metrics.json"), runs[0]).text
        assert "no significant harm" not in text and "cannot show harm" in text


@pytest.mark.parametrize(
    "items",
    [[dataclasses.replace(ITEMS[0], gold=Gold((Call("cancel", {"id": "B-2"}),))), *ITEMS[1:]], ITEMS[1:]],
    ids=["corrected", "rejected"],
)
def test_runs_with_different_golds_are_no_evidence(base, tmp_path, items):
    status, result = gated(tmp_path, base, evaluated(tmp_path / "new", items=items))
    assert status == 3 and "golds of 1 items" in result["doubts"][0]


def test_training_items_are_no_evidence(tmp_path):
    items = [dataclasses.replace(item, split="train") for item in ITEMS]
    status, result = gated(tmp_path, *(evaluated(tmp_path / name, items=items) for name in ("base", "new")))
    assert status == 3 and "trained on" in result["doubts"][0]


def trained(folder, items=()):
    """What the gate reads of a training workdir."""
    (folder / "checkpoints/1").mkdir(parents=True)
    (folder / "checkpoints/1/weights").write_text("first")
    config = {"format_version": 1, "job": "distill", "data": {"split": "all"}, "model": {"source": "a/base"}}
    (folder / "config.json").write_text(json.dumps(config))
    files.write_records(epath.Path(folder / "items.jsonl"), (item.to_record() for item in items))
    return folder


def scored(model, tmp_path, base, monkeypatch):
    monkeypatch.setattr(common, "open_policy", lambda config: scripted())
    monkeypatch.setattr(
        "hlt.bench.validate.find_scoring_fault", lambda item: None
    )  # Policies name the views.
    hlt.run("eval", tmp_path / "new", {"model.source": model, "data.source": base, "views": ",".join(VIEWS)})
    return tmp_path / "new"


@pytest.mark.parametrize("count, status, held_out", [(2, 0, 142), (144, 3, 0)])
def test_items_that_the_model_saw_do_not_count(base, tmp_path, monkeypatch, count, status, held_out):
    seen = [dataclasses.replace(item, id=f"other-{item.id}") for item in ITEMS[:count]]
    new = scored(trained(tmp_path / "cured", seen), tmp_path, base, monkeypatch)
    assert files.read_json(new / "metrics.json")["seen_in_training"] == count
    found, result = gated(tmp_path, base, new)
    assert (found, result["items"]) == (status, held_out)


def test_weights_that_changed_after_they_were_scored_are_not_exported(base, tmp_path, monkeypatch, capsys):
    new = scored(model := trained(tmp_path / "cured"), tmp_path, base, monkeypatch)
    assert gated(tmp_path, base, new)[0] == 0 and "--config=export" in capsys.readouterr().out
    (model / "checkpoints/1/weights").write_text("second")
    assert gated(tmp_path, base, new)[0] == 3 and "--config=export" not in capsys.readouterr().out
    shutil.rmtree(model)
    assert "cannot be found" in gated(tmp_path, base, new)[1]["doubts"][0]


def test_another_model_under_the_same_name_is_scored_anew(tmp_path):
    replies = ["Why?"]
    with serving(lambda body: completion(content=replies.pop() if replies[1:] else replies[0])) as server:
        values = {"model.endpoint": server.url, "data.source": write_items(tmp_path), "data.split": "all"}

        def strict_recall():
            return hlt.run("eval", tmp_path / "run", values)["views"]["original"]["strict_recall"]

        assert strict_recall() == 1
        replies.append("A stray answer, as a busy server may give once.")
        assert strict_recall() == 1 and not list(tmp_path.glob("run/*earlier*"))
        replies[0] = "Done!"
        assert strict_recall() == 0
    assert "Why?" in (tmp_path / "run/predictions-earlier-1.jsonl").read_text()


def test_too_few_items_names_a_number_that_is_enough(tmp_path):
    runs = (evaluated(tmp_path / name, items=ITEMS[78:98]) for name in ("base", "new"))
    status, result = gated(tmp_path, *runs)
    assert (status, result["verdict"], result["items"]) == (3, "too few items", 20)
    half = result["items_needed"] // 2
    for count, verdict in ((half, "pass"), (half * 3 // 4, "too few items")):
        side = gate.Side(
            {name: [Unit(str(n), str(n), 1) for n in range(count)] for name in gate.CHECKS.values()}
        )
        assert gate.decide(side, side, dict.fromkeys(gate.CHECKS, 0.1))["verdict"] == verdict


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


def passes(random, broken, mended):
    """Whether one check passes a model that breaks and mends these shares of the README's calls or replies.

    As in STAR's test split, there are five conversations to six items. Half of the time, two items
    of one conversation change together.
    """
    count = gate.ITEMS_NEEDED // 2
    groups = np.arange(count) % (count * 5 // 6)
    luck = np.where(random.random(count)[groups] < 0.5, random.random(count)[groups], random.random(count))
    after, before = (
        [
            Unit(str(n), str(group), float(right))
            for n, (group, right) in enumerate(zip(groups, rights, strict=True))
        ]
        for rights in (luck >= broken, luck < 1 - mended)
    )
    return gate.verdict_of(gate.stats.difference(after, before), CompareJob().margin) == "pass"


@pytest.mark.parametrize(
    "checks, runs, lowest, highest",
    [
        ([(0.05, 0.05)] * 6, 150, 0.8, 1),
        ([(0.05, 0.15)] * 5 + [(0.08, 0.08)], 60, 0.8, 1),
        # Only the check that is worse is drawn, as if all the others passed.
        ([(0.1, 0)], 200, 0, 0.05),
        ([(0.15, 0.05)], 400, 0, 0.05),
    ],
    ids=["as good", "better in most", "breaks 10 points", "10 points worse, with mends"],
)
def test_the_gates_error_rates_on_the_readmes_path(checks, runs, lowest, highest):
    random = np.random.default_rng(0)
    rate = np.mean([all(passes(random, *check) for check in checks) for _ in range(runs)])
    print(f"Passed {rate:.1%} of {runs} runs.")
    assert lowest <= rate <= highest


@pytest.mark.parametrize("count", [3, 20, 100])
def test_the_findings_seldom_hold_back_a_model_that_is_as_good(count):
    random = np.random.default_rng(0)

    def side():  # Each model repeats half of the mistakes, and the two differ on half.
        return [Unit(str(n), str(n), float(random.random() < 0.5)) for n in range(count)]

    changes = [gate.stats.difference(side(), side()) for _ in range(100)]
    rate = np.mean([gate.verdict_of(change, CompareJob().margin) == "worse" for change in changes])
    print(f"Held back {rate:.1%}.")
    assert rate <= 0.04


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
