"""The routed guard, against transformers: its signals, and decoding with a mask at every step."""

import dataclasses
import json
import shutil

import llguidance.hf
import numpy as np
import pytest
import torch
from etils import epath

import hlt
from hlt.chat import spans
from hlt.chat.messages import Call, assistant, tool, user
from hlt.chat.render import Renderer
from hlt.escape.guard import file, router, schemas
from hlt.escape.guard.bias import Bias
from hlt.escape.guard.policy import fingerprint
from hlt.escape.guard.routed import RoutedPolicy
from hlt.escape.guard.router import Router, Routing
from hlt.escape.guard.signals import Signals
from hlt.policy.protocol import Request
from tests import tiny

SIZE = {"type": "object", "properties": {"size": {"enum": ["small", "large"]}}, "required": ["size"]}
TOOLS = [tool("get_order", "Look it up.", SIZE), tool("book", "Reserve it.", SIZE)]
OPENING = '<tool_call>\n{"name": "'


def following(layer, head):
    return Router((0.0, 0.0), tuple(map(tuple, np.eye(8)[4 * layer + head].reshape(2, 4).tolist())))


def encode(renderer, text):
    return renderer.tokenizer.encode(text, add_special_tokens=False)


def next_scores(reference, tokens, **options):
    with torch.no_grad():
        return reference(torch.tensor([tokens]), **options).logits[0, -1].numpy()


@pytest.fixture(scope="module")
def caller(tiny_model, tiny_policy, tmp_path_factory):
    """A random model's folder, with a request at which it opens a call and one at which it does not."""
    folder, renderer = tmp_path_factory.mktemp("caller") / "model", tiny_policy.renderer
    requests = [Request([user(f"Order {number}." * (1 + number % 3))], TOOLS) for number in range(20)]
    prompts = [renderer.prompt(request.messages, TOOLS).tolist() for request in requests]
    reference = tiny.reference(shutil.copytree(tiny_model, folder))
    swapped = [int(next_scores(reference, prompts[0]).argmax()), renderer.call_token]
    reference.lm_head.weight.data[swapped] = reference.lm_head.weight.data[swapped[::-1]]
    reference.save_pretrained(folder)
    opens = [next_scores(reference, prompt).argmax() == renderer.call_token for prompt in prompts]
    return folder, requests[opens.index(True)], requests[opens.index(False)]


def attention_by_tool(folder, renderer, request):
    """[layers, heads, tools], on descriptions and schemas."""
    reference = tiny.reference(folder)
    reference.set_attn_implementation("eager")
    tokens = [*renderer.prompt(request.messages, TOOLS), *encode(renderer, OPENING)]
    with torch.no_grad():
        weights = torch.stack(reference(torch.tensor([tokens]), output_attentions=True).attentions)[
            :, 0, :, -1
        ]
    totals = {"get_order": 0, "book": 0}
    for span in spans.find(renderer, request.messages, TOOLS):
        if span.kind in ("descriptions", "schemas"):
            totals[span.tool] += weights[..., span.start : span.stop].sum(-1).numpy()
    return np.stack(list(totals.values()), -1) / sum(totals.values())[..., None]


def test_signals_match_transformers(caller):
    folder, *requests = caller
    policy = RoutedPolicy.of(hlt.load(folder), Routing())
    ways = {OPENING: ("get_order", "book"), OPENING.replace("name", "description"): ("Look", "Reserve")}
    for request, signals in zip(requests, policy.signals(requests), strict=True):
        expected = attention_by_tool(folder, policy.renderer, request)
        np.testing.assert_allclose(signals.attention, expected, atol=1e-4)
        for way, (opening, words) in enumerate(ways.items()):
            begun = [*policy.renderer.prompt(request.messages, TOOLS), *encode(policy.renderer, opening)]
            scores = next_scores(tiny.reference(folder), begun)[
                [encode(policy.renderer, w)[0] for w in words]
            ]
            np.testing.assert_allclose(signals.odds[way], scores - np.logaddexp(*scores), atol=1e-4)


def test_tools_that_quote_one_description_share_their_attention(tiny_policy):
    copies = [tool(name, f"{name}: Look it up.", SIZE) for name in ("retired", "check")]
    [signals] = RoutedPolicy.of(tiny_policy, Routing()).signals([Request([user("Go.")], [*TOOLS, *copies])])
    original, other, *quoting = np.moveaxis(signals.attention, -1, 0)
    np.testing.assert_allclose([original, *quoting], [1 - other] * 3, atol=1e-5)


