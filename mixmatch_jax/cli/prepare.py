"""`mixmatch-jax prepare`."""

from absl import flags

from mixmatch_jax.cli import table_flags
from mixmatch_jax.data.detection import DEFAULT_OBJECTS
from mixmatch_jax.data.encoders import DEFAULT_VIT
from mixmatch_jax.data.prepare import READERS, prepare
from mixmatch_jax.data.store import DTYPES
from mixmatch_jax.runtime.precision import PRECISIONS
from mixmatch_jax.training.compilation import cache_compilations

_OWN_OPTIONS = ("classes", "grid", "objects", "views", "change_hue", "precision", "store_dtype")


def define_flags(values: flags.FlagValues, argv: list[str]) -> None:
    flags.DEFINE_enum("format", None, list(READERS), "The kind of source.", values, required=True)
    flags.DEFINE_string(
        "source",
        None,
        "A table (CSV, TSV, JSON Lines, Parquet or .xlsx), an annotation file, or a folder of "
        "annotation files.",
        values,
        required=True,
    )
    flags.DEFINE_string("output", None, "A new folder for the store.", values, required=True)
    flags.DEFINE_string(
        "classes",
        None,
        "For VQA, a file of the answers in order, such as LXMERT's trainval_label2ans.json. "
        "Unset, those that are the main answer of nine questions or more.",
        values,
    )
    flags.DEFINE_string(
        "images", None, "A folder of pictures. Unset, a table's paths start at the table.", values
    )
    flags.DEFINE_string(
        "extractor",
        None,
        "The picture tower: the Hub id or folder of a SigLIP, CLIP, DINOv2 or ViT, or of a "
        f"DETR detector. Unset, {DEFAULT_VIT}. With --features, a name for what made them.",
        values,
    )
    flags.DEFINE_integer(
        "grid",
        None,
        "Regions along each side of a picture, or 0 for one pooled vector. "
        "Unset, 7 for a ViT and 0 for the other towers.",
        0,
        flag_values=values,
    )
    flags.DEFINE_integer(
        "objects",
        None,
        f"For a detector, how many objects to keep. Unset, {DEFAULT_OBJECTS}.",
        flag_values=values,
    )
    flags.DEFINE_integer(
        "views",
        0,
        "Also store this many weak and this many strong augmented views of each training picture.",
        flag_values=values,
    )
    flags.DEFINE_bool(
        "change_hue", False, "Let strong views change hues, if no label depends on colour.", values
    )
    flags.DEFINE_enum(
        "precision", "float32", PRECISIONS, "The number type that the tower computes in.", values
    )
    flags.DEFINE_enum(
        "store_dtype", "float32", DTYPES, "The number type to store the features in.", values
    )
    flags.DEFINE_bool(
        "drop_missing",
        False,
        "Leave out examples that lack a sentence, a readable picture or its features.",
        values,
    )
    table_flags.define_flags(values, "sentence", "id", "label", "group", "split")


def run(values: flags.FlagValues) -> None:
    cache_compilations()
    own = {name: values[name].value for name in _OWN_OPTIONS}
    prepare(values.format, values.source, values.output, table_flags.options(values, **own))
