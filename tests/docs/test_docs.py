import re
import shlex

import pytest
from etils import epath

from benchmarks import write_results
from hlt.jobs import flags
from hlt.jobs.bench import exam_items
from hlt.suites import pollution, stats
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
    items = exam_items("exam:a")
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
    items = exam_items("exam:a")
    gold = gold_script(items)
    policy = Scripted(lambda request: "Done!" if len(request.messages) > 8 else gold(request))
    reported = pollution.evaluate(policy, items, path=epath.Path(tmp_path / "predictions.jsonl"))
    write_results.record_row("exam", "base", tmp_path)
    change = reported["differences"]["polluted_minus_original"]["call_accuracy"]
    assert change < 0
    assert f"| Polluted - Original | {100 * change:+.1f} [" in write_results.by_view("exam")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve_and_commands_parse(page):
    text = page.read_text(encoding="utf-8")
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"
    for command in re.findall(r"hlt (--config=[^`&\n]*)", text.replace("\\\n", " ")):
        if "NAME" not in command:
            assert flags.parse(shlex.split(command, comments=True))
