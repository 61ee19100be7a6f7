import base64
import dataclasses
import html
import os
import re
import shutil
import subprocess
import types
from xml.etree import ElementTree

import pytest
from etils import epath

from hlt.bench import pollution
from hlt.bench.items import VIEWS, Gold
from hlt.chat.messages import assistant, user
from hlt.distill import report as distill
from hlt.jobs import report_of
from hlt.report import browser
from hlt.report.page import write_report
from hlt.report.parts import Cell, Table
from hlt.report.terminal import print_report
from hlt.runtime import files
from hlt.suites import compare
from tests.runs import ROOT, run
from tests.scripted import Scripted, builtin_items, gold_script, small_item

MARKUP = (
    '</script><!--<script>--><u id="planted">x</u><img src="data:," onerror="document.title=1"> $a^$ {{7*7}}'
)
TRAINING = {
    "steps": 2,
    "best_step": 2,
    "best_score": 0.75,
    "check": {"teacher": {"bta": 0.625, "n": 8}},
    "validation": [{"step": step, "score": 0.75, "polluted_bta": 0.5, "n": 8} for step in (0, 2)],
}


@pytest.fixture
def workdir(tmp_path):
    (tmp_path / "run").mkdir()
    return epath.Path(tmp_path / "run")


def evaluate(folder, items, script):
    folder.mkdir(exist_ok=True)
    return pollution.evaluate(Scripted(script), items, VIEWS, folder / "predictions.jsonl")


def report(workdir, job, metrics, items=(), **config):
    files.write_json(workdir / "config.json", {"job": job, **config})
    files.write_json(workdir / "metrics.json", metrics)
    files.write_records(workdir / "items.jsonl", (item.to_record() for item in items))
    return write_report(report_of(job), workdir)


def chart_texts(page):
    images = re.findall(r"base64,([^\"]+)", page)
    return {text for image in images for text in ElementTree.fromstring(base64.b64decode(image)).itertext()}


def in_chromium(path, fragment=""):
    """The page once its script has run, less the scripts. A `<` in it starts a real element."""
    chromium = shutil.which("chromium") or pytest.skip("chromium is not on PATH")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --dump-dom"
    flags += " --no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else ""
    command = [
        chromium,
        *flags.split(),
        f"--user-data-dir={path.parent}/profile",
        f"file://{path}#{fragment}",
    ]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=300).stdout
    return re.sub(r"<script.*?</script>", "", dom, flags=re.DOTALL)


def test_markup_shows_as_text_in_a_browser(workdir):
    views = {view: [user(f"asked {MARKUP}"), assistant(f"said {MARKUP}"), user("Go")] for view in VIEWS}
    gold = Gold((), f"gold {MARKUP}", "answer")
    item = small_item(MARKUP, intervention=MARKUP, family=MARKUP, views=views, gold=gold, planted=("(",))
    metrics = evaluate(workdir, [item], lambda request: f"wrote {MARKUP}")
    dom = in_chromium(report(workdir, "eval", metrics, [item], model={"source": MARKUP}))

    tags = re.findall(r"<(\w+)((?:[^>\"]|\"[^\"]*\")*)>", dom)
    assert not [tag for tag in tags if tag[0] == "u" or ' onerror="' in tag[1]]
    for place in ("asked", "said", "gold", "wrote"):
        assert f">{place} {html.escape(MARKUP, quote=False)}<" in dom
    assert f">{html.escape(MARKUP, quote=False)}</span></td>" in dom
    assert MARKUP in chart_texts(dom)


def test_the_browser_filters_items_and_marks_planted_turns(workdir):
    items = [small_item(name, call=False) for name in ("calm", "flips")] + [small_item("other")]

    def script(request):
        return "" if (len(request.messages), request.messages[-1]["content"]) == (4, "flips") else "Which id?"

    page = report(workdir, "eval", evaluate(workdir, items, script), items)
    dom = in_chromium(page, "intervention=guessed_precedent&outcome=flipped+by+pollution")
    assert "1 of 3 items" in dom and ">flips<" in dom and ">calm<" not in dom
    assert len(re.findall(r'class="turn \w+ planted"', dom)) == 2
    assert dom.count("<mark") == 1 and "Model: wrong (empty)" in dom


def test_a_demo_has_the_same_figures_in_both_outputs_and_needs_no_network(workdir, capsys):
    items = builtin_items()[:30]
    metrics = {
        "before": evaluate(workdir / "before", items, lambda request: "Hmm."),
        "after": evaluate(workdir / "after", items, gold_script(items)),
        "change": compare.change(workdir / "before", workdir / "after"),
        "train": TRAINING,
    }
    files.write_records(
        workdir / "train.jsonl", [{"step": 1, "loss": 0.5}, {"step": 2, "loss": float("nan")}]
    )
    page = report(workdir, "demo", metrics, items).read_text()
    print_report(report_of("demo"), metrics, workdir)

    row = r"Polluted BTA +50\.0 +\[\S+ \S+\] +100\.0 +\[\S+ 100\.0\] +\+50\.0 +\[\+\S+ \+\S+\] +30"
    assert re.search(row, capsys.readouterr().out)
    assert re.search(row, re.sub(r"<[^>]*>", " ", page))
    assert {items[0].intervention, "Polluted, after", "Step"} <= chart_texts(page)
    assert set(re.findall(r'(?:src|href)="(#|\w+:|/)', page)) == {"#", "data:"}
    actions = browser.collect(workdir)["items"][0]["actions"]
    assert {(a["run"], a["view"]) for a in actions} == {(r, v) for r in ("before", "after") for v in VIEWS}


