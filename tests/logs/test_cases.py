"""Small logs with known right answers: which turns are gold, and which have a finding."""

import json

import pytest

import hlt
from tests.bench.samples import read_lines
from tests.runs import ROOT

CASES = ROOT / "tests/logs/audit"
EXPECTED = json.loads((CASES / "expected.json").read_text(encoding="utf-8"))


def place(record):
    return {"line": record["line"], "message": record["message"]}


@pytest.mark.parametrize("name", EXPECTED)
def test_a_log_gives_the_right_gold_and_findings(name, tmp_path):
    expected, source = EXPECTED[name], {"data.source": CASES / f"{name}.jsonl"}
    metrics = hlt.run("audit", tmp_path / "audit", source)
    hlt.run("bench", tmp_path / "bench", source)
    findings, items = (
        read_lines(tmp_path / "audit/findings.jsonl"),
        read_lines(tmp_path / "bench/items.jsonl"),
    )

    golds = [call for item in items for call in item["gold"]["calls"]]
    golds += [item["gold"]["text"] for item in items]
    golds += [place(item["source"]) for item in items if item["gold"]["calls"] or item["gold"]["text"]]
    assert [gold for gold in expected["never"] if gold in golds] == []
    assert [gold for gold in expected["present"] if gold not in golds] == []

    found = expected.get("found", [])
    flagged = [finding["call"] for finding in findings] + list(map(place, findings))
    assert [flagged.count(entry) for entry in found] == [1] * len(found)
    assert [f for f in findings if f["call"] in expected["present"] and place(f) not in found] == []
    assert [f for f in findings if f["line"] in expected.get("quiet", ())] == []
    for entry in expected.get("not_offered", ()):
        offers = [item["tools"] for item in items if item["gold"]["text"] == entry["gold"]]
        assert entry["tool"] not in [tool["function"]["name"] for tools in offers for tool in tools]
    assert metrics["conversations"] == expected.get("conversations", metrics["conversations"])
