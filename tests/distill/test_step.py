"""The shared-prompt step against PyTorch, which runs every rollout on its own, prompt and all."""

import dataclasses
import weakref

import jax
import numpy as np
import pytest
import scipy
import torch

import hlt
from hlt import defaults
from hlt.distill import optimizer
from hlt.distill.settings import Recipe
from hlt.distill.step import Example, Stopwatch, Vocabulary, batch_gradients
from hlt.distill.student import Student, Sums
from hlt.distill.teacher import Teacher
from hlt.model import continuation, linear_attention
from hlt.model.huggingface import write_model
from hlt.model.lora import merge_lora
from hlt.model.tuning import Tuning
from hlt.model.weights import with_compute
from hlt.runtime import programs
from tests.tiny import make_model, reference

PREAMBLE = np.int32(np.random.default_rng(0).integers(0, 1000, 20))
STOPS = tuple(range(150))


def after_preamble(first, count):
    return np.int32([*PREAMBLE, first, *np.random.default_rng([first, count]).integers(0, 1000, count)])


EXAMPLES = [
    Example(after_preamble(i, 9 + i), after_preamble(i, 3), np.int32([5, 6, 7, 8][i:]), np.uint32([i, i, 7]))
    for i in range(2)
]


def recipe(method="opd", **changes):
    small = {"rollouts": 3, "batch_size": 2, "max_new_tokens": 6, "gold_weight": 0.0, "reply_weight": 1.0}
    small["decision_weight"] = 1.0
    return Recipe(**defaults.train(method) | small | changes)


def step(base, trainable, tuning, settings, examples=EXAMPLES, call_token=None, decode=str):
    teacher = Teacher(base, [PREAMBLE]) if settings.needs_teacher else None
    return batch_gradients(
        Student.of(base, trainable, tuning),
        teacher,
        examples,
        settings,
        Vocabulary(STOPS, call_token, decode),
        Stopwatch(),
    )


def nudged(tuning, base):
    random = np.random.default_rng(0)  # its own, so that no test's weights depend on which tests ran before
    return jax.tree.map(
        lambda w: w + 0.05 * random.standard_normal(w.shape, np.float32), tuning.initial(base, 0)
    )


def in_torch(model, origin, folder):
    folder.mkdir()
    write_model(model, origin, folder, np.float32)
    return reference(folder)


def log_probs(model, prompt, tokens, width):
    return model(torch.tensor([[*prompt, *tokens]])).logits[0, len(prompt) - 1 : -1, :width].log_softmax(-1)


def assert_same_gradients(ours, student):
    for name, weight in student.named_parameters():
        rounding = max(2e-4, 2e-5 * float(weight.grad.abs().max()))
        np.testing.assert_allclose(
            ours.state_dict()[name], weight.grad, atol=rounding, rtol=1e-3, err_msg=name
        )


