"""What coding agents and agent frameworks save: the plain cases, and what their real files hold besides."""

import functools
import json
from pathlib import Path

import pytest

from hlt.bench.build import build_items
from hlt.chat.messages import calls_of
from hlt.logs import read_conversations

LOGS = Path(__file__).with_name("agent-logs")
EXPECTED = json.loads((LOGS / "expected.json").read_text())


@functools.cache
def items(source, tools):
    built = build_items(read_conversations(str(LOGS / source), tools and str(LOGS / tools), strict=True))
    return [item.to_record() | {"source": None} for item in built]


@pytest.mark.parametrize("name", EXPECTED)
def test_each_source_gives_the_items_of_the_plain_log(name):
    tools = EXPECTED[name].get("tools", "")
    assert items(name, tools) == items(EXPECTED[name]["same_as"], tools) != []


@pytest.fixture
def read(tmp_path):
    """Each conversation as a list: `role: text`, with the names of calls, and `failed` as the role of a failure."""

    def brief(found, at, message):
        said = [message["content"], *(f"{call.name}()" for call in calls_of(message))]
        return f"{'failed' if at in found.failed else message['role']}: {' '.join(filter(None, said))}"

    def read(lines):
        (tmp_path / "log").write_text("".join(json.dumps(line) + "\n" for line in lines))
        read.found = list(read_conversations(str(tmp_path / "log"), strict=True))
        return [[brief(found, *turn) for turn in enumerate(found.messages)] for found in read.found]

    return read


def text(words):
    return {"type": "text", "text": words}


def ui_tool(name, state, **fields):
    return {"type": f"tool-{name}", "toolCallId": name, "state": state, "input": {}} | fields


def test_ai_sdk_steps_errors_and_denials(read):
    parts = [
        {"type": "step-start"},
        {"type": "reasoning", "text": "Think."},
        ui_tool("search", "output-available", output="Web.", providerExecuted=True),
        {"type": "source-url", "url": "x"},
        text("Looking."),
        ui_tool("a", "output-error", errorText="Down."),
        ui_tool("b", "output-denied", approval={"approved": False, "reason": "No."}),
        {"type": "step-start"},
        ui_tool("x", "output-available", output="Found.") | {"type": "dynamic-tool", "toolName": "c"},
        {"type": "data-status", "data": {}},
        {"type": "step-start"},
        text("Done."),
        ui_tool("d", "input-streaming"),
    ]
    turns = [{"id": "1", "role": "user", "parts": [text("Go.")]}, {"role": "assistant", "parts": parts}]
    later = {"role": "user", "parts": [text("Thanks.")]}
    assert read([{"id": "chat", "messages": saved} for saved in (turns, [*turns, later])]) == [
        [
            *("user: Go.", "assistant: Looking. a() b()", "failed: Down.", "failed: No."),
            *("assistant: c()", "tool: Found.", "assistant: Done.", "user: Thanks."),
        ]
    ]
    assert read.found[0].messages[1]["reasoning_content"] == "Think."


def test_ai_sdk_4_without_parts(read):
    calls = [
        {"state": "result", "step": step, "toolCallId": name, "toolName": name, "args": {}, "result": name}
        for name, step in zip("abc", (0, 0, 1), strict=True)
    ]
    assert read([[{"role": "assistant", "content": "Done.", "toolInvocations": calls}]]) == [
        ["assistant: a() b()", "tool: a", "tool: b", "assistant: c()", "tool: c", "assistant: Done."]
    ]


@pytest.mark.parametrize(
    "result",
    [
        {"result": "No.", "isError": True},
        {"output": {"type": "error-text", "value": "No."}},
        {"output": {"type": "execution-denied", "reason": "No."}},
    ],
)
def test_ai_sdk_model_messages_mark_failures(read, result):
    ids = {"toolCallId": "1", "toolName": "a"}
    asked = [{"type": "tool-call", "args": {}} | ids, {"type": "tool-approval-request", "toolCallId": "1"}]
    turns = [
        {"role": "assistant", "content": asked},
        {"role": "tool", "content": [{"type": "tool-approval-response", "approved": False}]},
        {"role": "tool", "content": [{"type": "tool-result"} | ids | result]},
    ]
    assert read([turns]) == [["assistant: a()", "failed: No."]]


def claude(uuid, parent, kind, content=None, response=None, **fields):
    message = {"id": response, "role": kind, "content": content}
    return {"uuid": uuid, "parentUuid": parent, "sessionId": "s", "type": kind, "message": message} | fields


def use(name):
    return [{"type": "tool_use", "id": name, "name": name, "input": {}}]


def answer(name, **fields):
    return [{"type": "tool_result", "tool_use_id": name, "content": name} | fields]


