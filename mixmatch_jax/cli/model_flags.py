"""The flags of the commands that read a table with towers or with a trained model."""

from collections.abc import Sequence
from dataclasses import field
from typing import Annotated, Any

from mixmatch_jax.cli.declaring import Flag, Flags, flags_of
from mixmatch_jax.cli.runtime import CodeFlags
from mixmatch_jax.data.readers.corpus import COLUMNS, Columns, Options, table_settings
from mixmatch_jax.heads.review import TARGET_ACCURACY, require_target
from mixmatch_jax.runtime.precision import ENCODER_PRECISIONS
from mixmatch_jax.settings import AtLeast, OneOf


def table_flags(*others: str, labels: bool) -> Sequence[Flag]:
    """The flags for reading a table, with or without its labels, and `others` of `Options`."""
    names = [*others, *table_settings(labels=labels)]
    fields = {flag.name: flag for flag in flags_of(Columns)}
    columns = [fields[COLUMNS[name]]._replace(name=name) for name in names if name in COLUMNS]
    return columns + flags_of(Options, *names)


class _EncoderFlags(Flags):
    """The towers mean one thing with a model and another without, so subclasses describe them.

    Attributes:
        precision: the number type to compute in. auto is the fastest that suits the hardware and
            the model, and float32 is exact.
    """

    extractor: str | None = None
    text_towers: Sequence[str] | None = None
    cross_modal: Sequence[str] | None = None
    precision: Annotated[str, OneOf(ENCODER_PRECISIONS)] = "auto"

    @property
    def encoders(self) -> dict[str, Any]:
        """Keyword arguments for a function that takes the picture tower in its `options`."""
        return {name: getattr(self, name) for name in ("text_towers", "cross_modal", "precision")}

    @property
    def towers(self) -> dict[str, Any]:
        return {"extractor": self.extractor, **self.encoders}

    @property
    def options(self) -> Options:
        return Options.named(extractor=self.extractor, **self.settings)


class TowerFlags(_EncoderFlags):
    """For a command that can work from pre-trained towers, with no trained model.

    Attributes:
        extractor: the pre-trained picture encoder (tower), as a Hugging Face Hub id or a folder.
            Unset, google/siglip-base-patch16-224.
        text_towers: the pre-trained text encoders (towers), as Hugging Face Hub ids or folders.
            Unset, google/siglip-base-patch16-224,sentence-transformers/all-MiniLM-L6-v2. For
            sentences that are not in Latin letters the default is the multilingual
            sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2, and for a mixture of
            scripts it is all three.
    """


class ModelFlags(_EncoderFlags, CodeFlags):
    """For a command that can use a trained model.

    Attributes:
        model: a model's folder, from `fit`, `train` or `convert`.
        extractor: with --model, needed only if the folder of its picture tower has moved: the new
            path.
        text_towers: with --model, needed only if the folders of its text towers have moved: the new
            paths.
        cross_modal: with --model, needed only if the folders of its cross-modal models have moved:
            the new paths.
    """

    model: str | None = None


class ClassifierFlags(ModelFlags):
    """For a command that needs a trained model.

    Attributes:
        max_tokens: cut sentences to this many tokens. Unset, the limit that the model was trained
            with.
    """

    model: str = field()  # drops the inherited default
    max_tokens: Annotated[int | None, AtLeast(3)] = None


class AnsweringFlags(ClassifierFlags):
    """For a command that gives predictions.

    Attributes:
        target_accuracy: the accuracy to reach on the rows that are not flagged for review.
    """

    target_accuracy: float = TARGET_ACCURACY

    def start(self) -> None:
        require_target(self.target_accuracy)
        super().start()
