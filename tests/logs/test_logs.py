import dataclasses
import functools
import gzip
import json
from collections import Counter
from pathlib import Path

import pytest

from hlt.bench.build import build_items
from hlt.errors import UserError
from hlt.logs import read_conversations, records

LOGS = Path(__file__).with_name("layouts")
CLEAN = [json.loads(line) for line in (LOGS / "clean.jsonl").read_text().splitlines()]


def items(source, tasks=True, **options):
    """The items of a log, less the places in it that they point to."""
    log = read_conversations(str(source), **options)
    built = build_items(log if tasks else [dataclasses.replace(each, group="") for each in log])
    return [item.to_record() | {"source": None} for item in built]


@functools.cache
def clean_items():
    return items(LOGS / "clean.jsonl")


def write(path, values):
    path.write_text(
        "".join(value if isinstance(value, str) else json.dumps(value) + "\n" for value in values)
    )
    return path


def legacy(record):
    def turn(message):
        if message.get("tool_calls"):
            return {
                "role": "assistant",
                "content": None,
                "function_call": message["tool_calls"][0]["function"],
            }
        return {"role": "function", "content": message["content"]} if message["role"] == "tool" else message

    return {
        "messages": list(map(turn, record["messages"])),
        "functions": [t["function"] for t in record["tools"]],
    }


@pytest.mark.parametrize("path", sorted(LOGS.iterdir()), ids=lambda path: path.name)
def test_every_format_gives_the_same_items(path):
    assert items(path, tasks=path.suffix != ".eval") == clean_items() != []  # Only Inspect names its tasks.


def test_so_does_every_container(tmp_path):
    (tmp_path / "folder/deep").mkdir(parents=True)
    write(tmp_path / "folder/a.jsonl", CLEAN[:1])
    (tmp_path / "folder/deep/b.json.gz").write_bytes(gzip.compress(json.dumps(CLEAN[1:], indent=2).encode()))
    bare = write(tmp_path / "bare", [record["messages"] for record in CLEAN])
    tools = write(tmp_path / "tools.json", [CLEAN[0]["tools"]])
    expected = clean_items()
    assert items(tmp_path / "folder") == items(bare, tools=str(tools)) == expected
    assert items(write(tmp_path / "legacy", map(legacy, CLEAN))) == expected


def test_a_file_on_the_hub_is_downloaded(monkeypatch):
    asked = []
    monkeypatch.setattr(
        "huggingface_hub.hf_hub_download", lambda **file: asked.append(file) or LOGS / "sharegpt.json"
    )
    assert items("hf://datasets/owner/name/data/log.json") == clean_items()
    assert asked[0].items() >= {"repo_id": "owner/name", "filename": "data/log.json"}.items()


def test_tau2_bench_runs_get_the_policy_and_hide_the_users_own_calls(tmp_path):
    call = {"id": "1", "name": "get_line", "arguments": {"line": 7}}
    turns = [
        {"role": "user", "content": "Check line 7."},
        {"role": "user", "content": None, "tool_calls": [call | {"name": "restart_phone"}]},
        {"role": "tool", "id": "1", "content": "restarted", "requestor": "user"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "id": "1", "content": "active", "requestor": "assistant"},
        {"role": "user", "content": "###STOP###"},
    ]
    run = {
        "task_id": "3",
        "termination_reason": "user_stop",
        "reward_info": {"reward": 1.0},
        "messages": turns,
    }
    log = {
        "info": {"environment_info": {"domain_name": "telecom", "policy": "Be brief."}},
        "simulations": [run],
    }
    [found] = read_conversations(str(write(tmp_path / "results.json", [log])))
    assert [message["content"] for message in found.messages] == ["Be brief.", "Check line 7.", "", "active"]
    assert (found.group, found.success) == ("telecom/3", True)