def masked_greedy(folder, renderer, request, names):
    """The call that transformers writes if every step is masked, by a grammar that lists all valid calls."""
    calls = [json.dumps({"name": n, "arguments": {"size": s}}) for n in names for s in ("small", "large")]
    tokenizer = llguidance.hf.from_tokenizer(renderer.tokenizer)
    matcher = llguidance.LLMatcher(tokenizer, "start: " + " | ".join(json.dumps(f"\n{c}\n") for c in calls))
    prompt, tokens = renderer.prompt(request.messages, TOOLS).tolist(), [renderer.call_token]
    reference = tiny.reference(folder)
    while not matcher.is_accepting():
        allowed = np.flatnonzero(np.frombuffer(matcher.compute_logit_bias(), np.uint8))
        tokens.append(int(allowed[next_scores(reference, prompt + tokens)[allowed].argmax()]))
        matcher.consume_token(tokens[-1])
    return renderer.decode(tokens)  # The parser needs no closing tag, so the guard forces none.


def outputs(policy, requests):
    return [response.output for _, response in sorted(policy.respond(requests), key=lambda pair: pair[0])]


def test_a_call_goes_to_the_routers_tool_and_fits_its_schema_and_a_reply_is_left_alone(caller, tmp_path):
    folder, calling, replying = caller
    plain = hlt.load(folder, sampling=hlt.Sampling(max_new_tokens=40))
    requests = [calling, replying, Request(calling.messages)]
    _, *replies = outputs(plain, requests)
    names = ["get_order", "book"]
    call, *others = outputs(RoutedPolicy.of(plain, Routing()), requests)
    assert call.startswith(masked_greedy(folder, plain.renderer, calling, names)) and others == replies

    # A head that points away from the tool that the model takes by itself.
    [other] = [index for index, name in enumerate(names) if f'"{name}"' not in call]
    head = np.argwhere(attention_by_tool(folder, plain.renderer, calling)[..., other] > 0.5)[0]
    routing = Routing(following(*head))
    file.save(
        file.RoutedGuard("tiny", fingerprint(plain.model), routing), epath.Path(tmp_path / "guard.json")
    )
    call, *others = outputs(hlt.load(folder, guard=tmp_path, sampling=plain.sampling), requests)
    assert (
        call.startswith(masked_greedy(folder, plain.renderer, calling, [names[other]])) and others == replies
    )


def test_the_routed_bias_falls_on_the_routers_tool_alone(caller, monkeypatch):
    folder, request, _ = caller
    plain = hlt.load(folder, sampling=hlt.Sampling(max_new_tokens=8))
    monkeypatch.setattr(schemas, "first_fault", lambda *_: None)
    chosen = TOOLS[attention_by_tool(folder, plain.renderer, request)[1, 2].argmax()]["function"]["name"]
    tokens = plain.renderer.prompt(request.messages, TOOLS).tolist()
    last, reference = len(tokens) - 1, tiny.reference(folder)
    for _ in range(8):
        mask = torch.full((len(tokens),) * 2, -1e9).triu(1)
        for span in spans.find(plain.renderer, request.messages, TOOLS):
            if span.tool == chosen and span.kind in ("names", "descriptions"):
                mask[last:, span.start : span.stop] = 3.0
        scores = next_scores(reference, tokens, attention_mask=mask[None, None])
        tokens.append(int(scores[: plain.model.tokens].argmax()))
    bias = Bias(3.0, (0, 1), ("names", "descriptions"), (0, 1), ("chosen",))
    guarded = RoutedPolicy.of(plain, Routing(following(1, 2), bias=bias))
    assert (
        outputs(guarded, [request])
        == [plain.renderer.decode(tokens[last + 1 :])]
        != outputs(plain, [request])
    )


