import re
import socket
import threading

import pytest

from hlt.bench.items import Gold
from hlt.chat.messages import Call, assistant, number_calls, result, tool, user
from hlt.errors import UserError
from hlt.main import main
from hlt.policy import keys
from hlt.policy.endpoint import EndpointPolicy
from hlt.policy.protocol import Request, Sampling
from hlt.policy.settings import ModelSettings
from hlt.serve import wire
from hlt.suites import scoring
from tests.mock_server import completion, serving
from tests.runs import as_flags, write_items

KEY = "sk-made-up/0123456789abcdef"
HELLO = Request([user("Hello")])
CALL = Call("f", {"x": 1})
TAGGED = '<tool_call>{"name": "f", "arguments": {"x": 1}}</tool_call>'


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY + "\n")


def ask(url, requests=(HELLO,), sampling=None, **options):
    policy = EndpointPolicy(
        ModelSettings("tiny", endpoint=url, api_key_env="OPENAI_API_KEY", **options), Sampling()
    )
    return [response for _, response in sorted(policy.respond(requests, sampling))]


def calling(arguments, finish="tool_calls", **message):
    return completion(finish, tool_calls=[{"function": {"name": "f", "arguments": arguments}}], **message)


@pytest.mark.parametrize(
    ("reply", "kind", "calls"),
    [
        (completion(content="Which one?"), "text", ()),
        (completion(content=[{"type": "text", "text": "Which one?"}]), "text", ()),
        (completion(content=None), "empty", ()),
        (completion("length", content="Which"), "truncated", ()),
        (calling('{"x": 1}'), "call", (CALL,)),
        (calling({"x": 1}, "stop"), "call", (CALL,)),
        (calling('{"x": 1}', content=TAGGED), "call", (CALL,)),
        (calling('{"x": 1}', content="Calling: f(x=1)"), "call", (CALL,)),
        (calling('{"x": 2}', content=TAGGED), "call", (Call("f", {"x": 2}), CALL)),
        (calling('{"x": '), "malformed", ()),
        (calling('{"x": ', "length"), "truncated", ()),
        (completion(content=TAGGED), "call", (CALL,)),
        (completion(content=TAGGED[:30]), "malformed", ()),
        (completion("tool_calls", content=TAGGED, tool_calls=[]), "call", (CALL,)),
        (completion("tool_calls", content=""), "malformed", ()),
        (completion("tool_calls", content="Let me look."), "malformed", ()),
        (completion(content="", reasoning_content=f"I will. {TAGGED}"), "call", (CALL,)),
        (completion(content="Which one?", reasoning_content=f"Perhaps {TAGGED}"), "text", ()),
        (completion("length", content="", reasoning_content=f"Perhaps {TAGGED}"), "truncated", ()),
        (completion(function_call={"name": "f", "arguments": '{"x": 1}'}), "call", (CALL,)),
    ],
)
def test_replies_become_actions(reply, kind, calls):
    with serving(lambda body: reply) as server:
        [response] = ask(server.url)
    assert (response.action.kind, response.action.calls, response.prompt_tokens) == (kind, calls, 10)


@pytest.mark.parametrize(
    "message", [{"reasoning": "Hm."}, {"reasoning_content": "Hm."}, {"content": "<think>Hm.</think>Yes."}]
)
def test_reasoning_is_read_from_any_place(message):
    with serving(lambda body: completion(**{"content": "Yes."} | message)) as server:
        [response] = ask(server.url)
    assert (response.action.reasoning, response.action.text) == ("Hm.", "Yes.")


