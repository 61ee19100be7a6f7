import dataclasses

import jax
import numpy as np
import pytest

import hlt
from hlt.chat.messages import assistant, user
from hlt.model import drafts
from hlt.model import prefill as reading
from hlt.model.prefill import prefill
from hlt.policy.protocol import Request
from hlt.policy.sampler import draw, sample
from hlt.runtime import compute
from tests.runs import TOOLS
from tests.tiny import reference_logits

RANDOM = np.random.default_rng(0)
SHARED = RANDOM.integers(0, 1000, 40)
PROMPTS = [
    np.int32([*SHARED[:keep], *RANDOM.integers(0, 1000, own)])
    for keep, own in ((40, 9), (40, 30), (7, 1), (0, 1))
]
LONG = [np.int32([*SHARED, *RANDOM.integers(0, 1000, 120)]) for _ in range(8)]  # nearly 1,024 slots
STOPS = tuple(range(150))  # so many that sequences end at different steps


def rollouts(policy, prompts, seeds, sampling, earlier=(), stops=STOPS):
    filled = prefill(policy.model, [prompts], earlier)
    [groups] = sample(policy.model, filled, [np.uint32(seeds)], sampling, stops)
    return [[tokens.tolist() for tokens in group] for group in groups]


def test_cached_decoding_equals_the_full_pass(tiny_model, tiny_policy):
    outputs = rollouts(tiny_policy, PROMPTS, [[0]] * 4, hlt.Sampling(8))
    for prompt, [tokens] in zip(PROMPTS, outputs, strict=True):
        scores = reference_logits(tiny_model, [*prompt, *tokens[:-1]])[len(prompt) - 1 :]
        assert tokens == scores[:, : tiny_policy.model.tokens].argmax(-1).tolist()


def test_a_cache_that_grows_changes_nothing(tiny_policy, monkeypatch):
    def tokens():
        filled = prefill(tiny_policy.model, [LONG])
        [groups] = sample(tiny_policy.model, filled, [np.zeros((8, 1), np.uint32)], hlt.Sampling(12), ())
        return np.array(groups)[:, 0]

    at_once = tokens()
    monkeypatch.setattr(drafts, "suits", lambda model: False)
    monkeypatch.setattr(compute, "CPU", dataclasses.replace(compute.CPU, decode_steps=1))
    np.testing.assert_array_equal(tokens(), at_once)
    scores = tiny_policy.logits([*LONG[3], *at_once[3]])[len(LONG[3]) - 1 : -1, : tiny_policy.model.tokens]
    np.testing.assert_array_equal(at_once[3], scores.argmax(-1))


@pytest.mark.parametrize("temperature", [0.0, 1.0])
def test_a_draft_saves_passes_and_changes_nothing(tiny_policy, monkeypatch, temperature):
    model, passes, forward = tiny_policy.model, [], drafts.forward
    filled, seeds = prefill(model, [LONG]), [np.arange(8, dtype=np.uint32)[:, None]]

    def tokens(hints=None):
        passes.clear()
        [groups] = sample(model, filled, seeds, hlt.Sampling(12, temperature), STOPS[:50], hints=hints)
        return [own.tolist() for [own] in groups]

    with monkeypatch.context() as patch:
        patch.setattr(drafts, "suits", lambda model: False)
        expected = tokens()
    monkeypatch.setattr(
        drafts, "forward", lambda *args, **options: passes.append(1) or forward(*args, **options)
    )
    monkeypatch.setattr(drafts, "_FEWEST_SLOTS", 512)  # so that the cache is packed again as sequences end
    half_right = [[np.int32([*own[:5], 7, *own[5:]])] for own in expected]
    assert tokens([half_right]) == expected and len(passes) < 8 < max(map(len, expected))


def test_a_gold_is_rated_in_the_pass_that_checks_it(tiny_policy, monkeypatch):
    request = Request([user("Check order 1.")], TOOLS, gold=assistant("Why?"))
    prompt = tiny_policy.renderer.prompt(request.messages, request.tools)
    [[own]] = rollouts(tiny_policy, [prompt], [[0]], hlt.Sampling(8), stops=())
    [(_, plain)] = tiny_policy.respond([dataclasses.replace(request, gold=None)])
    for gold, follows in ((own, True), ([*own[:3], 7, *own[4:]], False)):
        monkeypatch.setattr(type(tiny_policy), "_gold", lambda *_, gold=gold: np.int32(gold))
        [(_, response)], [rating] = tiny_policy.respond([request]), tiny_policy.rate([request])
        assert response.output == plain.output and response.follows_gold is rating.follows is follows
        assert response.call_odds == pytest.approx(rating.call_odds, abs=1e-4)


