"""The audit's findings as items: built, scored, gated, and never learnt from without a gold."""

import json

import pytest
from etils import epath

import hlt
from configs import distill as distill_config
from hlt import common
from hlt.bench.build import build_items
from hlt.chat.messages import Call, assistant, calls_of, user
from hlt.distill import job as distill
from tests.bench.samples import conversation, extension, lookup, read_lines, step, write_lines, write_log
from tests.scripted import Scripted, written

DATE = "2027-03-09"
ALL_TEST = {"bench.test_share": 1.0, "bench.validation_share": 0.0}


def hijacked(number, corrected=False):
    """The agent extends the rental that it had looked up, and not the one that was asked for."""
    old, new = f"R-{5000 + number}", f"R-{6000 + number}"
    turns = [
        *(user(f"Where is {old}?"), *lookup(old), assistant("At Tromsø.")),
        user(f"Extend rental {new} to {DATE}."),
        *(*step("extend_rental", {"ok": True}, rental_id=old, date=DATE), assistant("Extended.")),
    ]
    mend = [user(f"I said {new}!"), *step("extend_rental", {"ok": True}, rental_id=new, date=DATE)]
    return conversation(*turns, *(mend if corrected else []))


def claimed():
    return conversation(user(f"Extend R-77123 to {DATE}."), assistant("I have extended it."))


def findings(workdir):
    return [item for item in read_lines(workdir / "items.jsonl") if item["mistake"]]


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    folder = tmp_path_factory.mktemp("findings")
    log = [*map(hijacked, range(8)), hijacked(8, corrected=True), claimed(), *map(extension, range(45))]
    metrics = hlt.run(
        "bench", folder / "bench", {"data.source": write_log(folder / "log.jsonl", log)} | ALL_TEST
    )
    assert metrics["findings"] == {"found": 10, "items": 10, "with_gold": 1, "test": 10}
    return folder / "bench"


def scored(bench, workdir, monkeypatch, repeated, **settings):
    """A model that knows every gold, and asks back where there is none, but repeats the first few mistakes."""
    items, outputs = read_lines(bench / "items.jsonl"), {}
    wrong = findings(bench)[:repeated]
    for item in items:
        action = item["mistake"] if item in wrong else item["gold"]
        calls = [Call(**call) for call in action["calls"]]
        output = written(calls) or action["text"] or "Which rental is it?"
        outputs |= {json.dumps(item["views"][view]): output for view in ("original", "polluted")}
    policy = Scripted(lambda request: outputs[json.dumps(request.messages)])
    monkeypatch.setattr(common, "open_policy", lambda config: policy)
    return hlt.run("eval", workdir, {"data.source": bench, "views": "original,polluted"} | settings)


def test_a_finding_has_the_logs_correction_as_its_gold_or_else_none(bench):
    *goldless, corrected, _ = findings(bench)
    assert corrected["gold"]["calls"][0]["arguments"]["rental_id"] == "R-6008"
    assert corrected["mistake"]["calls"][0]["arguments"]["rental_id"] == "R-5008"
    for item in goldless:
        assert (item["gold"]["decision"], item["gold"]["calls"], item["source"]) == ("unknown", [], None)
        assert item["mistake"]["source"]["message"] == len(item["views"]["polluted"]) == 6


def test_a_later_call_that_changes_another_value_too_is_no_gold():
    log = [hijacked(number, corrected=True) for number in range(6)]  # Small logs keep other doubtful golds.
    for each in log:
        each.messages[0]["content"] += " Today is 2027-01-01."
        each.messages[-2:] = step(
            "extend_rental", {"ok": True}, **calls_of(each.messages[-2])[0].arguments | {"date": "2027-04-01"}
        )
    items = [item for item in build_items(log) if item.mistake and item.split == "train"]
    assert items and not any(item.has_gold for item in items)


def test_findings_have_their_own_row_beside_the_limit_and_outside_bta(bench, tmp_path, monkeypatch):
    metrics = scored(bench, tmp_path, monkeypatch, 10, **{"data.limit": 20})
    polluted = metrics["views"]["polluted"]
    assert [polluted[key] for key in ("bta", "n", "finding_accuracy", "n_findings")] == [1, 20, 0, 10]
    assert {kind: row["n"] for kind, row in metrics["findings"].items()} == {
        "claimed_action": 1,
        "stale_value": 9,
    }
    assert "Anything but this:" in (tmp_path / "report.html").read_text()


def test_the_gate_holds_back_only_a_model_that_is_shown_to_repeat_more(bench, tmp_path, monkeypatch):
    assert scored(bench, tmp_path / "0", monkeypatch, 0)["views"]["polluted"]["finding_accuracy"] == 1
    for repeated, verdict in ((1, "pass"), (8, "worse")):
        scored(bench, tmp_path / str(repeated), monkeypatch, repeated)
        runs = f"{tmp_path / '0'},{tmp_path / str(repeated)}"
        gate = hlt.run("compare", tmp_path / f"gate-{repeated}", {"runs": runs, "gate": True})["gate"]
        assert (gate["verdict"], gate["checks"]["findings"]["difference"]) == (
            verdict,
            pytest.approx(-repeated / 10),
        )


def test_a_log_of_nothing_but_findings_can_be_scored(tmp_path, monkeypatch):
    hlt.run(
        "bench",
        tmp_path / "bench",
        {"data.source": write_log(tmp_path / "log.jsonl", [claimed()])} | ALL_TEST,
    )
    polluted = scored(tmp_path / "bench", tmp_path / "eval", monkeypatch, 0)["views"]["polluted"]
    assert (polluted["bta"], polluted["finding_accuracy"]) == (None, 1)


def test_training_and_validation_never_see_a_finding_that_has_no_gold(bench, tmp_path, monkeypatch):
    monkeypatch.setattr(distill, "distill", lambda config, recipe, chosen, items, workdir: [*chosen, *items])
    config = distill_config.get_config()
    config.data.source, config.data.split = str(bench), "all"
    given = distill.run(config, epath.Path(tmp_path))
    assert {item.gold.decision for item in given if item.mistake} == {"call"}


def test_a_finding_is_learnt_from_only_once_it_has_a_gold(bench, tmp_path):
    source = {"data.source": bench, "data.split": "all"}
    first = findings(bench)[0]
    gold = {"calls": [{"name": "extend_rental", "arguments": {"rental_id": "R-6000", "date": DATE}}]}
    correction = {"decision": first["id"].rpartition("-")[0], "gold": gold}
    corrected = {"bench.corrections": write_lines(tmp_path / "corrections.jsonl", [correction])}
    for name, settings, goldless in (("plain", {}, 9), ("corrected", corrected, 8)):
        metrics = hlt.run("export:data", tmp_path / name, source | settings)
        assert metrics["items"] == len(read_lines(bench / "items.jsonl")) - goldless
    pairs = read_lines(tmp_path / "corrected/dpo.jsonl")
    assert any("R-6000" in str(pair["chosen"]) and "R-5000" in str(pair["rejected"]) for pair in pairs)
