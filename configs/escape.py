"""Score tool hallucination under six tool configurations and on paired queries."""

from hlt import defaults


def get_config():
    return defaults.job("escape")
