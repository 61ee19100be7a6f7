"""`traces` and `transfer` from the command line, into the report and `compare`."""

import pytest
from etils import epath

import hlt
from hlt.chat.normalise import normalise_messages
from hlt.errors import UserError
from hlt.policy.protocol import Request
from hlt.suites import bfcl, compare
from tests.mock_server import completion, serving
from tests.reasoning.players import ground_truth


def run(config, folder, changes):
    return hlt.run(config, folder, changes), (folder / "report.html").read_text()


def test_traces_through_a_server_that_drops_the_reasoning_field(tmp_path):
    script = ground_truth(bfcl.multi_turn(["base"]))

    def answer(body):
        tokens = sum(len(message["content"] or "") for message in body["messages"])
        is_task = len(body.get("tools", ())) > 1  # the client first probes what arrives
        text = script(Request(normalise_messages(body["messages"]), body["tools"])) if is_task else "Noon."
        return completion(prompt_tokens=tokens, content=text, reasoning="A plan.")

    changes = {"data.categories": "base", "data.backends": "TradingBot", "data.limit": 2}
    with serving(answer) as server:
        changes["model.endpoint"] = server.url
        run("traces:pollution", tmp_path / "a", changes)
        metrics, page = run(
            "traces", tmp_path / "b", changes | {"arms": "kept,early_deleted,deleted,polluted"}
        )
    assert {scores["success"] for scores in metrics["arms"].values()} == {1}
    assert metrics["reasoning_check"]["kept_longer"] == 2
    assert "inconclusive" in page and "Dose curve" in page and "Success with planted history" in page
    paired = compare.change(epath.Path(tmp_path / "a"), epath.Path(tmp_path / "b"))["scores"]
    assert paired["arms.polluted.success"]["n"] == 2
    # The server is gone, and a finished run does not need it.
    assert run("traces:screen", tmp_path / "b", changes)[0]["screen"] == metrics["screen"]


def test_transfer_runs_every_suite_on_a_local_model(tmp_path, tiny_model, public_data):
    changes = {
        "model.source": str(tiny_model),
        "sampling.max_new_tokens": 2,
        "data.limit": 1,
        "when2call.file": str(public_data / "when2call/test-sample.jsonl"),
        "hotpotqa.file": str(public_data / "hotpotqa/sample.json"),
        "hotpotqa.conditions": "clean,misleading_1",
    }
    metrics, page = run("transfer", tmp_path, changes)
    assert [metrics[suite]["n"] for suite in ("bfcl", "when2call", "hotpotqa")] == [1, 1, 1]
    assert all(title in page for title in ("BFCL, single turn", "Macro F1", "F1 change"))
    paired = compare.change(epath.Path(tmp_path), epath.Path(tmp_path))["scores"]
    assert {"bfcl.accuracy", "when2call.macro_f1", "hotpotqa.conditions.clean.f1"} <= paired.keys()


@pytest.mark.parametrize(
    ("job", "changes", "message"),
    [
        (
            "transfer",
            {"when2call.file": "rows.jsonl", "model.endpoint": "http://127.0.0.1/v1"},
            "log-likelihood",
        ),
        ("transfer", {"when2call.file": "rows.jsonl", "model.guard": "guard"}, "guard acts only on decoding"),
        ("transfer", {"suites": "hotpotqa"}, r"Set hotpotqa\.file"),
        ("transfer", {"suites": "hotpot"}, "Did you mean 'hotpotqa'"),
        ("transfer", {"hotpotqa.file": "dev.json", "hotpotqa.conditions": "misleading_9"}, "N from 1 to 8"),
        ("traces", {"data.backends": "Trading"}, "Did you mean 'TradingBot'"),
        ("traces", {"data.backends": "MathAPI"}, "No task uses only"),
        ("traces", {"arms": "kep"}, "Did you mean 'kept'"),
        ("traces", {"arms": "polluted"}, "Add kept"),
        ("traces", {"arms": ()}, "Add kept"),
        ("traces", {"margin": 0.0}, "fraction"),
        ("traces", {"episodes.parallel": 0}, "above 0"),
    ],
)
def test_mistakes_are_refused_before_any_model_is_opened(job, changes, message, tmp_path):
    with pytest.raises(UserError, match=message):
        run(job, tmp_path, {"model.source": str(tmp_path / "no model")} | changes)
