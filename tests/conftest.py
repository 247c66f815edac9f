import importlib.util
import logging
import os
import re
from pathlib import Path
from unittest import mock

import huggingface_hub.constants
import hypothesis
import jax
import pytest

import mixmatch_jax
from tests import photos, tiny

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=30, database=None
)
hypothesis.settings.load_profile("seeded")

# Some tests compare two runs bit for bit.
os.environ["XLA_FLAGS"] = f"{os.getenv('XLA_FLAGS', '')} --xla_gpu_exclude_nondeterministic_ops"
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # several processes share a GPU
if jax.__version_info__ < (0, 11):  # its older code generator compiles tiny models twice as fast
    os.environ["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false"

if importlib.util.find_spec("torch") is None:  # as in `make test-newest`
    _NEEDS_TORCH = re.compile(r"(?m)^(import|from) .*\b(torch|pytorch_models)\b")
    collect_ignore = [
        path
        for path in Path(__file__).parent.rglob("test_*.py")
        if _NEEDS_TORCH.search(path.read_text("utf-8"))
    ]


@pytest.fixture(scope="session", autouse=True)
def _shared_compilations(tmp_path_factory):
    """Tests and their subprocesses compile each program once, and leave the user's cache alone."""
    own = tmp_path_factory.getbasetemp()
    root = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    os.environ.setdefault("HF_HOME", huggingface_hub.constants.HF_HOME)
    os.environ["XDG_CACHE_HOME"] = str(root / "cache")
    folder = os.getenv("JAX_COMPILATION_CACHE_DIR", str(root / "compiled"))
    settings = {
        "jax_compilation_cache_dir": folder,
        "jax_persistent_cache_min_compile_time_secs": 0,
        "jax_disable_most_optimizations": True,  # tiny models compile longer than they run
    }
    for name, value in settings.items():
        jax.config.update(name, value)
        os.environ[name.upper()] = str(value)


@pytest.fixture(scope="session", autouse=True)
def _no_default_cross_modal():
    """Many tables here hold questions, for which `fit` would download 2.5 GB."""
    with mock.patch("mixmatch_jax.few_labels.trial.DEFAULT_CROSS_MODAL", ()):
        yield


@pytest.fixture
def messages():
    """The package's log messages. `caplog` misses them once the command line has set up logging."""
    lines = []
    handler = logging.Handler()
    handler.emit = lambda record: lines.append(record.getMessage())
    logger = logging.getLogger("mixmatch_jax")
    logger.handlers = [handler]
    logger.setLevel(logging.INFO)
    yield lines
    logger.removeHandler(handler)


@pytest.fixture(scope="session")
def shared():
    if "MIXMATCH_JAX_TEST_DATA" not in os.environ:
        pytest.skip("MIXMATCH_JAX_TEST_DATA does not name the folder of real data")
    return Path(os.environ["MIXMATCH_JAX_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    return tiny.make_store(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def pytorch_models():
    pytest.importorskip("torch")
    return importlib.import_module("tests.pytorch_models")


@pytest.fixture(scope="session")
def vit(tmp_path_factory, pytorch_models):
    """A small ViT from transformers, and the folder that it is saved in."""
    folder = tmp_path_factory.mktemp("vit")
    return pytorch_models.small_vit(folder), folder


@pytest.fixture(scope="session")
def small_gpt2(tmp_path_factory, pytorch_models):
    folder = tmp_path_factory.mktemp("gpt2")
    return pytorch_models.small_gpt2(folder), folder


@pytest.fixture(scope="session")
def text_tower(tmp_path_factory, pytorch_models):
    folder = tmp_path_factory.mktemp("text_tower")
    pytorch_models.small_text_tower(folder)
    return folder


@pytest.fixture(scope="session")
def siglip(tmp_path_factory, pytorch_models):
    folder = tmp_path_factory.mktemp("siglip")
    pytorch_models.small_siglip(folder)
    return folder


@pytest.fixture(scope="session")
def blip(tmp_path_factory, pytorch_models):
    folder = tmp_path_factory.mktemp("blip", numbered=False)
    pytorch_models.small_blip(folder)
    return folder


@pytest.fixture(scope="session")
def smolvlm(tmp_path_factory, pytorch_models):
    folder = tmp_path_factory.mktemp("smolvlm", numbered=False)
    pytorch_models.small_smolvlm(folder)
    return folder


@pytest.fixture(scope="session")
def fitted(siglip, text_tower, tmp_path_factory):
    """A folder with a table of colours under other column names, and the model `fit` made of it."""
    folder = tmp_path_factory.mktemp("fitted")
    table = photos.color_table(folder)
    table.write_text(table.read_text().replace("sentence,image,label", "Title,Photo,Colour"))
    columns = {"sentence_column": "title", "image_column": "photo", "label_column": "colour"}
    mixmatch_jax.fit(table, folder / "model", extractor=siglip, text_towers=[text_tower], **columns)
    return folder
