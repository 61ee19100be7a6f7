"""Build the three-view benchmark from the built-in corpus or from your logs."""

from hlt import defaults


def get_config():
    return defaults.job("bench")
