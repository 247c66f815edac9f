"""`mixmatch-jax convert`."""

import logging

from absl import flags

from mixmatch_jax.errors import require
from mixmatch_jax.models.classifier import BACKBONES
from mixmatch_jax.runtime import folders, outputs
from mixmatch_jax.weights.from_pytorch import LayersAroundBert, from_pytorch
from mixmatch_jax.weights.saved_model import is_model_folder, load_model, save_model
from mixmatch_jax.weights.to_pytorch import checked_output, to_pytorch

logger = logging.getLogger(__name__)


def define_flags(values: flags.FlagValues, argv: list[str]) -> None:
    flags.DEFINE_string(
        "source",
        None,
        "The model to convert: a .pth, .bin or .safetensors file, a Hugging Face folder or a "
        "Hub id. With --to=pytorch, a run's folder or a converted model.",
        values,
        required=True,
    )
    flags.DEFINE_string(
        "output",
        None,
        "The new folder to write the model to. With --to=pytorch, a folder for transformers or a "
        ".pth file for the original LXMERT code.",
        values,
        required=True,
    )
    flags.DEFINE_enum(
        "to", "jax", ["jax", "pytorch"], "The framework to convert the model to.", values
    )
    flags.DEFINE_integer(
        "num_heads",
        None,
        "The number of attention heads. Unset, it comes from the source's config.json, or else is "
        "the model's width / 64.",
        lower_bound=1,
        flag_values=values,
    )
    flags.DEFINE_string(
        "tokenizer",
        None,
        "The folder or Hub id of the model's tokenizer. Unset, the source's own, or else BERT's "
        "uncased one if the vocabulary has its size.",
        values,
    )
    flags.DEFINE_string(
        "extractor",
        None,
        "A name for the region features that the model was trained on. `train` and `evaluate` "
        "refuse prepared data whose features have another name. Unset, faster-rcnn for LXMERT and "
        "visualbert-detector for VisualBERT.",
        values,
    )
    flags.DEFINE_enum(
        "backbone",
        "lxmert",
        list(BACKBONES),
        "For a BERT source: the backbone to build, starting from BERT's weights.",
        values,
    )
    flags.DEFINE_list(
        "layers",
        None,
        "For a BERT source: how many layers read only the words, only the regions, and both. "
        "Unset, 9,5,5 for lxmert, and for single_stream 0,0,N, where N is the number of BERT's "
        "layers.",
        values,
    )
    flags.DEFINE_bool(
        "co_attention",
        False,
        "For a BERT source and lxmert: give each direction of cross-attention its own weights. "
        "This changes a classifier only if it has two or more cross layers.",
        values,
    )
    flags.DEFINE_bool(
        "box_embeddings",
        True,
        "For a BERT source and single_stream: embed each region's box, as UNITER does. Turn it "
        "off for a model that can be exported as VisualBERT.",
        values,
    )
    flags.DEFINE_integer(
        "feature_size",
        None,
        "For a BERT source: the length of each region's feature vector. Unset, 2048. Training "
        "adapts it to the data.",
        lower_bound=1,
        flag_values=values,
    )


def run(values: flags.FlagValues) -> None:
    if values.to == "pytorch":
        given = {name for name in values if values[name].present}
        require(
            given <= {"source", "output", "to"},
            "With --to=pytorch, give only --source and --output.",
        )
        checked_output(values.output)
        to_pytorch(load_model(values.source), values.output)
    else:
        require(
            not is_model_folder(folders.as_path(values.source)),
            f"{values.source} is already a mixmatch_jax model; did you mean --to=pytorch?",
        )
        outputs.output_folder(values.output)
        around_bert = LayersAroundBert(
            layers=_layers(values.layers) if values.layers else None,
            feature_size=values.feature_size,
            backbone=values.backbone,
            co_attention=values.co_attention,
            box_embeddings=values.box_embeddings,
        )
        model = from_pytorch(
            values.source,
            num_heads=values.num_heads,
            tokenizer=values.tokenizer,
            extractor=values.extractor,
            around_bert=None if around_bert == LayersAroundBert() else around_bert,
        )
        if values.co_attention:
            model.config.architecture.require_co_attention_has_effect()
        save_model(model, values.output)
    logger.info(f"Wrote {values.output}.")


def _layers(counts: list[str]) -> tuple[int, int, int]:
    require(
        len(counts) == 3 and all(count.isdecimal() for count in counts),
        "--layers takes three numbers, such as 9,5,5.",
    )
    language, objects, cross = map(int, counts)
    return language, objects, cross
