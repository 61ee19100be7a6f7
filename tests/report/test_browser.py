"""The parts of the page that take clicks, in a real browser."""

import json
import shutil

import pytest
from playwright.sync_api import sync_playwright

import hlt
from tests.mock_server import completion, serving
from tests.runs import ROOT

LOG = ROOT / "tests/logs/gold/hijack-wrong-entity.jsonl"


@pytest.fixture
def page():
    chromium = shutil.which("chromium") or pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert not errors


def items_in(workdir):
    return [json.loads(line) for line in (workdir / "items.jsonl").read_text(encoding="utf-8").splitlines()]


def test_a_case_marks_its_turns_and_shows_markup_as_text(page, tmp_path):
    log = tmp_path / "<b>log.jsonl"
    log.write_text(LOG.read_text(encoding="utf-8").replace("Thanks.", "<u>Thanks</u>."), encoding="utf-8")
    hlt.run("audit", tmp_path / "audit", {"data.source": log})
    page.goto((tmp_path / "audit/report.html").as_uri())
    assert page.inner_text("#count") == "2 of 2 cases."
    assert "<b>log.jsonl, line 1, message 6" in page.inner_text("#detail h3")
    assert [page.inner_text(f".{turn} mark") for turn in ("came", "overruled", "hijacked")] == [
        "PL-4471",
        "PL-9032",
        "PL-4471",
    ]
    assert "<u>Thanks</u>" in page.inner_text(".overruled") and page.locator("u, b").count() == 0


def test_golds_are_rejected_and_corrected_for_the_next_bench(page, tmp_path):
    hlt.run("bench", tmp_path / "first", {"data.source": LOG})
    calls = {
        item["gold"]["calls"][0]["arguments"]["playlist_id"]: item
        for item in items_in(tmp_path / "first")
        if item["gold"]["calls"]
    }
    rejected, corrected = calls["PL-4471"], calls["PL-6148"]
    right = [{"name": "get_playlist", "arguments": {"playlist_id": "PL-6148"}}]
    page.goto((tmp_path / "first/report.html").as_uri())

    page.get_by_label("search").fill(rejected["id"])
    page.get_by_role("button", name="Reject gold").click()
    page.get_by_label("search").fill(corrected["id"])
    page.get_by_label("gold", exact=True).fill('{"name": "get_playlist"}')
    page.get_by_role("button", name="Correct gold").click()
    assert "Write a list of calls" in page.get_by_role("alert").inner_text()
    page.get_by_label("gold", exact=True).fill(json.dumps(right, indent=2))
    page.get_by_role("button", name="Correct gold").click()
    page.reload()
    with page.expect_download() as download:
        page.get_by_role("button", name="Save corrections (2)").click()
    download.value.save_as(tmp_path / download.value.suggested_filename)

    saved = map(json.loads, (tmp_path / "corrections.jsonl").read_text(encoding="utf-8").splitlines())
    assert [line["gold"] for line in saved] == [None, {"calls": right, "text": "", "decision": "call"}]

    hlt.run(
        "bench",
        tmp_path / "second",
        {"data.source": LOG, "bench.corrections": tmp_path / "corrections.jsonl"},
    )
    golds = {item["id"].rpartition("-")[0]: item["gold"]["calls"] for item in items_in(tmp_path / "second")}
    assert rejected["id"].rpartition("-")[0] not in golds
    assert golds[corrected["id"].rpartition("-")[0]] == right


# The tables that reach out of their card, or have a cell whose text reaches out of the cell.
CLIPPED = """() => [...document.querySelectorAll("table")].filter((table) => {
  const card = table.closest(".card");
  const edge = card.getBoundingClientRect().right - parseFloat(getComputedStyle(card).paddingRight);
  const spills = (cell) => cell.scrollWidth > cell.clientWidth + 1;
  return table.getBoundingClientRect().right > edge + 1 || [...table.querySelectorAll("td, th")].some(spills);
}).map((table) => table.closest(".card").firstElementChild.textContent)"""


def test_the_verdict_comes_first_and_no_table_is_clipped(page, tmp_path):
    hlt.run("audit", tmp_path / "audit", {"data.source": LOG})
    hlt.run("bench", tmp_path / "bench", {"data.source": LOG})
    with serving(lambda body: completion(content="No.")) as server:
        served = {"model.endpoint": server.url, "data.source": tmp_path / "bench", "data.split": "all"}
        hlt.run("eval", tmp_path / "eval", served)
    for job in ("audit", "bench", "eval"):
        page.goto((tmp_path / job / "report.html").as_uri())
        page.click("#settings summary")
        assert page.locator("header + .verdict").count() == 1
        for width in (1280, 1101, 901, 420):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate(CLIPPED) == [], (job, width)
            assert page.evaluate("document.documentElement.scrollWidth") <= width