def test_what_is_sent():
    tools = [tool("f", "", {"type": "object"})]
    with serving(lambda body: completion(content="Yes.")) as server:
        ask(
            server.url, [Request([user("Hi \ud83d")], tools, seed=7)], Sampling(9, 0.5, 4, 0.9), thinking=True
        )
    assert server.keys == [f"Bearer {KEY}"]
    assert server.bodies == [
        {"model": "tiny", "messages": [user("Hi ?")], "tools": tools, "seed": 7, "max_tokens": 9}
        | {"temperature": 0.5, "top_k": 4, "top_p": 0.9, "chat_template_kwargs": {"enable_thinking": True}}
        | {
            "frequency_penalty": 0,
            "presence_penalty": 0,
            "repetition_penalty": 1,
            "repeat_penalty": 1,
            "min_p": 0,
        }
    ]


def test_requests_run_side_by_side_up_to_the_bound():
    together, running, most = threading.Barrier(3, timeout=30), set(), []

    def script(body):
        text = body["messages"][0]["content"]
        running.add(text)
        together.wait()
        most.append(len(running))
        running.remove(text)
        return completion(content=text)

    with serving(script) as server:
        responses = ask(server.url, [Request([user(text)]) for text in "abcdefghi"], concurrency=3)
    assert "".join(response.action.text for response in responses) == "abcdefghi"
    assert max(most) == 3


def test_a_passing_fault_is_retried():
    replies = iter([(429, "Slow down"), (503, "Loading"), completion(content="Yes.")])
    with serving(lambda body: next(replies)) as server:
        assert ask(server.url)[0].action.text == "Yes."


@pytest.mark.parametrize(
    ("reply", "tries"),
    [
        ((500, f"Bad history from {KEY}"), 3),
        ((400, {"error": f"max_tokens is too large for {KEY}"}), 1),
        ((200, f"<html>{KEY}</html>"), 1),
        ((200, {"choices": []}), 1),
        (completion("content_filter", content=""), 1),
    ],
)
def test_a_lasting_fault_is_an_error_without_the_key(reply, tries):
    with serving(lambda body: reply) as server:
        [response] = ask(server.url, retries=2)
    assert response.action is None and response.error and KEY not in response.error
    assert len(server.bodies) == tries


def test_an_echoed_key_is_not_stored():
    with serving(lambda body: completion(content=f"You sent {KEY}")) as server:
        assert KEY not in repr(ask(server.url))


def test_a_hanging_request_is_an_error():
    released = threading.Event()
    with serving(lambda body: released.wait(30) and completion()) as server:
        [response] = ask(server.url, timeout=0.05, retries=0)
        released.set()
    assert "model.timeout" in response.error


def test_mistakes_in_the_setup_end_the_run_at_once():
    with serving(lambda body: (401, f"Wrong key {KEY[:12]}***")) as server:
        with pytest.raises(UserError, match=r"HTTP 401\. Check the key"):
            ask(server.url)
        with pytest.raises(UserError, match="ends in /v1"):
            ask(server.url.removesuffix("/v1"))
    with socket.socket() as not_listening, pytest.raises(UserError, match="Start the server"):
        not_listening.bind(("127.0.0.1", 0))
        ask(f"http://127.0.0.1:{not_listening.getsockname()[1]}/v1", retries=0)


@pytest.mark.parametrize(
    "url",
    ["127.0.0.1:1/v1", "http://127.0.0.1:x", f"http://me:{KEY}@127.0.0.1", f"http://127.0.0.1?k={KEY}"],
)
def test_bad_urls_are_refused_unquoted(url):
    with pytest.raises(UserError, match="base URL") as error:
        ask(url)
    assert KEY not in str(error.value)


def test_fields_that_a_server_refuses_are_dropped_once():
    def strict(body):
        if "chat_template_kwargs" in body:
            return 400, {"error": "Unrecognized request argument supplied: chat_template_kwargs"}
        if "max_tokens" in body:
            return 400, {"error": "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."}
        return completion(content=str(body["max_completion_tokens"]))

    with serving(strict) as server:
        assert [response.action.text for response in ask(server.url, [HELLO] * 2, concurrency=1)] == [
            "256"
        ] * 2
    assert len(server.bodies) == 4


