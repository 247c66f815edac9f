"""`mixmatch-jax convert`."""

import logging
from typing import Annotated, Any

from mixmatch_jax.cli.declaring import Flags, flags_of
from mixmatch_jax.errors import require
from mixmatch_jax.runtime import folders, outputs
from mixmatch_jax.settings import AtLeast, OneOf
from mixmatch_jax.weights.from_pytorch import LayersAroundBert, from_pytorch
from mixmatch_jax.weights.saved_model import is_model_folder, load_model, save_model
from mixmatch_jax.weights.to_pytorch import checked_output, to_pytorch

_AROUND_BERT = ("backbone", "layers", "co_attention", "box_embeddings", "feature_size")

logger = logging.getLogger(__name__)


class Command(Flags):
    """Converts PyTorch weights to a model folder, or back.

    Attributes:
        source: the model to convert: a .pth, .bin or .safetensors file, a Hugging Face folder or a
            Hub id. With --to=pytorch, a run's folder or a converted model.
        output: the new folder to write the model to. With --to=pytorch, a folder for transformers
            or a .pth file for the original LXMERT code.
        to: the framework to convert the model to.
        num_heads: the number of attention heads. Unset, it comes from the source's config.json, or
            else is the model's width / 64.
        tokenizer: the folder or Hub id of the model's tokenizer. Unset, the source's own, or else
            BERT's uncased one if the vocabulary has its size.
        extractor: a name for the region features that the model was trained on. `train` and
            `evaluate` refuse prepared data whose features have another name. Unset, faster-rcnn for
            LXMERT and visualbert-detector for VisualBERT.
    """

    source: str
    output: str
    to: Annotated[str, OneOf(["jax", "pytorch"])] = "jax"
    num_heads: Annotated[int | None, AtLeast(1)] = None
    tokenizer: str | None = None
    extractor: str | None = None
    borrowed = flags_of(LayersAroundBert, *_AROUND_BERT)

    def run(self) -> None:
        if self.to == "pytorch":
            require(
                self.given.keys() <= {"source", "output", "to"},
                "With --to=pytorch, give only --source and --output.",
            )
            checked_output(self.output)
            to_pytorch(load_model(self.source), self.output)
        else:
            self._to_jax()
        logger.info(f"Wrote {self.output}.")

    def _to_jax(self) -> None:
        require(
            not is_model_folder(folders.as_path(self.source)),
            f"{self.source} is already a mixmatch_jax model; did you mean --to=pytorch?",
        )
        outputs.output_folder(self.output)
        counts = self.settings.get("layers")
        layers: dict[str, Any] = {"layers": _layers(counts) if counts else None}
        around_bert = LayersAroundBert(**self.settings | layers)
        model = from_pytorch(
            self.source,
            num_heads=self.num_heads,
            tokenizer=self.tokenizer,
            extractor=self.extractor,
            around_bert=None if around_bert == LayersAroundBert() else around_bert,
        )
        if around_bert.co_attention:
            model.config.architecture.require_co_attention_has_effect()
        save_model(model, self.output)


def _layers(counts: list[str]) -> tuple[int, int, int]:
    require(
        len(counts) == 3 and all(count.isdecimal() for count in counts),
        "--layers takes three numbers, such as 9,5,5.",
    )
    language, objects, cross = map(int, counts)
    return language, objects, cross
