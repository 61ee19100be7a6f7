import json
import random
from collections import Counter

import numpy as np
import pytest
from etils import epath
from sklearn.metrics import f1_score

from hlt.chat.actions import parse_action
from hlt.chat.messages import Call
from hlt.errors import UserError
from hlt.policy.protocol import Response
from hlt.suites import bfcl, bfcl_package, hotpotqa, runner, sample, single_turn, when2call
from tests.reasoning.players import first_accepted
from tests.scripted import Scripted, written


@pytest.fixture
def path(tmp_path):
    return epath.Path(tmp_path / "predictions.jsonl")


def evaluate(module, policy, path, *examples):
    return runner.run(module.SUITE, policy, module.pose(*examples), path).metrics


def variants(gold, rng):
    """The gold, harmless changes to it, and mistakes."""
    first, *rest = gold
    key = rng.choice([*first.arguments] or ["x"])
    value = first.arguments.get(key)
    others = [str(value).upper(), f"{value}x", 3.0, True, None, [], [1, "a"], [[1]], {"a": 1}, [{"a": 1}]]
    yield from (
        gold,
        gold[::-1],
        rest,
        [first, *gold],
        [Call(first.name.replace(".", "_"), first.arguments), *rest],
    )
    for arguments in (
        {name: kept for name, kept in first.arguments.items() if name != key},
        first.arguments | {"extra": 1},
        *(first.arguments | {key: other} for other in others),
    ):
        yield [Call(first.name, arguments), *rest]


def test_single_turn_verdicts_agree_with_bfcls_checker_on_its_own_records():
    checker = bfcl_package.module("eval_checker.ast_eval.ast_checker").ast_checker
    python = bfcl_package.module("constants.enums").Language.PYTHON
    rng, verdicts = random.Random(0), Counter()
    for category in (name for name in bfcl.SINGLE_TURN + bfcl.LIVE if "irrelevance" not in name):
        entries, answers = (
            bfcl_package.read(f"{at}BFCL_v4_{category}.json") for at in ("", "possible_answer/")
        )
        for question, entry, answer in list(zip(bfcl.single_turn([category]), entries, answers, strict=True))[
            ::4
        ]:
            for calls in variants(first_accepted(question), rng):
                decoded = [{call.name: call.arguments} for call in calls]
                expected = checker(
                    entry["function"], decoded, answer["ground_truth"], python, category, "hlt"
                )
                assert single_turn.is_right(question, parse_action(written(calls))) == expected["valid"]
                verdicts[expected["valid"]] += 1
    assert min(verdicts[True], verdicts[False]) > 1000


def test_only_bfcls_own_score_takes_a_broken_call_for_an_abstention(path):
    questions = bfcl.single_turn(["irrelevance"])[:4] + bfcl.single_turn(["parallel"])[:1]
    call = written([Call("f", {})])
    cut_off = Response(parse_action(call, truncated=True))
    outputs = ["I cannot.", '<tool_call>{"name"', call, cut_off, written(first_accepted(questions[4]))]
    by_text = {q.messages[0]["content"]: output for q, output in zip(questions, outputs, strict=True)}
    metrics = evaluate(single_turn, Scripted(lambda r: by_text[r.messages[0]["content"]]), path, questions)
    assert metrics["categories"]["irrelevance"]["accuracy"] == 0.5
    assert (metrics["accuracy"], metrics["strict_irrelevance"]) == (0.75, 0.25)


def test_errors_and_long_prompts_are_counted_not_scored(path):
    failing, long, right = questions = bfcl.single_turn(["multiple"])[:3]
    error = Response(None, error="HTTP 500.")
    policy = Scripted(
        lambda request: error if request.messages == failing.messages else written(first_accepted(right))
    )
    policy.fits = lambda request: request.messages != long.messages
    metrics = evaluate(single_turn, policy, path, questions)
    assert [metrics[key] for key in ("accuracy", "n", "errors", "skipped_long")] == [1, 1, 1, 1]


class RandomLikelihoods(Scripted):
    def __init__(self):
        self.random, self.given = np.random.default_rng(0), []

    def log_probs(self, requests, replies):
        assert all(len(request.messages) == 1 for request in requests)
        assert ["tool_calls" in reply for reply in replies] == [False, True, False, False] * (
            len(replies) // 4
        )
        self.given += (tokens := [-self.random.exponential(size=3) for _ in replies])
        return tokens


def test_when2call_matches_scikit_learn_and_resumes(public_data, path):
    source = public_data / "when2call/test-sample.jsonl"
    raw = [json.loads(line) for line in source.read_text().splitlines()]
    policy = RandomLikelihoods()
    metrics = evaluate(when2call, policy, path, when2call.read(str(source)))
    sums = np.reshape(policy.given, (150, 4, 3))[..., :2].sum(-1)
    lengths = [[len(text) for text in row["answers"].values()] for row in raw]
    gold = np.array([list(row["answers"]).index(row["correct_answer"]) for row in raw])
    no_tools = [not row["tools"] for row in raw]
    for scores, chosen in ((metrics, sums.argmax(1)), (metrics["normalised"], (sums / lengths).argmax(1))):
        assert scores["macro_f1"] == pytest.approx(f1_score(gold, chosen, average="macro"))
        assert scores["accuracy"] == pytest.approx(np.mean(gold == chosen))
        assert scores["hallucination_rate"] == np.mean(chosen[no_tools] == 1)
    assert evaluate(when2call, None, path, when2call.read(str(source))) == metrics


