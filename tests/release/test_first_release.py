"""What version 0.1.0 stored still opens and gives what it gave then, and its manual's examples still run.

`write_v1.py` made v1.zip with that version. The examples are copied from its manual as they stood.
"""

import dataclasses
import json
import shutil
import zipfile
from pathlib import Path

import pytest
from etils import epath

import hlt
from hlt.runtime import checkpoints, compute
from hlt.runtime.files import read_records
from tests.runs import losses

pytestmark = pytest.mark.xdist_group("release")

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
def root(tmp_path):
    with zipfile.ZipFile(Path(__file__).with_name("v1.zip")) as archive:
        for name in (name for name in archive.namelist() if not name.endswith("/")):
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(archive.read(name).replace(b"@ROOT@", bytes(tmp_path)))
    return tmp_path


def run_again(root, name):
    """Repeats one of the release's commands, and checks that it gives the same losses or predictions."""
    then = json.loads((root / "expected.json").read_bytes())[name]
    paths = {k: root / value for k, value in then["settings"].items() if k.endswith((".source", ".guard"))}
    hlt.run(then["config"], root / name, then["settings"] | paths)
    assert losses(root / name) == pytest.approx(then.get("losses", []), rel=1e-5)
    predictions = read_records(root / name / "predictions.jsonl")
    assert {line["key"]: line["output"] for line in predictions} == then.get("outputs", {})


@pytest.mark.parametrize("method", ["opd", "offpolicy", "seqkd", "sft"])
def test_each_method_gives_the_same_losses_and_predictions(root, method):
    shutil.rmtree(root / method / "checkpoints")
    run_again(root, method)
    run_again(root, f"{method}-eval")


def test_training_and_evaluation_resume(root, capsys):
    run_again(root, "opd")
    assert "Resuming after step 1" in capsys.readouterr().err
    stored = (root / "eval/predictions.jsonl").read_bytes()
    run_again(root, "eval")
    assert len(stored.splitlines()) < len((root / "eval/predictions.jsonl").read_bytes().splitlines())


def test_a_run_begun_on_a_cpu_resumes_with_an_accelerators_stacks(root, monkeypatch):
    monkeypatch.setattr(compute, "CPU", dataclasses.replace(compute.CPU, scan=True))
    run_again(root, "sft")
    assert [checkpoints.read_notes(epath.Path(root / "sft"), step)["scan"] for step in (2, 3)] == [True, True]


def test_a_guard_steers_as_it_did_and_its_workdir_resumes(root):
    expected = json.loads((root / "expected.json").read_bytes())
    assert expected["guarded-eval"]["outputs"] != expected["eval"]["outputs"]
    run_again(root, "guarded-eval")
    fitted = json.loads((root / "guard/guard.json").read_bytes())
    run_again(root, "guard")
    assert json.loads((root / "guard/guard.json").read_bytes())["bias"] == fitted["bias"] | {"heads": []}


def test_the_manuals_python_examples_run(root, monkeypatch):
    monkeypatch.chdir(root)
    shutil.copytree("opd", "runs/demo")
    hlt.run("export", "runs/opd-export", {"model.source": "opd"})
    names = {}
    exec(LOAD_EXAMPLE + EXPORT_EXAMPLE, names)
    assert isinstance(names["action"], hlt.Action) and names["model"].config.hidden_size == 16


def test_the_manuals_plugin_makes_items(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN_EXAMPLE)
    settings = {"plugins": tmp_path / "mine.py", "interventions": "colleagues_errand", "conversations": 20}
    hlt.run("bench", tmp_path / "run", {f"bench.{key}": value for key, value in settings.items()})
    assert {item["intervention"] for item in read_records(tmp_path / "run/items.jsonl")} == {
        "colleagues_errand"
    }
