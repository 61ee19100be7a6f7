"""The paper's runs on a TPU or GPU mesh: 1.7b, 1.7b-from-8b, 8b, qwen3.5-2b or qwen3.5-9b, also with +sft and the like.

The Qwen3 models, the data set, the four rollouts and the top-16 reverse KL are the paper's. The other settings are
ours, and untuned. `paper:1.7b+sft`, `+seqkd` and `+offpolicy` are the baselines.
"""

from ml_collections import ConfigDict

from hlt import defaults, errors

SMALL, LARGE = "Qwen/Qwen3-1.7B", "Qwen/Qwen3-8B"
MODELS = {"1.7b": (SMALL, ""), "1.7b-from-8b": (SMALL, LARGE), "8b": (LARGE, "")}
MODELS |= {"qwen3.5-2b": ("Qwen/Qwen3.5-2B", ""), "qwen3.5-9b": ("Qwen/Qwen3.5-9B", "")}


def get_config(variant: str = "1.7b") -> ConfigDict:
    size, _, method = variant.partition("+")
    if size not in MODELS:
        raise errors.unknown("paper variant", size, MODELS)
    student, teacher = MODELS[size]
    config = defaults.job(
        "distill",
        model={"source": student, "max_prompt_tokens": 8192, "batch_size": 4},
        teacher={"source": teacher},
        data={"source": "hf://datasets/Salesforce/APIGen-MT-5k/apigen-mt_5k.json"},
        train=defaults.train(method or "opd"),
    )
    if config.train.loss != "cross_entropy":
        config.train.loss = "reverse_kl"
    config.train.update(
        top_k=16,
        cut_below=0.0,
        gold_weight=0.0,
        original_share=0.0,
        reply_weight=1.0,
        decision_weight=1.0,
        steps=400,
        batch_size=32,
        accumulate=4,  # on eight chips, one prompt for each in a pass
        max_new_tokens=256,
        learning_rate=2e-6,
        warmup=0.05,
        lora_rank=0,
        remat=True,
        checkpoint_every=50,
        validate_every=50,
        validation_items=256,
    )
    return config
