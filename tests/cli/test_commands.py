import importlib
import json
import os
import subprocess
import sys

import pytest
import torch

from mixmatch_jax import methods
from mixmatch_jax.cli import main
from mixmatch_jax.cli.config_flag import load_config
from mixmatch_jax.config import PretrainConfig, TrainConfig
from mixmatch_jax.data import detection, encoders
from mixmatch_jax.data.features import languages
from mixmatch_jax.data.media import videos
from mixmatch_jax.study.config import StudyConfig
from tests import processes, tiny
from tests.pytorch_models import small_lxmert

CONFIGS = processes.ROOT / "configs"


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_from_pytorch_weights_through_the_papers_config_and_back(tmp_path, capsys):
    small_lxmert(l_layers=1, r_layers=0, x_layers=1).save_pretrained("theirs")
    (tmp_path / "theirs/vocab.txt").write_text(
        "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\ndog\n##s\nsit\non\n"
    )
    tiny.write_corpus(tmp_path / "source", *tiny.corpus({"train": 8, "dev": 2}))
    (tmp_path / "flags.txt").write_text(
        f"--config.data.labeled_fraction=0.25\n--config={CONFIGS}/nlvr2_paper.py:mixmatch,0.5\n"
    )
    commands = [
        "convert --source=theirs --output=models/lxmert",
        "prepare --format=nlvr2 --source=source --features=source --output=data/nlvr2",
        "train --flagfile=flags.txt --workdir=run --config.seed 3",
        "convert --source=run --to=pytorch --output=BEST.pth",
        "convert --source=BEST.pth --output=again --num_heads=3 --tokenizer=theirs",
        "evaluate --model=again --data=data/nlvr2 --split=dev --output=dev.csv",
    ]
    for command in commands:
        capsys.readouterr()
        assert main.run(command.split()) == 0, command
    result = json.loads((tmp_path / "run/result.json").read_text())
    assert (result["labeled"], result["steps"]) == (8, 4 * 8 // 16)
    assert json.loads(capsys.readouterr().out)["accuracy"] == result["dev"]["accuracy"]
    assert "logit_fc.3.weight" in torch.load("BEST.pth", weights_only=True)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("trian", "no command 'trian'"),
        ("train", "This command needs --workdir;"),
        ("embed", "This command needs --table and --output;"),
        ("train --workdir=run extra", "Unexpected argument 'extra'"),
        ("train --workdir=run --steps=3", "Unknown command line flag 'steps'"),
        ("train --workdir=run --config.step=3", "did you mean --config.steps?"),
        ("train --workdir=run --config.steps=many", "--config.steps=many"),
        ("train --workdir=run --config.steps=0", "steps is 0"),
        ("train --workdir=run --config.dropout=nan", "dropout is nan"),
        ("train --workdir=run --config.data.labeled_fraction=10", "data.labeled_count"),
        ("train --workdir=run --config.method=best", "choose from supervised"),
        ("train --workdir=run --config.model.num_heads=5", "does not divide"),
        ("train --workdir=run --config=absent.py", "'absent.py' does not exist"),
        ("train --workdir=run --flagfile=absent.txt", "absent.txt"),
        (f"train --workdir=run --config={CONFIGS}/nlvr_pretrain.py", "gives a PretrainConfig"),
        ("train --workdir=run --process_id=1", "Give all of --coordinator"),
        ("train --workdir=run --config.methods.mixup.alpha=1", "has no effect"),
        ("train --workdir=run --config.steps=3 --config.epochs=1", "not both"),
        ("study --workdir=run", "has no arms"),
        ("pretrain --workdir=run --config.grammar=latin", "No grammar 'latin'"),
        ("prepare --format=table --source=absent.csv --output=out", "absent.csv does not exist"),
        ("prepare --format=nlvr --source=. --output=out", "holds none of train.json"),
        ("convert --source=model_LXRT.pth --output=out", "model_LXRT.pth does not exist"),
        ("convert --source=a --output=b --feature_size=0", "not a positive integer"),
        ("prepare --format=table --source=a --output=b --store_dtype=int8", "float32|float16"),
        ("evaluate --model=. --label_column=a", "--label_column needs --table"),
        ("evaluate --model=. --table=a --subsets=b", "--subsets cannot go with --table"),
        ("evaluate --model=. --data=.", "is not a model"),
        ("predict --model=.", "Give --sentence and --images"),
        ("interpolate --start=Dogs", "Give --start and --end"),
        ("interpolate --start=Dogs --end=", "end of pair 1] the sentence is empty"),
        ("finetune_gpt2 --workdir=run", "nothing to train on"),
    ],
)
def test_a_mistake_is_one_line(capsys, command, message):
    assert main.run(command.split()) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert message in line


