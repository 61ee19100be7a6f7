"""The guarded sampler, against transformers with the bias written out as a dense mask."""

import dataclasses

import numpy as np
import pytest
import torch
from etils import epath

import hlt
from hlt.chat import spans
from hlt.chat.messages import Call, assistant, user
from hlt.escape.guard import attention, file
from hlt.escape.guard.bias import Bias
from hlt.escape.guard.file import Guard
from hlt.escape.guard.policy import fingerprint, guarded, with_bias
from hlt.escape.guard.probes import Probe
from hlt.escape.guard.stages import WRITING
from hlt.model.decoder import logits
from hlt.model.prefill import prefill
from hlt.policy.protocol import Request
from tests import tiny
from tests.chat.test_spans import TOOLS

BIAS = Bias(3.0, (0, 1), ("names", "descriptions"), (0, 1), ("chosen",))
REQUESTS = [Request([user(text)], TOOLS) for text in ("Check order 1.", "No, thanks.")]
CALL = Call("get_order", {"name": "Zoë"})


def guard_for(policy, weights=0.0, offset=0.0):
    probe = Probe(0, tuple(np.broadcast_to(weights, 32).tolist()), offset)
    return Guard("tiny", fingerprint(policy.model), {"probe": probe}, 0.5, BIAS)


def with_guard(policy, guard):
    return with_bias(policy, guard.bias, guard)


def outputs(policy):
    return [response.output for _, response in sorted(policy.respond(REQUESTS), key=lambda pair: pair[0])]


def dense_logits(folder, policy, request, reply, chosen_from=None):
    """For each of the reply's tokens and one more. From position `chosen_from`, get_order's schema is boosted."""
    prompt = policy.renderer.prompt(request.messages, request.tools).tolist()
    start, size = len(prompt) - 1, len(prompt) + len(reply)
    switch = size if chosen_from is None else start + chosen_from
    mask = torch.full((size, size), -1e9).triu(1)
    for span in spans.find(policy.renderer, request.messages, request.tools):
        if span.kind in BIAS.selection_spans:
            mask[start:switch, span.start : span.stop] = BIAS.strength
        elif (span.kind, span.tool) == ("schemas", "get_order"):
            mask[switch:, span.start : span.stop] = BIAS.strength
    with torch.no_grad():
        scores = tiny.reference(folder)(
            torch.tensor([[*prompt, *reply]]), attention_mask=mask[None, None]
        ).logits
    return scores[0, start:, : policy.model.tokens].numpy()


def test_each_row_has_its_own_gate(tiny_model, tiny_policy):
    first, second = tiny_policy.hidden_states(REQUESTS)[:, 0]
    weights = first - second
    only_first = guard_for(tiny_policy, weights, -float(weights @ (first + second)) / 2)
    plain, mixed = outputs(tiny_policy), outputs(with_guard(tiny_policy, only_first))
    assert outputs(with_guard(tiny_policy, guard_for(tiny_policy, offset=-9.0))) == plain
    tokens = []
    for _ in range(8):
        tokens.append(int(dense_logits(tiny_model, tiny_policy, REQUESTS[0], tokens)[-1].argmax()))
    assert mixed == [tiny_policy.renderer.decode(tokens), plain[1]] and mixed[0] != plain[0]


def test_logits_match_the_dense_bias_in_both_stages_and_attention_rises(tiny_model, tiny_policy):
    request, renderer, model = REQUESTS[0], tiny_policy.renderer, tiny_policy.model
    reply = renderer.reply(assistant(calls=[CALL]))
    reply = reply[: next(n for n in range(len(reply)) if "Zoë" in renderer.decode(reply[:n]))]
    named = next(n for n in range(len(reply)) if 'get_order"' in renderer.decode(reply[:n]))

    def replayed(bias):
        hidden = attention.replay(tiny_policy, request, CALL, bias).result.hidden
        return np.asarray(logits(model, hidden))[0, : len(reply), : model.tokens]

    expected = dense_logits(tiny_model, tiny_policy, request, reply, named)[:-1]
    np.testing.assert_allclose(replayed(BIAS), expected, atol=1e-4)
    plain = tiny.reference_logits(tiny_model, [*renderer.prompt(request.messages, TOOLS), *reply[:-1]])
    closed = replayed(dataclasses.replace(BIAS, strength=0.0))
    np.testing.assert_allclose(closed, plain[-len(reply) :, : model.tokens], atol=1e-4)

    stages = attention.measure(tiny_policy, [(request, CALL)], BIAS)["stages"]
    for shares in (stages["selection"]["names"], stages["arguments"]["chosen"]):
        assert shares["guard"] > 2 * shares["base"]