@pytest.mark.parametrize(
    "shown",
    [
        lambda m: m.get("reasoning", "") + m["content"],
        lambda m: m.get("reasoning_content", "") + m["content"],
        lambda m: m["content"],
        lambda m: m["content"].split("</think>")[-1],
    ],
    ids=["reads reasoning", "reads reasoning_content", "drops both", "strips think blocks too"],
)
def test_kept_reasoning_reaches_the_prompt_once(shown):
    def script(body):
        prompt = " ".join(map(shown, body["messages"]))
        return completion(content=str(prompt.count("secret plan")), prompt_tokens=len(prompt.split()))

    messages = [user("One"), assistant("Done.", reasoning="secret plan"), user("Two")]
    with serving(script) as server:
        [response] = ask(server.url, [Request(messages, keep_reasoning=True)])
    assert response.action.text == "1"


@pytest.mark.parametrize("mark", [{"system_fingerprint": "b9222-9a532ae4b"}, {"prompt_logprobs": None}])
@pytest.mark.parametrize("template_shows_calls", [True, False])
def test_the_historys_calls_reach_the_prompt_once_and_after_their_reasoning(template_shows_calls, mark):
    def shown(message):
        calls = message.get("tool_calls", ()) if template_shows_calls else ()
        return " ".join([message["content"], *(call["function"]["arguments"] for call in calls)])

    def script(body):
        prompt = " ".join(map(shown, body["messages"]))
        found = re.findall("secret plan|ORD-1", prompt)
        status, reply = completion(content=", ".join(found), prompt_tokens=len(prompt.split()))
        return status, reply | mark

    messages = [user("Go."), assistant("", [Call("f", {"id": "ORD-1"})], "secret plan"), result("Done.")]
    with serving(script) as server:
        responses = ask(server.url, [Request(number_calls(messages))] * 2)
    assert [response.action.text for response in responses] == ["secret plan, ORD-1"] * 2


@pytest.mark.parametrize(
    ("refusal", "kept"),
    [
        ("`temperature` and `top_p` cannot both be specified for this model.", {"temperature"}),
        ("`{}` is deprecated for this model.", set()),
        ("Unsupported value: '{}' does not support 0.0 with this model.", set()),
    ],
)
def test_sampling_fields_go_only_as_far_as_the_server_needs(refusal, kept):
    def script(body):
        sent = sorted(body.keys() & {"temperature", "top_p"})
        return (400, refusal.format(sent[0])) if len(sent) > len(kept) else completion(content="Yes.")

    with serving(script) as server:
        assert ask(server.url)[0].action.text == "Yes."
    assert server.bodies[-1].keys() & {"temperature", "top_p"} == kept


def test_names_and_ids_are_ones_that_providers_take():
    def script(body):
        _, caller, answer, _ = body["messages"]
        [call] = caller["tool_calls"]
        names = [entry["function"]["name"] for entry in (*body["tools"], call)]
        if not re.fullmatch("[a-zA-Z0-9]{9}", call["id"]) or answer["tool_call_id"] != call["id"]:
            return 400, "Tool call id must be a-z, A-Z, 0-9, with a length of 9."
        if not all(re.fullmatch("[a-zA-Z0-9_-]{1,64}", name) for name in names) or len(set(names)) < 4:
            return 400, "Invalid 'tools[0].function.name': string does not match pattern."
        return completion(tool_calls=[{"function": {"name": name, "arguments": "{}"}} for name in names])

    names = ["math.sum", "math_sum", "long" * 20, "retired.tool"]
    messages = number_calls(
        [user("Add."), assistant(calls=[Call(names[3], {})]), result("3"), user("Again.")]
    )
    with serving(script) as server:
        [response] = ask(server.url, [Request(messages, [tool(name, "", {}) for name in names[:3]])])
    assert [call.name for call in response.action.calls] == names


