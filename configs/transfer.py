"""Score a model on BFCL's single-turn questions, When2Call and noisy HotpotQA."""

from hlt import defaults


def get_config():
    return defaults.job("transfer")
