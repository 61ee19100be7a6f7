"""Write trained weights as a Hugging Face folder or a PEFT adapter (:peft), or items as data for TRL (:data)."""

from ml_collections import ConfigDict

from hlt import defaults, errors

JOBS = {"hf": "export", "peft": "export_peft", "data": "export_data"}


def get_config(variant: str = "hf") -> ConfigDict:
    if variant not in JOBS:
        raise errors.unknown("export variant", variant, JOBS)
    return defaults.job(JOBS[variant])
