"""One of everything that users can have stored with release 0.1.0."""

from mixmatch_jax.config import DataConfig, OptimizerConfig, TrainConfig
from mixmatch_jax.data.prepare import prepare
from mixmatch_jax.inference.prediction import predict_table
from mixmatch_jax.latent.finetuning import TextConfig, finetune_gpt2
from mixmatch_jax.latent.interpolation import interpolate
from mixmatch_jax.models.config import Architecture
from mixmatch_jax.study.config import Arm, StudyConfig
from mixmatch_jax.study.run import study
from mixmatch_jax.weights.from_pytorch import from_pytorch
from tests.released import interface, releases

VERSION, COMMIT = "0.1.0", "6f993c9"
PAIR = ("ab", "c")
STEPS, INTERRUPTED_AT = 30, 12
VIT_STORES = {"vit": "pictures_store", "converted_vit": "converted_vit_store"}


def settings(folder):
    sizes = {"language_layers": 0, "object_layers": 0, "cross_layers": 1}
    return {
        "steps": STEPS,
        "batch_size": 8,
        "log_every": 1,
        "model": Architecture(width=16, num_heads=2, mlp_width=24, **sizes),
        "data": DataConfig(str(folder / "pictures_store")),
        "optimizer": OptimizerConfig(3e-3),
    }


def run_config(folder):
    config = TrainConfig(method="fixmatch", **settings(folder))
    config.data.labeled_count = 9
    return config


def study_config(folder):
    arms = (Arm("labelled only", {"method": "supervised"}),)
    return StudyConfig(
        arms=arms, fractions=(0.5,), num_seeds=2, test_split="test", **settings(folder)
    )


def text_config(folder):
    return TextConfig(text=str(folder / "text.txt"), init_from=str(folder / "gpt2"), log_every=1)


def table_probabilities(model, folder):
    return [list(row.probabilities.values()) for row in predict_table(model, folder / "table.csv")]


def write_everything(folder):
    """Runs under that release's code, and returns what it computed."""
    from mixmatch_jax.training.prediction import predict_examples

    from mixmatch_jax.data.readers.corpus import Options
    from mixmatch_jax.data.store import open_store
    from mixmatch_jax.training.finetuning import train
    from mixmatch_jax.weights.saved_model import load_model, save_model

    for name, source, options in (
        ("converted_vit", "vit", {}),
        ("converted", "BEST.pth", {"num_heads": 3, "tokenizer": folder / "tokenizer"}),
    ):
        save_model(from_pytorch(folder / source, **options), folder / name)
    corpus = folder / "corpus"
    prepare("nlvr2", corpus, folder / "features_store", Options(features=corpus))
    for vit, name in VIT_STORES.items():
        options = Options(extractor=str(folder / vit), grid=2)
        prepare("table", folder / "table.csv", folder / name, options)
    with releases.interrupted("mixmatch_jax.training.journal.Journal", INTERRUPTED_AT):
        train(run_config(folder), folder / "interrupted")
    lines = (f"the {number} dogs see {number % 7} cats" for number in range(400))
    (folder / "text.txt").write_text("\n".join(lines))
    with releases.interrupted("mixmatch_jax.training.journal.Journal", INTERRUPTED_AT):
        finetune_gpt2(text_config(folder), folder / "interrupted_gpt2")

    dataset, model = open_store(folder / "features_store"), load_model(folder / "converted")
    return {
        "converted": predict_examples(model, dataset, dataset.split("dev")).tolist(),
        "result": train(run_config(folder), folder / "finished"),
        "table": table_probabilities(folder / "finished", folder),
        "study": study(study_config(folder), folder / "study"),
        "interpolation": interpolate([PAIR], folder / "gpt2", latents=folder / "latents.json"),
        "gpt2": finetune_gpt2(text_config(folder), folder / "tuned_gpt2"),
        "names": {
            name: interface.arguments(name) for name in interface.shown_names(folder / "code")
        },
    }
