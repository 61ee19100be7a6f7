import dataclasses
import re
import subprocess
import sys

import pytest

from hlt import flags
from hlt.bench import settings as bench_settings
from hlt.main import main
from hlt.runtime import workdir
from hlt.settings import SHARE, setting
from tests.runs import ROOT, refusal, run

LOG = ROOT / "tests/logs/layouts/clean.jsonl"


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


def test_a_key_that_is_gone_points_to_the_changelog(tmp_path, capsys):
    (config := tmp_path / "mine.py").write_text(
        "from hlt import defaults\n"
        "def get_config():\n"
        "    return defaults.job('distill', train={'validation_mean': 'harmonic'})\n"
    )
    for arguments in ([config], ["distill", "--config.train.validation_mean=harmonic"]):
        message = refusal(capsys, arguments[0], tmp_path / "run", *arguments[1:])
        assert "train.validation_mean" in message and "CHANGELOG.md" in message and len(message) < 300


def test_a_new_setting_is_one_field(tmp_path, capsys, monkeypatch):
    @dataclasses.dataclass(frozen=True)
    class BenchJob(bench_settings.BenchJob):
        spice: float = setting(0.5, "how much to add", SHARE)

    monkeypatch.setattr(bench_settings, "BenchJob", BenchJob)
    main(["--config=bench", "--help"])
    assert re.search("--config.spice=0.5 +how much to add", capsys.readouterr().out)
    assert "Give a share" in refusal(capsys, "bench", tmp_path, "--config.spice=2")
    run("bench", tmp_path, f"--config.data.source={LOG}", "--config.spice=1")
    assert "spice=1.0, not 0.5" in refusal(capsys, "bench", tmp_path, f"--config.data.source={LOG}")


def test_a_mistyped_model_can_be_mended_in_the_same_workdir_but_its_items_stay(tmp_path, capsys):
    few = "--config.bench.conversations=10"
    for name in ("first", "second"):
        (folder := tmp_path / name).mkdir()
        message = refusal(capsys, "eval", tmp_path / "run", few, f"--config.model.source={folder}")
        assert f"{name}/config.json does not exist" in message
    assert "seed=0" in refusal(capsys, "eval", tmp_path / "run", few, "--config.seed=1")


def test_an_interrupted_bench_does_not_pass_its_items_off_as_another_split(tmp_path, capsys):
    run("bench", tmp_path, f"--config.data.source={LOG}")
    for name in ("metrics.json", "report.html"):
        (tmp_path / name).unlink()
    flags = f"--config.data.source={LOG}", "--config.data.split=train"
    assert "data.split" in refusal(capsys, "bench", tmp_path, *flags)


def test_a_run_that_stopped_before_any_checkpoint_binds_no_training_key(tmp_path):
    (tmp_path / "config.json").write_text('{"format_version": 1, "seed": 0, "train": {"batch_size": 24}}')
    for name in ("items.jsonl", "train.jsonl"):
        (tmp_path / name).write_text("{}")
    assert workdir.binding_settings(workdir.resolve(str(tmp_path))) == {"seed": 0}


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
