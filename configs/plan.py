"""Compile a `paper` config's training for a TPU slice, with no TPU and no weights, and report its memory."""

from ml_collections import ConfigDict

from hlt.flags import load_config

# As Cloud TPU names them. Each has eight chips.
SLICES = {
    "1.7b": "v5e-8",
    "1.7b-from-8b": "v6e-8",
    "8b": "v5p-16",
    "qwen3.5-2b": "v6e-8",
    "qwen3.5-9b": "v5p-16",
}


def get_config(variant: str = "1.7b") -> ConfigDict:
    config = load_config(f"paper:{variant}")
    config.job = "plan"
    config.topology = SLICES[variant.partition("+")[0]]
    return config
