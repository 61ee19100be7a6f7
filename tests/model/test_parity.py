"""The decoder against transformers."""

import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
import torch
import transformers

import hlt
from hlt.model.architecture import read_architecture
from hlt.model.catalogue import ARCHITECTURES
from hlt.model.huggingface import write_model
from hlt.model.prefill import prefill
from hlt.model.weights import abstract_weights
from hlt.policy.sampler import sample
from tests import tiny

IDS = np.random.default_rng(0).integers(0, 1000, 600).astype(np.int32)


def greedy(folder, prompt, count, stop_ids=None):
    ids = torch.tensor([prompt.tolist()])
    output = tiny.reference(folder).generate(
        ids, attention_mask=torch.ones_like(ids), max_new_tokens=count, do_sample=False, eos_token_id=stop_ids
    )
    return output[0, len(prompt) :].tolist()


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_logits_match_both_ways(family, tmp_path):
    folder, written = tiny.make_model(tmp_path / "in", family), tmp_path / "out"
    policy, expected = hlt.load(folder), tiny.reference_logits(folder, IDS)
    # A recurrent state gathers rounding errors over the whole sequence, in transformers as here.
    np.testing.assert_allclose(policy.logits(IDS), expected, atol=5e-4 if "3_5" in family else 1e-4, rtol=0)
    written.mkdir()
    write_model(policy.model, folder, written, np.float32)
    np.testing.assert_array_equal(tiny.reference_logits(written, IDS), expected)


@pytest.mark.parametrize("family", ["qwen3", "mistral", "smollm3", "qwen3_5_text"])
def test_greedy_tokens_match_on_each_branch_of_a_tree(family, tmp_path):
    policy = hlt.load(tiny.make_model(tmp_path, family))
    model = policy.model.replace(tokens=1024)  # transformers may draw padding ids
    prompts = [IDS, IDS[:301], np.concatenate([IDS[:150], IDS[:2]]), IDS[7:8]]
    seeds, stops = [np.zeros((4, 2), np.uint32)], policy.renderer.stop_ids
    [row] = sample(
        model, prefill(model, [prompts], [prefill(model, [[IDS[:99]]])]), seeds, hlt.Sampling(12), stops
    )
    for prompt, rollouts in zip(prompts, row, strict=True):
        assert [tokens.tolist() for tokens in rollouts] == [greedy(tmp_path, prompt, 12)] * 2


def test_a_text_model_that_transformers_took_out_of_its_vision_model_opens(tmp_path):
    folder = tiny.make_model(tmp_path / "in", "qwen3_5")
    transformers.AutoModelForCausalLM.from_pretrained(folder).save_pretrained(
        shutil.copytree(folder, tmp_path / "out")
    )
    np.testing.assert_array_equal(hlt.load(tmp_path / "out").logits(IDS), hlt.load(folder).logits(IDS))


def test_an_export_keeps_the_vision_tower(tmp_path):
    folder = tiny.make_model(tmp_path / "in", "qwen3_5")
    write_model(hlt.load(folder).model, folder, tmp_path, np.float32)
    before, after = (safetensors.numpy.load_file(place / "model.safetensors") for place in (folder, tmp_path))
    assert any("visual" in name for name in before)
    np.testing.assert_equal(after, before)


def test_sharded_bfloat16_files_and_old_rope_keys_load(tiny_model, tmp_path):
    shutil.copytree(tiny_model, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.safetensors"))
    tiny.reference(tiny_model).bfloat16().save_pretrained(tmp_path, max_shard_size="20KB")
    expected = tiny.reference_logits(tmp_path, IDS)
    config = json.loads((tmp_path / "config.json").read_text())
    config["rope_theta"] = config.pop("rope_parameters")["rope_theta"]
    (tmp_path / "config.json").write_text(json.dumps(config))
    np.testing.assert_allclose(hlt.load(tmp_path).logits(IDS), expected, atol=1e-4, rtol=0)
    rounded = hlt.load(tmp_path, dtype="bfloat16").logits(IDS)
    assert 1e-4 < np.abs(rounded - expected).mean() < 0.05


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"model_type": "gemma3"}, "gemma3"),
        ({"model_type": "mistral", "sliding_window": 4096}, "sliding"),
        ({"use_sliding_window": True}, "sliding"),
        ({"model_type": "granitemoehybrid", "layer_types": ["mamba"]}, "Mamba"),
        ({"num_local_experts": 8}, "expert"),
        ({"rope_parameters": {"rope_type": "yarn"}}, "yarn"),
    ],
)
def test_what_would_be_computed_wrongly_is_refused_by_name(tiny_model, change, name):
    with pytest.raises(hlt.UserError, match=name):
        read_architecture(json.loads((tiny_model / "config.json").read_text()) | change, "config.json")


def test_the_catalogue_has_the_published_sizes(tiny_policy):
    import jax

    for name, billions in {
        "3-0.6B": 0.6,
        "3-1.7B": 1.7,
        "3-4B": 4.0,
        "3-8B": 8.2,
        "3.5-2B": 1.9,
        "3.5-9B": 9.0,
    }.items():
        arch = ARCHITECTURES[f"Qwen/Qwen{name}"]
        weights = abstract_weights(arch, tiny_policy.model.compute)
        assert round(sum(weight.size for weight in jax.tree.leaves(weights)) / 1e9, 1) == billions
