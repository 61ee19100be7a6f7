"""A new suite is one file and its config."""

import sys

import hlt
import hlt.suites
from tests.mock_server import completion, serving

SUITE = """
from hlt.chat.messages import user
from hlt.policy.protocol import Request
from hlt.suites.contract import Case
from hlt.suites.contract import Suite
from hlt.suites.contract import TableSpec


def cases(config):
    return [
        Case(f"{n}/{style}", str(n), str(n), Request([user(text)]), 2 * n, style)
        for n in range(config.data.limit)
        for style, text in (("digits", f"{n} + {n}"), ("words", f"twice {n}"))
    ]


def score(case, response):
    yield "accuracy", case.unit(response.action.text == str(case.example))


TABLE = TableSpec("Doubling", "Style", {"{label}": "conditions.*"}, {"Right": "accuracy", "n": "n"})
SUITE = Suite(score, cases, tables=[TABLE])
"""
CONFIG = """
from hlt import defaults


def get_config():
    return defaults.job("doubling", model=defaults.model(), data={"limit": 40})
"""


def knows_digits(body):
    text = body["messages"][-1]["content"]
    if text == "twice 7":
        return 400, "Too long."
    return completion(content=str(2 * int(text.split()[0])) if "+" in text else "Pardon?")


def test_a_toy_suite_is_run_resumed_paired_reported_and_compared(tmp_path, monkeypatch):
    (tmp_path / "doubling.py").write_text(SUITE)
    (tmp_path / "config.py").write_text(CONFIG)
    monkeypatch.setattr(hlt.suites, "__path__", [*hlt.suites.__path__, str(tmp_path)])
    with serving(knows_digits) as server:
        for folder in "aab":
            metrics = hlt.run(str(tmp_path / "config.py"), tmp_path / folder, {"model.endpoint": server.url})
    del sys.modules["hlt.suites.doubling"]

    assert (
        len(server.bodies) == 80 + (32 + 1) + 80
    )  # The second run checks a sample, and asks for what failed.
    assert [(part["accuracy"], part["n"]) for part in metrics["conditions"].values()] == [(1, 39), (0, 39)]
    assert metrics["errors"] == 1
    assert "<h2>Doubling</h2>" in (tmp_path / "a/report.html").read_text()
    compared = hlt.run("compare", tmp_path / "c", {"runs": f"{tmp_path / 'a'},{tmp_path / 'b'}"})
    assert compared["scores"]["conditions.digits.accuracy"]["runs"]["b"]["difference"] == 0
