"""A run or a study notices an edit to the user's own code, and nothing but an edit."""

import dataclasses
import runpy
import subprocess
import sys
from unittest import mock

import pytest

from mixmatch_jax.errors import UserError
from mixmatch_jax.methods import Supervised
from mixmatch_jax.models import own_backbones
from mixmatch_jax.models.config import Architecture
from mixmatch_jax.study import run as studies
from mixmatch_jax.study.config import Arm, StudyConfig
from mixmatch_jax.training.finetuning import train
from tests import processes, tiny

DATA = tiny.clusters(sentence=lambda index: "a dog")
CODE = """
import dataclasses, functools, os
import jax, jax.numpy as jnp, numpy as np, optax
from flax import nnx
from jax.nn import relu as activation
from mixmatch_jax.methods import Supervised
from mixmatch_jax.models.own_backbones import register_backbone
import my_helpers

HERE, SCALE, TABLE, CALLS, CACHE = os.path.dirname(__file__), 2.0, {"a": np.ones(2)}, [], {}
SCHEDULE = optax.linear_schedule(1.0, 3.0, 10)

@dataclasses.dataclass
class Extra:
    offset: float = 0.25

@jax.jit
def scaled(loss, power=1):
    return SCALE * jnp.add(loss, Extra().offset) ** power * TABLE["a"].sum(axis=0)

def unused():
    return 7

@dataclasses.dataclass
class Mine(Supervised):
    shape: object = dataclasses.field(default_factory=lambda: lambda loss: loss + 5)
    _floor = 0.125

    @property
    def floor(self):
        return self._floor * 4

    def loss(self, model, teacher, state, batch, progress, key):
        from my_late_helpers import late
        CALLS.append(HERE)
        CACHE[len(CALLS)] = 1
        outcome = super().loss(model, teacher, state, batch, progress, key)
        if "x" in {"x", "y", "z"}:
            loss = my_helpers.shrink(scaled(outcome.loss)) * SCHEDULE(progress) + self.floor
        return outcome._replace(loss=self.shape(late(loss)))

@register_backbone("mine")
class Net(nnx.Module):
    def __init__(self, config, compute, rngs):
        self.head = nnx.Linear(config.feature_size, 3, use_bias=True, rngs=rngs)

    def embed(self, inputs, key=None):
        return inputs.features[:, 0, 0]

    def encode(self, embeddings, key=None):
        return activation(embeddings)

    def classify(self, features):
        return self.head(features)
"""
FILES = {
    "mine.py": CODE,
    "my_helpers.py": "def shrink(loss):\n    return loss / 8\n\ndef other():\n    return 11\n",
    "my_late_helpers.py": "def late(loss):\n    return loss - 6\n",
}


@pytest.fixture
def method_from(tmp_path_factory, monkeypatch):
    """Writes the files into a new folder, with an edit, and runs them as a new process would."""

    def forget():
        own_backbones.REGISTERED.clear()
        for name in ("my_helpers", "my_late_helpers"):
            sys.modules.pop(name, None)

    def load(old="", new=""):
        assert any(old in code for code in FILES.values())
        folder = tmp_path_factory.mktemp("code")
        for name, code in FILES.items():
            (folder / name).write_text(code.replace(old, new))
        forget()
        monkeypatch.syspath_prepend(folder)
        return runpy.run_path(str(folder / "mine.py"))["Mine"]()

    yield load
    forget()


def config_of(method, **settings):
    return tiny.linear(method=method, model=Architecture(backbone="mine"), **settings)


METHOD_EDITS = [
    ("+ self.floor", "- self.floor"),
    ("2.0", "2.5"),
    ("np.ones(2)", "np.ones(3)"),
    ("1.0, 3.0", "1.0, 4.0"),
    ("0.25", "0.5"),
    ("power=1", "power=2"),
    ("jnp.add", "jnp.subtract"),
    ("axis=0", "keepdims=0"),
    ("loss + 5", "loss + 4"),
    ("0.125", "0.5"),
    ("* 4", "* 3"),
    ("/ 8", "/ 9"),
    ("- 6", "- 7"),
]
BACKBONE_EDITS = [("relu as", "gelu as"), ("use_bias=True", "use_bias=1"), ("0, 0]", "0, -1]")]
NO_EDITS = [
    ("", ""),
    ("        CALLS.app", "        # A comment.\n\n        CALLS.app"),
    ("progress, key):\n", 'progress, key):\n        """A docstring."""\n'),
    ("Module):\n", 'Module):\n    """A docstring."""\n'),
    ("scaled(outcome.loss)", "scaled(\n outcome.loss,\n)"),
    ("return 7", "return 70"),
    ("return 11", "return 12"),
]


@pytest.mark.parametrize("finish", [train, tiny.interrupted])
def test_a_run_refuses_edited_code_but_not_comments_or_a_move(method_from, tmp_path, finish):
    finish(config_of(method_from(), checkpoint_every=5), tmp_path, DATA)
    for part, edits in {"method": METHOD_EDITS, "backbone": BACKBONE_EDITS}.items():
        for edit in edits:
            with pytest.raises(UserError, match=f"the code of the {part} mine has changed"):
                train(config_of(method_from(*edit)), tmp_path, DATA)
                pytest.fail(f"{edit} went unnoticed")
    for edit in NO_EDITS:
        config = config_of(method_from(*edit))
        assert train(config, tmp_path, DATA) == train(config, tmp_path, DATA)


def test_an_upgrade_of_the_package_and_a_run_without_a_record_go_on(
    method_from, tmp_path, monkeypatch
):
    result = train(config_of(method_from()), tmp_path, DATA)
    monkeypatch.setattr(Supervised, "loss", lambda *_: None)
    monkeypatch.setattr(Supervised, "new_attribute", 1, raising=False)
    assert train(config_of(method_from()), tmp_path, DATA) == result
    for part in ("method", "backbone"):
        (tmp_path / f"{part}_code.json").unlink()
    assert train(config_of(method_from("2.0", "2.5")), tmp_path, DATA) == result


def test_the_digest_is_the_same_in_another_process(method_from):
    from mixmatch_jax.training.records.own_code import code_digest

    here = [code_digest(method_from()), code_digest(own_backbones.REGISTERED["mine"])]
    program = (
        "import mine; from mixmatch_jax.training.records.own_code import code_digest;"
        "print(code_digest(mine.Mine()), code_digest(mine.Net))"
    )
    there = subprocess.check_output(
        [sys.executable, "-c", program], cwd=sys.path[0], env=processes.environment(), text=True
    )
    assert there.split() == here


@pytest.mark.slow
def test_a_study_refuses_edited_code_before_it_trains_more(method_from, tmp_path):
    def study(method, **settings):
        arms = (Arm("mine", {"method": method}),)
        config = tiny.linear(StudyConfig, arms=arms, ceiling=None, num_seeds=2, fractions=(1,))
        with mock.patch.object(studies, "load_dataset", return_value=DATA):
            return studies.study(dataclasses.replace(config, **settings), tmp_path)

    assert study(method_from()) == study(method_from())
    with pytest.raises(UserError, match="the code of the method mine has changed"):
        study(method_from("/ 8", "/ 9"), fractions=(0.5, 1))
    assert not (tmp_path / "runs/mine/0.5").exists()
