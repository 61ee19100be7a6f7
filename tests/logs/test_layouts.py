"""The conversations of logs/clean.jsonl, written as each layout's specification allows."""

import gzip
import json
import random
import sys
from collections import Counter
from pathlib import Path

import pyarrow.json
import pyarrow.parquet
import pytest
from backports.zstd import zipfile

from hlt.chat.messages import number_calls
from hlt.errors import UserError
from hlt.logs import layouts, read_conversations
from hlt.reading import steps_of

LOGS = Path(__file__).with_name("layouts")


def load(name):
    return [json.loads(line) for line in (LOGS / name).read_text().splitlines()]


CLEAN = load("clean.jsonl")


@pytest.fixture
def read(tmp_path):
    def read(records, **options):
        (tmp_path / "log").write_text("".join(json.dumps(record) + "\n" for record in records))
        return list(read_conversations(str(tmp_path / "log"), **{"strict": True} | options))

    return read


def content(conversations):
    return [(found.messages, found.tools) for found in conversations]


EXPECTED = content(read_conversations(str(LOGS / "clean.jsonl")))


def call_in(message):
    """The id, name and arguments of a message's one call, or nothing."""
    for call in message.get("tool_calls") or ():
        return {"id": call["id"], **call["function"], "arguments": json.loads(call["function"]["arguments"])}
    return {}


def requests(record):
    messages = record["messages"]
    return [(messages[:i], reply) for i, reply in enumerate(messages) if reply["role"] == "assistant"]


def swift(record):
    def turn(message):
        if call := call_in(message):
            return {"role": "tool_call", "content": json.dumps(call)}
        return {"role": message["role"].replace("tool", "tool_response"), "content": message["content"]}

    yield {"messages": list(map(turn, record["messages"])), "tools": json.dumps(record["tools"])}


def qwen(record):
    def turn(message):
        if call := call_in(message):
            return {"role": "assistant", "content": f"<tool_call>\n{call!r}\n</tool_call>"}
        if message["role"] == "tool":
            return {"role": "user", "content": f"<tool_response>\n{message['content']}\n</tool_response>"}
        return message

    policy, *turns = record["messages"]
    listed = "\n".join(map(json.dumps, record["tools"]))
    text = (
        f"{policy['content']}\n\n# Tools\n\nYou may call one or more functions. They are in <tools></tools> tags:\n"
        f"<tools>\n{listed}\n</tools>\n\nUse <tool_call></tool_call> tags:\n<tool_call>\n{{}}\n</tool_call>"
    )
    yield {"messages": [policy | {"content": text}, *map(turn, turns)]}


def trl_preferences(record):
    for history, reply in requests(record):
        yield {"prompt": history, "chosen": [reply], "rejected": [history[1]], "tools": record["tools"]}


def batch_api(record):
    for history, reply in requests(record):
        body = json.dumps({"messages": history, "tools": record["tools"]})
        yield {"request": {"body": body}, "response": {"body": {"choices": [{"message": reply}]}}}


def bare_requests(record):
    """The clock in the policy changes, and the last request offers no tools."""
    for number, (history, _) in enumerate(requests(record)):
        policy = {"role": "system", "content": f"It is 9:0{number}."}
        yield {"model": "m", "messages": [policy, *history[1:]], "tools": record["tools"]}
    yield {"model": "m", "messages": record["messages"]}


def chained_responses(record):
    previous, told = None, 1
    for history, reply in requests(record):
        new = [
            {"type": "function_call_output", "call_id": m["tool_call_id"], "output": m["content"]}
            if m["role"] == "tool"
            else m
            for m in history[told:]
        ]
        call = call_in(reply)
        said = {
            "type": "message",
            "role": "assistant",
            "content": [{"type": "output_text", "text": reply["content"]}],
        }
        output = [
            {"type": "reasoning", "summary": []},
            {"type": "web_search_call", "status": "completed"},
            {"type": "mcp_list_tools", "tools": []},
            call | {"type": "function_call", "call_id": call["id"]} if call else said,
        ]
        tools = [
            {"type": "web_search"},
            *({"type": "function"} | tool["function"] for tool in record["tools"]),
        ]
        request = {"input": new, "instructions": history[0]["content"], "tools": tools}
        own = f"resp_{history[1]['content']}{told}"
        yield {
            "request": request | {"previous_response_id": previous},
            "response": {"id": own, "output": output},
        }
        previous, told = own, len(history) + 1


