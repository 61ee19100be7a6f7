import subprocess
import sys

import pytest

from hlt import flags
from hlt.main import main
from hlt.runtime import workdir
from tests.runs import ROOT, refusal


def test_help_lists_the_configs_without_loading_jax():
    script = "import sys, hlt.main; hlt.main.main(['--help']); assert 'jax' not in sys.modules"
    text = subprocess.run(
        [sys.executable, "-c", script], cwd=ROOT, check=True, capture_output=True, text=True
    ).stdout
    assert all(f"  {path.stem} " in text for path in flags.CONFIGS.glob("*.py"))


@pytest.mark.parametrize(
    "name",
    [
        *(path.stem for path in flags.CONFIGS.glob("*.py")),
        "paper:8b+sft",
        "plan:8b",
        "configs/distill.py:seqkd",
    ],
)
def test_every_config_loads(name, capsys, monkeypatch):
    monkeypatch.chdir(ROOT)
    assert main([f"--config={name}", "--help"]) == 0
    assert "--config.seed=0" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("config", "flag", "complaint"),
    [
        ("distil", "--config.seed=0", "Did you mean 'distill'"),
        ("distill:odp", "--config.seed=0", "Did you mean 'opd'"),
        ("distill", "--config.train.step=3", "Did you mean '--config.train.steps'"),
        ("distill", "--config.train.steps=many", "train.steps"),
        ("bench", "--config.data.source=missing.jsonl", "no such file"),
    ],
)
def test_a_typing_mistake_gets_the_nearest_name(tmp_path, capsys, config, flag, complaint):
    assert complaint in refusal(capsys, config, tmp_path, flag)


def test_a_workdir_takes_one_run_at_a_time_and_overwrites_nothing(tmp_path, capsys):
    with workdir.opened(str(tmp_path / "busy"), {}, ()):
        assert "Another run" in refusal(capsys, "bench", tmp_path / "busy")
    (tmp_path / "items.jsonl").write_text("mine")
    assert "no workdir of hlt" in refusal(capsys, "bench", tmp_path)
    assert (tmp_path / "items.jsonl").read_text() == "mine"


def test_a_mistyped_model_can_be_mended_in_the_same_workdir_but_its_items_stay(tmp_path, capsys):
    few = "--config.bench.conversations=10"
    for name in ("first", "second"):
        (folder := tmp_path / name).mkdir()
        message = refusal(capsys, "eval", tmp_path / "run", few, f"--config.model.source={folder}")
        assert f"{name}/config.json does not exist" in message
    assert "seed=0" in refusal(capsys, "eval", tmp_path / "run", few, "--config.seed=1")


def test_a_key_in_a_url_is_written_nowhere(tmp_path, capsys):
    message = refusal(capsys, "eval", tmp_path, "--config.model.endpoint=http://me:secret@127.0.0.1:1/v1")
    assert "no password" in message and "secret" not in message and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "key", "value"),
    [
        (["--config.search.layers=all,near"], "search.layers", ("all", "near")),
        (["--config.search.layers", "('all',)"], "search.layers", ("all",)),
        (["--config.search.layers="], "search.layers", ()),
        (["--config.search.strengths=1", "--config.search.strengths=[2, 3]"], "search.strengths", (2.0, 3.0)),
        (["--config.model.thinking"], "model.thinking", True),
        (["--config.model.thinking=true", "--noconfig.model.thinking"], "model.thinking", False),
        (["-config.mesh.data", "-1"], "mesh.data", -1),
        (["--config.model.source=007"], "model.source", "007"),
        (["--config.model.timeout=5"], "model.timeout", 5.0),
    ],
)
def test_each_spelling_of_a_flag_is_read_wherever_it_stands(arguments, key, value):
    for command in (["--config=guard", *arguments], [*arguments, "--config", "guard"]):
        found = workdir.flatten(flags.parse(command).config.to_dict())[key]
        assert repr(found) == repr(value)
