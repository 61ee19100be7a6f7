"""What earlier versions stored still opens whole, and their manual's examples still run.

`write_v1.py` and `write_v2.py` made the archives with those versions. The examples are as they stood.
"""

import dataclasses
import json
import shutil

import pytest
from etils import epath

import hlt
from hlt import flags
from hlt.runtime import checkpoints, compute
from hlt.runtime.files import read_records
from hlt.runtime.workdir import flatten
from tests.release.stored import unpack
from tests.runs import losses

LOAD_EXAMPLE = """
import hlt

policy = hlt.load("runs/demo")  # or a hub name, or a Hugging Face folder
action = policy.act([{"role": "user", "content": "Cancel order ORD-12345."}], tools=[])
print(action.kind, action.calls, action.text)
"""
EXPORT_EXAMPLE = """
from transformers import AutoModelForCausalLM

model = AutoModelForCausalLM.from_pretrained("runs/opd-export/hf")
"""
CONFIG_EXAMPLE = """
from hlt import defaults as d

def get_config():
    sections = {"model": d.model(), "mesh": d.mesh(), "sampling": d.sampling(96), "bench": d.bench()}
    sections |= {"probe": d.probe("history"), "search": d.search("history")}
    return d.job("guard", target="history", data=d.data("test") | d.logs("logs/"), **sections)
"""
PLUGIN_EXAMPLE = """
from hlt.bench.registry import intervention


@intervention("entity_binding", "call")  # its family, then the kinds of gold that it is for
def colleagues_errand(decision, author):
    call = author.elsewhere(decision.gold.calls[0])  # the same call about another entity
    outcome = author.outcome(call)
    reply = {"role": "assistant", "content": author.report(call, outcome)}
    return author.place([author.ask(call, "ask_other"), *author.act(call, outcome), reply], about=call)
"""


@pytest.fixture
def v1(tmp_path):
    return unpack("v1.zip", tmp_path)


@pytest.fixture
def v2(tmp_path):
    return unpack("v2.zip", tmp_path)


def read(path):
    return json.loads(path.read_bytes())


def outputs(workdir):
    return {line["key"]: line["output"] for line in read_records(workdir / "predictions.jsonl")}


def run_again(root, name, changes=None, workdir=None):
    """Repeats the command that made one of an archive's workdirs, less the keys that are gone."""
    then = read(root / "expected.json")[name]
    today = flatten(flags.load_config(then["config"]).to_dict())
    settings = {key: value for key, value in then["settings"].items() if key in today}
    paths = {key: root / value for key, value in settings.items() if key.endswith((".source", ".guard"))}
    return hlt.run(then["config"], root / (workdir or name), settings | paths | (changes or {}))


@pytest.mark.parametrize(("archive", "method"), [("v1", "opd"), ("v1", "sft"), ("v2", "opd")])
def test_an_unfinished_run_goes_on_with_its_own_settings(request, capsys, archive, method):
    root = request.getfixturevalue(archive)
    before, first = flatten(read(root / method / "config.json")), losses(root / method)[0]
    steps = run_again(root, method)["steps"]
    assert "Resuming after step 1" in capsys.readouterr().err
    assert losses(root / method)[0] == first and len(losses(root / method)) == steps == before["train.steps"]
    run_again(root, method)  # The folder is migrated, and the same command still fits it.
    after = flatten(read(root / method / "config.json"))
    before.pop("train.cpu_pass_tokens", None)  # It only affects speed.
    for key in (key for key in before if key.startswith(("train.", "teacher.", "bench.", "data."))):
        assert after.get(f"migrated.retired.{key}", after.get(key)) == before[key], key


def test_a_run_begun_on_a_cpu_resumes_with_an_accelerators_stacks(v1, monkeypatch):
    monkeypatch.setattr(compute, "CPU", dataclasses.replace(compute.CPU, scan=True))
    run_again(v1, "sft")
    assert checkpoints.read_notes(epath.Path(v1 / "sft"), 3)["scan"]