def test_claude_code_parallel_calls_subagents_rewinds_and_compaction(read):
    lines = [
        {"type": "ai-title", "sessionId": "s"},
        claude("0", None, "user", "Caveat: a command ran.", isMeta=True),
        claude("1", "0", "user", "<command-name>/model</command-name>"),
        claude("2", "1", "user", "Go."),
        claude("3", "2", "assistant", [{"type": "thinking", "thinking": "Think."}], "m1"),
        claude("4", "3", "assistant", [text("Looking.")], "m1"),
        claude("5", "4", "assistant", use("a"), "m1"),
        claude("6", "5", "assistant", use("b"), "m1"),
        claude("s1", None, "user", "Search.", isSidechain=True),
        claude("7", "6", "user", answer("b", is_error=True)),
        claude("s2", "s1", "assistant", [text("Nothing.")], "m2", isSidechain=True),
        claude("8", "5", "progress"),
        claude("9", "8", "user", answer("a")),
        claude("10", "9", "assistant", [text("API Error: 529")], "m3", isApiErrorMessage=True),
        claude("11", "10", "assistant", [text("Done.")], "m4"),
        claude("12", "11", "user", "A request that is taken back."),
        claude("13", "11", "user", "Thanks."),
        {"type": "of-tomorrow"},
        claude("14", None, "system", subtype="compact_boundary", logicalParentUuid="13"),
        claude("15", "14", "user", "Summary.", isCompactSummary=True),
        claude("16", "15", "attachment", attachment={"type": "queued_command", "prompt": "Also this."}),
    ]
    assert read(lines) == [
        [
            "user: Go.",
            "assistant: Looking. a() b()",
            "tool: a",
            "failed: b",
            "assistant: Done.",
            "user: Thanks.",
        ],
        ["user: Search.", "assistant: Nothing."],
        ["user: Summary.", "user: Also this."],
    ]
    assert read.found[0].positions == (3, 4, 12, 9, 14, 16)


def test_claude_code_as_it_prints_its_events(read):
    def event(uuid, kind, content, under=None):
        fields = {"uuid": uuid, "type": kind, "session_id": "s", "parent_tool_use_id": under}
        return fields | {"message": {"content": content}}

    lines = [
        {"type": "system", "subtype": "init", "uuid": "0", "session_id": "s", "tools": ["a"]},
        event("1", "assistant", use("a")),
        event("2", "assistant", [text("Inside.")], under="a"),
        event("3", "user", answer("a")),
        {"type": "result", "subtype": "success", "uuid": "4", "session_id": "s", "result": "Done."},
    ]
    assert read(lines) == [["assistant: a()", "tool: a"], ["assistant: Inside."]]


def item(role, words):
    return {"type": "message", "role": role, "content": [{"type": "input_text", "text": words}]}


def exchange(name, output):
    yield {"type": "function_call", "call_id": name, "name": name, "arguments": "{}"}
    yield {"type": "function_call_output", "call_id": name, "output": output}


def test_codex_notices_failures_rollbacks_and_compaction(read):
    items = [
        item("user", "# AGENTS.md instructions"),
        item("user", "<environment_context>\n<cwd>/a</cwd>\n</environment_context>"),
        item("user", "Go."),
        {"type": "reasoning", "summary": [], "content": None, "encrypted_content": "x"},
        *exchange("a", "Exit code: 2\nOutput:\n"),
        *exchange("b", "Exit code: 0\nOutput:\nExit code: 2"),
        *exchange("c", "No."),
        item("user", "A request that is taken back."),
        item("assistant", "Done."),
    ]
    lines = [
        ("session_meta", {"id": "s", "base_instructions": {"text": "Be brief."}}),
        *(("response_item", one) for one in items),
        ("event_msg", {"type": "patch_apply_end", "call_id": "c", "success": False}),
        ("event_msg", {"type": "thread_rolled_back", "num_turns": 1}),
        (
            "compacted",
            {"message": "", "replacement_history": [item("user", "Summary."), {"type": "compaction"}]},
        ),
        ("response_item", item("assistant", "Going on.")),
    ]
    assert read({"type": kind, "payload": payload} for kind, payload in lines) == [
        [
            *("system: Be brief.", "system: # AGENTS.md instructions", "user: Go."),
            *("assistant: a()", "failed: Exit code: 2\nOutput:\n"),
            *("assistant: b()", "tool: Exit code: 0\nOutput:\nExit code: 2", "assistant: c()", "failed: No."),
        ],
        ["system: Be brief.", "user: Summary.", "assistant: Going on."],
    ]
    first_version = [{"id": "s", "timestamp": "", "instructions": None}, item("user", "Go.")]
    assert read([*first_version, {"record_type": "state"}, *exchange("a", "Ran.")]) == [
        ["user: Go.", "assistant: a()", "tool: Ran."]
    ]