def flattened(value, prefix):
    if not isinstance(value, dict | list):
        return {} if value is None else {prefix: value}
    pairs = value.items() if isinstance(value, dict) else enumerate(value)
    return {k: v for key, inner in pairs for k, v in flattened(inner, f"{prefix}.{key}").items()}


def openllmetry_in_jaeger(record):
    def turn(message):
        return message | {
            "tool_calls": [{"id": c["id"]} | c["function"] for c in message.get("tool_calls", ())]
        }

    tools = [t["function"] | {"parameters": json.dumps(t["function"]["parameters"])} for t in record["tools"]]
    spans = []
    for number, (history, reply) in enumerate(requests(record)):
        tags = flattened({"prompt": list(map(turn, history)), "completion": [turn(reply)]}, "gen_ai")
        tags |= flattened(tools, "llm.request.functions")
        spans.append(
            {"traceID": "t", "spanID": number + 1, "tags": [{"key": k, "value": v} for k, v in tags.items()]}
        )
    yield {"data": [{"traceID": "t", "spans": spans}]}


def openinference(record):
    def turn(message):
        return {
            "message": message | {"tool_calls": [{"tool_call": c} for c in message.get("tool_calls", ())]}
        }

    tools = [{"tool": {"json_schema": json.dumps(tool)}} for tool in record["tools"]]
    for history, reply in requests(record):
        fields = {
            "input_messages": list(map(turn, history)),
            "output_messages": [turn(reply)],
            "tools": tools,
        }
        yield {"name": "chat", "context": {"trace_id": "t"}, "attributes": flattened(fields, "llm")}


def otlp(value):
    if isinstance(value, dict):
        return {"kvlistValue": {"values": [{"key": key, "value": otlp(v)} for key, v in value.items()]}}
    if isinstance(value, list):
        return {"arrayValue": {"values": list(map(otlp, value))}}
    return {} if value is None else {"stringValue" if isinstance(value, str) else "intValue": str(value)}


def otel_log_records(record):
    entries = []
    for span, (history, reply) in enumerate(requests(record), 1):
        events = [(f"gen_ai.{m['role']}.message", m) for m in history] + [
            ("gen_ai.choice", {"message": reply})
        ]
        entries += [
            {"traceId": "t", "spanId": span, "eventName": name, "body": otlp(b)} for name, b in events
        ]
        entries[-1]["attributes"] = otlp({"gen_ai.tool.definitions": record["tools"]})["kvlistValue"][
            "values"
        ]
    yield {"resourceLogs": [{"scopeLogs": [{"logRecords": entries}]}]}


def otel_structured(record):
    def turn(message):
        part = {"type": "text", "content": message["content"]}
        if message["role"] == "tool":
            part = {
                "type": "tool_call_response",
                "id": message["tool_call_id"],
                "response": message["content"],
            }
        return {
            "role": message["role"],
            "parts": [{"type": "tool_call"} | call if (call := call_in(message)) else part],
        }

    def span(operation, history, reply):
        fields = {
            "gen_ai.operation.name": operation,
            "gen_ai.system_instructions": turn(history[0])["parts"],
            "gen_ai.input.messages": list(map(turn, history[1:])),
            "gen_ai.output.messages": [turn(reply)],
        }
        fields |= {"gen_ai.tool.definitions": record["tools"]} if operation == "invoke_agent" else {}
        return {"traceId": history[1]["content"], "attributes": otlp(fields)["kvlistValue"]["values"]}

    spans = [span("chat", *request) for request in requests(record)]
    spans.append(span("invoke_agent", record["messages"][:2], record["messages"][-1]))
    yield {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}


