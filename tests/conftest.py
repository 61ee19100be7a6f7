import gc
import getpass
import importlib.metadata
import os
import tempfile
from pathlib import Path
from unittest import mock

import pytest
from numpy._core._multiarray_umath import __cpu_features__

os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ.setdefault("TPU_SKIP_MDS_QUERY", "1")
# Compiling is most of the suite's time, so it is kept light, and shared between workers and subprocesses.
QUICK = ["--xla_backend_optimization_level=0", "--xla_llvm_disable_expensive_passes=true"]
if importlib.metadata.version("jaxlib").startswith("0.10."):  # XLA aborts on a flag that it no longer has.
    QUICK.append("--xla_cpu_use_fusion_emitters=false")
os.environ.setdefault("XLA_FLAGS", " ".join(QUICK))
os.environ.setdefault(
    "JAX_COMPILATION_CACHE_DIR", str(Path(tempfile.gettempdir(), f"hlt-tests-{getpass.getuser()}"))
)
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.05")


@pytest.fixture(scope="session", autouse=True)
def float32_by_default():
    """Results are compared with float32 references, whichever CPU runs the tests."""
    with mock.patch.dict(__cpu_features__, AVX512BF16=False):
        yield


@pytest.fixture(autouse=True)
def short_collections():
    """A full collection would walk all of PyTorch, transformers and JAX, and every training job asks for some."""
    gc.collect()
    gc.freeze()


_DRAWN = {}


@pytest.fixture(autouse=True)
def charts_of_one_shape_are_drawn_once(request, monkeypatch):
    """Drawing is most of a short job's time, and only tests/report looks at the pictures."""
    from hlt.report import charts

    def once(chart, draw=charts.draw):
        shape = [(name, [(p.y is None, p.interval is None) for p in ps]) for name, ps in chart.series.items()]
        if (key := repr((chart.title, shape))) not in _DRAWN:
            _DRAWN[key] = draw(chart)
        return _DRAWN[key]

    if request.path.parent.name != "report":
        monkeypatch.setattr(charts, "draw", once)


@pytest.fixture(scope="session")
def public_data():
    if not (folder := os.environ.get("HLT_PUBLIC_DATA")):
        pytest.skip("HLT_PUBLIC_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """The folder of a tiny random Qwen3, with the real Qwen3 chat template."""
    from tests.tiny import make_model

    return make_model(tmp_path_factory.mktemp("qwen3"))


@pytest.fixture(scope="session")
def tiny_policy(tiny_model):
    import hlt

    return hlt.load(tiny_model, sampling=hlt.Sampling(max_new_tokens=8))


@pytest.fixture(scope="session")
def train_flags(tiny_model, tmp_path_factory):
    """Flags for a short run of the tiny model on a few short items."""
    from tests.runs import as_flags, write_items

    values = {
        "model.source": tiny_model,
        "data.source": write_items(tmp_path_factory.mktemp("items")),
        "sampling.max_new_tokens": 8,
        "train.max_new_tokens": 8,
        "train.rollouts": 2,
        "train.batch_size": 2,
        "train.steps": 4,
        "train.learning_rate": 0.01,
        "train.validation_items": 0,
        "train.checkpoint_every": 1,
        "model.dtype": "float32",
    }
    return as_flags(values)


@pytest.fixture(scope="session")
def granite_tokenizer():
    """The real one, from the hub: a few megabytes."""
    from transformers import AutoTokenizer

    try:
        return AutoTokenizer.from_pretrained("ibm-granite/granite-4.0-350m")
    except OSError:
        pytest.skip("the Hugging Face hub cannot be reached")
