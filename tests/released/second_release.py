"""One of everything that users can have stored with release 0.2.0."""

import csv
import dataclasses
import runpy

import mixmatch_jax
from mixmatch_jax import Architecture, Arm, DataConfig, OptimizerConfig, StudyConfig, TrainConfig
from mixmatch_jax.cli.main import run
from mixmatch_jax.data.encoders import PictureEncoder
from mixmatch_jax.data.prepare import prepare
from mixmatch_jax.data.readers.corpus import Columns, Options
from mixmatch_jax.inference.evaluation import evaluate
from mixmatch_jax.inference.prediction import predict_table
from mixmatch_jax.methods import FixMatch
from mixmatch_jax.study.run import study
from tests.released import interface, releases

VERSION, COMMIT = "0.2.0", "6228fe0"
STEPS, INTERRUPTED_AT = 60, 25
SUGGESTED = 6

# Each run's store. The towers of "reread" are among those that later releases read differently.
RUNS = {"fusion": "grid", "own": "nlvr2", "reread": "pooled", "tags": "tags"}
INTERRUPTED = ("fusion", "own", "reread")

# Each model's table, its text tower, and its further settings.
FITS = {
    "shop": ("shop", "bert", {"id_column": "sku"}),
    "tags": ("tags", "bert", {"label_separator": ";"}),
}
# Later releases read these towers and pictures differently, but not for these models.
REREAD_FITS = {
    "padding": ("texts", "siglip2", {}),
    "prompt": ("texts", "prompted", {}),
    "scans": ("scans", "bert", {}),
    "icons": ("icons", "bert", {}),
    "animations": ("animations", "bert", {}),
}
SUGGESTIONS = {"shop": {"id_column": "sku"}, "plain": {}}

_SMALL = {"width": 16, "num_heads": 2, "mlp_width": 24, "language_layers": 0, "object_layers": 0}
_SHORT = {"steps": STEPS, "batch_size": 8, "log_every": 1}
_METRICS_LOG = "mixmatch_jax.training.metrics_log.MetricsLog"
# The docs show these without their modules' names.
_ALSO_SHOWN = (
    "mixmatch_jax.data.readers.corpus.Options",
    "mixmatch_jax.data.readers.corpus.Columns",
    *(f"mixmatch_jax.Classifier.{name}" for name in ("predict", "predict_proba", "embed")),
    *(f"mixmatch_jax.Method.{name}" for name in ("init", "init_for", "loss", "validate")),
    "mixmatch_jax.methods.consistency.Consistency.targets",
    "mixmatch_jax.batch.Batch.view",
)


def prepare_store(folder, name, output):
    tower = str(folder / "siglip")
    grid = {"grid": 2, "views": 1, "store_dtype": "float16", "columns": Columns(id="sku")}
    kind, source, options = {
        "pooled": ("table", "plain.csv", Options(extractor=tower)),
        "grid": ("table", "shop.csv", Options(extractor=tower, **grid)),
        "tags": ("table", "tags.csv", Options(extractor=tower, label_separator=";")),
        "nlvr2": ("nlvr2", "corpus", Options(features=folder / "corpus")),
    }[name]
    prepare(kind, folder / source, output, options)


def run_config(folder, name):
    data = DataConfig(str(folder / "stores" / RUNS[name]))
    if name == "own":
        data.labeled_fraction = 0.5
        config = runpy.run_path(str(folder / "own.py"))["get_config"]()
        return dataclasses.replace(config, data=data, **_SHORT)
    towers = ("siglip2", "prompted") if name == "reread" else ("bert",)
    config = TrainConfig(
        method="supervised",
        model=Architecture(backbone="two_towers", cross_layers=0),
        text_towers=",".join(str(folder / tower) for tower in towers),
        optimizer=OptimizerConfig(0.01),
        data=data,
        **_SHORT,
    )
    if name == "fusion":
        config.model = Architecture(
            backbone="two_towers", fusion="lxmert", cross_layers=1, **_SMALL
        )
        config.method = FixMatch(threshold=0.4)  # low, so that the strong views count in the loss
        config.eval_every = 1  # on nine dev rows, the last step alone may only tie with the start
    return config


def study_config(folder):
    """That release cut a test split from train, although the store has `test1`."""
    return StudyConfig(
        arms=(Arm("labelled only", {"method": "supervised"}),),
        fractions=(0.5,),
        ceiling=None,
        model=Architecture(cross_layers=1, **_SMALL),
        optimizer=OptimizerConfig(0.01),
        data=DataConfig(str(folder / "stores/nlvr2")),
        **_SHORT,
    )


