import os

import pytest
from etils import epath

from hlt.chat.messages import Call
from hlt.errors import UserError
from hlt.policy.protocol import Response
from hlt.reasoning import episodes
from hlt.reasoning.episodes import Episode, Rules
from hlt.suites import bfcl, bfcl_package, loop
from tests.reasoning.players import Player, ground_truth
from tests.scripted import written

EVERY = 1 if os.environ.get("HLT_ALL_TASKS") else 24  # a sample of 9 a category, with task 167's empty turn


@pytest.fixture(scope="module")
def tasks():
    return bfcl.multi_turn(["base"])


def run(policy, planned, rules, path):
    requests = {episode.key: episode for episode in planned}
    played = loop.predict(policy, requests, epath.Path(path), "", solver=episodes.Player(rules))
    return [{"key": key, **vars(playthrough)} for key, playthrough in played.items()]


@pytest.fixture
def play(tmp_path):
    def play(policy, tasks, name="episodes", **rules):
        planned = [Episode(task, "kept") for task in tasks]
        return run(policy, planned, Rules(**rules), tmp_path / name)

    return play


def official(task, sources, name):
    """BFCL's checker on its own strings, with none of our code in between."""
    checker = bfcl_package.module("eval_checker.multi_turn_eval.multi_turn_checker").multi_turn_checker
    steps = [[turn] if turn else [] for turn in sources]
    return checker(steps, task.entry["ground_truth"], task.entry, task.category, name)["valid"]


@pytest.mark.parametrize("category", bfcl.MULTI_TURN)
def test_ground_truth_passes_nothing_fails_and_a_dropped_call_is_judged_as_bfcl_does(category, play):
    every = bfcl.multi_turn([category])
    assert len(every) == 200
    tasks = every[167 % EVERY :: EVERY]
    assert [r["key"] for r in play(Player(ground_truth(tasks)), tasks, "right") if not r["success"]] == []
    assert {r["success"] for r in play(Player(lambda _: "No."), tasks, "idle")} == {False}
    assert all(official(task, task.entry["ground_truth"], "right") for task in tasks)
    assert not any(official(task, [[] for _ in task.turns], "idle") for task in tasks)

    dropped = play(Player(ground_truth(tasks, lambda _, turn, calls: calls[turn == 1 :])), tasks, "dropped")
    sources = [[calls[turn == 1 :] for turn, calls in enumerate(t.entry["ground_truth"])] for t in tasks]
    assert [r["success"] for r in dropped] == [
        official(*both, "dropped") for both in zip(tasks, sources, strict=True)
    ]


def test_dropping_one_state_changing_call_fails(tasks, play):
    script = ground_truth(
        tasks[:1], lambda task, turn, calls: [call for call in calls if call.name != "mkdir"]
    )
    [record] = play(Player(script), tasks[:1])
    assert (record["success"], record["outcome"]) == (False, "instance_state_mismatch")


def test_arms_and_seeds_have_worlds_of_their_own_and_equal_prompts_are_asked_once(tasks, tmp_path):
    planned = [Episode(tasks[0], arm, seed) for arm in ("a", "b") for seed in (0, 1)]
    policy = Player(ground_truth(tasks[:1]))
    records = run(policy, planned, Rules(), tmp_path / "e")
    # In a shared world the second `mkdir` would find its folder there.
    assert all(r["success"] and r["messages"] == records[0]["messages"] for r in records)
    assert [sorted(request.seed for request in batch) for batch in policy.rounds] == [[0, 1]] * 14


def test_episodes_run_side_by_side_and_resume_after_a_kill(tasks, play, tmp_path):
    script, some = ground_truth(tasks[:6]), tasks[:6]
    whole = Player(script)
    expected = play(whole, some, "whole", parallel=2)
    assert max(map(len, whole.rounds)) == 2

    def dying(request):
        if len(killed.rounds) > len(whole.rounds) // 2:
            raise KeyboardInterrupt
        return script(request)

    killed, resumed = Player(dying), Player(script)
    with pytest.raises(KeyboardInterrupt):
        play(killed, some, parallel=2)
    finished = len((tmp_path / "episodes").read_text().splitlines())
    with (tmp_path / "episodes").open("a") as file:
        file.write('{"key": "cut o')
    assert play(resumed, some, parallel=2) == expected
    assert 0 < sum(len(request.messages) == 1 for request in resumed.asked) == 6 - finished < 6


def test_the_step_limit_ends_a_loop(tasks, play):
    [record] = play(Player(lambda _: written([Call("pwd", {})])), tasks[:1], max_steps=3)
    assert (record["success"], record["outcome"], len(record["steps"])) == (False, "step_limit", 4)


def test_a_broken_call_ends_its_turn_and_stop_early_ends_the_episode(tasks, play):
    policy = Player(lambda _: '<tool_call>{"name": "pwd"')
    [whole], [early] = play(policy, tasks[:1], "whole"), play(policy, tasks[:1], stop_early=True)
    assert [(step["turn"], step["kind"]) for step in whole["steps"]] == [(n, "malformed") for n in range(4)]
    assert (early["outcome"], len(early["steps"])) == (whole["outcome"], 1)
    assert play(Player(ground_truth(tasks[:1])), tasks[:1], "right", stop_early=True)[0]["success"]


def test_an_error_is_not_a_failure_and_is_played_again(tasks, play, tmp_path):
    down = Player(lambda _: Response(None, error="HTTP 500."))
    assert [(r["success"], r["error"]) for r in play(down, tasks[:2])] == [(None, "HTTP 500.")] * 2
    assert all(record["success"] for record in play(Player(ground_truth(tasks[:2])), tasks[:2]))
    assert len((tmp_path / "episodes").read_text().splitlines()) == 2
    with pytest.raises(UserError, match=r"16 failed requests.*HTTP 500"):
        play(down, tasks, parallel=4)
