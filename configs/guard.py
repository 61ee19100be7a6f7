"""Fit, tune and test a guard against tool-name conflicts, or against history pollution (:history)."""

from ml_collections import ConfigDict

from hlt import defaults, errors

VARIANTS = ("escape", "history")


def get_config(variant: str = "escape") -> ConfigDict:
    if variant not in VARIANTS:
        raise errors.unknown("guard variant", variant, VARIANTS)
    config = defaults.job(
        "guard",
        target=variant,
        model=defaults.model(),
        mesh=defaults.mesh(),
        sampling=defaults.sampling(max_new_tokens=96),
        data=defaults.data("test") | {"limit": 80},  # what the guard is tested on
        bench=defaults.bench(),
        probe=defaults.probe(variant),
        search=defaults.search(variant),
        attention_examples=8,  # test prompts on which attention by span is measured
        stop_after="test",  # probes, search or test; a later run goes on from there
    )
    if variant == "history":
        return config
    config.data.source = "bfcl"
    config.escape = {"pairs": 20, "min_tools": 2, "max_tools": 0, "max_characters": 0}  # as in `escape`
    config.escape.conflicts = (
        "elicited"  # from the model's own names; or rules, which poses queries as `escape` does
    )
    config.comparisons = {
        "queries": 24,  # the first of the test queries, on which other methods are tried; 0 skips them
        "vector_scales": (0.25, 0.5, 1.0, 4.0),  # for the steering baselines, each tuned on C1 of validation
        "fine_tuned": "",  # the workdir of `distill:sft` with this workdir's c1/ as its data.source
        **dict.fromkeys(("relign", "paladin", "gorilla"), ""),  # likewise, each from the folder of its name
    }
    return config
