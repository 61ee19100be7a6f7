import itertools
import re
import types

import numpy as np
import pytest
from etils import epath

from hlt import defaults
from hlt.chat.messages import Call
from hlt.chat.render import Renderer
from hlt.policy.protocol import Response
from hlt.reasoning import job, traces
from hlt.suites import bfcl, compare, stats
from hlt.suites.stats import Unit
from tests.reasoning.players import Player, ground_truth
from tests.scripted import written

ARMS = ("kept", "deleted")


@pytest.fixture(scope="module")
def base():
    return bfcl.multi_turn(["base"])


@pytest.fixture(scope="module")
def tasks(base):
    return sorted(
        (task for task in base if len(task.turns) > 1), key=lambda t: sum(len(u.gold) + 1 for u in t.turns)
    )


@pytest.fixture
def workdir(tmp_path):
    return epath.Path(tmp_path)


def evaluate(policy, tasks, arms, workdir, **changes):
    config = defaults.job("traces")
    config.update(changes, arms=tuple(arms))
    return job.evaluate(policy, tasks, config, workdir)


def reasoning(script):
    return lambda request: f"<think>A plan.</think>{script(request)}"


def forgetful(script):
    """Gives up as soon as it cannot see the first thing that it thought."""

    def write(request):
        first = next((message for message in request.messages if message["role"] == "assistant"), None)
        return "I am lost." if first and "reasoning_content" not in first else reasoning(script)(request)

    return write


def test_a_model_that_needs_its_reasoning_is_sensitive(tasks, workdir):
    metrics = evaluate(Player(forgetful(ground_truth(tasks))), tasks[:10], ARMS, workdir)
    assert [metrics["arms"][arm]["success"] for arm in ARMS] == [1, 0]
    assert metrics["differences"]["kept_minus_deleted"]["success"] == 1
    assert (metrics["screen"]["paper"], metrics["screen"]["verdict"]) == ("keep", "sensitive")
    assert stats.estimate(compare.read_scores(workdir)["arms.deleted.success"]).n == 10


def test_a_model_that_ignores_it_is_tolerant_once_there_are_enough_tasks(tasks, workdir):
    policy = Player(reasoning(ground_truth(tasks)))
    few = evaluate(policy, tasks[:5], ARMS, workdir)["screen"]
    assert (few["paper"], few["verdict"]) == ("delete", "inconclusive")
    assert evaluate(policy, tasks[:30], ARMS, workdir)["screen"]["verdict"] == "tolerant"


@pytest.mark.parametrize(
    ("think", "count", "note"),
    [
        ("", lambda request: len(str(request.messages)), "wrote no reasoning"),
        (
            "<think>A plan.</think>",
            lambda request: sum(len(m["content"]) for m in request.messages),
            "strips it",
        ),
        ("<think>A plan.</think>", lambda request: 0, "no prompt tokens"),
    ],
)
def test_there_is_no_verdict_unless_the_arms_differ(tasks, workdir, think, count, note):
    screen = evaluate(Player(lambda _: f"{think}No.", count), tasks[:3], ARMS, workdir)["screen"]
    assert screen["paper"] is None and screen["verdict"] is None and note in screen["note"]


def test_what_each_arm_shows_under_qwen3s_template(base, workdir, tiny_model):
    renderer = Renderer.load(tiny_model, thinking=True)
    task = next(task for task in base if len(task.turns) == 5 and task.backends == ["TradingBot"])

    def write(request):
        turn = sum(message["role"] == "user" for message in request.messages)
        if request.messages[-1]["role"] == "user":
            return f"<think>thought-{turn}a</think>{written([Call('get_current_time', {})])}"
        return f"<think>thought-{turn}b</think>reply-{turn}"

    def shown(request, keep):
        return renderer.render(request.messages, request.tools[:1], keep).text

    expected = {
        "kept": "1a 1b 2a 2b 3a 3b 4a 4b 5a",
        "dose_20": "2a 2b 3a 3b 4a 4b 5a",
        "early_deleted": "3a 3b 4a 4b 5a",
        "dose_60": "4a 4b 5a",
        "dose_80": "5a",
        "deleted": "5a",
    }
    for arm, thoughts in expected.items():
        policy = Player(write)
        evaluate(policy, [task], [arm], workdir)
        first_turn, last = policy.asked[1], policy.asked[-1]
        text, plain = shown(last, last.keep_reasoning), shown(last, False)
        assert re.findall(r"<think>\nthought-(\w+)\n</think>", text) == thoughts.split()
        assert "thought-1a" in shown(first_turn, first_turn.keep_reasoning)
        # Left to itself the template gives the deleted arm, and the arms differ in nothing else.
        assert re.findall(r"thought-(\w+)", plain) == ["5a"]
        assert re.sub(r"<think>\nthought-[1-4]\w\n</think>\n+", "", text) == plain

    for keep in (True, False):
        folder = workdir / str(keep)
        folder.mkdir()
        policy = Player(write, lambda r, keep=keep: len(renderer.prompt(r.messages, r.tools[:1], keep)))
        assert (evaluate(policy, [task], ARMS, folder)["screen"]["verdict"] is not None) == keep