def test_missing_schemas_are_inferred_and_that_is_said(tmp_path, capsys):
    first, *_ = read_conversations(str(write(tmp_path / "log", [{"messages": r["messages"]} for r in CLEAN])))
    real = {t["function"]["name"]: t["function"]["parameters"] for t in CLEAN[0]["tools"]}
    assert first.tools and "inferred" in capsys.readouterr().err
    for function in (tool["function"] for tool in first.tools):
        assert set(function["parameters"]["required"]) >= set(real[function["name"]]["required"])


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ('{"messages": [{"role": "user", "content": "cut\n', "not valid JSON"),
        ({"messages": [{"role": "narrator", "content": "Hi."}]}, "its role is 'narrator'"),
        ({"messages": [{"role": "tool", "content": "1"}]}, "follows no call"),
        ('{"messages": ' + "[" * 5000 + "]" * 5000 + "}\n", "nested more than 64"),
        ({"messages": [{"role": "user", "content": "x" * 300_000}]}, "longer than"),
    ],
    ids=["cut", "role", "orphan", "deep", "long"],
)
def test_a_bad_record_is_named_counted_and_costs_no_other(tmp_path, capsys, monkeypatch, bad, cause):
    monkeypatch.setattr(records, "MOST_CHARACTERS", 100_000)
    path, problems = write(tmp_path / "log.jsonl", [CLEAN[0], bad, *CLEAN[1:]]), Counter()
    assert items(path, problems=problems) == clean_items()
    warning = capsys.readouterr().err
    assert problems.total() == 1 and "log.jsonl, line 2" in warning and cause in warning
    with pytest.raises(UserError, match=f"line 2.*{cause}"):
        items(path, strict=True)


@pytest.mark.parametrize(("name", "count"), [("raw.jsonl", 5), ("sharegpt.json", 150)])
def test_real_glaive_files_load(public_data, name, count):
    found = list(read_conversations(str(public_data / "glaive" / name)))
    assert len(found) >= 0.95 * count and any("tool_calls" in m for each in found for m in each.messages)


def test_a_message_knows_its_place_and_marks_stay_out_of_it(tmp_path):
    calls = [{"type": "tool_use", "id": id, "name": "peek", "input": {"box": id}} for id in "ab"]
    results = [
        {"type": "tool_result", "tool_use_id": "b", "content": "Error: it is locked.", "is_error": True},
        {"type": "tool_result", "tool_use_id": "a", "content": "A key."},
    ]
    turns = [("user", "Look in both."), ("assistant", calls), ("user", results), ("assistant", "A key.")]
    record = {
        "system": "Be brief.",
        "messages": [{"role": role, "content": content} for role, content in turns],
        "tools": [{"name": "peek", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}],
    }
    path = write(tmp_path / "log.jsonl", [CLEAN[0], record])
    _, found = read_conversations(str(path))
    assert (found.positions, found.failed, found.read_only) == ((0, 0, 1, 2, 2, 3), {4}, {"peek": True})
    assert vars(found.source_of(5)) == {"file": str(path), "line": 2, "message": 3}
    assert found.messages[4].keys() == {"role", "tool_call_id", "content"}
    assert "readOnlyHint" not in json.dumps(found.tools)


@pytest.mark.parametrize("indent", [None, 2])
def test_an_array_that_is_cut_off_loses_only_its_end(tmp_path, indent):
    text, problems = json.dumps(CLEAN, indent=indent), Counter()
    found = list(read_conversations(str(write(tmp_path / "log.json", [text[:-9]])), problems=problems))
    assert [each.line for each in found] == [1, 2] and problems


def test_a_line_that_is_no_record_costs_no_other(tmp_path):
    lines = ["[INFO] started\n", CLEAN[0], '{"messages": [{"role": "user",\n', CLEAN[1], "done\n", CLEAN[2]]
    problems = Counter()
    found = list(read_conversations(str(write(tmp_path / "log", lines)), problems=problems))
    assert [each.line for each in found] == [2, 4, 6] and problems.total() == 3