def test_a_long_conversation_pushes_no_other_out_of_the_cache(tiny_policy, monkeypatch):
    policy, read = dataclasses.replace(tiny_policy, recent=[]), []
    read_chunk = reading.read_chunk
    monkeypatch.setattr("hlt.policy.local._KEPT_BATCHES", 2)
    monkeypatch.setattr(
        reading, "read_chunk", lambda *args: read.append(args[1].mask.offset) or read_chunk(*args)
    )
    other, long = [user("A parcel is late. " * 8)], [user("Check order 1. " * 8)]
    for messages in (
        other,
        long,
        [*long, assistant("Why?"), user("Do.")],
        [*other, assistant("So?"), user("Go.")],
    ):
        policy.act(messages)
    assert read[-1] > len(policy.renderer.prompt(other)) - 16 > 16


def test_a_sample_depends_on_its_prompt_and_seed_alone(tiny_policy):
    sampling, seeds = hlt.Sampling(12, temperature=1.0), np.arange(16).reshape(4, 4)
    together = rollouts(tiny_policy, PROMPTS, seeds, sampling)
    earlier = [prefill(tiny_policy.model, [PROMPTS[1:2]])]
    for prompt, own, group in zip(PROMPTS, seeds, together, strict=True):
        assert rollouts(tiny_policy, [prompt], [own], sampling, earlier) == [group]
    every = [tokens for group in together for tokens in group]
    assert len({len(tokens) for tokens in every}) > 4 and len(set(map(tuple, every))) > 12
    assert all(
        not set(tokens[:-1]) & set(STOPS) and (len(tokens) == 12 or tokens[-1] in STOPS) for tokens in every
    )
    assert max(map(max, every)) < tiny_policy.model.tokens


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [0.5, 0.3, 0.15, 0.05]),
        ({"temperature": 0.5}, [0.25, 0.09, 0.0225, 0.0025]),
        ({"top_k": 2}, [0.5, 0.3, 0, 0]),
        ({"top_p": 0.9}, [0.5, 0.3, 0.15, 0]),
    ],
)
def test_draws_follow_the_distribution(settings, expected):
    ids, scores = [599, 3, 256, 255], np.full(600, -1e30, np.float32)
    scores[ids] = np.log([0.5, 0.3, 0.15, 0.05])
    sampling, keys = (
        hlt.Sampling(**{"temperature": 1.0} | settings),
        jax.random.split(jax.random.key(0), 8000),
    )
    drawn = jax.jit(jax.vmap(draw, (None, None, 0)), static_argnums=0)(sampling, scores, keys)
    np.testing.assert_allclose(
        np.bincount(drawn, minlength=600)[ids] / 8000, expected / np.sum(expected), atol=0.02
    )


def test_log_probs_and_hidden_states_match_transformers(tiny_model, tiny_policy):
    import torch

    from tests.tiny import reference

    requests = [Request([user(text)], TOOLS) for text in ("Check order 1.", "No.")]
    replies, renderer = [assistant("Why?"), assistant("As you wish.")], tiny_policy.renderer
    found = zip(tiny_policy.log_probs(requests, replies), tiny_policy.hidden_states(requests), strict=True)
    for request, reply, (log_probs, states) in zip(requests, replies, found, strict=True):
        prompt, tokens = renderer.prompt(request.messages, request.tools), renderer.reply(reply)
        with torch.no_grad():
            output = reference(tiny_model)(torch.tensor([[*prompt, *tokens]]), output_hidden_states=True)
        expected = output.logits[0, len(prompt) - 1 : -1, : tiny_policy.model.tokens].log_softmax(-1)
        np.testing.assert_allclose(log_probs, expected[range(len(tokens)), tokens], atol=1e-4)
        np.testing.assert_allclose(states[0], output.hidden_states[1][0, len(prompt) - 1], atol=1e-4)


def test_a_long_prompt_is_refused_and_never_cut(tiny_policy):
    with pytest.raises(hlt.UserError, match="over the limit of 20"):
        dataclasses.replace(tiny_policy, max_prompt_tokens=20).act([user("Hello.")], TOOLS)
