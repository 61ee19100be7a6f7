import dataclasses

import pytest
from etils import epath

import hlt
from configs import compare as compare_config
from configs import eval as eval_config
from hlt.bench import eval_job as evaluation
from hlt.bench import pollution
from hlt.chat.actions import parse_action
from hlt.errors import UserError
from hlt.policy.protocol import Response
from hlt.runtime import files
from hlt.suites import compare_job as compare
from tests.mock_server import completion, serving
from tests.scripted import Scripted, builtin_items, gold_script


def test_an_endpoint_is_scored_resumed_and_rescored(tmp_path):
    config, workdir = eval_config.get_config(), epath.Path(tmp_path)
    config.bench.conversations, config.data.limit, config.model.retries = 20, 12, 0
    faults = [(500, "Oops")] * 2
    with serving(lambda body: faults.pop() if faults else completion(content="Hmm.")) as server:
        config.model.endpoint, config.model.concurrency = server.url, 1
        first = evaluation.run(config, workdir)
        second = evaluation.run(config, workdir)
        asked = len(server.bodies)
        config.rescore = True
        assert evaluation.run(config, workdir) == second
    assert len(server.bodies) == asked
    assert all(line["seconds"] > 0 for line in files.read_records(workdir / "predictions.jsonl"))
    assert first["views"]["original"]["outcomes"]["error"] > 0
    assert [(view["bta"], view["n"]) for view in second["views"].values()] == [(0.5, 12)] * 3


def evaluated(folder, items, script):
    folder.mkdir(parents=True)
    pollution.evaluate(Scripted(script), items, ["polluted"], epath.Path(folder) / "predictions.jsonl")
    return folder


def compared(*folders):
    config = compare_config.get_config()
    config.runs = ", ".join(map(str, folders))
    return compare.run(config, None)


def test_runs_are_compared_on_the_items_they_share(tmp_path):
    items = builtin_items()[:60]
    silent = evaluated(tmp_path / "a/eval", items, lambda request: "Hmm.")
    gold = evaluated(tmp_path / "b/eval", items[:50], gold_script(items))
    metrics = compared(silent, gold)
    bta = metrics["scores"]["views.polluted.bta"]
    assert (metrics["runs"], bta["n"], bta["unpaired"]) == (["a/eval", "b/eval"], 50, 10)
    assert bta["runs"]["b/eval"]["difference"] == 0.5
    assert bta["runs"]["b/eval"]["difference_interval"][0] > 0.3


def test_several_runs_are_ranked_with_their_costs(tmp_path):
    items, right = builtin_items()[:60], gold_script(builtin_items())

    def costing(script, seconds):
        return lambda r: Response(parse_action(script(r)), "", 100, int(seconds * 10), seconds=seconds)

    scripts = {
        "mute": lambda request: "",
        "right": costing(right, 2.0),
        "coy": costing(lambda r: "Hmm.", 0.5),
    }
    runs = ",".join(str(evaluated(tmp_path / name, items, script)) for name, script in scripts.items())
    ranking = hlt.run("compare", tmp_path / "all", {"runs": runs})["ranking"]
    columns = ("run", "value", "seconds", "completion_tokens")
    expected = [("right", 1, 2, 20), ("coy", 0.5, 0.5, 5), ("mute", 0, None, None)]
    assert [tuple(row[name] for name in columns) for row in ranking] == expected
    assert "right ranks first" in (tmp_path / "all/report.html").read_text()


def test_a_demo_stands_for_its_before_and_after(tmp_path):
    for stage in ("before", "after"):
        evaluated(tmp_path / stage, builtin_items()[:10], lambda request: "Hmm.")
    files.write_json(epath.Path(tmp_path) / "config.json", {"job": "demo"})
    assert compared(tmp_path)["runs"] == ["before", "after"]


def test_what_cannot_be_compared_is_refused(tmp_path):
    items = builtin_items()[:10]
    namesakes = [dataclasses.replace(a, id=b.id) for a, b in zip(items, items[::-1], strict=True)]
    first = evaluated(tmp_path / "a", items, lambda request: "Hmm.")
    other = evaluated(tmp_path / "b", namesakes, lambda request: "Hmm.")
    cases = {"in common": other, "two or more": first, "not a folder": tmp_path / "c", "no scores": tmp_path}
    for message, folder in cases.items():
        with pytest.raises(UserError, match=message):
            compared(first, folder)
