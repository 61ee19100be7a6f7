"""The settings of any job that runs a model."""

import dataclasses

from hlt.policy.protocol import Sampling
from hlt.settings import FINITE, POSITIVE, JobSettings, setting


@dataclasses.dataclass(frozen=True)
class ModelSettings:
    source: str = setting("ibm-granite/granite-4.0-350m", "a hub name, a Hugging Face folder or a workdir")
    dtype: str = setting(
        "auto", "auto is bfloat16 where the hardware has it", ("auto", "float32", "bfloat16")
    )
    attention: str = setting("auto", "xla, pallas or cudnn; auto follows the platform")
    thinking: bool = setting(False, "let the model reason before it acts")
    max_prompt_tokens: int = setting(16384, "for local weights, longer prompts are skipped and counted")
    batch_size: int = setting(16, "sequences decoded together, per data shard", POSITIVE)
    guard: str = setting("", "a guard file, or the workdir of a `guard` job")
    endpoint: str = setting("", "base URL of an OpenAI-compatible server; `source` is then its model name")
    api_key_env: str = setting("", "the variable that holds its key; for OpenAI's host, OPENAI_API_KEY")
    concurrency: int = setting(8, "requests to the endpoint at one time", POSITIVE)
    retries: int = setting(3, "of a failed request")
    timeout: float = setting(300.0, "seconds per request", POSITIVE)


@dataclasses.dataclass(frozen=True)
class MeshSettings:
    data: int = setting(1, "devices that hold copies of the weights; -1 takes those that are left", FINITE)
    fsdp: int = setting(-1, "devices that share out both the batch and the weights", FINITE)
    tensor: int = setting(1, "devices that share out the heads", FINITE)


@dataclasses.dataclass(frozen=True)
class ModelJob(JobSettings):
    model: ModelSettings = ModelSettings()
    mesh: MeshSettings = MeshSettings()
    sampling: Sampling = Sampling()


@dataclasses.dataclass(frozen=True)
class ScoringJob(ModelJob):
    rescore: bool = setting(False, "score the stored predictions, and ask the model for nothing")