def test_an_old_workdir_refuses_another_method_model_or_chosen_value(v2):
    then = read(v2 / "expected.json")["opd"]["settings"]
    with pytest.raises(hlt.UserError, match=r"train\.tokens="):
        run_again(v2, "sft", workdir="opd")
    with pytest.raises(hlt.UserError, match=f"train.steps={then['train.steps']}, not 5"):
        run_again(v2, "opd", {"train.steps": 5})
    with pytest.raises(hlt.UserError, match=r"model\.source="):
        hlt.run("eval", v2 / "eval", {"data.source": v2 / "items"})


def test_an_unfinished_evaluation_goes_on_and_a_guard_steers_as_it_did(v1):
    expected = read(v1 / "expected.json")
    assert expected["guarded-eval"]["outputs"] != expected["eval"]["outputs"]
    for name in ("eval", "guarded-eval"):
        run_again(v1, name)
        assert outputs(v1 / name) == expected[name]["outputs"]


@pytest.mark.parametrize("name", ["sft-eval", "guarded-eval"])
def test_stored_weights_and_guards_answer_as_they_did(v2, name):
    run_again(v2, name, workdir="anew")
    assert outputs(v2 / "anew") == outputs(v2 / name) != outputs(v2 / "eval")


@pytest.mark.parametrize("archive", ["v1", "v2"])
def test_a_guards_workdir_opens(request, archive):
    root = request.getfixturevalue(archive)
    fitted = read(root / "guard/guard.json")["bias"]
    run_again(root, "guard")
    assert read(root / "guard/guard.json")["bias"]["selection_layers"] == fitted["selection_layers"]


def test_evaluations_are_compared_and_rescored(v2):
    compared = hlt.run("compare", v2 / "compared", {"runs": f"{v2}/eval,{v2}/sft-eval"})
    assert "views.polluted.bta" in compared["scores"]
    then = read(v2 / "eval/metrics.json")["views"]["polluted"]
    now = run_again(v2, "eval", {"rescore": True})["views"]["polluted"]
    assert read(v2 / "eval/config.json")["model"]["api_key_env"] == ""  # The old default would send the key.
    assert (now["bta"], now["outcomes"]["truncated"]) == (then["bta"], then["outcomes"]["truncated"])


def test_items_stay_whole_although_the_keys_that_made_them_are_gone(v2):
    items = (v2 / "bench/items.jsonl").read_bytes()
    assert hlt.run("bench", v2 / "bench")["items"] == len(items.splitlines())
    assert (v2 / "bench/items.jsonl").read_bytes() == items
    assert read(v2 / "bench/config.json")["migrated"]["retired"]["bench.oracle"] == "state"
    hlt.run("bench", v2 / "copy", {"data.source": v2 / "bench"})
    then, now = (list(read_records(v2 / name / "items.jsonl")) for name in ("bench", "copy"))
    assert [(item["views"], item["gold"]) for item in now] == [(item["views"], item["gold"]) for item in then]


def test_the_manuals_python_examples_run(v2, monkeypatch):
    monkeypatch.chdir(v2)
    shutil.copytree("sft", "runs/demo")
    hlt.run("export", "runs/opd-export", {"model.source": "sft"})
    names = {}
    exec(LOAD_EXAMPLE + EXPORT_EXAMPLE, names)
    assert isinstance(names["action"], hlt.Action) and names["model"].config.hidden_size == 16


def test_a_config_file_made_of_the_public_sections_loads(tmp_path):
    (tmp_path / "mine.py").write_text(CONFIG_EXAMPLE)
    config = flags.load_config(str(tmp_path / "mine.py"))
    assert (config.data.source, config.probe.examples) == ("logs/", 88)


def test_the_manuals_plugin_makes_items(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN_EXAMPLE)
    settings = {"plugins": tmp_path / "mine.py", "interventions": "colleagues_errand", "conversations": 20}
    hlt.run("bench", tmp_path / "run", {f"bench.{key}": value for key, value in settings.items()})
    assert {item["intervention"] for item in read_records(tmp_path / "run/items.jsonl")} == {
        "colleagues_errand"
    }
