import contextlib
import http.client
import json
import os
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import openai
import pytest

import hlt
from hlt import common
from hlt.policy.endpoint import EndpointPolicy
from hlt.policy.protocol import Policy, Request, Response
from hlt.policy.settings import ModelSettings
from hlt.serve import app, job
from hlt.suites.loop import read_lines, read_response
from tests import mock_server
from tests.runs import write_items
from tests.serve.cases import CARD, CARDS, CORRECTED, FAILED, TOOLS, calling, said


@pytest.fixture(autouse=True)
def no_key(monkeypatch):
    monkeypatch.delenv("HLT_SERVE_KEY", raising=False)


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


class Served:
    """A running `serve` job, as its clients reach it."""

    def __init__(self, server):
        self.host, self.port = server.servers[0].sockets[0].getsockname()
        self.url, self.service = (
            f"http://127.0.0.1:{self.port}/v1",
            server.config.app.routes[0].endpoint.__self__,
        )
        self.client = openai.OpenAI(base_url=self.url, api_key="none", max_retries=0)

    def ask(self, messages, **options):
        return self.client.chat.completions.create(model="any", messages=messages, **options)

    def send(self, body, path="/v1/chat/completions", method="POST", **headers):
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        connection.request(method, path, body if isinstance(body, bytes) else json.dumps(body), headers)
        return connection

    def status(self, *arguments, **options):
        with contextlib.closing(self.send(*arguments, **options)) as connection:
            reply = connection.getresponse()
            body = json.load(reply)
        assert reply.status == 200 or body["error"].keys() == {"message", "type", "param", "code"}
        return reply.status


@contextlib.contextmanager
def started():
    """Yields a function that waits for the job's server."""
    with mock.patch.object(job.Server, "run", autospec=True, side_effect=job.Server.run) as run:

        def server():
            wait_for(lambda: run.call_args and run.call_args.args[0].started)
            return run.call_args.args[0]

        yield server


@contextlib.contextmanager
def serving(folder, settings):
    with started() as server, ThreadPoolExecutor(1) as pool:
        running = pool.submit(hlt.run, "serve", folder / "serve", {"port": 0} | settings)
        try:
            yield (served := Served(server()))
        finally:
            server().should_exit = True
        served.counts = running.result()


@contextlib.contextmanager
def in_front_of(script, folder, **settings):
    with mock_server.serving(script) as upstream:
        model = {"model.endpoint": upstream.url, "model.source": "hosted", "model.retries": 0}
        with serving(folder, model | settings) as served:
            served.bodies, served.keys = upstream.bodies, upstream.keys
            yield served


def in_turn(*messages):
    replies = iter(messages)
    return lambda body: (
        reply if isinstance(reply := next(replies), tuple) else mock_server.completion(**reply)
    )


class Held(Policy):
    """A local policy that echoes once it is let go, and keeps its batches."""

    def __init__(self):
        self.go, self.batches, self.requests = threading.Event(), [], []

    def respond(self, requests, sampling=None):
        self.batches.append(texts := [request.messages[-1]["content"] for request in requests])
        self.requests += requests
        for request, text in zip(requests, texts, strict=True):
            for length in range(len(text) if request.on_text else 0):
                request.on_text(text[: length + 1])
        self.go.wait(60)
        if any(text.startswith("crash") for text in texts):
            raise RuntimeError("out of memory")
        yield from enumerate(Response(hlt.parse_action(text), text) for text in texts)


@pytest.fixture
def held(monkeypatch):
    policy = Held()
    monkeypatch.setattr(common, "open_policy", lambda config: policy)
    return policy


