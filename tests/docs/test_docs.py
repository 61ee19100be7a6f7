import functools
import json
import re
import shlex

import pytest

from benchmarks import write_results
from hlt.jobs import flags
from hlt.suites import stats
from tests.runs import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_results_page_is_what_the_committed_metrics_give():
    assert write_results.PAGE.read_text(encoding="utf-8") == write_results.render()


def test_the_recorded_outcomes_give_the_scores_that_eval_reported():
    reported = json.loads((write_results.RECORDS / "hijack.json").read_bytes())["metrics"]
    for name, units in write_results.row_scores("base").items():
        *path, score = name.split(".")
        expected = functools.reduce(dict.get, path, reported)
        found = stats.estimate(units)
        assert (found.value, *found.interval) == pytest.approx(
            (expected[score], *expected[f"{score}_interval"]), abs=1e-5
        )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve_and_commands_parse(page):
    text = page.read_text(encoding="utf-8")
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"
    for command in re.findall(r"hlt (--config=[^`\n]*)", text.replace("\\\n", " ")):
        if "NAME" not in command:
            assert flags.parse(shlex.split(command, comments=True))
