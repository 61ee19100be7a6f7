"""Find the hijacks that already happened in your logs. With a model, replay them to test their cause."""

from hlt import defaults


def get_config():
    return defaults.job("audit")
