"""The guarded sampler, against transformers with the bias written out as a dense mask."""

import dataclasses

import numpy as np
import pytest
import torch
from etils import epath

import hlt
from hlt.chat import spans
from hlt.chat.messages import user
from hlt.escape.guard import file
from hlt.escape.guard.bias import Bias
from hlt.escape.guard.file import Guard
from hlt.escape.guard.policy import fingerprint, guarded, with_bias, with_guard
from hlt.escape.guard.probes import Probe
from hlt.escape.guard.stages import WRITING, name_hash
from hlt.model.prefill import prefill
from hlt.policy.protocol import Request
from tests import tiny
from tests.chat.test_spans import TOOLS

BIAS = Bias(3.0, (0, 1), ("names", "descriptions"), (0, 1), ("chosen",))
REQUESTS = [Request([user(text)], TOOLS) for text in ("Check order 1.", "No, thanks.")]


def guard_for(policy, weights=0.0, offset=0.0):
    probe = Probe(0, tuple(np.broadcast_to(weights, 32).tolist()), offset)
    return Guard("tiny", fingerprint(policy.model), {"probe": probe}, 0.5, BIAS)


def outputs(policy):
    return [response.output for _, response in sorted(policy.respond(REQUESTS), key=lambda pair: pair[0])]


def dense_greedy(folder, policy, request, heads=slice(None)):
    """What transformers writes with the selection stage's bias in `heads`."""
    tokens = policy.renderer.prompt(request.messages, request.tools).tolist()
    last, reference = len(tokens) - 1, tiny.reference(folder)
    for _ in range(8):
        mask = torch.full((4, len(tokens), len(tokens)), -1e9).triu(1)
        for span in spans.find(policy.renderer, request.messages, request.tools):
            if span.kind in BIAS.selection_spans:
                mask[heads, last:, span.start : span.stop] = BIAS.strength
        with torch.no_grad():
            scores = reference(torch.tensor([tokens]), attention_mask=mask[None]).logits
        tokens.append(int(scores[0, -1, : policy.model.tokens].argmax()))
    return policy.renderer.decode(tokens[last + 1 :])


def test_each_row_has_its_own_gate(tiny_model, tiny_policy):
    first, second = tiny_policy.hidden_states(REQUESTS)[:, 0]
    weights = first - second
    only_first = guard_for(tiny_policy, weights, -float(weights @ (first + second)) / 2)
    plain, mixed = outputs(tiny_policy), outputs(with_guard(tiny_policy, only_first))
    assert outputs(with_guard(tiny_policy, guard_for(tiny_policy, offset=-9.0))) == plain
    assert mixed == [dense_greedy(tiny_model, tiny_policy, REQUESTS[0]), plain[1]] and mixed[0] != plain[0]


def bias_of(policy, bias, phase=0, name=0):
    """What the decoding loop adds to the logit of each token of the first request."""
    request = REQUESTS[0]
    prompt = policy.renderer.prompt(request.messages, request.tools)
    steering = with_bias(policy, bias).steer(prefill(policy.model, [[prompt]]), [[request]])
    state = steering.start(1)
    state = state._replace(
        stage=state.stage.replace(phase=state.stage.phase + phase, name=state.stage.name + name)
    )
    return np.asarray(steering.influence(state, len(prompt)).bias.span[0, :, 0])


@pytest.mark.parametrize("name", ["get_order", ""])
def test_arguments_get_their_tools_schema_or_before_the_name_every_schema(tiny_policy, name):
    found = spans.find(tiny_policy.renderer, REQUESTS[0].messages, TOOLS)
    schemas = [span for span in found if span.kind == "schemas" and name in (span.tool, "")]
    expected = [slot for span in schemas for slot in range(span.start, span.stop)]
    added = bias_of(tiny_policy, BIAS, WRITING, name_hash(name))
    assert len(schemas) == (1 if name else 2) and np.flatnonzero(added).tolist() == expected


def test_any_number_of_new_kinds_of_span_can_be_biased(tiny_policy, monkeypatch):
    new = [spans.Span(f"kind_{number}", number, number + 1) for number in range(40)]
    monkeypatch.setattr(spans, "KINDS", (*spans.KINDS, *(span.kind for span in new)))
    monkeypatch.setattr(spans, "find", lambda *_: new)
    added = bias_of(tiny_policy, Bias(1.0, (0,), ("kind_1", "kind_39"), (), (), damped_spans=("kind_2",)))
    assert {slot: added[slot] for slot in np.flatnonzero(added)} == {1: 1, 2: -1, 39: 1}


def test_the_rank_of_the_bias_does_not_grow_with_the_batch(tiny_policy):
    assert with_bias(dataclasses.replace(tiny_policy, batch_size=64), BIAS).batch_size == 16


def test_a_stored_bias_of_one_head_changes_that_head_alone(tiny_model, tiny_policy, tmp_path):
    bias = dataclasses.replace(BIAS, heads=((0, 1), (1, 1)))
    guard = dataclasses.replace(guard_for(tiny_policy, offset=9.0), bias=bias)
    file.save(guard, epath.Path(tmp_path / "guard.json"))
    one, every = (dense_greedy(tiny_model, tiny_policy, REQUESTS[0], heads) for heads in (1, slice(None)))
    assert outputs(guarded(tiny_policy, str(tmp_path)))[0] == one != every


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