@pytest.mark.parametrize("command", main.COMMANDS)
def test_help(capsys, command):
    assert main.run([command, "--help"]) == 0
    printed = capsys.readouterr().out
    assert "  --" in printed and "mixmatch_jax.cli" not in printed
    assert ">: " not in printed and "repeat this option" not in printed
    declared = importlib.import_module(f"mixmatch_jax.cli.{command}").Command.declared()
    assert all(flag.description.strip().endswith(".") for flag in declared)


def test_help_gives_the_defaults_that_apply_to_unset_flags(capsys):
    main.run(["fit", "--help"])
    main.run(["prepare", "--help"])
    printed = " ".join(capsys.readouterr().out.split())
    for default in (
        f"Unset, {encoders.DEFAULT_PICTURE_TOWER}.",
        f"Unset, {','.join(encoders.DEFAULT_TEXT_TOWERS)}.",
        f"multilingual {languages.MULTILINGUAL},",
        f"a store is made with {encoders.DEFAULT_VIT}.",
        f"to keep. Unset, it is {detection.DEFAULT_OBJECTS}.",
        f"or else {videos.DEFAULT_FRAMES}.",
    ):
        assert default in printed


def test_help_says_which_flags_are_required_and_gives_defaults(capsys):
    main.run(["fit", "--help"])
    usage, *lines = capsys.readouterr().out.splitlines()
    assert usage == "Usage: mixmatch-jax fit --table=... --output=... [--flag=value ...]"
    assert {
        "  --table=...  (required)",
        "  --seed=N  (default: 0)",
        "  --[no]use_unlabeled  (default: on)",
        "  --precision=auto|float32|bfloat16|int8  (default: auto)",
        "  --text_towers=A,B,...",
        "  --drop_missing",
    } <= set(lines)


def test_output_that_nobody_reads_is_no_error():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as closed:
        command = [sys.executable, "-m", "mixmatch_jax", "--help"]
        ended = subprocess.run(command, stdout=closed, stderr=subprocess.PIPE, cwd=processes.ROOT)
    assert (ended.returncode, ended.stderr) == (141, b"")


def test_every_shipped_config_is_valid():
    kinds = {"pretrain": PretrainConfig, "study": StudyConfig}
    for path in CONFIGS.glob("*.py"):
        load_config(str(path), kinds.get(path.stem.rpartition("_")[2], TrainConfig)).validate()
    for method in methods.NAMES:
        config = load_config(f"{CONFIGS}/nlvr2_paper.py:{method},0.25", TrainConfig)
        unlabeled = config.batch_size * config.methods[method].uses_unlabeled
        assert (config.batch_size + unlabeled, config.data.labeled_fraction) == (32, 0.25)


def test_training_imports_none_of_the_optional_libraries():
    training = "benchmarks.jax_side, mixmatch_jax.study.run, mixmatch_jax.pretraining.run"
    code = f"import sys, {training}; print(*sys.modules)"
    modules = subprocess.check_output(
        [sys.executable, "-c", code], env=processes.environment(), text=True
    )
    optional = {"torch", "transformers", "tensorflow", "tensorflow_datasets", "ml_collections"}
    assert not optional & set(modules.split())
