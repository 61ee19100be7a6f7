"""`replicate` from end to end. The model is random, so this checks what each row ran and not what it gains."""

import json

import pytest

from hlt import common
from hlt.bench import exam, pollution
from hlt.distill import replicate_job as replicate
from hlt.jobs import report_of
from hlt.report import sections as jobs
from hlt.runtime.files import read_records
from tests.runs import SMALL_GUARD, as_flags, losses, refusal, run, write_items

SHORT = {"train.steps": 2, "checks.items": 0, "checks.transfer_examples": 0, "exam": ""}


@pytest.fixture
def flags(train_flags):
    guard = {key: value for key, value in SMALL_GUARD.items() if key != "attention_examples"}
    return [flag for flag in train_flags if "learning_rate" not in flag] + as_flags(guard | SHORT)


def stored(folder):
    return json.loads((folder / "config.json").read_text())


def test_each_row_is_its_own_method_and_a_rerun_repeats_nothing(tmp_path, flags, monkeypatch):
    first = run("replicate", tmp_path, *flags, "--config.rows=warning")
    assert first["table"]["runs"] == ["base", "warning"]
    rows = [row for row in replicate.ROWS if row not in ("opd_long_second_seed", "sft_long", "guard")]
    metrics = run("replicate", tmp_path, *flags, f"--config.rows={','.join(rows)}")
    assert len(jobs.tables(report_of("replicate"), metrics)[0].rows) == len(rows)
    assert metrics["table"]["scores"]["views.polluted.bta"]["unpaired"] == 0

    trained = {row: tmp_path / row / "train-0.0005" for row in metrics["training"]}
    assert {
        row: (config["train"]["tokens"], config["train"]["loss"], config["teacher"]["view"], config["seed"])
        for row, config in zip(trained, map(stored, trained.values()), strict=True)
    } == {
        "sft": ("gold", "cross_entropy", "oracle", 0),
        "seqkd": ("teacher", "cross_entropy", "oracle", 0),
        "offpolicy": ("teacher", "forward_kl", "oracle", 0),
        "opd": ("student", "forward_kl", "oracle", 0),
        "opd_teacher_only": ("student", "forward_kl", "oracle", 0),
        "opd_original_teacher": ("student", "forward_kl", "original", 0),
        "opd_sft_teacher": ("student", "forward_kl", "oracle", 0),
        "opd_second_seed": ("student", "forward_kl", "oracle", 1),
        "opd_long": ("student", "forward_kl", "oracle", 0),
        "opd_paper": ("student", "reverse_kl", "oracle", 0),
        "sft_original": ("gold", "cross_entropy", "oracle", 0),
        "sft_second_seed": ("gold", "cross_entropy", "oracle", 1),
    }
    assert all(len(losses(folder)) == (4 if "long" in row else 2) for row, folder in trained.items())
    assert losses(trained["opd"]) != losses(trained["opd_second_seed"])
    assert stored(trained["opd_sft_teacher"])["teacher"]["source"] == str(trained["sft"])
    assert losses(trained["opd"]) != losses(trained["opd_teacher_only"]) != losses(trained["opd_sft_teacher"])
    assert losses(trained["sft"]) != losses(trained["sft_original"])
    assert "difference" in metrics["against_control"]["runs"]["sft"]
    without_gold = {row for row in trained if not stored(trained[row])["train"]["gold_weight"]}
    assert without_gold == {"opd_paper", "opd_teacher_only", "opd_original_teacher", "opd_sft_teacher"}
    assert len({(folder / "items.jsonl").read_bytes() for folder in trained.values()}) == 1
    assert all(
        stored(tmp_path / row / "test-0.0005")["model"]["source"] == str(trained[row]) for row in trained
    )
    assert stored(tmp_path / "opd/guard-0.0005")["model"]["source"] == str(trained["opd"])
    answers = (tmp_path / "opd/test-0.0005/predictions.jsonl").read_text()
    assert (tmp_path / "opd/guard-0.0005/trials/base.jsonl").read_text().startswith(answers)
    plain, warned = (
        {
            line["key"]: line["prompt_tokens"]
            for line in read_records(tmp_path / row / "test/predictions.jsonl")
        }
        for row in ("base", "warning")
    )
    assert len(warned) == 4 and all(warned[key] > plain[key] for key in warned)

    monkeypatch.setattr(common, "open_policy", lambda config: pytest.fail("a finished row was asked again"))
    again = run("replicate", tmp_path, *flags, "--config.rows=warning,sft")
    assert again["training"]["sft"] == metrics["training"]["sft"]


def test_the_longest_opd_is_checked_on_the_splits_that_the_items_have(tmp_path, flags):
    items = write_items(tmp_path) / "items.jsonl"
    items.write_text(items.read_text().replace('"validation"', '"regenerated"'))
    changes = {"rows": "opd,opd_long", "checks.items": 2, "data.source": items}
    metrics = run("replicate", tmp_path / "run", *flags, *as_flags(changes))
    assert list(metrics["checks"]) == ["regenerated"]
    config = stored(tmp_path / "run/opd_long/regenerated-0.0005")
    assert config["data"]["split"] == "regenerated"
    assert config["model"]["source"] == str(tmp_path / "run/opd_long/train-0.0005")
    assert len(jobs.tables(report_of("replicate"), metrics)[-1].rows) == 2  # one for each view


def test_the_exam_is_reported_whole_and_by_halves():
    def scores(right):
        cases = pollution.cases(exam.items("exam"), ["polluted"])
        return {"views.polluted.bta": [case.unit(right(case.id)) for case in cases]}

    halves = replicate.exam_halves({"base": scores(lambda id: False), "sft": scores(lambda id: id[0] == "a")})
    found = {name: replicate.side_by_side(rows)["table"]["scores"] for name, rows in halves.items()}
    gains = {name: part["views.polluted.bta"]["runs"]["sft"]["difference"] for name, part in found.items()}
    assert gains == {"exam": 0.5, "exam:a": 1, "exam:b": 0}


def test_the_rate_that_validates_best_is_tested(tmp_path, flags, monkeypatch):
    from hlt.distill import validation

    scores = iter([0.5, 0.6, 0.5, 0.9, 0.5, 0.7])  # before and after training, at each rate
    summary = validation.summary
    monkeypatch.setattr(validation, "summary", lambda *given: summary(*given) | {"score": next(scores)})
    tuned = {"rows": "sft", "learning_rates": "0.001,0.002,0.003", "train.validation_items": 2}
    chosen = run("replicate", tmp_path, *flags, *as_flags(tuned))["training"]["sft"]
    assert (chosen["learning_rate"], chosen["best_score"], chosen["rates"]) == (0.002, 0.9, 3)
    assert stored(tmp_path / "sft/test-0.002")["model"]["source"].endswith("train-0.002")


@pytest.mark.parametrize(
    ("flag", "complaint"),
    [
        ("rows=odp", "Did you mean 'opd'"),
        ("learning_rates=0.1,0.2", "needs validation"),
        ("data.split=all", "holds the training items"),
    ],
)
def test_a_table_that_would_mislead_is_refused(tmp_path, capsys, flags, flag, complaint):
    assert complaint in refusal(capsys, "replicate", tmp_path, *flags, f"--config.{flag}")