def test_gemini_cli_cancelled_calls_rewinds_and_compression(read):
    results = [
        {"functionResponse": {"id": name, "name": name, "response": {"output": name}}} for name in "ab"
    ]
    calls = [
        {"id": name, "name": name, "args": {}, "result": results, "status": status}
        for name, status in zip("ab", ("success", "cancelled"), strict=True)
    ]
    lines = [
        {"sessionId": "s", "projectHash": "p"},
        {"$set": {"messages": [{"id": "0", "type": "user", "content": [{"text": "<session_context>"}]}]}},
        {"id": "1", "type": "user", "content": "Go."},
        {"id": "2", "type": "gemini", "content": "Looking."},
        {"id": "3", "type": "info", "content": "Switched the model."},
        {"id": "4", "type": "gemini", "content": "", "toolCalls": calls},
        {"id": "5", "type": "user", "content": results},
        {"id": "6", "type": "user", "content": "A request that is taken back."},
        {"id": "7", "type": "gemini", "content": "Done."},
        {"$rewindTo": "6"},
        {"$set": {"messages": [{"id": "8", "type": "user", "content": [{"text": "Summary."}]}]}},
        {"id": "9", "type": "gemini", "content": "Going on."},
    ]
    assert read(lines) == [
        ["user: Go.", "assistant: Looking. a() b()", "tool: a", "failed: b"],
        ["user: Summary.", "assistant: Going on."],
    ]


def test_pydantic_ai_instructions_retries_and_denials(read):
    def part(kind, content=None, name=None, **fields):
        return {"part_kind": kind, "content": content, "tool_name": name, "tool_call_id": name} | fields

    said = [part("thinking", "Think."), part("builtin-tool-call", name="web"), part("builtin-tool-return")]
    turns = [
        ("request", [part("user-prompt", ["Go.", {"kind": "cache-point"}])]),
        ("response", [*said, part("tool-call", name="a", args={}), part("tool-call", name="b", args=None)]),
        ("request", [part("tool-return", "No.", "b", outcome="denied"), part("retry-prompt", "Again.", "a")]),
        ("response", [part("text", "Sorry.")]),
    ]
    saved = [
        {"kind": kind, "parts": parts, "instructions": "Be brief.", "conversation_id": "c"}
        for kind, parts in turns
    ]
    assert read([saved[:2], saved]) == [
        [
            "system: Be brief.",
            "user: Go.",
            "assistant: a() b()",
            "failed: Again.",
            "failed: No.",
            "assistant: Sorry.",
        ]
    ]


def test_swe_agent_commands_in_text_are_calls(read):
    history = [
        {"role": "user", "content": "An example.", "is_demo": True},
        {"role": "user", "content": "Go."},
        {"role": "assistant", "content": "Look.\n```\nls\n```", "thought": "Look.", "action": "ls\n"},
        {"role": "user", "content": "a.py"},
    ]
    run = {"history": history, "trajectory": [], "info": {"resolved": False}}
    assert read([{"attempts": [run]}]) == [["user: Go.", "assistant: Look. bash()", "tool: a.py"]]
    assert read.found[0].success is False


def test_mlflow_reads_the_models_spans_of_an_agents_trace(read):
    def span(kind, inputs, outputs, status="OK", **more):
        fields = {"traceRequestId": "t", "spanType": kind, "spanInputs": inputs, "spanOutputs": outputs}
        attributes = {f"mlflow.{key}": value for key, value in fields.items()} | more
        return {"status": {"code": status}, "attributes": {k: json.dumps(v) for k, v in attributes.items()}}

    turns = [
        {"type": "human", "content": "Go."},
        {"type": "ai", "content": "", "tool_calls": [{"id": "1", "name": "a", "args": {}}]},
        {"type": "tool", "content": "Down.", "tool_call_id": "1"},
        {"type": "ai", "content": "Sorry."},
    ]
    spans = [span("AGENT", "Go.", "Sorry."), span("TOOL", {}, None, "STATUS_CODE_ERROR", tool_call_id="1")]
    spans += [span("CHAT_MODEL", [turns[:n]], {"generations": [[{"message": turns[n]}]]}) for n in (1, 3)]
    info = {"assessments": [{"assessment_name": "success", "feedback": {"value": False}}]}
    assert read([{"info": info, "data": {"spans": spans}}]) == [
        ["user: Go.", "assistant: a()", "failed: Down.", "assistant: Sorry."]
    ]
    assert read.found[0].success is False