def towers(folder, text_tower="bert"):
    return {
        "extractor": folder / "siglip",
        "text_towers": [folder / text_tower],
        "precision": "float32",
    }


def fit(folder, name, output=None):
    table, text_tower, settings = (FITS | REREAD_FITS)[name]
    settings = settings | towers(folder, text_tower)
    if table == "texts":
        del settings["extractor"]
    return mixmatch_jax.fit(folder / f"{table}.csv", output, **settings)


def suggest(folder, name, output):
    settings = SUGGESTIONS[name] | towers(folder)
    return mixmatch_jax.suggest(folder / f"{name}.csv", SUGGESTED, output, **settings)


def predict(folder, name, output):
    flags = [f"--model={folder}/fits/{name}", f"--table={folder}/{name}.csv", f"--output={output}"]
    assert run(["predict", *flags, "--precision=float32"]) == 0


def read_rows(table):
    with open(table, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def answers(model, table):
    """A loaded model's classes, and its outputs for a table's cells."""
    rows = read_rows(table)
    sentences = [row.get("sentence") for row in rows]
    images = [table.parent / row["image"] if row.get("image") else None for row in rows]
    cells = [each if any(each) else None for each in (sentences, images)]
    return {
        "classes": list(model.classes),
        "probabilities": model.predict_proba(*cells).tolist(),
        "vectors": model.embed(*cells).tolist(),
    }


def on_store(model, store, output):
    """A model's accuracy on a store's dev split, and each row's prediction."""
    accuracy = evaluate(model, store, output=output, precision="float32")["accuracy"]
    return {"accuracy": accuracy, "predictions": output.read_text().splitlines()}


def converted_outputs(folder):
    options = Options(features=folder / "corpus")
    rows = predict_table(folder / "converted", folder / "corpus_dev.csv", options, "float32")
    pooled, _ = PictureEncoder(str(folder / "converted_vit"), grid=2)([folder / "0.png"])
    return {"lxmert": [list(row.probabilities.values()) for row in rows], "vit": pooled.tolist()}


def write_everything(folder):
    """Runs under that release's code, and returns what it computed."""
    found = {"fits": {}, "runs": {}, "on_stores": {}, "suggested": {}}
    for part in ("suggestions", "predictions"):
        (folder / part).mkdir()
    for name, (table, *_) in (FITS | REREAD_FITS).items():
        summary = fit(folder, name, folder / "fits" / name).summary
        model = mixmatch_jax.load(folder / "fits" / name, precision="float32")
        found["fits"][name] = answers(model, folder / f"{table}.csv") | {"summary": summary}
    for name in FITS:
        predict(folder, name, folder / f"predictions/{name}.csv")
    for name in SUGGESTIONS:
        found["suggested"][name] = suggest(folder, name, folder / f"suggestions/{name}.csv")

    for name, source, *flags in (
        ("converted_vit", "vit"),
        ("converted", "BEST.pth", "--num_heads=3", f"--tokenizer={folder}/tokenizer"),
    ):
        assert (
            run(["convert", f"--source={folder / source}", f"--output={folder / name}", *flags])
            == 0
        )
    found["converted"] = converted_outputs(folder)

    for name, store in RUNS.items():
        model, path = folder / "finished" / name, folder / "stores" / store
        prepare_store(folder, store, path)
        found["runs"][name] = mixmatch_jax.train(run_config(folder, name), model)
        found["on_stores"][name] = on_store(model, path, folder / f"predictions/dev_{name}.csv")
    for name in INTERRUPTED:
        with releases.interrupted(_METRICS_LOG, INTERRUPTED_AT):
            mixmatch_jax.train(run_config(folder, name), folder / "interrupted" / name)
    fusion = mixmatch_jax.load(folder / "finished/fusion", precision="float32")
    found["fusion"] = answers(fusion, folder / "shop.csv")

    found["study"] = study(study_config(folder), folder / "finished/study")
    with releases.interrupted(_METRICS_LOG, STEPS + INTERRUPTED_AT):  # in the second of three runs
        study(study_config(folder), folder / "interrupted/study")

    exported = (f"mixmatch_jax.{name}" for name in mixmatch_jax.__all__)
    names = {*interface.shown_names(folder / "code", "examples/*.py"), *exported, *_ALSO_SHOWN}
    found["names"] = {name: interface.arguments(name) for name in names}
    found["flags"] = {command: interface.flags(command) for command in interface.commands()}
    return found