def langfuse_trace(record):
    generations = [
        {"type": "GENERATION", "input": {"messages": history, "tools": record["tools"]}, "output": reply}
        for history, reply in requests(record)
    ]
    yield [
        {"input": "Hello", "output": "Bye", "observations": [{"type": "SPAN", "input": "x"}, *generations]}
    ]


def langfuse_around_hermes(record):
    [tagged] = qwen(record)
    for history, reply in requests(tagged):
        yield {"type": "GENERATION", "input": {"messages": history}, "output": reply["content"]}


def beside_other_arrays(record):
    yield {"logs": [{"level": "info"}], "role": "support"} | record


WRITERS = [
    *(langfuse_around_hermes, beside_other_arrays),
    *(swift, qwen, trl_preferences, batch_api, bare_requests, chained_responses, langfuse_trace),
    *(openllmetry_in_jaeger, openinference, otel_log_records, otel_structured),
]


@pytest.mark.parametrize("write", WRITERS)
def test_each_variant_gives_the_same_conversations(read, write):
    assert content(read([written for record in CLEAN for written in write(record)])) == EXPECTED


def test_bedrocks_invocation_log_holds_any_api(read):
    def invocation(record):
        request, response = record.get("request", record), record.get("response")
        return {
            "schemaType": "ModelInvocationLog",
            "input": {"inputBodyJson": request},
            "output": {"outputBodyJson": response},
        }

    for name in ("bedrock-converse.jsonl", "anthropic.jsonl"):
        assert content(read(map(invocation, load(name)))) == EXPECTED


def test_anthropics_own_tools_spoil_nothing(read):
    records = load("anthropic.jsonl")
    for request in (record.get("request", record) for record in records):
        request["tools"].append({"type": "web_search_20250305", "name": "web_search"})
        request["messages"][1]["content"][:0] = [
            {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "bikes"}},
            {"type": "web_search_tool_result", "tool_use_id": "s", "content": []},
        ]
    assert content(read(records)) == EXPECTED


def test_inspects_json_log_has_attachments_errors_and_grades(read):
    sample = json.loads(zipfile.ZipFile(LOGS / "inspect.eval").read("samples/1_epoch_1.json"))
    sample["attachments"] = {"a1": sample["messages"][0]["content"]}
    sample["messages"][0]["content"] = "attachment://a1"
    sample["messages"][3] |= {"content": "", "error": {"type": "timeout", "message": "Too slow."}}
    sample["scores"]["includes"]["value"] = "I"
    [found] = read(
        [{"version": 2, "results": {"stderr": float("nan")}, "samples": [sample], "reductions": []}]
    )
    assert found.messages[:3] == EXPECTED[0][0][:3] and found.messages[3]["content"] == "Too slow."
    assert (found.failed, found.success, found.line) == ({3}, False, 1)


def test_the_epochs_of_an_inspect_sample_are_one_task(read):
    sample = json.loads(zipfile.ZipFile(LOGS / "inspect.eval").read("samples/1_epoch_1.json"))
    again = json.loads(json.dumps(sample).replace("find_rental", "seek_rental")) | {"epoch": 2}
    first, second = read([sample, again])
    assert first.group == second.group != ""


def test_turns_on_their_own_lines_keep_their_task_and_verdict(read):
    about = {"session_id": "s", "task_id": "t7", "success": False}
    [found] = read(
        [turn | (about if turn["role"] != "tool" else {"session_id": "s"}) for turn in CLEAN[0]["messages"]]
    )
    assert (found.group, found.success) == ("t7", False)


def results_by_tool(conversation):
    return {step.call.name: step.result for step in steps_of(number_calls(conversation.messages))}


def test_a_parallel_call_without_a_result_does_not_take_its_neighbours(read):
    calls = [{"id": name, "function": {"name": name, "arguments": "{}"}} for name in ("cancel", "find")]
    turns = [{"role": "user", "content": "Go."}, {"role": "assistant", "tool_calls": calls}]
    [found] = read([{"messages": [*turns, {"role": "tool", "tool_call_id": "find", "content": "Here."}]}])
    assert results_by_tool(found) == {"find": "Here.", "cancel": None}


