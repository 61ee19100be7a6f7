"""Score a model on the exam, train pollution out of it, score it again and export it."""

from hlt import defaults


def get_config():
    return defaults.job("demo")
