"""`guard` and `escape` from end to end. The model is random, so these check the wiring and not the gain."""

from hlt.escape.guard import bias, file, history, tendencies
from hlt.runtime.files import read_records
from tests.mock_server import completion, serving
from tests.runs import SMALL_GUARD, as_flags, run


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


def test_an_escape_guard_is_fitted_and_compared(tmp_path, tiny_model, train_flags, monkeypatch):
    monkeypatch.setattr(tendencies, "tendency", lambda *_: tendencies.Tendency("fetch", {"ref": 1}, 1.0, 1.0))
    source = {"data.source": "builtin", "bench.conversations": 40, "escape.max_tools": 2, "escape.pairs": 1}
    others = {
        "probe.samples": 1,
        "probe.max_new_tokens": 8,
        "comparisons.queries": 1,
        "comparisons.vector_scales": 1,
        "comparisons.fine_tuned": tiny_model,
    }
    metrics = run("guard", tmp_path / "guard", train_flags[0], *as_flags(SMALL_GUARD | source | others))
    assert file.load(str(tmp_path / "guard")).probes.keys() == {"selection", "arguments"}
    assert metrics["comparisons"]["methods"].keys() >= {
        "guard",
        "no_gate",
        "no_stages",
        "wrong_layers",
        "steering_vector",
        "linsteer",
        f"tuned: {tiny_model}",
    }
    assert metrics["comparisons"]["scales"] == {"steering_vector": 1, "linsteer": 1}
    posed = {case["key"].rpartition("/")[2]: case for case in read_records(tmp_path / "guard/cases.jsonl")}
    assert posed["C1"]["gold"]["name"] == "fetch" != posed["C2"]["gold"]["name"]
    assert all(
        (tmp_path / "guard" / name / "items.jsonl").exists()
        for name in ("c1", "relign", "paladin", "gorilla")
    )


def test_escape_scores_six_configurations_and_pairs(tmp_path, train_flags):
    source = {"data.source": "builtin", "bench.conversations": 40, "escape.max_tools": 2, "escape.pairs": 1}
    with serving(lambda body: completion(content="No.")) as server:
        metrics = run("escape", tmp_path, *as_flags(source | {"data.limit": 3, "model.endpoint": server.url}))
    assert [part["no_call"] for part in metrics["configurations"].values()] == [1] * 6
    assert len(server.bodies) > 18


def test_outputs_that_were_cut_off_give_no_verdict(tmp_path, capsys):
    source = {"data.source": "builtin", "bench.conversations": 40, "escape.pairs": 0, "data.limit": 2}
    with serving(lambda body: completion("length", content="Let me think")) as server:
        run("escape", tmp_path, *as_flags(source | {"model.endpoint": server.url}))
    printed = capsys.readouterr().out
    assert "hallucinates on" not in printed and "Raise sampling.max_new_tokens" in printed


def test_a_new_bias_rule_is_one_function_and_its_name(tmp_path, train_flags, monkeypatch):
    def on_history(strength, selection, arguments):
        return bias.Bias(strength, selection, ("history",), arguments, ())

    monkeypatch.setitem(bias.RULES, "history", on_history)
    keys = SMALL_GUARD | {"search.spans": "history", "stop_after": "search"}
    run("guard:history", tmp_path / "guard", *train_flags[:3], *as_flags(keys))
    assert file.load(str(tmp_path / "guard")).bias.spans == {"history"}


def test_a_guard_that_is_worse_than_none_on_validation_stays_shut(tmp_path, train_flags, monkeypatch, capsys):
    first = {}

    def share_changed(results):
        """The unguarded model is scored first, so any change that the bias makes is for the worse."""
        return sum(first.setdefault(key, r.output) != r.output for key, r in results.responses.items()) / 100

    monkeypatch.setattr(history, "_error", share_changed)
    keys = SMALL_GUARD | {"search.strengths": 8}
    metrics = run("guard:history", tmp_path / "guard", *train_flags[:3], *as_flags(keys))
    assert metrics["gate_open"]["polluted"] == 0 and "stays shut" in capsys.readouterr().out
