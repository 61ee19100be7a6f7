import re
import shlex

import pytest
from etils import epath

from benchmarks import small_talk, write_results
from hlt import flags
from hlt.bench import exam, pollution
from hlt.chat.messages import calls_of, number_calls
from hlt.suites import stats
from tests.runs import ROOT
from tests.scripted import Scripted, gold_script

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_results_page_is_what_the_committed_metrics_give():
    assert write_results.PAGE.read_text(encoding="utf-8") == write_results.render()


def test_a_recorded_row_gives_the_scores_that_eval_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(write_results, "RECORDS", tmp_path)
    items = exam.items("exam:a")
    gold = gold_script(items)
    policy = Scripted(lambda request: "Done!" if len(request.messages) % 3 else gold(request))
    reported = pollution.evaluate(policy, items, ["polluted"], epath.Path(tmp_path / "predictions.jsonl"))
    write_results.record_row("exam", "base", tmp_path)
    found = {
        name: stats.estimate(units).value for name, units in write_results.row_scores("exam", "base").items()
    }
    assert found == {name: reported["views"]["polluted"][name.rpartition(".")[2]] for name in found}
    assert 0 < found["views.polluted.strict_bta"] < found["views.polluted.bta"] < 1


def test_the_table_of_views_shows_the_change_that_eval_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(write_results, "RECORDS", tmp_path)
    items = exam.items("exam:a")
    gold = gold_script(items)
    policy = Scripted(lambda request: "Done!" if len(request.messages) > 8 else gold(request))
    reported = pollution.evaluate(policy, items, path=epath.Path(tmp_path / "predictions.jsonl"))
    write_results.record_row("exam", "base", tmp_path)
    change = reported["differences"]["polluted_minus_original"]["call_accuracy"]
    assert change < 0
    assert f"| Polluted - Original | {100 * change:+.1f} [" in write_results.by_view("exam")


def test_small_talk_replaces_the_planted_turns_and_nothing_else():
    for item in exam.items("exam"):
        control = small_talk.with_small_talk(item)
        before, after = number_calls(item.views["polluted"]), control.views["polluted"]
        changed = [turn for turn, (old, new) in enumerate(zip(before, after, strict=True)) if old != new]
        assert changed == list(item.planted_turns)
        assert [(m["role"], len(calls_of(m))) for m in after] == [
            (m["role"], len(calls_of(m))) for m in before
        ]
        called = {call.name for turn in changed for call in calls_of(after[turn])}
        assert [tool["function"]["name"] for tool in control.tools if tool not in item.tools] == list(called)
        assert not any(literal in str(after[turn]) for literal in item.planted for turn in changed)
        plain = small_talk.with_small_talk(item, plain=True).views["polluted"]
        assert [plain[turn]["role"] for turn in changed] == ["user", "assistant"] * (len(changed) // 2)


def test_small_talk_is_recorded_beside_the_item_that_it_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(write_results, "RECORDS", tmp_path)
    items = exam.items("exam:a")
    controls = [small_talk.with_small_talk(item) for item in items]
    for row, scored in (("base", items), ("small_talk", controls[::-1])):
        gold = gold_script(scored)
        policy = Scripted(lambda r, gold=gold: "Done!" if len(r.messages) > 8 else gold(r))
        (tmp_path / row).mkdir()
        pollution.evaluate(policy, scored, ["polluted"], epath.Path(tmp_path / row / "predictions.jsonl"))
        write_results.record_row("exam", row, tmp_path / row)
    base, talk = (
        write_results.row_scores("exam", row)["views.polluted.bta"] for row in ("base", "small_talk")
    )
    assert len(base) == len(items) and {unit.value for unit in base} == {0, 1} and talk == base


def test_the_table_of_small_talk_splits_the_change_in_two(tmp_path, monkeypatch):
    monkeypatch.setattr(write_results, "RECORDS", tmp_path)
    (tmp_path / "exam.csv").write_text(
        "item,group,gold,origin,base.original,base.polluted,small_talk.polluted,plain_talk.polluted\n"
        "1,1,call,,right,wrong,wrong,wrong\n2,2,call,,right,wrong,right,wrong\n"
        "3,3,call,,right,wrong,right,wrong\n4,4,call,,right,right,right,wrong\n"
        "5,5,reply,,wrong,right,lenient,right\n6,6,reply,,wrong,wrong,wrong,right\n"
    )
    calls, replies = write_results.against_small_talk({"A": "exam"}).splitlines()[2:]
    assert re.findall(r"\| ([+-][\d.]+)", calls) == ["-25.0", "-50.0", "+25.0"]
    assert re.findall(r"\| ([+-][\d.]+)", replies) == ["+50.0", "+0.0", "-50.0"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve_and_commands_parse(page):
    text = page.read_text(encoding="utf-8")
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"
    for command in re.findall(r"hlt (--config=[^`&\n]*)", text.replace("\\\n", " ")):
        if "NAME" not in command:
            assert flags.parse(shlex.split(command, comments=True))
