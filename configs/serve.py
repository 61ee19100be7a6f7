"""Serve a local model, with or without a guard, or stand in front of an endpoint. It can check each action."""

from hlt import defaults


def get_config():
    return defaults.job("serve")