def test_thought_signatures_go_back_with_their_calls():
    def signatures(body):
        calls = [message["tool_calls"][0] for message in body["messages"] if "tool_calls" in message]
        return [call.get("extra_content", {}).get("google", {}).get("thought_signature") for call in calls]

    def script(body):
        if not all(signatures(body)):
            return 400, "Function call is missing a thought_signature in functionCall parts."
        signature = {"google": {"thought_signature": f"signed at {len(body['messages'])}"}}
        return completion(
            tool_calls=[{"function": {"name": "f", "arguments": '{"x":1}'}, "extra_content": signature}]
        )

    messages = [user("Go."), assistant(calls=[CALL]), result("From a log.")]
    with serving(script) as server:
        policy = EndpointPolicy(ModelSettings("tiny", endpoint=server.url), Sampling())
        for _ in range(3):
            messages += [assistant(calls=policy.act(number_calls(messages)).calls), result("Done.")]
    assert signatures(server.bodies[-1]) == ["skip_thought_signature_validator", "signed at 3", "signed at 5"]


def drops_old_turns(sizes):
    return max(total for start in range(len(sizes)) if (total := sum(sizes[start:])) <= 4096)


@pytest.mark.parametrize(
    ("read", "cuts"),
    [
        (sum, False),
        (lambda sizes: 10, False),
        (lambda sizes: min(sum(sizes), 4096), True),
        (lambda sizes: sum(sizes) if sum(sizes) <= 4096 else 2050, True),
        (drops_old_turns, True),
    ],
    ids=["reads all", "counts nothing", "cuts at the limit", "cuts to half", "drops old turns"],
)
def test_a_prompt_that_the_server_cuts_silently_is_an_error(read, cuts):
    def script(body):
        return completion(
            content="Yes.", prompt_tokens=read([len(m["content"]) // 5 for m in body["messages"]])
        )

    fitting = [[user("word " * 700)], [user("word " * 700)] * 5, [user("1234 " * 4000)]]
    too_long = [
        [user("word " * 700)] * 6,
        [user("word " * 5000), user("So what now?")],
        [user("abcdefgh" * 1400)] * 2,
    ]
    with serving(script) as server:
        responses = ask(server.url, list(map(Request, fitting + too_long)), concurrency=1)
    errors = [response.action is None and "OLLAMA_CONTEXT_LENGTH" in response.error for response in responses]
    assert errors == [False] * 3 + [cuts] * 3


@pytest.mark.parametrize(
    ("fingerprint", "requests"), [("b9222-9a532ae4b", 3), ("hlt-0.2.0", 3), ("fp_ollama", 4)]
)
def test_a_server_that_reads_all_gets_little_filler_and_a_known_one_none(fingerprint, requests):
    def script(body):
        tokens = sum(len(message["content"].split()) for message in body["messages"])
        status, reply = completion(content="Yes.", prompt_tokens=tokens)
        return status, reply | {"system_fingerprint": fingerprint}

    silent = assistant() | {"content": None}  # The exam's calls have such content.
    with serving(script) as server:
        ask(server.url, [Request([user("word " * 2000), silent, user("So?")])] * 3)
    assert len(server.bodies) == requests


@pytest.mark.parametrize(
    ("content", "usage", "right"),
    [
        ("Let me look that up.", {"completion_tokens": 7}, True),
        ("Let me look that up.", {"completion_tokens": 31}, False),
        ("Which?", {"completion_tokens": 90, "completion_tokens_details": {"reasoning_tokens": 85}}, True),
        ("\u8bf7\u95ee\u662f\u54ea\u4e2a" * 5, {"completion_tokens": 75}, True),
        ("]", {}, False),
    ],
)
def test_what_is_left_of_a_dropped_call_is_no_right_reply(content, usage, right):
    with serving(lambda body: (200, completion(content=content)[1] | {"usage": usage})) as server:
        [response] = ask(server.url, [Request([user("Hello")], [tool("f", "", {})])])
    assert scoring.is_right(response.action, Gold(())) == right
    with serving(lambda body: (200, wire.completion(response))) as server:  # as `serve` passes it on
        [relayed] = ask(server.url, [Request([user("Hello")], [tool("f", "", {})])])
    assert scoring.is_right(relayed.action, Gold(())) == right


def test_a_call_that_the_server_refuses_to_pass_on_is_the_models_mistake():
    refusal = {"error": {"code": "tool_use_failed", "failed_generation": "<function=f>{"}}
    with serving(lambda body: (400, refusal)) as server:
        assert ask(server.url)[0].action.kind == "malformed"


def test_text_for_a_local_server_does_not_go_through_a_proxy(monkeypatch):
    with serving(lambda body: completion(content="Yes.")) as server, serving(None) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url.removesuffix("/v1"))
        monkeypatch.setenv("no_proxy", "example.com")
        ask(server.url)
    assert (len(server.bodies), proxy.bodies) == (1, [])


@pytest.mark.parametrize(
    "refusal",
    [
        "",
        "Unsupported value: 'reasoning_effort' does not support 'none' with this model.",
        "[{'loc': ('body', 'reasoning_effort'), 'msg': \"Input should be 'low', 'medium' or 'high'\"}]",
        "invalid reasoning value: 'none'",
    ],
)
def test_reasoning_is_turned_off_where_the_server_allows_it(refusal):
    def script(body):
        effort = body.get("reasoning_effort", "default")
        return (400, refusal) if refusal and effort == "none" else completion(content=effort)

    with serving(script) as server:
        assert ask(server.url)[0].action.text == ("default" if refusal else "none")


def evaluate(tmp_path, **model):
    values = {f"model.{key}": value for key, value in model.items()} | {"data.source": write_items(tmp_path)}
    return main(["--config=eval", f"--workdir={tmp_path / 'run'}", *as_flags(values)])


def test_openais_credentials_go_to_no_other_server(tmp_path, monkeypatch):
    for name in ("ORG_ID", "PROJECT_ID", "ADMIN_KEY"):
        monkeypatch.setenv(f"OPENAI_{name}", "made-up")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Token: made-up\nauthorization: made-up")
    with serving(lambda body: completion(content="Why?")) as server:
        assert evaluate(tmp_path, endpoint=server.url) == 0
    assert "made-up" not in str(server.headers)


def test_only_openais_host_over_https_gets_its_key_by_default():
    """Nothing is sent."""
    urls = ["https://api.openai.com/v1", "http://api.openai.com/v1", "https://api.openai.com.example/v1"]
    assert [keys.key_for(url, "") for url in urls] == [KEY, "", ""]


@pytest.mark.parametrize("secret", ["hf_" + "madeUp" * 5, "gsk_" + "madeUp12" * 6, "MADEUP0123456789ABCD"])
def test_a_key_in_the_wrong_place_is_never_written(tmp_path, capsys, secret):
    with serving(lambda body: completion(content="Why?")) as server:
        assert evaluate(tmp_path, endpoint=server.url, api_key_env=secret) == 1
        assert evaluate(tmp_path, api_key_env=secret) == 1
        assert evaluate(tmp_path, endpoint=f"{server.url}/{secret}") == 1  # The mock knows no such path.
    written = [path.read_text() for path in (tmp_path / "run").iterdir()]
    assert server.bodies and secret not in "".join([*capsys.readouterr(), *written])


def test_a_call_that_llama_server_will_not_parse_is_scored_and_another_fault_is_not():
    for message, calls in ((f"Failed to parse input at pos 41: {TAGGED}", (CALL,)), ("Out of memory", None)):
        with serving(
            lambda body, message=message: (500, {"error": {"code": 500, "message": message}})
        ) as server:
            [response] = ask(server.url, retries=0)
        assert (response.action and response.action.calls) == calls
