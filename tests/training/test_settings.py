"""A setting is honoured or refused, whether Python, a flag or a study's arm gives it."""

import dataclasses
import json

import optax
import pytest
from absl import flags
from etils import epath

from mixmatch_jax.cli.config_flag import define_config, given_config, load_config
from mixmatch_jax.config import DataConfig, OptimizerConfig, PretrainConfig, TrainConfig
from mixmatch_jax.config.overrides import overridden
from mixmatch_jax.data.features.sources import Towers
from mixmatch_jax.errors import UserError
from mixmatch_jax.latent.finetuning import TextConfig
from mixmatch_jax.models.config import Architecture
from mixmatch_jax.pretraining.run import pretrain
from mixmatch_jax.study.config import Arm, StudyConfig
from mixmatch_jax.training.finetuning import train
from mixmatch_jax.training.records.settings import record_of
from mixmatch_jax.training.starting_point import starting_classifier
from mixmatch_jax.weights.checkpoints import Checkpoints
from tests import processes, tiny

CONFIGS = processes.ROOT / "configs"
BASELINE = Arm("labelled only", {"method": "supervised"})


def by_flags(settings, kind=TrainConfig, file=None):
    values, given = flags.FlagValues(), [f"--config={CONFIGS / file}"] if file else []
    given += [f"--config.{name}={value}" for name, value in settings.items()]
    values(define_config(values, ["train", *given], kind))
    return given_config(values)


def by_arm(settings):
    return StudyConfig(arms=(BASELINE, Arm("other", settings)))


def by_python(settings, kind=TrainConfig):
    config = kind()
    for name, value in settings.items():
        part, _, leaf = name.rpartition(".")
        setattr(getattr(config, part) if part else config, leaf, value)
    return config


@pytest.mark.parametrize("route", [by_python, by_flags, by_arm])
@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"steps": 5, "epochs": 2}, "epochs"),
        ({"data.labeled_count": 5, "data.labeled_fraction": 0.5}, "labeled_fraction"),
        ({"init_from": "a", "from_bert": "b"}, "from_bert"),
        ({"new_projection": True}, "new_projection"),
        ({"replay_grammar": "simple"}, "replay_grammar"),
        ({"text_towers": "a"}, "text_towers"),
        ({"model.backbone": "two_towers", "from_bert": "b"}, "from_bert"),
        ({"model.backbone": "two_towers", "model.object_layers": 3}, "object_layers"),
        ({"model.backbone": "lxmerd"}, "No backbone"),
        ({"method": "mean_teacher", "optimizer.average_decay": 0}, "average_decay"),
    ],
)
def test_a_setting_that_would_be_ignored_is_refused(route, settings, named):
    with pytest.raises(UserError, match=named):
        route(settings).validate()


@pytest.mark.parametrize("route", [by_flags, by_arm])
@pytest.mark.parametrize(
    "name", ["methods.fixmatch.views", "methods.uda.ramp", "unlabeled_batch_size"]
)
def test_an_override_for_another_method_is_refused(route, name):
    with pytest.raises(UserError, match=name):
        route({"method": "mixup", name: 1}).validate()


@pytest.mark.parametrize(
    ("config", "named"),
    [
        (PretrainConfig(data=DataConfig("mine")), "objective=masked or contrastive"),
        (PretrainConfig(data=DataConfig(labeled_count=9)), "reads no labels"),
        (PretrainConfig(objective="masked", grammar="nlvr"), "grammar"),
        (PretrainConfig(temperature=0.5), "no contrastive loss"),
        (TextConfig(text="a.txt", steps=5, epochs=3), "epochs"),
        (TrainConfig(optimizer=OptimizerConfig(0.1, transformation=optax.sgd(1))), "learning_rate"),
        (
            TrainConfig(optimizer=OptimizerConfig(clip_norm=1, transformation=optax.sgd)),
            "clip_norm",
        ),
        (
            TrainConfig(
                init_from="a", optimizer=OptimizerConfig(tower_rate=1, transformation=optax.sgd)
            ),
            "tower_rate",
        ),
        (StudyConfig(arms=(BASELINE,), steps=5, epochs=2), "epochs"),
        (StudyConfig(arms=(BASELINE,), ceiling=Arm("all", {"data.path": "a"})), "data.path"),
        (StudyConfig(arms=(BASELINE,), ceiling=Arm("all", fractions=(0.5,))), "fractions"),
        (StudyConfig(arms=(BASELINE,), fractions=(0.1, 0.1)), "twice"),
    ],
)
def test_the_same_holds_for_every_command(config, named):
    with pytest.raises(UserError, match=named):
        config.validate()


