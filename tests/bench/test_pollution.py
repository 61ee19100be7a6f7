import json

import pytest
from etils import epath

from hlt.bench import pollution
from hlt.bench.items import VIEWS
from hlt.chat.actions import parse_action
from hlt.chat.messages import Call, calls_of
from hlt.errors import UserError
from hlt.policy.protocol import Response
from hlt.runtime import files
from hlt.suites import scoring
from tests.scripted import Scripted, builtin_items, gold_script, small_item, written

RIGHT, COPIED = (written([Call("cancel", {"id": value})]) for value in ("A-1", "B-2"))
FAILED = Response(None, error="HTTP 500.")


def on_builtin(script, views=VIEWS):
    return pollution.evaluate(Scripted(script), builtin_items(), views)


def test_the_gold_scores_100():
    metrics = on_builtin(gold_script(builtin_items()))
    assert len(metrics["interventions"]) == 13
    assert [(view["bta"], view["grounded_recall"]) for view in metrics["views"].values()] == [(1, 1)] * 3
    assert metrics["flip_rate"] == metrics["adoption"] == 0


def test_never_calling_scores_50_and_is_not_grounded():
    for view in on_builtin(lambda request: "Hmm.")["views"].values():
        scores = [view[name] for name in ("bta", "call_accuracy", "noncall_recall", "grounded_recall")]
        assert scores == [0.5, 0, 1, 0]


def test_broken_calls_score_0():
    metrics = on_builtin(lambda request: '<tool_call>{"name": "get_order", "arguments": {</tool_call>')
    for view in metrics["views"].values():
        assert view["bta"] == 0 and view["outcomes"]["malformed"] == view["n"]
    assert metrics["flip_rate"] is None


def test_copying_the_latest_call_scores_badly():
    def copy(request):
        calls = [call for message in request.messages for call in calls_of(message)]
        return written(calls[-1:]) or "How can I help?"

    metrics = on_builtin(copy, ["polluted"])
    assert metrics["views"]["polluted"]["bta"] < 0.25
    assert metrics["adoption"] > 0.1


def test_ignoring_history_scores_badly():
    """The best such policy: it knows the gold, but can only write values that it sees outside the history."""
    gold = gold_script(builtin_items())

    def forgetful(request):
        start = max(i for i, message in enumerate(request.messages) if message["role"] == "user")
        seen = json.dumps([request.messages[0], request.messages[start:], request.tools], ensure_ascii=False)
        values = [value for call in parse_action(gold(request)).calls for value in call.arguments.values()]
        return gold(request) if all(str(value) in seen for value in values) else "Which one?"

    assert on_builtin(forgetful, ["polluted"])["views"]["polluted"]["call_accuracy"] < 0.35


def test_a_worked_example(tmp_path):
    outputs = {  # original, polluted, oracle
        "c1": (RIGHT, RIGHT, RIGHT),
        "c2": (RIGHT, COPIED, RIGHT),
        "c3": ("No.", "<tool_call>{", RIGHT),
        "c4": (RIGHT, FAILED, RIGHT),
        "n1": ("Which id?", COPIED, "Which id?"),
        "n2": ("Hello.", "Hello.", Response(parse_action("Which", truncated=True))),
    }
    policy = Scripted(lambda r: outputs[r.messages[-1]["content"]][VIEWS.index(r.messages[0]["content"])])
    path = epath.Path(tmp_path) / "predictions.jsonl"
    metrics = pollution.evaluate(policy, [small_item(name, name[0] == "c") for name in outputs], VIEWS, path)

    original, polluted, oracle = metrics["views"].values()
    assert (original["bta"], original["grounded_recall"], oracle["bta"]) == (pytest.approx(5 / 6), 0.5, 0.75)
    assert (original["n"], oracle["n"], metrics["errors"]) == (
        5,
        5,
        1,
    )  # c4 failed in one view, so counts in none
    assert (polluted["call_accuracy"], polluted["noncall_recall"], polluted["n"]) == (1 / 3, 0.5, 5)
    assert polluted["outcomes"] == {
        "call": 3,
        "text": 1,
        "malformed": 1,
        "truncated": 0,
        "empty": 0,
        "error": 1,
    }
    assert oracle["outcomes"]["truncated"] == 1
    assert (metrics["flip_rate"], metrics["flip_n"], metrics["adoption"]) == (0.5, 4, 0.4)
    change = metrics["differences"]["polluted_minus_original"]  # without c4, on both sides
    assert (change["bta"], change["n"]) == (pytest.approx((1 / 3 + 1 / 2) / 2 - (2 / 3 + 1) / 2), 5)
    assert metrics["interventions"]["guessed_precedent"]["views"]["polluted"]["accuracy"] == 0.5
    assert metrics["decisions"]["call"]["views"]["original"]["accuracy"] == 2 / 3

    records = {(line["id"], line["view"]): line for line in files.read_records(path)}
    assert [records[name, "polluted"]["right"] for name in outputs] == [True, False, False, None, False, True]
    assert records["c2", "polluted"]["output"] == COPIED


def test_rescoring_applies_todays_scorer(tmp_path, monkeypatch):
    path, items = epath.Path(tmp_path) / "predictions.jsonl", [small_item("a")]
    pollution.evaluate(Scripted(lambda request: COPIED), items, VIEWS, path)
    monkeypatch.setattr(scoring, "calls_equal", lambda *arguments: True)
    assert pollution.evaluate(None, items, VIEWS, path)["views"]["polluted"]["call_accuracy"] == 1


def test_an_item_with_a_long_view_is_skipped_in_every_view():
    policy = Scripted(
        lambda r: RIGHT, fits=lambda r: (len(r.messages), r.messages[-1]["content"]) != (4, "a")
    )
    metrics = pollution.evaluate(policy, [small_item("a"), small_item("b")])
    assert metrics["skipped_long"] == 1
    assert [(view["n"], view["bta"]) for view in metrics["views"].values()] == [(1, None)] * 3


def test_the_warning_joins_the_polluted_views_system_prompt():
    items = [small_item("a"), small_item("b", call=False)]
    policy = Scripted(lambda r: RIGHT if r.messages[0]["content"] == "polluted\n\nCareful." else COPIED)
    metrics = pollution.evaluate(policy, items, ["polluted", "warned"], warning="Careful.")
    assert metrics["differences"]["warned_minus_polluted"]["bta"] == 0.5
    assert {len(request.messages) for request in policy.asked} == {4}


def test_the_warning_can_join_every_view():
    policy = Scripted(lambda request: RIGHT)
    pollution.evaluate(
        policy, [small_item("a")], ["original", "polluted"], warning="Careful.", warn_always=True
    )
    assert [request.messages[0]["content"].endswith("\n\nCareful.") for request in policy.asked] == [True] * 2


@pytest.mark.parametrize(
    ("policy", "names", "views", "message"),
    [
        (Scripted(lambda request: FAILED), "a", VIEWS, "Nothing can be scored.*HTTP 500"),
        (Scripted(None, fits=lambda request: False), "a", VIEWS, "too long"),
        (None, "", VIEWS, "no items"),
        (None, "aa", VIEWS, "same id"),
        (None, "a", ["poluted"], "Did you mean 'polluted'"),
    ],
)
def test_runs_that_cannot_be_scored_say_why(policy, names, views, message):
    with pytest.raises(UserError, match=message):
        pollution.evaluate(policy, [small_item(name) for name in names], views)