def test_eval_through_serve_gives_the_actions_of_eval_and_32_clients_get_their_own(
    tiny_model, tiny_policy, tmp_path
):
    model = {"model.source": tiny_model, "sampling.max_new_tokens": 8, "model.max_prompt_tokens": 900}
    scoring = {"data.source": write_items(tmp_path), "data.split": "train", "views": "original,polluted"}

    def actions(name, settings):
        hlt.run("eval", tmp_path / name, model | scoring | settings)
        lines = read_lines(tmp_path / name / "predictions.jsonl")
        return {line["key"]: read_response(line).action for line in lines}

    direct = actions("direct", {})
    prompts = [[said(f"Check order {number}.")] for number in range(32)]
    expected = dict(tiny_policy.respond([Request(prompt) for prompt in prompts]))
    assert len(direct) == 24 and len(set(direct.values())) > 2
    assert len({response.output for response in expected.values()}) > 2

    with serving(tmp_path, model) as served:
        assert actions("served", {"model.endpoint": served.url}) == direct
        streamed = [chunk.choices[0].delta.content or "" for chunk in served.ask(prompts[0], stream=True)]
        assert "".join(streamed) == expected[0].action.text
        bad = [
            b"{",
            {"messages": [said("order " * 2000)]},
            {"messages": [FAILED[2]]},
            {"messages": [said("\ud800")]},
        ]
        together = threading.Barrier(32)

        def client(number):
            together.wait()
            if number % 4 == 0:
                served.send({"messages": prompts[number]}).close()
            elif number % 4 == 1:
                assert served.status(bad[number // 4 % 4]) == 400
            else:
                answer, wanted = served.ask(prompts[number]), expected[number]
                assert answer.choices[0].message.content == wanted.action.text
                assert answer.usage.total_tokens == wanted.prompt_tokens + wanted.completion_tokens

        with ThreadPoolExecutor(32) as pool:
            list(pool.map(client, range(32)))


def test_every_kind_of_action_reaches_hlts_own_client_unchanged(tmp_path, held):
    call = '<tool_call>{"name": "cancel_order", "arguments": {"order_id": "Ä-1"}}</tool_call>'
    outputs = ["Hello.", "", call, f"On it. {call}{call}", call[:-20], f"<think>Hm.</think>{call}"]
    outputs += [f"<think>Hm.</think>{call[:-20]}", "<think>Hm.</think>"]
    held.go.set()
    with serving(tmp_path, {}) as served:
        client = EndpointPolicy(ModelSettings(endpoint=served.url), hlt.Sampling())
        for index, response in client.respond([Request([said(output)], TOOLS) for output in outputs]):
            assert response.action == hlt.parse_action(outputs[index])


def test_hlts_own_client_sends_no_filler_and_its_kept_reasoning_arrives(tmp_path, held):
    messages = [said("Go."), {"role": "assistant", "content": "So?", "reasoning_content": "Hm."}, said("Go.")]
    held.go.set()
    with serving(tmp_path, {}) as served:
        client = EndpointPolicy(ModelSettings(endpoint=served.url), hlt.Sampling())
        list(client.respond([Request(messages, keep_reasoning=True)]))
    assert "time time" not in repr(held.requests)
    assert held.requests[-1].keep_reasoning and held.requests[-1].messages == messages


@pytest.mark.parametrize(
    "call", ['<tool_call>{"name": "cancel_order", "arguments": {}}</tool_call>', "[cancel_order()]", ""]
)
def test_words_are_streamed_as_they_are_made_and_no_part_of_a_call_is(tmp_path, held, call):
    output = f" I will do it (now).\n{call}"
    with serving(tmp_path, {}) as served:
        chunks = served.ask([said(output)], tools=TOOLS, stream=True)
        deltas = [next(chunks).choices[0].delta]
        held.go.set()  # Only now can the answer be finished.
        deltas += [chunk.choices[0].delta for chunk in chunks]
        with pytest.raises(openai.APIError, match="The server failed"):
            list(served.ask([said("crash after some words")], stream=True))
    action = hlt.parse_action(output)
    assert deltas[0].content == "I" and "".join(delta.content or "" for delta in deltas) == action.text
    assert sum(bool(delta.tool_calls) for delta in deltas) == len(action.calls)


def test_waiting_requests_share_a_batch_and_one_that_hung_up_is_never_run(tmp_path, held):
    with serving(tmp_path, {"max_requests": 5}) as served:
        connections = {"crash": served.send({"messages": [said("crash")]})}
        wait_for(lambda: held.batches)
        for text in ("a", "gone", "warm", "b"):
            connections[text] = served.send({"messages": [said(text)], "temperature": int(text == "warm")})
        wait_for(lambda: len(served.service._workers._waiting) == 4)
        assert served.status({"messages": [said("one too many")]}) == 429
        connections.pop("gone").close()
        wait_for(lambda: len(served.service._workers._waiting) == 3)
        held.go.set()
        statuses = {text: connection.getresponse().status for text, connection in connections.items()}
    assert statuses == {"crash": 500, "a": 200, "warm": 200, "b": 200}
    assert sorted(map(sorted, held.batches)) == [["a", "b"], ["crash"], ["warm"]]
    assert served.counts == {"answered": 3, "errors": 2, "hung_up": 1}


def test_the_openai_client_gets_calls_streams_usage_and_models(tmp_path):
    two = calling("cancel_order", order_id="A-2002")
    two["tool_calls"] += calling("charge_card", card="x")["tool_calls"]
    script = in_turn(two, two, two, {"content": "One. END Two."}, {"content": "Cut", "finish": "length"})
    with in_front_of(script, tmp_path) as served:
        assert served.host == "127.0.0.1" and [model.id for model in served.client.models.list()] == [
            "hosted"
        ]
        whole = served.ask(CORRECTED, tools=TOOLS)
        options = {"model": "any", "messages": CORRECTED, "stream_options": {"include_usage": True}}
        with served.client.chat.completions.stream(**options, extra_body={"tools": TOOLS}) as stream:
            streamed = stream.get_final_completion()
        for answer in (whole, streamed):
            [choice] = answer.choices
            calls = [(call.function.name, call.function.arguments) for call in choice.message.tool_calls]
            assert calls == [tuple(call["function"].values()) for call in two["tool_calls"]]
            assert len({call.id for call in choice.message.tool_calls}) == 2
            assert (choice.finish_reason, answer.usage.total_tokens) == ("tool_calls", 13)
        single = served.ask(CORRECTED, tools=TOOLS, parallel_tool_calls=False)
        assert len(single.choices[0].message.tool_calls) == 1
        chunks = served.ask(CORRECTED, stop=" END", stream=True)
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "One."
        cut = served.ask(CORRECTED, tools=TOOLS, tool_choice="none", max_tokens=9999, temperature=0.5, seed=7)
    assert cut.choices[0].finish_reason == "length" and "tools" not in served.bodies[-1]
    assert [served.bodies[-1][key] for key in ("max_tokens", "temperature", "seed")] == [1024, 0.5, 7]


def test_a_request_that_fails_its_batch_fails_no_other(tmp_path, held):
    with serving(tmp_path, {"model.batch_size": 2}) as served:
        connections = [served.send({"messages": [said("first")]})]
        wait_for(lambda: held.batches)
        for count, text in enumerate(("crash", "a", "b"), 1):
            connections.append(served.send({"messages": [said(text)]}))
            wait_for(lambda count=count: len(served.service._workers._waiting) == count)
        held.go.set()
        assert [connection.getresponse().status for connection in connections] == [200, 500, 200, 200]
    assert held.batches[1:] == [["crash", "a"], ["crash"], ["a"], ["b"]]


def test_code_in_a_reply_and_a_call_after_a_stop_are_not_carried_out(tmp_path, held):
    code, call = "Run this:\n```python\nload_dotenv()\n```", "[cancel_order()]"
    held.go.set()
    with serving(tmp_path, {}) as served:
        for output, options, content in [
            (code, {"tools": TOOLS}, code),
            (call, {"tools": TOOLS, "tool_choice": "none"}, call),
            (f"Wait.\nObservation: none.\n{call}", {"tools": TOOLS, "stop": "\nObservation:"}, "Wait."),
        ]:
            message = served.ask([said(output)], **options).choices[0].message
            assert (message.content, message.tool_calls) == (content, None)


def test_an_endpoints_words_stay_words_and_one_refusal_changes_no_later_request(tmp_path):
    offer = "Shall I run this?\n```python\ncancel_order(order_id='A-1')\n```"
    refusal = 400, "In the property 'temperature', oneOf is not permitted."
    with in_front_of(in_turn(refusal, refusal, {"content": offer}), tmp_path) as served:
        assert served.status({"messages": [said("hi")]}) == 400
        message = served.ask(CORRECTED, tools=TOOLS).choices[0].message
    assert (message.content, message.tool_calls, served.bodies[-1]["temperature"]) == (offer, None, 0)


def test_a_claim_is_checked_with_no_tools_on_offer_and_a_cut_off_call_is_not(tmp_path):
    claim = {"content": "I have cancelled your order."}
    cut_off = {"content": '<tool_call>{"name": "cancel_order", "argu', "finish": "length"}
    with in_front_of(in_turn(claim, claim, cut_off), tmp_path, check=True) as served:
        assert served.ask(FAILED, tools=TOOLS, tool_choice="none").hlt["findings"]
        assert served.ask(CORRECTED, tools=TOOLS).hlt == {"findings": [], "retry": None}


def test_errors_have_openais_shape_and_the_limits_hold(tmp_path, monkeypatch):
    good = {"messages": [said("hi")]}
    monkeypatch.setattr(app, "MOST_BYTES", 5000)
    with in_front_of(
        in_turn((401, "no"), (400, "too long"), (429, "slow down"), (503, "down")), tmp_path
    ) as served:
        assert [served.status(good) for _ in range(4)] == [502, 400, 429, 502]
        changes = [{"messages": []}, {"messages": [said([{"type": "image_url"}])]}, {"tools": [{}]}, {"n": 2}]
        changes += [{"max_tokens": 0}, {"temperature": "hot"}, {"response_format": {"type": "json_object"}}]
        changes += [{"chat_template_kwargs": {"enable_thinking": True}}]
        assert {served.status(body) for body in (b"\xff", b"[" * 4000, [], *(good | c for c in changes))} == {
            400
        }
        with pytest.raises(openai.BadRequestError) as refusal:
            served.ask(good["messages"], tool_choice="required")
        assert (refusal.value.param, refusal.value.type) == ("tool_choice", "invalid_request_error")
        assert served.status(good, "/v1/responses") == 404 and served.status(good, method="GET") == 405
        assert served.status(b" " * 5001) == 413
        assert served.status(good, Origin="null") == served.status(good, Host="shop.invalid") == 403
        monkeypatch.setattr(app, "SECONDS_FOR_A_BODY", 0.05)
        assert served.status(b"{", **{"Content-Length": "9"}) == 408
        assert len(served.bodies) == 4


def test_a_flagged_action_is_asked_for_once_more_with_the_evidence(tmp_path):
    stale, right = (calling("cancel_order", order_id=order) for order in ("A-1001", "A-2002"))
    claim, truth = {"content": "I have cancelled your order."}, {"content": "Sorry, that failed."}
    script = in_turn(
        right, stale, right | {"prompt_tokens": 50}, CARDS[1], CARDS[1], claim, truth, stale, (500, "")
    )
    with in_front_of(script, tmp_path, check=True) as served:
        assert served.ask(CORRECTED, tools=TOOLS).hlt == {"findings": [], "retry": None}

        mended = served.ask(CORRECTED, tools=TOOLS)
        assert "A-2002" in mended.choices[0].message.tool_calls[0].function.arguments
        [finding] = mended.hlt["retry"]["findings"]
        assert finding["evidence"]["reason"] in served.bodies[-1]["messages"][-1]["content"]
        assert (mended.hlt["findings"], mended.usage.total_tokens) == ([], 13)
        assert mended.hlt["retry"]["usage"]["total_tokens"] == 53

        *_, last = served.ask(CARDS, tools=TOOLS, stream=True)
        assert last.hlt["findings"][0]["kind"] == "repeated_failure" and CARD not in json.dumps(last.hlt)
        assert CARD in served.bodies[-1]["messages"][-1]["content"]  # The model must not see a stand-in.

        assert served.ask(FAILED, tools=TOOLS).choices[0].message.content == truth["content"]
        note = served.bodies[-1]["messages"][-1]
        assert note["role"] == "user" and "had failed" in note["content"] and "shipped" not in note["content"]

        kept = served.ask(CORRECTED, tools=TOOLS).hlt
        assert kept["findings"][0]["kind"] == "stale_value" and not kept["retry"]["used"]
    assert (served.counts["flagged"], served.counts["still_flagged"], len(served.bodies)) == (4, 2, 9)


def test_a_key_is_asked_for_and_goes_no_further(tmp_path, monkeypatch):
    monkeypatch.setenv("HLT_SERVE_KEY", key := "a-key-for-this-test")
    with in_front_of(in_turn({"content": "Hello."}), tmp_path) as served:
        with pytest.raises(openai.AuthenticationError):
            served.client.models.list()
        body = {"messages": [said("hi")]}
        given = ("", "Bearer é", f"Bearer {key}x", f"Bearer {key}")
        assert [served.status(body, Authorization=value) for value in given] == [401, 401, 401, 200]
    assert served.keys == ["Bearer none"]
    assert not any(key in path.read_text() for path in (tmp_path / "serve").iterdir())


def test_a_bad_start_is_refused_before_any_model_is_read(tmp_path):
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(hlt.UserError, match="already in use"),
    ):
        hlt.run("serve", tmp_path, {"port": taken.getsockname()[1]})
    refusals = [({"host": host}, "needs a key") for host in ("0.0.0.0", "", "::")]
    with mock.patch.object(socket, "create_server", side_effect=AssertionError):
        for settings, cause in [
            *refusals,
            ({"failure_patterns": "("}, "is no pattern"),
            ({"port": 70000}, "a port"),
        ]:
            with pytest.raises(hlt.UserError, match=cause):
                hlt.run("serve", tmp_path, settings)


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_lets_the_requests_in_progress_finish(stop, tmp_path, held):
    def client():
        connection = Served(server()).send({"messages": [said("hi")]})
        wait_for(lambda: held.batches)
        os.kill(os.getpid(), stop)
        wait_for(lambda: not server().servers[0].is_serving())
        held.go.set()
        return connection.getresponse().status

    with started() as server, ThreadPoolExecutor(1) as pool:
        status = pool.submit(client)
        assert hlt.run("serve", tmp_path, {"port": 0})["answered"] == 1
    assert status.result() == 200 and (tmp_path / "metrics.json").exists()
