"""Train and score a table of methods on the same items: ours, or the paper's main table (:paper)."""

import json

from ml_collections import ConfigDict

from hlt import defaults, errors
from hlt.distill.settings import METHODS

PLAIN = {"reply_weight": 1.0, "decision_weight": 1.0, "original_share": 0.0}  # without our additions
PAPERS_LOSS = PLAIN | {"loss": "reverse_kl", "top_k": 16, "cut_below": 0.0, "gold_weight": 0.0}
ORACLE_OPD = METHODS["opd"] | PAPERS_LOSS
SMALL, LARGE = {"source": "Qwen/Qwen3-1.7B"}, {"source": "Qwen/Qwen3-8B"}

# A row is a name and the keys that it changes. One with `train` keys is trained, and one that is `optional`
# runs only if `rows` names it. `paper` is the Polluted BTA that Wu et al. report, for Qwen3 on their own data.
OURS = {
    "base": {},
    **{method: {"train": keys} for method, keys in METHODS.items()},
    "sft_original": {"train": METHODS["sft"] | {"original_share": 1.0}},  # the control: it sees no pollution
    "sft_second_seed": {"train": METHODS["sft"], "seed": 1},
    "opd_paper": {"train": ORACLE_OPD},
    "warning": {"warn_always": True, "optional": True},
    "opd_second_seed": {"train": METHODS["opd"], "seed": 1, "optional": True},
    "opd_teacher_only": {"train": METHODS["opd"] | {"tokens": "both", "gold_weight": 0.0}, "optional": True},
}
PAPER = {
    "base": {"paper": "47.2"},
    "warning": {"warn_always": True, "paper": "48.5"},
    "sft": {"train": METHODS["sft"] | PLAIN, "paper": "66.3"},
    "seqkd": {"train": METHODS["seqkd"] | PLAIN, "paper": "82.3"},
    "offpolicy": {"train": METHODS["offpolicy"] | PAPERS_LOSS, "paper": "85.0"},
    "opd": {"train": ORACLE_OPD, "paper": "87.0"},
    "opd_blind_teacher": {"train": ORACLE_OPD, "teacher": {"view": "oracle"}},
    "opd_original_teacher": {"train": ORACLE_OPD, "teacher": {"view": "original"}, "paper": "11.4 below opd"},
    "opd_8b_teacher": {
        "train": ORACLE_OPD,
        "model": SMALL,
        "teacher": LARGE,
        "paper": "91.9",
        "optional": True,
    },
    "opd_8b_student": {"train": ORACLE_OPD, "model": LARGE, "paper": "93.0", "optional": True},
}
TABLES = {"ours": OURS, "paper": PAPER}


def get_config(variant: str = "ours") -> ConfigDict:
    if variant not in TABLES:
        raise errors.unknown("replicate variant", variant, TABLES)
    # Rows share dictionaries, and a flag for one row must not change the others.
    return defaults.job("replicate", table=json.loads(json.dumps(TABLES[variant])))