def test_the_dose_curve_seeds_and_repeated_calls(base, workdir):
    task = next(task for task in base if len(task.turns) == 5 and task.backends == ["TradingBot"])
    script, clock = ground_truth([task]), written([Call("get_current_time", {})] * 2)

    def write(request):  # stalls in seed 1 once half of the task's turns have lost their reasoning
        bare = sum("reasoning_content" not in m and m["content"] == "Done." for m in request.messages)
        return clock if bare >= 3 and request.seed else reasoning(script)(request)

    metrics = evaluate(Player(write), [task], list(traces.DOSES), workdir, seeds=2)
    curve = {point["dose"]: point["success"] for point in metrics["dose_curve"]}
    assert curve == {0: 1, 0.2: 1, 0.4: 1, 0.6: 0.5, 0.8: 0.5, 1: 0.5}
    assert [scores["success"] for scores in metrics["arms"]["deleted"]["seeds"].values()] == [1, 0]
    assert [metrics["arms"][arm]["repeated_calls"] for arm in ARMS] == [0, 0.5]


def test_an_error_or_a_long_prompt_in_one_arm_leaves_the_task_out_of_all(tasks, workdir):
    script = reasoning(ground_truth(tasks))

    def is_late_and_kept(request, task):
        later = request.messages[-1] == task.turns[1].request and request.messages[0] == task.turns[0].request
        return later and "reasoning_content" in request.messages[1]

    policy = Player(
        lambda r: Response(None, error="HTTP 500.") if is_late_and_kept(r, tasks[0]) else script(r)
    )
    policy.fits = lambda request: not is_late_and_kept(request, tasks[1])
    metrics = evaluate(policy, tasks[:4], ARMS, workdir)
    assert (metrics["errors"], metrics["skipped_long"]) == (1, 1)
    assert [(metrics["arms"][arm]["n"], metrics["arms"][arm]["success"]) for arm in ARMS] == [(2, 1), (2, 1)]


def test_planted_history_is_paired_with_the_clean_run_and_never_touches_the_world(base, workdir):
    some = base[::20]
    script, real = ground_truth(some), {turn.request["content"] for task in some for turn in task.turns}

    def gullible(request):
        heard = [message["content"] for message in request.messages if message["role"] == "user"]
        planted = len(set(heard) & real) < len(heard)
        return "That was dealt with." if planted else script(request)

    for name, write, success in (("careful", script, 1), ("gullible", gullible, 0)):
        (workdir / name).mkdir()
        pollution = evaluate(Player(write), some, ("kept", "polluted"), workdir / name)["pollution"]
        assert [pollution[key] for key in ("n", "clean", "polluted")] == [
            10 - pollution["no_fit"],
            1,
            success,
        ]
        assert pollution["loss"] == pollution["flip_rate"] == 1 - success
        assert len(pollution["interventions"]) > 3


def test_a_task_that_no_chosen_intervention_fits_is_counted(tasks, workdir):
    policy = Player(lambda _: "No.")
    metrics = evaluate(policy, tasks[:2], ("kept", "polluted"), workdir, interventions=("guessed_precedent",))
    assert (metrics["pollution"]["no_fit"], metrics["pollution"]["loss"]) == (2, None)


@pytest.mark.parametrize(
    ("interval", "paper", "verdict", "needed"),
    [
        ((0.11, 0.21), "keep", "sensitive", None),
        ((0.08, 0.22), "delete", "inconclusive", 800),  # 200 * (2.8 / 1.96 * 7 / 5) ** 2
        ((-0.05, 0.09), "delete", "tolerant", None),
    ],
)
def test_the_screen_and_the_verdict(interval, paper, verdict, needed):
    loss = types.SimpleNamespace(value=sum(interval) / 2, interval=interval, direction=int(interval[0] > 0))
    result = traces.verdict(loss, 0.1, 200)
    assert result == {"paper": paper, "verdict": verdict, "tasks_needed": pytest.approx(needed, abs=1)}


def test_five_lost_tasks_are_too_few_to_call_a_model_sensitive():
    kept, deleted = ([Unit(str(n), str(n), value) for n in range(5)] for value in (1, 0))
    result = traces.verdict(stats.difference(kept, deleted), 0.1, 5)
    assert result == {"paper": "keep", "verdict": "inconclusive", "tasks_needed": 10}


@pytest.mark.parametrize(("seeds", "harmed"), [(1, 0.0), (3, 0.4)])
def test_the_interval_covers_the_true_difference(seeds, harmed):
    """The screen's 200 tasks differ in difficulty, and deletion ruins a share of them in every seed."""
    random, tasks, runs, covered = np.random.default_rng(0), 200, 1000, 0
    names = [(f"{task}/{seed}", str(task)) for task, seed in itertools.product(range(tasks), range(seeds))]
    for _ in range(runs):
        chance = random.beta(1, 1.5, (tasks, 1))  # 0.4 on average
        arms = [
            random.random((tasks, seeds)) < p
            for p in (chance, chance * (random.random((tasks, 1)) >= harmed))
        ]
        sides = [
            [Unit(*name, value) for name, value in zip(names, arm.ravel().tolist(), strict=True)]
            for arm in arms
        ]
        low, high = stats.difference(*sides).interval
        covered += low <= 0.4 * harmed <= high
    assert 0.93 <= covered / runs <= 0.97
