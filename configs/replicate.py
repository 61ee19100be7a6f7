"""Run the paper's main table on one model: every method, on the same items and with the same tuning."""

from ml_collections import ConfigDict

from hlt import defaults


def get_config() -> ConfigDict:
    train = defaults.train("opd") | {"max_new_tokens": 48}  # Few built-in calls are longer.
    return defaults.job(
        "replicate",
        # In this order. A later run in the same workdir may name more, and repeats nothing.
        rows=("base", "sft", "sft_original", "sft_second_seed", "seqkd", "offpolicy", "opd_paper", "opd"),
        # Each method is trained at each rate, and the checkpoint that validates best is tested.
        learning_rates=(train["learning_rate"],),
        model=defaults.model(),
        teacher={"source": defaults.teacher()["source"]},
        mesh=defaults.mesh(),
        data=defaults.data("test") | {"limit": 220},  # what is scored; training uses the `train` split
        exam="exam",  # every row is also scored on this; empty skips it
        bench=defaults.bench(),
        train={key: value for key, value in train.items() if key not in ("tokens", "loss", "learning_rate")},
        sampling=defaults.sampling(max_new_tokens=128),
        checks={  # of `base` and one trained row, beyond the test items; a size of 0 skips its check
            "row": "sft",  # if it is not among `rows`, the longest `opd` is checked
            "items": 44,  # of unseen_functions, and of regenerated
            "logs": "",  # real logs, such as tau-bench's, that nothing is trained on
            "tools": "",  # their tool schemas
            "log_items": 22,
            "transfer_examples": 40,  # of BFCL, and of each suite whose file is set
        },
        when2call={"file": ""},
        hotpotqa={"file": "", "conditions": ("clean", "distracting_4", "misleading_1")},
    )
