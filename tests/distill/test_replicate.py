"""`replicate` from end to end. The model is random, so this checks what each row ran and not what it gains."""

import json

import pytest

from hlt import common
from hlt.distill import replicate_report
from hlt.flags import load_config
from hlt.runtime.files import read_records
from tests.runs import as_flags, losses, refusal, run

ONE_MORE_ROW = """
from hlt.flags import load_config

def get_config():
    config = load_config("replicate:paper")
    del config.table.seqkd, config.table.offpolicy, config.table.opd_original_teacher
    config.table.mine = {"train": {"tokens": "gold", "loss": "cross_entropy", "%s": 0.5}}
    return config
"""


@pytest.fixture
def flags(train_flags):
    return train_flags + as_flags({"train.steps": 4, "exam": ""})


def stored(folder):
    return json.loads((folder / "config.json").read_text())


def test_the_papers_rows_and_a_new_one_run_once_each(tmp_path, flags, monkeypatch):
    config, workdir = tmp_path / "mine.py", tmp_path / "run"
    config.write_text(ONE_MORE_ROW % "learning_rate")
    metrics = run(config, workdir, *flags)
    trained = {row: stored(workdir / row / "train") for row in metrics["training"]}
    assert {
        row: (c["train"]["tokens"], c["train"]["loss"], c["teacher"]["view"]) for row, c in trained.items()
    } == {
        "sft": ("gold", "cross_entropy", "hinted"),
        "opd": ("student", "reverse_kl", "hinted"),
        "opd_blind_teacher": ("student", "reverse_kl", "oracle"),
        "mine": ("gold", "cross_entropy", "hinted"),
    }
    assert [metrics["training"][row]["steps"] for row in ("sft", "opd")] == [4, 1]
    assert losses(workdir / "mine/train") != losses(workdir / "sft/train")
    assert losses(workdir / "opd/train") != losses(workdir / "opd_blind_teacher/train")
    assert len({(workdir / row / "train/items.jsonl").read_bytes() for row in trained}) == 1
    assert all(
        stored(workdir / row / "test")["model"]["source"] == str(workdir / row / "train") for row in trained
    )
    assert {row[0] for row in replicate_report.tables(metrics)[0].rows} == {"base", "warning", *trained}
    assert "difference" in metrics["tests"]["test"]["against"]["opd"]["sft"]
    plain, warned = (
        {
            line["key"]: line["prompt_tokens"]
            for line in read_records(workdir / row / "test/predictions.jsonl")
        }
        for row in ("base", "warning")
    )
    assert len(warned) == 4 and all(warned[key] > plain[key] for key in warned)

    monkeypatch.setattr(common, "open_policy", lambda config: pytest.fail("a finished row was asked again"))
    assert run(config, workdir, *flags, "--config.rows=sft")["training"] == {
        "sft": metrics["training"]["sft"]
    }


def test_a_table_that_would_mislead_is_refused(tmp_path, capsys, flags):
    assert "Did you mean 'opd'" in refusal(capsys, "replicate", tmp_path / "a", *flags, "--config.rows=odp")
    assert "holds the training" in refusal(
        capsys, "replicate", tmp_path / "b", *flags, "--config.data.split=all"
    )
    (tmp_path / "mine.py").write_text(ONE_MORE_ROW % "learning_rat")
    assert "Did you mean 'train.learning_rate'" in refusal(
        capsys, tmp_path / "mine.py", tmp_path / "c", *flags
    )


def test_a_mistyped_model_can_be_mended_in_the_same_workdir(tmp_path, capsys, flags):
    flags = [*flags, "--config.rows=base"]
    assert "absent" in refusal(capsys, "replicate", tmp_path, *flags, "--config.model.source=./absent")
    assert "test" in run("replicate", tmp_path, *flags)["tests"]


def test_a_flag_for_one_row_changes_no_other():
    table = load_config("replicate:paper").table
    table.opd.train.top_k = 8
    assert table.opd_blind_teacher.train.top_k == 16