def test_a_list_is_one_result_if_the_next_call_has_its_own(read):
    said = [("user", "Go."), *(("tool_call", json.dumps({"name": name, "arguments": {}})) for name in "ab")]
    said += [("tool_response", "[1, 2]"), ("tool_response", "[3, 4]"), ("assistant", "Done.")]
    [found] = read([{"messages": [{"role": role, "content": content} for role, content in said]}])
    assert results_by_tool(found) == {"a": [1, 2], "b": [3, 4]}


@pytest.mark.parametrize(
    "name", ["object-arguments", "trl-prompt-completion", "responses-api", "proxy-per-request"]
)
def test_parquet_with_arrows_nulls_and_dates(tmp_path, name):
    pyarrow.parquet.write_table(pyarrow.json.read_json(LOGS / f"{name}.jsonl"), tmp_path / "log.parquet")
    assert content(read_conversations(str(tmp_path))) == EXPECTED


@pytest.mark.parametrize("path", sorted(LOGS.glob("*.json*[nl]")), ids=lambda path: path.name)
def test_an_untidy_copy_reads_alike(tmp_path, path):
    text = "\n" + path.read_text("utf-8-sig").replace("\n", "\r\n \r\n")
    (tmp_path / "log").write_bytes(gzip.compress(text.encode("utf-8-sig")))
    assert content(read_conversations(str(tmp_path / "log"), strict=True)) == EXPECTED


def test_turns_may_be_records_of_their_own(read, tmp_path):
    (tools := tmp_path / "tools.json").write_text(
        json.dumps({"id": 1, "result": {"tools": CLEAN[0]["tools"]}})
    )
    turns = [message | {"session_id": i} for i, record in enumerate(CLEAN) for message in record["messages"]]
    assert content(read(turns, tools=str(tools))) == EXPECTED


def test_requests_merge_in_any_order_and_a_branch_stays(read):
    log = load("proxy-per-request.jsonl")
    assert sorted(map(str, content(read(log[::-1] + log[:3])))) == sorted(map(str, EXPECTED))
    other = {"choices": [{"message": {"role": "assistant", "content": "I cannot."}}]}
    *whole, branch = read([*log, log[-1] | {"response": other}])
    assert content(whole) == EXPECTED and branch.messages[-1]["content"] == "I cannot."
    assert vars(branch.source_of(14)) | {"file": ""} == {"file": "", "line": len(log) + 1, "message": 14}


def test_a_failed_tool_span_marks_its_result_in_the_merged_conversation(read):
    trace, status = CLEAN[1]["messages"][1]["content"], {"code": 2}
    attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.call.id": "c6"}
    batches = [batch for record in CLEAN for batch in otel_structured(record)]
    found = read([*batches, {"traceId": trace, "status": status, "attributes": attributes}])
    assert [conversation.failed for conversation in found] == [set(), {9}, set()]


@pytest.mark.parametrize(
    "result",
    [
        {"role": "tool", "content": "Taken.", "status": "error"},
        {"role": "tool", "content": [{"type": "text", "text": "Taken."}], "isError": True},
        {"role": "tool", "content": {"content": [{"type": "text", "text": "Taken."}], "isError": True}},
        {"role": "tool", "content": None, "error": {"code": 409, "message": "Taken."}},
        {"role": "user", "content": [{"type": "tool_result", "content": "Taken.", "is_error": True}]},
        {"role": "user", "content": [{"toolResult": {"content": [{"text": "Taken."}], "status": "error"}}]},
        {"type": "tool", "data": {"content": "Taken.", "status": "error"}},
    ],
)
def test_a_failure_mark_is_kept_beside_the_text(read, result):
    [found] = read([CLEAN[0] | {"messages": [*CLEAN[0]["messages"][:3], result]}])
    assert found.failed == {3} and found.messages[3] == EXPECTED[0][0][3] | {"content": "Taken."}


