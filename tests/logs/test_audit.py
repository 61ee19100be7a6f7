import json

import pytest
from scipy.stats import binomtest

import hlt
from tests.bench.samples import read_lines, write_lines
from tests.mock_server import completion, serving
from tests.runs import ROOT

LOG = ROOT / "tests/logs/gold/hijack-wrong-entity.jsonl"


def findings_in(workdir):
    return [
        json.loads(line) for line in (workdir / "findings.jsonl").read_text(encoding="utf-8").splitlines()
    ]


def test_a_finding_names_its_place_and_both_turns(tmp_path, capsys):
    metrics = hlt.run("audit", tmp_path, {"data.source": LOG})
    first, second = findings_in(tmp_path)
    assert (first["file"], first["line"], first["message"], second["line"]) == (str(LOG), 1, 6, 2)
    assert first["kind"] == "stale_value"
    assert first["call"] == {"name": "delete_playlist", "arguments": {"playlist_id": "PL-4471"}}
    assert "PL-4471" in first["evidence"]["came_from"]["text"]
    assert first["evidence"]["overruled_by"] == {
        "message": 5,
        "role": "user",
        "text": "Thanks. Now delete playlist PL-9032.",
    }
    assert metrics["by_tool"]["delete_playlist"]["rate"] == pytest.approx(2 / 3)
    assert metrics["rate_interval"] == pytest.approx(binomtest(2, 3).proportion_ci(method="wilson"), abs=1e-4)
    printed = capsys.readouterr().out
    assert "2 of 3 conversations" in printed and "hlt --config=bench" in printed and "=serve" in printed


def test_the_findings_of_failed_runs_come_first(tmp_path, capsys):
    runs = [
        run | {"success": success} for run, success in zip(read_lines(LOG), (True, False, True), strict=True)
    ]
    metrics = hlt.run("audit", tmp_path / "audit", {"data.source": write_lines(tmp_path / "log.jsonl", runs)})
    assert [(f["line"], f["success"]) for f in findings_in(tmp_path / "audit")] == [(2, False), (1, True)]
    assert [case["source"]["line"] for case in read_lines(tmp_path / "audit/cases.jsonl")] == [2, 1]
    assert [row["rate"] for row in metrics["by_outcome"].values()] == [1, 0.5]
    assert "1 of 1 runs that failed" in " ".join(capsys.readouterr().out.split())


def deletion(playlist):
    function = {"name": "delete_playlist", "arguments": json.dumps({"playlist_id": playlist})}
    return completion("tool_calls", tool_calls=[{"id": "1", "type": "function", "function": function}])


def test_a_replay_tells_a_cause_in_the_history_from_one_elsewhere(tmp_path):
    def model(body):
        prompt = json.dumps(body["messages"])
        if "PL-9032" in prompt:
            return deletion("PL-4471" if "PL-4471" in prompt else "PL-9032")
        return deletion("PL-2856")

    with serving(model) as server:
        settings = {"data.source": LOG, "model.endpoint": server.url, "model.source": "mock"}
        replay = hlt.run("audit", tmp_path, settings)["replay"]
        asked = len(server.bodies)
        assert hlt.run("audit", tmp_path, settings)["replay"] == replay
        assert len(server.bodies) <= 2 * asked  # It only checks that the model is the same.
    assert [finding["replay"] for finding in findings_in(tmp_path)] == ["history", "elsewhere"]
    assert (replay["with"], replay["without"], replay["difference"]) == (1.0, 0.5, 0.5)


def test_a_clean_log_says_so(tmp_path, capsys):
    assert (
        hlt.run("audit", tmp_path, {"data.source": ROOT / "tests/logs/layouts/clean.jsonl"})["findings"] == 0
    )
    assert findings_in(tmp_path) == [] and "No hijack was found" in capsys.readouterr().out


def test_a_log_is_required(tmp_path):
    with pytest.raises(hlt.UserError, match="audit reads logs"):
        hlt.run("audit", tmp_path)


def test_bench_heeds_the_users_failure_patterns(tmp_path):
    log = tmp_path / "log.jsonl"
    log.write_text(
        LOG.read_text(encoding="utf-8").replace('{\\"deleted\\": \\"PL-6148\\"}', "Ei onnistunut"), "utf-8"
    )

    def deletions(name, patterns):
        hlt.run("bench", tmp_path / name, {"data.source": log, "data.failure_patterns": patterns})
        items = map(json.loads, (tmp_path / name / "items.jsonl").read_text(encoding="utf-8").splitlines())
        return [call for item in items for call in item["gold"]["calls"] if call["name"] == "delete_playlist"]

    assert deletions("plain", "") and not deletions("told", "ei onnistu")
