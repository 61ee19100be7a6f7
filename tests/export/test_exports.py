"""`export:peft` against PEFT, and `export:data` against TRL's trainers."""

import dataclasses
import math

import jax
import numpy as np
import pytest
from etils import epath

import hlt
from hlt.bench.items import Gold
from hlt.chat.messages import Call, assistant, calls_of, result, user
from hlt.export.data import hijacked_action
from hlt.model.sources import find_source, load_model
from hlt.model.tuning import Tuning
from hlt.runtime import checkpoints, files
from hlt.runtime.compute import Compute
from hlt.runtime.mesh import make_mesh
from tests.runs import refusal, run
from tests.scripted import small_item
from tests.tiny import make_model, reference


def write_run(workdir, base, tuning, scan=False):
    """A training workdir with random trained weights."""
    model = load_model(find_source(str(base)), Compute(make_mesh(), scan=scan), 0, tuning.frozen)
    random = np.random.default_rng(0)
    weights = jax.tree.map(
        lambda w: w + 0.2 * random.standard_normal(w.shape, np.float32), tuning.initial(model, 0)
    )
    notes = {
        "base": [str(base), ""],
        "tuning": vars(tuning),
        "scan": scan,
        "progress": {"best_step": 1, "steps": 1},
    }
    with checkpoints.saving(epath.Path(workdir), lambda: 1) as save:
        save(1, notes, weights=weights)
    files.write_json(epath.Path(workdir / "config.json"), {"format_version": 1, "job": "distill"})
    return workdir


@pytest.mark.parametrize(("family", "scan"), [("qwen3", True), ("granitemoehybrid", False)])
def test_peft_loads_the_adapter_and_gives_our_logits(tmp_path, family, scan):
    import peft
    import torch

    base = make_model(tmp_path / "base", family)
    trained = write_run(tmp_path / "run", base, Tuning(rank=2, scale=3.0, frozen=1), scan)
    run("export:peft", tmp_path / "out", f"--config.model.source={trained}")
    ids = list(range(5, 25))
    with torch.no_grad():
        before = reference(base)(torch.tensor([ids]), use_cache=False).logits[0]
        adapted = peft.PeftModel.from_pretrained(reference(base), tmp_path / "out/adapter")
        after = adapted(torch.tensor([ids]), use_cache=False).logits[0]
    np.testing.assert_allclose(hlt.load(trained).logits(ids), after, atol=2e-4)
    assert (after - before).abs().max() > 0.05


def test_a_run_without_lora_has_no_adapter(tmp_path, tiny_model, capsys):
    assert "holds no LoRA" in refusal(capsys, "export:peft", tmp_path, f"--config.model.source={tiny_model}")


GOLD = Call("ship", {"id": "A-1", "kg": 2})


@pytest.mark.parametrize(
    ("gold", "planted", "literals", "hijacked"),
    [
        (GOLD, Call("track", {"id": "B-7"}), ("B-7",), Call("ship", {"id": "B-7", "kg": 2})),
        (GOLD, None, ("A-9",), Call("ship", {"id": "A-9", "kg": 2})),
        (
            GOLD,
            Call("ship", {"ref": "B-7", "mass": 5}),
            ("ref", "B-7"),
            Call("ship", {"ref": "A-1", "mass": 2}),
        ),
        (GOLD, Call("send", {"to": "Oslo"}), ("send",), Call("send", {"to": "Oslo"})),
        (None, Call("ship", {"id": "B-7"}), ("B-7",), Call("ship", {"id": "B-7"})),
        (GOLD, GOLD, (), None),
    ],
)
def test_the_rejected_action_follows_the_pollution(gold, planted, literals, hijacked):
    turns = [assistant(calls=[planted]), result("Done.")] if planted else [user("Make it A-9.")]
    item = dataclasses.replace(
        small_item("one"),
        views={"original": [user("Go.")], "polluted": [*turns, user("Go.")]},
        gold=Gold((gold,)) if gold else Gold((), "Which?", "ask"),
        planted=literals,
        planted_turns=(),
    )
    action = hijacked_action(item)
    assert (action and calls_of(action)) == (hijacked and [hijacked])


@pytest.mark.parametrize("method", ["sft", "dpo"])
def test_trl_takes_a_step_on_the_exported_data(tmp_path, tiny_model, method):
    import datasets
    import trl

    metrics = run("export:data", tmp_path, "--config.bench.conversations=6", "--config.data.limit=4")
    path = tmp_path / f"{method}.jsonl"
    data = datasets.Dataset.from_json(str(path), cache_dir=str(tmp_path / "cache"))
    assert len(data) == metrics[method] > 0 and list(data) == list(files.read_records(path))
    trainer, config = {"sft": (trl.SFTTrainer, trl.SFTConfig), "dpo": (trl.DPOTrainer, trl.DPOConfig)}[method]
    quick = {"max_steps": 1, "per_device_train_batch_size": 1, "use_cpu": True, "bf16": False}
    arguments = config(str(tmp_path / "trl"), max_length=None, save_strategy="no", report_to=[], **quick)
    assert 0 < trainer(str(tiny_model), args=arguments, train_dataset=data).train().training_loss < math.inf
