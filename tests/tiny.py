"""Tiny random models of each family, written by transformers, which is also their reference."""

import functools
import importlib.util
import json
from pathlib import Path

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|begin_of_text|>", "<|eot_id|>"]
MARKUP = ["<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>", "<think>", "</think>"]

LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 5000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 128,
}
GRANITE = {
    "embedding_multiplier": 3.0,
    "attention_multiplier": 0.1,
    "residual_multiplier": 0.4,
    "logits_scaling": 2.0,
}
QWEN3_5 = {
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "linear_attention", "full_attention"],
    "head_dim": 16,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 6,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1e4,
        "partial_rotary_factor": 0.5,
        "mrope_section": [2, 1, 1],
    },
}
VISION = {
    "depth": 1,
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_heads": 2,
    "out_hidden_size": 32,
    "patch_size": 2,
}
FAMILIES = {
    "mistral": {"sliding_window": None, "head_dim": 16},
    "smollm3": {"no_rope_layer_interval": 2},
    "qwen3_5_text": QWEN3_5,
    "qwen3_5": QWEN3_5 | {"tie_word_embeddings": True},  # with a vision tower
    "qwen3": {"head_dim": 16, "tie_word_embeddings": True, "rope_theta": 1e6},
    "qwen2": {"tie_word_embeddings": False},
    "llama": {"rope_parameters": LLAMA3_ROPE, "attention_bias": True, "mlp_bias": True},
    "granite": GRANITE | {"rope_parameters": {"rope_type": "linear", "rope_theta": 1e4, "factor": 2.0}},
    "granitemoehybrid": GRANITE
    | {
        "layer_types": ["attention"] * 2,
        "num_local_experts": 0,
        "num_experts_per_tok": 0,
        "shared_intermediate_size": 48,
        "position_embedding_type": "rope",
        "mamba_n_heads": 8,
        "tie_word_embeddings": True,
    },
}


def template(name):
    """A real chat template, as the trl package ships it."""
    return (
        Path(importlib.util.find_spec("trl").origin).parent / "chat_templates" / f"{name}.jinja"
    ).read_text()


@functools.cache
def _trained():
    from hlt.bench import corpus

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=1000, initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False
    )
    texts = [json.dumps([c.messages, c.tools]) for c in corpus.conversations(30)]
    tokenizer.train_from_iterator([*texts, *[template("qwen3")] * 10], trainer)
    return tokenizer.to_str()


def make_tokenizer(name="qwen3", eos="<|im_end|>"):
    from transformers import PreTrainedTokenizerFast

    backend = Tokenizer.from_str(_trained())
    backend.add_special_tokens(SPECIAL)
    backend.add_tokens(MARKUP)
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        eos_token=eos,
        pad_token=eos,
        bos_token="<|begin_of_text|>",
        chat_template=template(name),
    )


def make_model(folder, family="qwen3", seed=0, **overrides):
    """Writes a Hugging Face folder whose logits are wider than its tokenizer."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

    tokenizer = make_tokenizer()
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "num_key_value_heads": 2}
    sizes |= {"num_hidden_layers": 2, "vocab_size": 1024, "max_position_embeddings": 32768}
    ids = {"eos_token_id": tokenizer.eos_token_id, "pad_token_id": None, "bos_token_id": None}
    torch.manual_seed(seed)
    settings = sizes | ids | FAMILIES[family] | overrides
    if family == "qwen3_5":
        config = AutoConfig.for_model(
            family, text_config=settings, vision_config=VISION, tie_word_embeddings=True
        )
        model = AutoModelForImageTextToText.from_config(config)
    else:
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **settings))
    with torch.no_grad():
        # Large weights, and norms and biases away from 1 and 0, so that a fault in any of them shows.
        for name, weight in model.named_parameters():
            weight.normal_(1.0 if "norm" in name else -3.0 if "A_log" in name else 0.0, 0.2)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return Path(folder)


def reference(folder):
    import torch
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()


def reference_logits(folder, ids):
    import torch

    with torch.no_grad():
        return reference(folder)(torch.tensor([list(map(int, ids))]), use_cache=False).logits[0].numpy()