def test_a_misspelt_config_is_answered_with_those_that_the_command_takes():
    with pytest.raises(UserError, match=r"one of nlvr_pretrain, nlvr_regions_pretrain\.$"):
        load_config("nlvr_pretrian", PretrainConfig)


def test_a_studys_flag_must_reach_some_run():
    for name, value in {"method": "uda", "methods.uda.threshold": 0.5}.items():
        with pytest.raises(UserError, match=f"{name} .* no effect"):
            by_flags({name: value}, StudyConfig, "nlvr_study.py").validate()
    by_flags({"methods.fixmatch.threshold": 0.5}, StudyConfig, "nlvr_study.py").validate()
    study = by_flags({"steps": 7, "fractions": (0.1, 0.5)}, StudyConfig, "nlvr2_study.py")
    study.validate()
    assert (study.steps, study.epochs, study.fractions) == (7, None, (0.1, 0.5))


def test_an_override_replaces_the_files_conflicting_setting_and_the_record_says_so():
    def record(file, settings):
        config = by_flags(settings, file=file)
        config.validate()
        return record_of(config)

    paper = record("nlvr2_paper.py", {"steps": 7, "data.labeled_count": 9, "from_bert": "b"})
    assert (paper["epochs"], paper["data"]["labeled_fraction"], paper["init_from"]) == (None,) * 3
    assert paper["model"]["width"] is None and list(paper["methods"]) == ["mixmatch"]
    assert record("table.py", {"init_from": "a"})["from_bert"] is None
    assert record("table.py", {"epochs": 2})["steps"] is None
    assert record("table.py", {"method": "softmatch"})["methods"]["softmatch"]["warmup"] == 0.5
    assert record("table.py", {"model.backbone": "two_towers"})["from_bert"] is None


def test_sizes_beside_bert_must_be_its_own_or_unset(text_tower):
    def width(config):
        return starting_classifier(config, tiny.clusters(), Towers()).config.architecture.width

    layers = {"language_layers": 1, "object_layers": 0, "cross_layers": 1}
    config = TrainConfig(from_bert=str(text_tower), model=Architecture(**layers))
    own = json.loads((text_tower / "config.json").read_text())["hidden_size"]
    assert width(config) == width(overridden(config, {"model.width": own})) == own
    with pytest.raises(UserError, match=f"model.width is 48, not {own}"):
        width(dataclasses.replace(config, model=Architecture(48, **layers)))
    with pytest.raises(UserError, match=r"model\.width is 768"):
        width(overridden(config, {"model.width": 768}))


@pytest.mark.parametrize(("asked", "used"), [(None, 0.99), (0, 0)])
def test_an_average_decay_of_zero_turns_a_methods_average_off(tmp_path, asked, used):
    config = tiny.linear(method="full_mixmatch", optimizer=OptimizerConfig(average_decay=asked))
    train(config, tmp_path, tiny.clusters())
    assert json.loads((tmp_path / "config.json").read_text())["optimizer"]["average_decay"] == used
    with Checkpoints(epath.Path(tmp_path / "checkpoints")) as saved:
        assert bool(saved.load(20)["average"]) == bool(used)


def test_the_shipped_pretraining_asks_for_an_objective_on_other_data(store, tmp_path):
    config = load_config(str(CONFIGS / "nlvr_pretrain.py"), PretrainConfig)
    config.data.path, config.steps = str(store), 1
    with pytest.raises(UserError, match="Say what to pre-train on"):
        pretrain(config, tmp_path)
