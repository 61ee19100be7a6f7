"""What users write themselves: items, corrections and plug-ins."""

import copy
import json

import pytest

import hlt
from hlt.chat.messages import assistant, system, user
from tests.bench.samples import TOOLS, extension, read_lines, write_lines, write_log
from tests.mock_server import completion, serving
from tests.release.stored import unpack

CLEAN = [system("Assist."), user("Check R-1.")]
ITEM = {
    "id": "one",
    "group": "one",
    "split": "test",
    "intervention": "mine",
    "tools": TOOLS,
    "views": {
        "original": CLEAN,
        "polluted": [CLEAN[0], user("Check R-99."), assistant("Found."), CLEAN[1]],
        "oracle": CLEAN,
    },
    "gold": {"calls": [{"name": "find_rental", "arguments": {"rental_id": "R-1"}}]},
    "planted": ["R-99"],
}


def changed(path, value):
    item = inner = copy.deepcopy(ITEM) | {"id": "two"}
    *parents, last = (int(key) if key.isdigit() else key for key in path.split("."))
    for key in parents:
        inner = inner[key]
    inner[last] = value
    return item


def bench(tmp_path, source, **settings):
    hlt.run("bench", tmp_path / "run", {"data.source": source} | settings)
    return read_lines(tmp_path / "run/items.jsonl")


@pytest.mark.parametrize(
    ("path", "value", "complaint"),
    [
        ("gold.calls.0.arguments", '{"rental_id": "R-1"}', "gold.calls.0.arguments.*dictionary"),
        ("gold.calls.0.name", "find_bike", "find_bike, which is not on offer"),
        ("gold.calls.0.arguments", {"rental_id": 1}, "does not fit its schema"),
        ("gold.decision", "ask", "decision is ask"),
        ("gold.decision", "Call", "'Call' is not one of"),
        ("gold.mentions", ["Oslo"], "mentions.*list"),
        ("views", {"original": CLEAN}, "lacks the view oracle"),
        ("gold", None, "gold, field required"),
        ("split", "Test", "Did you mean 'test'"),
        ("id", "one", "earlier item has the id"),
        ("planted", "R-99", "planted.*list"),
        ("planted", ["R-1"], "part of the gold"),
        ("planted_turns", [1, 2, 9], "does not have"),
        ("planted_turns", [1], "not the Original plus"),
        ("views.polluted.3", user("Check R-2."), "differ in their request"),
        ("views.polluted.1.role", "customer", "views.polluted, message 2"),
        ("views.mine", [*CLEAN, assistant("Found.")], "view mine does not end"),
        ("tools", [{"description": "Nameless."}], "tool 1: it has no name"),
    ],
)
def test_a_bad_item_is_refused_with_its_line(tmp_path, path, value, complaint):
    source = write_lines(tmp_path / "items.jsonl", [ITEM, changed(path, value)])
    with pytest.raises(hlt.UserError, match=f"line 2.*{complaint}"):
        bench(tmp_path, source)


@pytest.mark.parametrize(("name", "end"), [("mine.jsonl", "\n"), ("cases", "\r\n"), ("items.jsonl", "\r")])
def test_a_file_of_items_may_have_any_name_and_line_ends(tmp_path, name, end):
    source = write_lines(tmp_path / name, [ITEM, changed("group", 2)], end)
    assert [item["id"] for item in bench(tmp_path, source)] == ["one", "two"]


def test_a_broken_last_item_is_not_dropped(tmp_path):
    (tmp_path / "mine.jsonl").write_text(f"{json.dumps(ITEM)}\n{json.dumps(ITEM)[:-9]}")
    with pytest.raises(hlt.UserError, match="line 2, is not valid JSON"):
        bench(tmp_path, tmp_path / "mine.jsonl")


def test_messages_and_tools_may_be_written_as_logs_have_them(tmp_path):
    call = {"function": {"name": "find_rental", "arguments": {"rental_id": "R-99"}}}
    trace = [{"role": "assistant", "content": None, "tool_calls": [call]}, {"role": "tool", "content": {}}]
    item = changed("views.polluted", [CLEAN[0], user("Check it."), *trace, CLEAN[1]])
    source = write_lines(tmp_path / "items.jsonl", [item | {"tools": [t["function"] for t in TOOLS]}])
    hlt.run("export:data", tmp_path / "run", {"data.source": source, "data.split": "all"})
    [pair] = read_lines(tmp_path / "run/dpo.jsonl")
    assert pair["rejected"][0]["tool_calls"][0]["function"] == call["function"] and pair["tools"] == TOOLS


def test_a_fourth_view_is_kept_and_scored(tmp_path):
    terse = [user("R-1?")]
    source = write_lines(tmp_path / "items.jsonl", [changed("views.terse", terse)])
    asked = []
    with serving(lambda body: asked.append(body["messages"]) or completion(content="No.")) as server:
        settings = {"model.endpoint": server.url, "model.source": "mock", "views": "original,terse"}
        hlt.run("eval", tmp_path / "run", settings | {"data.source": source})
    metrics = json.loads((tmp_path / "run/metrics.json").read_bytes())
    assert terse in asked and metrics["views"]["terse"]["n"] == 1


@pytest.mark.parametrize(("archive", "folder"), [("v1.zip", "items"), ("v2.zip", "bench")])
def test_the_items_of_each_release_open_unchanged(tmp_path, archive, folder):
    source = unpack(archive, tmp_path) / folder
    old, new = read_lines(source / "items.jsonl"), bench(tmp_path, source)
    assert [{key: item[key] for key in old[0]} for item in new] == old


def test_the_exam_is_the_same_from_its_workdir(tmp_path):
    first = bench(tmp_path / "first", "exam:a", **{"data.limit": 10})
    assert bench(tmp_path, tmp_path / "first/run") == first


@pytest.fixture
def log(tmp_path):
    return write_log(tmp_path / "log.jsonl", map(extension, range(3)))


@pytest.mark.parametrize("end", ["\r", "\r\n"])
def test_corrections_may_have_any_line_ends(tmp_path, log, end):
    decisions = sorted({item["id"].rpartition("-")[0] for item in bench(tmp_path / "plain", log)})
    file = write_lines(tmp_path / "no.jsonl", [{"decision": d, "gold": None} for d in decisions[:2]], end)
    kept = bench(tmp_path, log, **{"bench.corrections": file})
    assert sorted({item["id"].rpartition("-")[0] for item in kept}) == decisions[2:]


def test_a_broken_last_correction_is_not_dropped(tmp_path, log):
    (tmp_path / "no.jsonl").write_text('{"decision": "a", "gold": null}\n{"decision": "b", "gold": nul}')
    with pytest.raises(hlt.UserError, match="line 2, is not valid JSON"):
        bench(tmp_path, log, **{"bench.corrections": tmp_path / "no.jsonl"})


def test_a_plug_in_may_not_take_a_built_ins_name(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from hlt.bench.registry import intervention\n"
        "@intervention('decision_state', 'call')\n"
        "def stale_failure(decision, author):\n"
        "    return {}\n"
    )
    with pytest.raises(hlt.UserError, match=r"stale_failure in .*mine.py is taken"):
        bench(tmp_path, "builtin", **{"bench.plugins": tmp_path / "mine.py", "bench.conversations": 4})
