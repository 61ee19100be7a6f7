"""Run the paper's main table on one model: every method, on the same items and with the same tuning."""

from ml_collections import ConfigDict

from hlt import defaults


def get_config() -> ConfigDict:
    # A built-in call is under 48 tokens. The `_long` rows double the steps, to those of `distill`.
    train = defaults.train("opd") | {"max_new_tokens": 48, "steps": 32}
    return defaults.job(
        "replicate",
        # In this order. A later run in the same workdir may name more, and repeats nothing.
        rows=(
            *("base", "opd", "warning", "sft", "seqkd", "offpolicy", "opd_teacher_only"),
            *("opd_original_teacher", "opd_sft_teacher", "opd_second_seed", "guard", "opd_guard"),
            *("opd_long", "opd_long_second_seed", "sft_long"),
        ),
        # Each method is trained at each rate, and the checkpoint that validates best is tested.
        learning_rates=(train["learning_rate"],),
        model=defaults.model(),
        teacher={"source": defaults.teacher()["source"]},
        mesh=defaults.mesh(),
        data=defaults.data("test") | {"limit": 220},  # what is scored; training uses the `train` split
        bench=defaults.bench(),
        train={key: value for key, value in train.items() if key not in ("tokens", "loss", "learning_rate")},
        sampling=defaults.sampling(max_new_tokens=128),
        probe=defaults.probe("history"),
        search=defaults.search("history"),
        checks={  # of `base` and the longest `opd`, beyond the test items; a size of 0 skips its check
            "items": 44,  # of unseen_functions, and of regenerated
            "logs": "",  # real logs, such as tau-bench's, that nothing is trained on
            "tools": "",  # their tool schemas
            "log_items": 22,
            "transfer_examples": 40,  # of BFCL, and of each suite whose file is set
        },
        when2call={"file": ""},
        hotpotqa={"file": "", "conditions": ("clean", "distracting_4", "misleading_1")},
    )