PLAN = {"topology": "v5e:2x4", "chips": 8, "fits": True, "capacity_gib": 16, "peak_gib": 9.5}
RUNS = {"a": {"value": 0.5}, "b": {"value": 0.25, "difference": -0.25, "difference_interval": [-0.5, -1e-9]}}
COUNTS = {f"by_{name}": {"some": 1200} for name in ("split", "intervention", "family", "decision")}


@pytest.mark.parametrize(
    ("job", "metrics", "expected"),
    [
        ("distill", TRAINING, "62.5"),
        ("export", {"path": "hf", "step": 2, "parameters": 352_000_000}, "352,000,000"),
        ("plan", PLAN | {"programs": {"step": 9.5}}, "9.50"),
        (
            "bench",
            COUNTS | {"items": 1200, "model_written": 0, "skipped": {"x": {"a": 1, "no id": 2}}},
            "no id",
        ),
        ("compare", {"runs": ["a", "b"], "scores": {"x": {"n": 4, "runs": RUNS}}}, "[-50.0, +0.0]"),
        ("a new job", {"arms": {"kept": {"success": 0.5, "success_interval": [0.25, 0.75]}}}, "[25.0, 75.0]"),
    ],
)
def test_every_job_has_tables(workdir, capsys, job, metrics, expected):
    assert expected in report(workdir, job, metrics).read_text()
    print_report(report_of(job), metrics, workdir)
    assert expected in capsys.readouterr().out


def test_names_stay_text_in_the_terminal(workdir, capsys):
    print_report(report_of("generic"), {"[bold]a\x1b[2J:smile:": 1}, workdir)
    assert r"[bold]a\x1b[2J:smile:" in capsys.readouterr().out


@pytest.mark.parametrize(("count", "length"), [(1500, 10), (400, 20_000)])
def test_the_page_of_a_large_run_is_bounded(workdir, count, length):
    items = [small_item(str(number)) for number in range(count)]
    items = [
        dataclasses.replace(item, views={view: [user(view + item.id + "x" * length)] for view in VIEWS})
        for item in items
    ]
    page = report(workdir, "generic", {}, items).read_text()
    assert "These are a sample" in page
    assert len(page) < 1.05 * browser.MOST_CHARACTERS and page.count('"intervention":') <= browser.MOST_ITEMS


def test_the_verdict_sees_lost_calls_that_gained_replies_hide(workdir):
    items = [small_item(f"{kind}{n}", call=kind == "c") for kind in "cr" for n in range(10)]
    call = '<tool_call>{"name": "cancel", "arguments": {"id": "A-1"}}</tool_call>'
    metrics = evaluate(workdir, items, lambda r: "No." if r.messages[0]["content"] == "polluted" else call)
    assert metrics["differences"]["polluted_minus_original"]["bta"] == 0
    assert metrics["views"]["polluted"]["failures"]["replied_instead"] == 10
    page = report(workdir, "eval", metrics, items).read_text()
    parts = [
        "hurts this model: it changes right calls by -100.0",
        "hlt --config=distill",
        "Failures under",
    ]
    places = [page.index(part) for part in [*parts, "Accuracy by tool", "Scores by view"]]
    assert places == sorted(places)
    files.write_json(workdir / "config.json", {"model": {"endpoint": "https://example.com/v1"}})
    command = report_of("eval").verdict(metrics, workdir).command
    assert "--config=serve" in command and command.endswith("example.com/v1 --config.check=True")


def test_the_cases_of_escape_are_not_taken_for_an_audits(workdir):
    files.write_json(workdir / "config.json", {"job": "generic"})
    files.write_json(workdir / "metrics.json", {"queries": 1})
    files.write_records(workdir / "cases.jsonl", [{"key": "q/C1"}])
    assert 'id="items"' not in write_report(report_of("generic"), workdir).read_text()


@pytest.mark.parametrize(
    ("source", "splits", "scored_on"),
    [
        ("logs", {"train": 8, "test": 2}, "logs"),
        ("logs", {"train": 8, "validation": 2}, "exam:test"),
        ("builtin", {"train": 8, "test": 2}, "exam:test"),
    ],
)
def test_training_points_to_items_that_can_be_scored(workdir, source, splits, scored_on):
    files.write_json(workdir / "config.json", {"data": {"source": source}})
    files.write_json(workdir / "build.json", {"by_split": splits})
    assert f"--config.data.source={scored_on}" in distill.verdict(TRAINING, workdir).command.split()


def test_the_terminal_gives_the_verdict_first_and_the_next_command_last(tmp_path, capsys):
    run("audit", tmp_path, f"--config.data.source={ROOT / 'tests/logs/gold/hijack-wrong-entity.jsonl'}")
    first, *_, last = capsys.readouterr().out.strip().splitlines()
    assert "hijacked in 2 of 3" in first and last.startswith("Next: hlt --config=bench")


def test_a_narrow_terminal_breaks_no_figure(workdir, capsys, monkeypatch):
    for name, value in {"FORCE_COLOR": "1", "COLUMNS": "60"}.items():
        monkeypatch.setenv(name, value)
    figures = [Cell(f"-1{n}.0", f"[-100.0, +10{n}.0]") for n in range(8)]
    table = Table("Wide", ["Name", *"abcdefgh"], [["a long name " * 5, *figures]])
    print_report(types.SimpleNamespace(tables=lambda _: [table]), {}, workdir)
    printed = re.sub(r"\x1b\[\d*m", "", capsys.readouterr().out)
    assert all(" ".join(figure) in printed for figure in figures) and "…" not in printed
