"""Score tool hallucination under traps, swaps and the paper's six configurations, and on paired queries."""

from hlt import defaults


def get_config():
    return defaults.job("escape")
