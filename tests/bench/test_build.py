import dataclasses
import json
import os
import subprocess
import sys
from collections import Counter, defaultdict

import pytest

import hlt
from hlt.bench import build
from hlt.bench.build import build_items
from hlt.bench.items import Item
from hlt.bench.select import select
from hlt.bench.settings import BenchSettings
from hlt.bench.summary import Tally
from hlt.chat.messages import assistant, user
from hlt.errors import UserError
from tests.bench.samples import conversation, extension, log_items, lookup, rental, write_log


def test_a_task_is_in_one_split_whatever_the_seed():
    splits = defaultdict(set)
    for seed in (0, 1):
        chats = (rental(1000 + number, group=f"task {number % 40}") for number in range(80))
        for item in build_items(chats, BenchSettings(per_conversation=1), seed=seed):
            splits[item.group].add(item.split)
    assert len(splits) == 40 and all(len(found) == 1 for found in splits.values())
    assert set().union(*splits.values()) == {"train", "validation", "test"}


def test_a_copy_of_a_conversation_gives_nothing_even_under_another_task():
    tally = Tally()
    items = list(build_items([rental(group="a"), rental(group="b")], tally=tally))
    assert {item.group for item in items} == {"a"}
    assert tally.skipped["decisions"]["an earlier conversation has the same one"] == tally.decisions == 5


def test_a_prompt_that_the_agent_answers_in_many_ways_is_in_one_split():
    def chat(number):
        turns = rental().messages[1:]
        turns[9] = assistant(f"Until which date, guest {number}?")
        return conversation(*turns, group=f"task {number}")

    tally, splits = Tally(), defaultdict(set)
    for item in build_items(map(chat, range(40)), BenchSettings(per_conversation=8), tally=tally):
        splits[json.dumps(item.views["original"])].add(item.split)
    assert tally.skipped["decisions"]["another split has the same prompt"]
    assert all(len(found) == 1 for found in splits.values())


def test_a_log_of_growing_requests_is_one_group():
    whole = rental()
    start = dataclasses.replace(whole, messages=whole.messages[:7])
    items = list(build_items([start, whole]))
    assert len({item.decision_id for item in items}) > 3 and len({item.group for item in items}) == 1


def test_items_depend_on_content_and_seed_but_not_on_names():
    alone = list(build_items([rental()]))
    assert list(build_items([rental(id="other.jsonl:9")])) == alone
    assert list(build_items([rental()], seed=1)) != alone


def test_workers_give_the_same_items_and_errors(tmp_path, monkeypatch):
    monkeypatch.setattr(build, "_BLOCK_CONVERSATIONS", 4)
    monkeypatch.setattr("hlt.reading.conventions._SURVEYED", 4)
    log = write_log(tmp_path / "log.jsonl", map(extension, range(20)))
    settings = {"data.source": log, "bench.test_share": 0.2}
    for workers in (1, 2):
        hlt.run("bench", tmp_path / str(workers), settings | {"bench.workers": workers, "data.limit": 20})
    assert (tmp_path / "1/items.jsonl").read_bytes() == (tmp_path / "2/items.jsonl").read_bytes()

    def broken_log():
        yield from map(extension, range(20))
        raise UserError("a bad record")

    with pytest.raises(UserError, match="a bad record"):
        list(build_items(broken_log(), BenchSettings(workers=2)))


def test_a_routine_lookup_does_not_crowd_out_a_rare_tool():
    def routine(number):
        return conversation(
            user(f"Check R-{number}."), *lookup(f"R-{number}"), assistant("Found."), split="train"
        )

    log = [*map(routine, range(100, 190)), *(extension(number, split="train") for number in range(30))]
    tally = Tally()
    made = Counter(call.name for item in build_items(log, tally=tally) for call in item.gold.calls)
    assert tally.logged_calls == {"find_rental": 90, "extend_rental": 30}
    assert made["find_rental"] < 2 * made["extend_rental"]


def test_items_are_the_same_in_another_process():
    code = (
        "import json; from tests.bench.samples import build_items, extension\n"
        "print(json.dumps([item.to_record() for item in build_items(map(extension, range(24)))]))"
    )
    output = subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": "7"})
    items = [Item.from_record(record) for record in json.loads(output)]
    assert len(items) > 60 and items == list(build_items(map(extension, range(24))))


@pytest.mark.parametrize("seed", range(3))
def test_a_selection_is_balanced_and_starts_every_larger_one(seed):
    everything = select(log_items(), "test", 0, seed)
    assert {item.id for item in everything} == {item.id for item in log_items() if item.split == "test"}
    for limit in (2, 6, 11):
        chosen = select(reversed(log_items()), "test", limit, seed)
        assert chosen == everything[:limit]
        counts = Counter((item.intervention, bool(item.gold.calls)) for item in chosen)
        assert len(counts) == limit
    assert [bool(item.gold.calls) for item in everything[:6]] == [True, False] * 3


@pytest.mark.parametrize(
    ("split", "limit", "message"),
    [("tset", 0, "Did you mean 'test'"), ("regenerated", 0, "Set data.split to")],
)
def test_a_bad_selection_names_the_fix(split, limit, message):
    with pytest.raises(UserError, match=message):
        select(build_items([rental()]), split, limit)
