"""Fit, tune and test a guard against tool-name conflicts, or against history pollution (:history)."""

from ml_collections import ConfigDict

from hlt import defaults, errors

VARIANTS = ("escape", "history")


def get_config(variant: str = "escape") -> ConfigDict:
    if variant not in VARIANTS:
        raise errors.unknown("guard variant", variant, VARIANTS)
    config = defaults.job(
        "guard", target=variant, probe=defaults.probe(variant), search=defaults.search(variant)
    )
    if variant == "history":
        config.data.source = "builtin"
    return config
