"""Put several finished workdirs of one job side by side, with paired differences and a release gate."""

from hlt import defaults


def get_config():
    return defaults.job("compare")