def unshared_loss(student, teacher, completions, settings, width):
    total = count = 0
    for example, tokens in zip(np.repeat(range(2), len(completions) // 2), completions, strict=True):
        p = log_probs(student, EXAMPLES[example].student, tokens, width)
        q = log_probs(teacher, EXAMPLES[example].teacher, tokens, width).detach()
        each = {
            "forward_kl": (q.exp() * (q - p)).sum(-1),
            "reverse_kl": (p.exp() * (p - q)).sum(-1),
            "cross_entropy": -p[range(len(tokens)), tokens],
        }[settings.loss]
        for place, token in enumerate(tokens):
            total, count = total + each[place], count + 1
            if settings.tokens == "student" and q[place, token].exp() < settings.cut_below:
                break
    total.backward()
    return total.item(), count


@pytest.mark.parametrize(
    ("method", "scan", "changes"),
    [
        ("opd", False, {"loss": "reverse_kl", "cut_below": 0.0}),
        ("opd", True, {"accumulate": 2, "cut_below": 5e-4}),
        ("opd", False, {"cpu_pass_tokens": 1}),
        *((method, False, {}) for method in ("offpolicy", "seqkd", "sft")),
    ],
)
def test_loss_and_gradients_equal_unshared_ones(
    tiny_model, tiny_policy, tmp_path, monkeypatch, method, scan, changes
):
    monkeypatch.setattr(continuation, "LOGITS_CHUNK", 12)
    base = with_compute(
        tiny_policy.model, dataclasses.replace(tiny_policy.model.compute, scan=scan, remat=scan)
    )
    weights, settings = nudged(Tuning(), base), recipe(method, **changes)
    sums, completions = step(base, weights, Tuning(), settings)

    student, teacher = (
        in_torch(base.replace(weights=weights), tiny_model, tmp_path / "s"),
        reference(tiny_model),
    )
    loss, count = unshared_loss(student, teacher, completions, settings, base.tokens)
    assert (float(sums.loss), sums.tokens) == (pytest.approx(loss, rel=1e-4), count)
    if changes.get("cut_below"):
        assert len(completions) < count < sum(map(len, completions))
    assert_same_gradients(in_torch(base.replace(weights=sums.gradients), tiny_model, tmp_path / "g"), student)

    for example, tokens in zip(EXAMPLES, completions, strict=False):
        if settings.tokens == "teacher":
            scores = teacher(torch.tensor([[*example.teacher, *tokens]])).logits[
                0, len(example.teacher) - 1 : -1
            ]
            assert tokens.tolist() == scores[:, : base.tokens].argmax(-1).tolist()
        elif settings.tokens == "gold":
            assert tokens.tolist() == example.gold.tolist()


@pytest.mark.parametrize(
    ("family", "scan"),
    [
        ("qwen3_5_text", False),
        pytest.param("qwen3_5", True, marks=pytest.mark.slow),
        ("smollm3", True),
        ("mistral", False),
    ],
)
def test_each_family_has_the_gradient_of_unshared_branches(tmp_path, monkeypatch, family, scan):
    # States then fork both inside a block and between two.
    monkeypatch.setattr(linear_attention, "_BLOCK", 16)
    folder = make_model(tmp_path / "model", family)
    base = hlt.load(folder).model
    base = with_compute(base, dataclasses.replace(base.compute, scan=scan))
    weights, settings = nudged(Tuning(), base), recipe(cut_below=0.0)
    sums, completions = step(base, weights, Tuning(), settings)

    student = in_torch(base.replace(weights=weights), folder, tmp_path / "s")
    loss, count = unshared_loss(student, reference(folder), completions, settings, base.tokens)
    assert (float(sums.loss), sums.tokens) == (pytest.approx(loss, rel=1e-4), count)
    assert_same_gradients(in_torch(base.replace(weights=sums.gradients), folder, tmp_path / "g"), student)


def test_the_gold_joins_the_samples_of_its_own_kind(tiny_model, tiny_policy, tmp_path):
    base, settings = tiny_policy.model, recipe(cut_below=5e-4, gold_weight=0.5)
    weights = nudged(Tuning(), base)
    first = step(base, weights, Tuning(), settings)[1][0]
    call_token = int(first[0])  # this gold shares two tokens with a sample, and then parts from it
    examples = [EXAMPLES[0]._replace(gold=np.int32([*first[:2], 5, 6])), EXAMPLES[1]]
    sums, completions = step(base, weights, Tuning(), settings, examples, call_token)

    student, teacher = (
        in_torch(base.replace(weights=weights), tiny_model, tmp_path / "s"),
        reference(tiny_model),
    )
    total = count = 0
    for example, samples, is_call in zip(
        examples, (completions[:3], completions[3:]), (True, False), strict=True
    ):
        gold = log_probs(student, example.student, example.gold, base.tokens)
        total, count = total - 1.5 * gold[range(len(gold)), example.gold].sum(), count + 1.5 * len(gold)
        for tokens in (sample for sample in samples if (sample[0] == call_token) == is_call):
            p = log_probs(student, example.student, tokens, base.tokens)
            q = log_probs(teacher, example.teacher, tokens, base.tokens).detach()
            for place in range(1, len(tokens)):
                if q[place - 1, tokens[place - 1]].exp() < settings.cut_below:
                    break
                total, count = total + (q[place].exp() * (q[place] - p[place])).sum(), count + 1
    total.backward()

    assert completions[2][0] != call_token and count > 1.5 * 7  # one sample is dropped, and others count
    assert (float(sums.loss), sums.tokens) == (pytest.approx(total.item(), rel=1e-4), count)
    assert_same_gradients(in_torch(base.replace(weights=sums.gradients), tiny_model, tmp_path / "g"), student)


def test_the_teachers_output_joins_the_samples_unless_it_quotes_its_note(tiny_policy):
    base = tiny_policy.model
    weights = Tuning().initial(base, 0)
    own, shown, both = (
        [tokens.tolist() for tokens in step(base, weights, Tuning(), recipe(tokens=tokens))[1]]
        for tokens in ("student", "teacher", "both")
    )
    assert both == [*own[:3], shown[0], *own[3:], shown[1]]
    sums, logged = step(
        base, weights, Tuning(), recipe("seqkd"), decode=lambda _: "The request needs a call."
    )
    assert sums.loss == step(base, weights, Tuning(), recipe("sft"))[0].loss
    assert [tokens.tolist() for tokens in logged] == shown != [e.gold.tolist() for e in EXAMPLES]


def test_a_teacher_that_is_told_whether_to_call_teaches_that(tiny_model, tiny_policy):
    base, call = tiny_policy.model, 5  # The first gold opens with it, and the second does not.
    told = [example._replace(teacher_odds=odds) for example, odds in zip(EXAMPLES, (4, -4), strict=True)]
    weights, settings = Tuning().initial(base, 0), recipe(loss="reverse_kl", max_new_tokens=1)
    sums, _ = step(base, weights, Tuning(), settings, told, call)
    expected, model = 0, reference(tiny_model)
    for example in told:
        p, q = (
            log_probs(model, prompt, [0], base.tokens)[0].exp().detach().numpy() for prompt in example[:2]
        )
        chance = 1 / (1 + np.exp(-example.teacher_odds))
        expected += settings.rollouts * scipy.stats.entropy([p[call], 1 - p[call]], [chance, 1 - chance])
        if example.teacher_odds < 0:
            expected += settings.rollouts * scipy.stats.entropy(np.delete(p, call), np.delete(q, call))
    assert float(sums.loss) == pytest.approx(expected, rel=1e-4)

    # The random teacher's own output is no call, so the gold is trained on in its place.
    seqkd, sft = (step(base, weights, Tuning(), recipe(name), told[:1], call)[0] for name in ("seqkd", "sft"))
    assert seqkd.loss == sft.loss


def test_the_choice_to_call_counts_more_than_a_replys_words(tiny_model, tiny_policy, tmp_path):
    base, settings = tiny_policy.model, recipe("sft", reply_weight=0.25, decision_weight=3.0)
    call, reply = EXAMPLES
    sums, _ = step(base, Tuning().initial(base, 0), Tuning(), settings, call_token=int(call.gold[0]))

    student = reference(tiny_model)
    of_call, of_reply = (log_probs(student, e.student, e.gold, base.tokens) for e in EXAMPLES)
    calls, replies = of_call[0, call.gold[0]], (1 - of_reply[0, call.gold[0]].exp()).log()
    arguments = of_call[range(4), call.gold].sum() - calls
    words = of_reply[range(3), reply.gold].sum() - replies
    total = -3 * (calls + replies) - arguments - 0.25 * words
    total.backward()
    assert (float(sums.loss), sums.tokens) == pytest.approx((total.item(), 3 + 3 + 3 + 2 * 0.25), rel=1e-4)
    assert_same_gradients(in_torch(base.replace(weights=sums.gradients), tiny_model, tmp_path / "g"), student)


def test_the_teachers_cache_is_freed_before_the_backward_pass(tiny_policy, monkeypatch):
    caches, alive, prefill = [], {}, Teacher.read

    def watched(*arguments):
        filled = prefill(*arguments)
        caches.extend(map(weakref.ref, jax.tree.leaves(filled.cache)))
        return filled

    def timed(phase):
        alive[phase] = any(cache() is not None for cache in caches)
        return Stopwatch()(phase)

    monkeypatch.setattr(Teacher, "read", watched)
    base = tiny_policy.model
    student = Student.of(base, Tuning().initial(base, 0), Tuning())
    batch_gradients(student, Teacher(base), EXAMPLES, recipe(), Vocabulary(STOPS), timed)
    assert alive["sampling"] and not alive["gradients"]


@pytest.mark.parametrize("scan", [False, True])
def test_the_backward_pass_holds_no_copy_of_the_weights(tiny_policy, scan):
    base = with_compute(tiny_policy.model, dataclasses.replace(tiny_policy.model.compute, scan=scan))
    tuning = Tuning(rank=4)
    _, pullback = Student.of(base, tuning.initial(base, 0), tuning).read([[EXAMPLES[0].student]])
    weights = base.weights["stacks"][0]["down"]["weight"][0]
    saved = [np.ravel(array)[: weights.size] for array in pullback.arrays if array is not None]
    assert saved and not any(np.array_equal(values, weights.ravel()) for values in saved)


def test_lora_gradients_follow_from_those_of_the_merged_weights(tiny_policy):
    base, tuning = tiny_policy.model, Tuning(rank=4, scale=2.0, frozen=1)
    lora = nudged(tuning, base)
    ours, _ = step(base, lora, tuning, recipe())
    full, _ = step(base, merge_lora(tuning.apply(base, lora)).weights, Tuning(), recipe())
    assert ours.gradients[0] == {}
    assert len(lora[1]) == 7
    for name in lora[1]:
        d_weight, factors = full.gradients["stacks"][1][name]["weight"], lora[1][name]
        np.testing.assert_allclose(ours.gradients[1][name]["b"], 2 * d_weight @ factors["a"].mT, atol=1e-4)
        np.testing.assert_allclose(ours.gradients[1][name]["a"], 2 * factors["b"].mT @ d_weight, atol=1e-4)


@pytest.mark.parametrize("scan", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_only_a_longer_bucket_compiles_again(tiny_policy, scan):
    base = with_compute(tiny_policy.model, dataclasses.replace(tiny_policy.model.compute, scan=scan))
    weights = nudged(Tuning(), base)

    def compiled(count):
        examples = [e._replace(student=after_preamble(count, count)) for e in EXAMPLES]
        with programs.compilations() as seconds:
            step(base, weights, Tuning(), recipe("sft"), examples)
        return len(seconds)

    compiled(20)
    assert [compiled(count) for count in (15, 25, 30)] == [0, 0, 0]
    assert compiled(333) > 0


def test_the_same_model_and_prompt_on_both_sides_give_no_loss(tiny_policy):
    base, same = tiny_policy.model, [example._replace(teacher=example.student) for example in EXAMPLES]
    sums, _ = step(base, Tuning().initial(base, 0), Tuning(), recipe(), same)
    assert abs(sums.loss) < 1e-5 and sums.tokens > 6


def test_bfloat16_gradients_point_where_float32_ones_do(tiny_policy):
    def gradients(dtype):
        base = with_compute(tiny_policy.model, dataclasses.replace(tiny_policy.model.compute, dtype=dtype))
        sums, _ = step(base, Tuning().initial(base, 0), Tuning(), recipe("sft"))
        return [np.asarray(leaf, np.float32) for leaf in jax.tree.leaves(sums.gradients)]

    for exact, rounded in zip(gradients(jax.numpy.float32), gradients(jax.numpy.bfloat16), strict=True):
        assert np.linalg.norm(rounded - exact) < 0.1 * np.linalg.norm(exact)


def test_bfloat16_compute_keeps_float32_weights_and_a_bad_step_changes_nothing(tiny_policy):
    compute = dataclasses.replace(tiny_policy.model.compute, dtype=jax.numpy.bfloat16)
    base, settings = with_compute(tiny_policy.model, compute), recipe("sft", lora_rank=0)
    like = optimizer.abstract_state(settings, Tuning().abstract(base))
    state = optimizer.initial_state(settings, Tuning().initial(base, 0), like)
    sums, _ = step(base, state.weights, Tuning(), settings)
    before, update = jax.tree.map(np.array, state), optimizer.updater(settings, like)

    state, figures = update(
        state, Sums(*sums[:3], sums.gradients | {"norm": sums.gradients["norm"] * np.nan})
    )
    assert not figures["applied"]
    jax.tree.map(np.testing.assert_array_equal, state, before)
    state, figures = update(state, sums)
    assert figures["applied"] and (state.weights["norm"] != before.weights["norm"]).all()
    assert {str(array.dtype) for array in jax.tree.leaves(state)} == {"float32", "int32"}


def test_lora_moves_equally_in_every_direction_of_its_gradient():
    rng, settings = np.random.default_rng(0), recipe("sft", learning_rate=0.01, steps=1)
    (left, _), (right, _) = (np.linalg.qr(rng.normal(size=(size, 3))) for size in (4, 100))
    left[-1] = 0  # like the rank that is kept for the threshold
    gradient = jax.numpy.asarray(left * [30, 3, 1] @ right.T, "float32")[None]
    replicated = jax.NamedSharding(jax.make_mesh((1,), ("data",), (jax.sharding.AxisType.Auto,)), jax.P())
    weights = jax.device_put([0 * gradient], replicated)
    like = optimizer.abstract_state(settings, weights)
    state, _ = optimizer.updater(settings, like)(
        optimizer.initial_state(settings, weights, like), Sums(1.0, 0.0, 1.0, [gradient])
    )
    [[moved]] = np.array(state.weights)
    u, _, v = np.linalg.svd(gradient[0], full_matrices=False)
    # The rate, times a fifth of the square root of the longer side. Five iterations come within a third of that.
    np.testing.assert_allclose(u[:, :3].T @ moved @ v[:3].T, -0.02 * np.eye(3), atol=0.007)
    assert not moved[-1].any()
