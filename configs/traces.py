"""Play BFCL's multi-turn tasks with earlier reasoning kept or deleted (:screen, :paper, :pollution)."""

from ml_collections import ConfigDict

from hlt import defaults, errors

VARIANTS = {
    "study": {},
    "screen": {"arms": ("kept", "deleted")},
    "paper": {
        "arms": ("kept", "dose_20", "early_deleted", "dose_60", "dose_80", "deleted"),
        "seeds": 3,
        "data.limit": 0,
        "sampling.temperature": 0.6,  # our choice: seeds need sampling
    },
    "pollution": {"arms": ("kept", "polluted"), "model.thinking": False, "sampling.max_new_tokens": 512},
}


def get_config(variant: str = "study") -> ConfigDict:
    if variant not in VARIANTS:
        raise errors.unknown("traces variant", variant, VARIANTS)
    config = defaults.job("traces")
    config.update_from_flattened_dict(VARIANTS[variant])
    return config
