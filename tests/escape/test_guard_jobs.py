"""`guard` and `escape` from end to end. The model is random, so these check the wiring and not the gain."""

import gzip
import json

import pytest

from hlt.escape.guard import bias, file, history
from hlt.escape.guard import report as guard_report
from hlt.runtime.files import read_records
from tests.mock_server import completion, serving
from tests.runs import SMALL_GUARD, as_flags, refusal, run


def test_a_history_guard_is_fitted_and_turned_on_in_eval(tmp_path, train_flags):
    shared = train_flags[:3]
    metrics = run("guard:history", tmp_path / "guard", *shared, *as_flags(SMALL_GUARD))
    assert metrics["probes"]["pollution"]["accuracy"] > 0.9  # one fixed trace is easy to notice
    assert (metrics["gate_open"]["polluted"], metrics["gate_open"]["original"]) == (1.0, 0.0)
    run("eval", tmp_path / "eval", *shared, f"--config.model.guard={tmp_path / 'guard'}")
    live, recorded = (
        {line["key"]: line["output"] for line in read_records(tmp_path / folder / "predictions.jsonl")}
        for folder in ("eval", "guard/guard")
    )
    assert recorded.items() <= live.items()


def test_rotbench_is_scored_by_level_and_never_fitted_on(tmp_path, train_flags, capsys):
    tools = [{"name": name, "description": "Does it.", "parameters": {}} for name in "abc"]
    rights = {"clean": ["b", "a"], "heavy": ["c"]}
    rows = [
        {"query": query, "level": level, "request": f"Do {query}.", "tools": tools, "right_tools": right}
        for query in range(3)
        for level, right in rights.items()
    ]
    source = tmp_path / "queries.jsonl.gz"
    source.write_bytes(gzip.compress("\n".join(map(json.dumps, rows)).encode()))
    with serving(lambda body: completion(content='{"name": "a", "arguments": {}}')) as server:
        keys = {"data.source": source, "data.limit": 2, "model.endpoint": server.url}
        metrics = run("escape", tmp_path / "escape", *as_flags(keys))
    scores = {
        level: (part["tshr"], part["tuhr"], part["n"]) for level, part in metrics["configurations"].items()
    }
    assert scores == {"clean": (0, None, 2), "heavy": (1, None, 2)} and metrics["wrong_selections"] == 0.5
    assert "only tests" in refusal(
        capsys, "guard", tmp_path / "guard", train_flags[0], f"--config.data.source={source}"
    )


def test_escape_scores_eight_configurations_and_pairs(tmp_path, train_flags):
    source = {"data.source": "builtin", "bench.conversations": 40, "escape.max_tools": 2, "escape.pairs": 1}
    with serving(lambda body: completion(content="No.")) as server:
        metrics = run("escape", tmp_path, *as_flags(source | {"data.limit": 3, "model.endpoint": server.url}))
    assert [part["no_call"] for part in metrics["configurations"].values()] == [1] * 8
    assert len(server.bodies) > 24


def test_outputs_that_were_cut_off_give_no_verdict(tmp_path, capsys):
    source = {"data.source": "builtin", "bench.conversations": 40, "escape.pairs": 0, "data.limit": 2}
    with serving(lambda body: completion("length", content="Let me think")) as server:
        run("escape", tmp_path, *as_flags(source | {"model.endpoint": server.url}))
    printed = capsys.readouterr().out
    assert "hallucinates most" not in printed and "Raise sampling.max_new_tokens" in printed


def test_a_new_bias_rule_is_one_function_and_its_name(tmp_path, train_flags, monkeypatch):
    def on_history(strength, selection, arguments):
        return bias.Bias(strength, selection, ("history",), arguments, ())

    monkeypatch.setitem(bias.RULES, "history", on_history)
    keys = SMALL_GUARD | {"search.spans": "history", "stop_after": "search"}
    run("guard:history", tmp_path / "guard", *train_flags[:3], *as_flags(keys))
    assert file.load(str(tmp_path / "guard")).bias.spans == {"history"}


@pytest.mark.parametrize(
    ("harmed", "where"), [(("22", "23"), "on validation"), (("24", "25"), "in the test")]
)
def test_a_guard_that_is_worse_than_none_stays_shut(
    tmp_path, train_flags, monkeypatch, capsys, harmed, where
):
    first = {}

    def share_changed(results):
        """The unguarded model is scored first, so any change that the bias makes is for the worse."""
        outputs = {
            case.key: results.responses[case.key].output for case in results.cases if case.group in harmed
        }
        return sum(first.setdefault(key, output) != output for key, output in outputs.items()) / 100

    monkeypatch.setattr(history, "_error", share_changed)
    run("guard:history", tmp_path, *train_flags[:3], *as_flags(SMALL_GUARD | {"search.strengths": 8}))
    assert file.load(str(tmp_path)).threshold == file.NEVER and f"worse {where}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("change", "opening"), [(-0.04, "The guard may help"), (0.0, "These results give no")]
)
def test_a_fall_that_is_not_significant_asks_for_more_queries(tmp_path, change, opening):
    figures = {"wrong_selections_change": change, "wrong_selections_change_interval": [-0.08, 0.01]}
    test = {"methods": {"guard": {"against_base": figures | {"significantly_worse": []}}}}
    metrics = {"test": test, "base": {"outcomes": {"call": 40, "truncated": 0}}}
    assert guard_report.verdict(metrics, tmp_path).text.startswith(opening)