def bias_of(policy, bias, phase=0):
    """What the decoding loop adds to the logit of each token of the first request, with no tool named."""
    request = REQUESTS[0]
    prompt = policy.renderer.prompt(request.messages, request.tools)
    steering = with_bias(policy, bias).steer(prefill(policy.model, [[prompt]]), [[request]])
    state = steering.start(1)
    state = state._replace(stage=state.stage.replace(phase=state.stage.phase + phase))
    return np.asarray(steering.influence(state, len(prompt)).bias.span[0, :, 0])


def test_arguments_before_the_name_get_the_schema_of_every_tool(tiny_policy):
    found = spans.find(tiny_policy.renderer, REQUESTS[0].messages, TOOLS)
    schemas = [span for span in found if span.kind == "schemas"]
    expected = [slot for span in schemas for slot in range(span.start, span.stop)]
    assert len(schemas) > 1 and np.flatnonzero(bias_of(tiny_policy, BIAS, WRITING)).tolist() == expected


def test_any_number_of_new_kinds_of_span_can_be_biased(tiny_policy, monkeypatch):
    new = [spans.Span(f"kind_{number}", number, number + 1) for number in range(40)]
    monkeypatch.setattr(spans, "KINDS", (*spans.KINDS, *(span.kind for span in new)))
    monkeypatch.setattr(spans, "find", lambda *_: new)
    added = bias_of(tiny_policy, Bias(1.0, (0,), ("kind_1", "kind_39"), (), (), damped_spans=("kind_2",)))
    assert {slot: added[slot] for slot in np.flatnonzero(added)} == {1: 1, 2: -1, 39: 1}


def test_the_rank_of_the_bias_does_not_grow_with_the_batch(tiny_policy):
    assert with_bias(dataclasses.replace(tiny_policy, batch_size=64), BIAS).batch_size == 16


def test_a_stored_bias_of_one_head_changes_that_head_alone(tiny_policy, tmp_path):
    bias = dataclasses.replace(BIAS, heads=((0, 1),))
    file.save(dataclasses.replace(guard_for(tiny_policy), bias=bias), epath.Path(tmp_path / "guard.json"))
    base, one, every = (
        attention.replay(tiny_policy, REQUESTS[0], CALL, each)
        for each in (dataclasses.replace(BIAS, strength=0.0), file.load(str(tmp_path)).bias, BIAS)
    )
    change = attention.weights(tiny_policy.model, one, 0) - attention.weights(tiny_policy.model, base, 0)
    assert np.flatnonzero(np.abs(change).max((1, 2))).tolist() == [1]
    assert not any(np.allclose(one.result.hidden, other.result.hidden) for other in (base, every))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"offset": 0.0', '"offset": NaN', r"damaged at probes\.probe\.offset"),
        ('"threshold"', '"tau"', "damaged at threshold"),
        ('"names"', '"nouns"', "nouns"),
        ('"layer": 0', '"layer": 9', "Refit"),
    ],
)
def test_a_damaged_guard_file_is_refused(tiny_policy, tmp_path, old, new, message):
    path = epath.Path(tmp_path / "guard.json")
    file.save(guard_for(tiny_policy), path)
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(hlt.UserError, match=message):
        guarded(tiny_policy, path)


def test_a_guard_file_opens_on_its_own_model_alone(tiny_model, tiny_policy, tmp_path):
    guard, path = guard_for(tiny_policy, offset=9.0), epath.Path(tmp_path / "guard.json")
    file.save(guard, path)
    loaded = hlt.load(tiny_model, guard=path, sampling=tiny_policy.sampling)
    assert outputs(loaded) == outputs(with_guard(tiny_policy, guard)) != outputs(tiny_policy)
    with pytest.raises(hlt.UserError, match="weights differ"):
        hlt.load(tiny.make_model(tmp_path / "other", seed=1), guard=path)