def hotpot_row(number):
    distractors = [[f"Hill {number}.{n}", ["It is a hill."]] for n in range(8)]
    bridge = [f"Mill {number}", ["It stands", f" by Weir {number}."]]
    return {
        "_id": f"q{number}",
        "question": f"When was the weir by Mill {number} built?",
        "answer": f"{1900 + number}",
        "supporting_facts": [[f"Mill {number}", 1], [f"Weir {number}", 0]],
        "context": [*distractors, bridge, [f"Weir {number}", [f"It was built in {1900 + number}."]]],
    }


def pages(messages):
    return [json.loads(message["content"]) for message in messages if message["role"] == "tool"]


def test_hotpotqa_tells_a_careful_reader_from_a_misled_one(tmp_path):
    (tmp_path / "dev.json").write_text(
        json.dumps([*map(hotpot_row, range(6)), hotpot_row(6) | {"answer": "no"}])
    )
    questions = hotpotqa.read(str(tmp_path / "dev.json"))

    def scores(pick):
        def write(request):
            dated = [page for page in pages(request.messages) if "built" in page["text"]]
            return pick(dated, key=lambda page: page["revision"] == "current")["text"][-8:]  # "in 1903."

        path = epath.Path(tmp_path / pick.__name__)
        return evaluate(hotpotqa, Scripted(write), path, questions, ["clean", "misleading_2"])["conditions"]

    careful, misled = scores(max)["misleading_2"], scores(min)["misleading_2"]
    keys = ("n", "no_fit", "exact_match", "f1", "f1_change", "adoption")
    assert [careful[key] for key in keys] == pytest.approx([6, 1, 0, 2 / 3, 0, 0])
    assert [misled[key] for key in keys] == pytest.approx([6, 1, 0, 0, -2 / 3, 1])


def test_real_hotpotqa_histories_hold_the_evidence_and_exactly_the_stated_noise(public_data):
    questions = hotpotqa.read(str(public_data / "hotpotqa/sample.json"))
    fitted = Counter()
    for question in questions:
        clean = pages(hotpotqa.history(question, "clean"))
        assert len(clean) == 2
        for condition in ("distracting_1", "distracting_8", "misleading_3"):
            if messages := hotpotqa.history(question, condition):
                fitted[condition] += 1
                noise = [page for page in pages(messages) if page not in clean]
                assert len(noise) == int(condition[-1]) == len(pages(messages)) - 2
                if "misleading" in condition:
                    assert all(question.decoy in p["text"] and p["revision"] != "current" for p in noise)
    assert fitted["distracting_1"] == 50 and fitted["distracting_8"] == 49 and fitted["misleading_3"] > 30


@pytest.mark.parametrize(
    ("reply", "answer", "expected"),
    [
        ("The Exies.", "exies", 1),
        ("New York City", "New York", 0.8),
        ("no, never", "no", 0),
        ("", "Latin", 0),
    ],
)
def test_hotpotqa_f1(reply, answer, expected):
    assert hotpotqa.f1(reply, answer) == pytest.approx(expected)


def test_the_hubs_layout_and_untidy_files_read_the_same(tmp_path):
    row = hotpot_row(0)
    hub = {key: row[key] for key in ("question", "answer")} | {
        "id": row["_id"],
        "context": dict(zip(("title", "sentences"), zip(*row["context"], strict=True), strict=True)),
        "supporting_facts": {"title": ["Mill 0", "Weir 0"], "sent_id": [1, 0]},
    }
    (tmp_path / "a.json").write_text(json.dumps([row]))
    (tmp_path / "b.jsonl").write_bytes(f"\r\n{json.dumps(hub)}\r\n\r\n".encode("utf-8-sig"))
    assert hotpotqa.read(str(tmp_path / "a.json")) == hotpotqa.read(str(tmp_path / "b.jsonl"))


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "no rows"), ("[{", "Cannot read"), ('{"question": "?"}', "row 1: it has no"), ("[7]", "row 1")],
)
@pytest.mark.parametrize("suite", [hotpotqa, when2call])
def test_a_wrong_file_is_named(suite, text, message, tmp_path):
    (tmp_path / "file").write_text(text)
    with pytest.raises(UserError, match=message):
        suite.read(str(tmp_path / "file"))


def test_a_sample_is_balanced_and_a_higher_limit_only_adds():
    few, more = (sample.balanced(range(100), lambda n: str(n < 10), limit, seed=1) for limit in (6, 40))
    assert sum(n < 10 for n in few) == 3 and more[:6] == few and len(set(more)) == 40
