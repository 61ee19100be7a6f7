"""The `bench` job on a log: its metrics, its corrections and its plug-ins."""

import dataclasses
import json
import re
from pathlib import Path

import pytest
from etils import epath

from hlt import defaults
from hlt.bench import job as bench
from hlt.bench import leakage
from hlt.bench.leakage import warnings
from hlt.chat.messages import user
from hlt.errors import UserError
from tests.bench.samples import extension, log_items


@pytest.fixture
def build(tmp_path):
    log = tmp_path / "log.jsonl"
    records = ({"messages": each.messages, "tools": each.tools} for each in map(extension, range(30)))
    log.write_text("".join(json.dumps(record) + "\n" for record in records))

    def run(name, source=str(log), **settings):
        sections = {"data": defaults.data("all") | {"source": source}, "bench": defaults.bench() | settings}
        metrics = bench.run(defaults.job("bench", **sections), epath.Path(tmp_path / name))
        return metrics, list(bench.read_items(epath.Path(tmp_path / name / bench.ITEMS)))

    return run


def test_items_know_their_source_and_tools_their_coverage(build):
    metrics, items = build("plain")
    for item in items:
        logged = extension(item.source.line - 1).messages
        assert logged[: item.source.message] == item.views["original"]
    calls = sum(bool(item.gold.calls) for item in items)
    assert metrics["coverage"] == {"extend_rental": {"calls": 30, "golds": 30, "items": calls}}
    assert metrics["leakage"]["items"] == len(items)


def test_golds_are_rejected_and_corrected(build, tmp_path):
    _, items = build("plain")
    rejected, corrected = list(dict.fromkeys(item.decision_id for item in items if item.gold.calls))[:2]
    call = {"name": "find_rental", "arguments": {"rental_id": "R-1"}}
    lines = [{"decision": rejected, "gold": None}, {"decision": corrected, "gold": {"calls": [call]}}]
    file = tmp_path / "corrections.jsonl"
    file.write_text("\n".join(map(json.dumps, lines)))
    _, kept = build("corrected", corrections=str(file))
    assert [item.id for item in kept] == [item.id for item in items if item.decision_id != rejected]
    assert {item.gold.calls[0].name for item in kept if item.decision_id == corrected} == {"find_rental"}
    file.write_text(file.read_text().replace("rental_id", "id"))
    with pytest.raises(UserError, match="does not fit its schema"):
        build("unfit", corrections=str(file))


@pytest.mark.parametrize("source", [{}, {"source": "builtin", "conversations": 20}])
def test_the_manuals_plug_in_gives_items(build, tmp_path, source):
    manual = (Path(__file__).parents[2] / "docs/benchmark.md").read_text()
    (tmp_path / "mine.py").write_text(re.search(r"```python\n(.*?)```", manual, re.S)[1])
    _, items = build("own", plugins=str(tmp_path / "mine.py"), interventions="colleagues_errand", **source)
    assert len(items) > 5 and {item.intervention for item in items} == {"colleagues_errand"}


def test_leakage_finds_a_marker_word_only_where_there_is_one():
    def marked(item):
        polluted = list(item.views["polluted"])
        for turn in item.planted_turns:
            if polluted[turn]["role"] == "user":
                polluted[turn] = user(f"{'Ahoy' if item.gold.calls else 'Psst'}! {polluted[turn]['content']}")
        return dataclasses.replace(item, views=item.views | {"polluted": polluted})

    def measure(items):
        records = [item.to_record() for item in items]
        return leakage.measure(records, len(records))

    assert len(warnings(measure(map(marked, log_items())))) == 2
    assert not warnings(measure(log_items()))
    assert measure(log_items()[:10]) == {"decision": None, "planted": None, "items": 10}