@pytest.mark.parametrize("template", ["qwen3", "llama3_1"])
def test_only_an_invalid_call_has_a_fault(template):
    renderer = Renderer(tiny.make_tokenizer(template, "<|im_end|>" if template == "qwen3" else "<|eot_id|>"))
    number = {"$ref": "#/$defs/number"}
    schema = {
        "properties": {"a": number, "b": number},
        "required": ["a"],
        "$defs": {"number": {"type": "integer"}},
    }
    tools = [tool("add", "Adds.", schema)]

    def before_fault(*calls):
        tokens = renderer.reply(assistant(calls=calls))
        fault = schemas.first_fault(renderer, tokens, tools)
        return fault and renderer.decode(tokens[: fault.at])

    valid = Call("add", {"b": 1, "a": 2})
    assert before_fault(valid) is None
    assert schemas.first_fault(renderer, renderer.reply(assistant('{"a": "no call"}')), tools) is None
    assert before_fault(Call("zip", {"a": 1})).endswith('"name": "')
    assert before_fault(Call("add", {"a": "1"})).rstrip().endswith('"a":')
    assert before_fault(Call("add", {"a": 1, "z": 2})).endswith('1, "')
    assert '"add"' in before_fault(Call("add", {}))
    if template == "qwen3":
        thought = np.array(encode(renderer, "<think>No <tool_call> is needed.</think>Hello."))
        assert schemas.first_fault(renderer, thought, tools) is None
        assert before_fault(valid, Call("zip", {})).endswith('</tool_call>\n<tool_call>\n{"name": "')


def test_the_router_learns_which_heads_to_trust_over_a_misleading_name():
    rng = np.random.default_rng(0)

    def example(tools):
        gold, attention = int(rng.integers(tools)), rng.random((8, 4, tools))
        attention[5:7, :, gold] += 2
        odds = np.log(rng.dirichlet(np.ones(tools), 2))
        odds[0, gold] -= 3
        return Signals(odds, attention / attention.sum(-1, keepdims=True)), gold

    fitted = router.fit([example(2) for _ in range(200)])
    assert set(np.argsort(np.sum(fitted.heads, axis=1))[-2:]) == {5, 6} and fitted.odds[0] == 0
    assert all(fitted.scores(signals).argmax() == gold for signals, gold in map(example, [9] * 20))


def test_a_router_leaves_later_turns_alone_unless_it_was_fitted_on_them():
    first, later = (
        Request(turns, TOOLS) for turns in ([user("Go.")], [user("Go."), assistant("Sure?"), user("Yes.")])
    )
    fitted = following(0, 0)
    assert (
        fitted.covers(first)
        and not fitted.covers(later)
        and not fitted.covers(Request(first.messages, TOOLS[:1]))
    )
    assert not fitted.covers(Request(first.messages, [*TOOLS, tool("cancel", "", SIZE)]))
    assert dataclasses.replace(fitted, later_turns=True).covers(later)


def test_a_router_that_does_not_fit_the_model_is_refused(tiny_model, tiny_policy, tmp_path):
    routing = Routing(Router((1.0, 1.0), ((1.0,),)))
    file.save(
        file.RoutedGuard("tiny", fingerprint(tiny_policy.model), routing), epath.Path(tmp_path / "guard.json")
    )
    with pytest.raises(hlt.UserError, match="Refit"):
        hlt.load(tiny_model, guard=tmp_path)


def test_a_repair_keeps_the_valid_arguments_whatever_the_schemas_hold(tiny_policy):
    renderer, text = tiny_policy.renderer, {"type": "string"}
    unit = {"anyOf": [{"enum": ["C", "F"]}, {"type": "null"}]}
    properties = {"date": text, "city": text, "unit": unit, "days": {"type": "integer"}}
    unusual = {"properties": {"to": text | {"pattern": r"^(?!\.)\w+$"}}}
    tools = [tool("mail", "Mails.", unusual), tool("weather", "Forecasts.", {"properties": properties})]
    call = Call("weather", {"city": "Rome", "date": "May 1", "unit": None, "days": "two"})
    tokens = renderer.reply(assistant(calls=[call]))
    assert (
        renderer.decode(tokens[: schemas.first_fault(renderer, tokens, tools).at])
        .rstrip()
        .endswith('"days":')
    )


def test_a_sampled_reply_is_the_one_that_no_guard_would_give(caller):
    folder, _, replying = caller
    plain = hlt.load(folder, sampling=hlt.Sampling(max_new_tokens=8, temperature=1.0))
    assert outputs(RoutedPolicy.of(plain, Routing(following(0, 0))), [replying]) == outputs(plain, [replying])


def test_a_tool_may_begin_with_strict(tiny_policy):
    strict = {"type": "function", "function": {"strict": True} | TOOLS[0]["function"]}
    assert {span.tool for span in spans.find(tiny_policy.renderer, [user("Go.")], [strict], turns=False)} == {
        "get_order"
    }
