"""Score a model on the three-view benchmark, locally or through an endpoint."""

from hlt import defaults


def get_config():
    return defaults.job("eval")
