"""Train pollution out of a model: sft (the default), opd, offpolicy or seqkd."""

from ml_collections import ConfigDict

from hlt import defaults


def get_config(method: str = "sft") -> ConfigDict:
    return defaults.job("distill", train=defaults.train(method))