def test_a_call_that_was_only_printed_stays_text(read):
    printed = {
        "role": "assistant",
        "content": '<tool_call>{"name": "find_rental", "arguments": {}}</tool_call>',
    }
    start = CLEAN[0]["messages"][:2]
    for found in read([CLEAN[0] | {"messages": [*start, printed, *rest]} for rest in ([], start[1:])]):
        assert found.messages[2] == printed


@pytest.mark.parametrize(
    "malformed",
    [
        {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": '{"a": "cu'}}]},
        {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": '{"a": 1e999}'}}]},
        {"type": "ai", "content": "", "invalid_tool_calls": [{"name": "f", "args": "{a"}]},
        {"role": "assistant", "content": [{"toolUse": 7}]},
        {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "x"}}]},
        {"role": "tool", "content": "1"},
        None,
    ],
)
def test_a_malformed_turn_loses_only_what_follows_it(read, capsys, malformed):
    messages, problems = CLEAN[0]["messages"], Counter()
    broken = CLEAN[0] | {"messages": [*messages[:8], malformed, *messages[9:]]}
    [found] = read([broken], strict=False, problems=problems)
    assert found.messages == EXPECTED[0][0][:8] and problems.total() == 1
    assert "line 1: message 9" in capsys.readouterr().err
    with pytest.raises(UserError, match="line 1: message 9"):
        read([broken])


def slots(node):
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from slots(node[key])


@pytest.mark.parametrize(
    "source", [*WRITERS, "gemini", "bedrock-converse", "langchain-messages", "anthropic"]
)
def test_a_value_of_the_wrong_kind_costs_no_other_record(read, source):
    records = load(f"{source}.jsonl")[:1] if isinstance(source, str) else list(source(CLEAN[0]))[-2:]
    rng, spoilt = random.Random(0), []
    for _ in range(30):
        record = json.loads(json.dumps(rng.choice(records)))
        node, key = rng.choice(list(slots(record)))
        node[key] = rng.choice([None, 7, True, "", "x", "\ud83d", [], [None], [[]], {}, {"a": {}}])
        spoilt.append(record)
    assert content(read([*spoilt, CLEAN[1]], strict=False))[-1] == EXPECTED[1]


def test_no_file_in_a_folder_is_dropped_without_a_word(tmp_path, capsys):
    unread = {"notes.txt": "", ".old.jsonl": "", "empty.json": "", "metrics.json": '{"resourceSpans": []}'}
    unread |= {"cut.parquet": "PAR1", "cut.eval": "PK\x03\x04", "a.json": json.dumps(CLEAN[0]["tools"])}
    for name, text in (unread | {"b.json": unread["a.json"], "log.jsonl.1": json.dumps(CLEAN[0])}).items():
        (tmp_path / name).write_text(text)
    assert content(read_conversations(str(tmp_path))) == EXPECTED[:1]
    warnings = capsys.readouterr().err
    assert [name for name in unread if name not in warnings] == []


def test_a_layout_is_added_in_one_file(read, tmp_path, monkeypatch):
    (tmp_path / "toy.py").write_text(
        "def read_record(record, log):\n"
        "    if 'script' not in record:\n"
        "        return None\n"
        "    lines = [line.split(': ') for line in record['script'].splitlines()]\n"
        "    return [{'messages': [{'role': role, 'content': text} for role, text in lines], 'tools': []}]\n"
    )
    monkeypatch.setattr(layouts, "__path__", [*layouts.__path__, str(tmp_path)])
    layouts.defined.cache_clear()
    try:
        [found] = read([{"script": "user: Hello.\nassistant: Good day."}])
    finally:
        layouts.defined.cache_clear()
        del sys.modules[f"{layouts.__name__}.toy"]
    assert found.messages == [
        {"role": "user", "content": "Hello."},
        {"role": "assistant", "content": "Good day."},
    ]
