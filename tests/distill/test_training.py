"""The demo, distill and export jobs, through the command line."""

import shutil

import numpy as np
import pytest
from etils import epath

import hlt
from hlt.distill import validation
from hlt.runtime import checkpoints
from hlt.runtime.files import read_records
from tests import tiny
from tests.runs import losses, refusal, run, steps

IDS = np.arange(600) % 1000


def test_the_demo_trains_exports_and_resumes(tmp_path, train_flags, tiny_policy, capsys):
    flags = [*train_flags, "--config.train.validation_items=2"]
    flags += ["--config.train.tokens=student", "--config.train.loss=forward_kl"]
    metrics = run("demo", tmp_path, *flags)
    assert [metrics[stage]["views"]["polluted"]["n"] for stage in ("before", "after")] == [2, 2]
    assert metrics["train"]["check"]["teacher"]["n"] == 2
    assert "nothing to gain" in capsys.readouterr().err  # a random teacher is never right
    assert [step["step"] for step in steps(tmp_path)] == [1, 2, 3, 4]
    assert all(step["seconds"]["sampling"] > 0 and step["entropy"] > 0 for step in steps(tmp_path))
    assert list((tmp_path / "tensorboard").iterdir()) and (tmp_path / "report.html").exists()

    trained = hlt.load(tmp_path).logits(IDS)
    assert np.abs(trained - tiny_policy.logits(IDS)).max() > 0.01
    np.testing.assert_allclose(tiny.reference_logits(tmp_path / "hf", IDS), trained, atol=1e-4, rtol=0)
    assert hlt.load(tmp_path / "hf").renderer.tokenizer.chat_template == tiny.template("qwen3")

    log = steps(tmp_path)
    assert run("demo", tmp_path, *flags) == metrics and steps(tmp_path) == log
    assert "train.learning_rate=0.01" in refusal(
        capsys, "demo", tmp_path, *flags, "--config.train.learning_rate=1"
    )


def test_the_demos_report_shows_the_exam_items_that_it_scored(tmp_path, train_flags):
    builtin = ["--config.data.source=builtin", "--config.bench.conversations=4", "--config.data.split=test"]
    run("demo", tmp_path, *train_flags, *builtin, "--config.train.steps=1", "--config.data.limit=1")
    [item] = read_records(tmp_path / "after/items.jsonl")
    assert item["id"].startswith("b-") and item["id"] in (tmp_path / "report.html").read_text()


def test_full_fine_tuning_learns_and_the_best_step_is_kept(tmp_path, train_flags, monkeypatch, capsys):
    scores = iter([0.1, 0.2, 0.9, 0.3, 0.3, 0.3, 0.0])

    summary = validation.summary
    monkeypatch.setattr(validation, "summary", lambda *a, **k: summary(*a, **k) | {"score": next(scores)})
    changes = {"lora_rank": 0, "steps": 12, "validate_every": 2, "validation_items": 2}
    workdir = tmp_path / "sft"
    metrics = run(
        "distill:sft", workdir, *train_flags, *(f"--config.train.{k}={v}" for k, v in changes.items())
    )
    assert losses(workdir)[-1] < 0.75 * losses(workdir)[0]
    assert (metrics["best_step"], checkpoints.steps(epath.Path(workdir))) == (4, [4, 11, 12])

    source = f"--config.model.source={workdir}"
    assert run("export", tmp_path / "best", source)["step"] == 4
    assert run("export", tmp_path / "last", source, "--config.checkpoint=last")["step"] == 12
    best, last = (tiny.reference_logits(tmp_path / name / "hf", IDS) for name in ("best", "last"))
    np.testing.assert_allclose(best, hlt.load(workdir).logits(IDS), atol=1e-4, rtol=0)
    assert np.abs(best - last).max() > 0.01
    assert "[4, 11, 12]" in refusal(capsys, "export", tmp_path / "none", source, "--config.checkpoint=5")


def test_a_teacher_may_be_another_model_but_not_another_tokenizer(tmp_path, train_flags, capsys):
    teacher = tiny.make_model(tmp_path / "teacher", seed=1, vocab_size=1040)
    flags = [
        *train_flags,
        f"--config.teacher.source={teacher}",
        "--config.train.steps=1",
        "--config.train.top_k=16",
    ]
    run("distill:opd", tmp_path / "taught", *flags)
    assert losses(tmp_path / "taught")[0] > 0.3  # far above the loss against the student's own weights

    other = shutil.copytree(teacher, tmp_path / "other")
    tokenizer = tiny.make_tokenizer()
    tokenizer.add_tokens(["<extra>"])
    tokenizer.save_pretrained(other)
    assert "other ids" in refusal(
        capsys, "distill:opd", tmp_path / "refused", *flags, f"--config.teacher.source={other}"
    )


@pytest.mark.parametrize(
    ("flag", "complaint"),
    [
        ("train.steps=0", "train.steps is 0"),
        ("train.accumulate=3", "must divide"),
        ("train.loss=cross_entropy", "no target"),
        ("teacher.view=polluted", "Unknown teacher.view"),
        ("model.endpoint=http://127.0.0.1:1/v1", "local weights"),
        ("model.max_prompt_tokens=9", "too long"),
        ("mesh.tensor=3", "devices present"),
    ],
)
def test_mistakes_are_named(tmp_path, train_flags, capsys, flag, complaint):
    assert complaint in refusal(capsys, "distill:opd", tmp_path, *train_flags, f"--config.{flag}")
