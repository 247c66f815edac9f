"""`fit` and `suggest`, each of which is one round of a `Session`."""

from collections.abc import Sequence
from typing import Any

from etils import epath

from mixmatch_jax.data.features.cache import VectorCache
from mixmatch_jax.data.tables.formats import path_of
from mixmatch_jax.data.tables.opening import Classes, Tables, as_sources
from mixmatch_jax.data.tables.writing import output_table
from mixmatch_jax.errors import require
from mixmatch_jax.few_labels.label_tables import SUGGESTIONS
from mixmatch_jax.few_labels.session import Session, require_apart
from mixmatch_jax.few_labels.trial import AUTO, Models
from mixmatch_jax.inference.classifier import Classifier
from mixmatch_jax.weights.standalone import checked_folder


def fit(
    table: Tables,
    output: epath.PathLike | None = None,
    *,
    classes: Classes = None,
    extractor: epath.PathLike | None = None,
    text_towers: Sequence[epath.PathLike] | None = None,
    cross_modal: Models = AUTO,
    prompt: str | None = None,
    teacher: Models = None,
    use_unlabeled: bool = True,
    standalone: bool = False,
    precision: str = "auto",
    seed: int = 0,
    **table_settings: Any,
) -> Classifier:
    """Learns a classifier from a table's labels, its class names and its unlabelled rows.

    The classifier's `summary` says what accuracy to expect.

    Args:
        table: a file or a DataFrame. In a list, those after the first add labels to it, by id.
        output: the folder to save the model in, replacing an earlier fit. Unset, nothing is saved.
        classes: a list of class names, or a file with one per line. They need not have labels.
            A dictionary, or a line such as "A = a cracked tile", describes them in other words.
        extractor: the picture tower's Hub id or folder. Unset, SigLIP.
        text_towers: the text towers' Hub ids or folders. Unset, SigLIP and MiniLM.
        cross_modal: Hub ids or folders of BLIP or SmolVLM, or "none". Where the table holds
            questions or statements, "auto" keeps whichever of the two earns its cost.
        prompt: the question that those are asked, with "{sentence}" for the row's sentence.
        teacher: cross-modal models that guess the unlabelled rows' labels for the saved model.
        use_unlabeled: whether to learn from the rows without a label.
        standalone: whether the folder also holds the towers, so that it loads without a network.
        precision: the number type that the towers compute in: float32, bfloat16, int8 or auto.
        seed: the random seed of the cross-validation.
        **table_settings: the command's other flags, such as `label_column` or `cache`.
    """
    require(output or not standalone, "standalone is for a saved model; give an output folder.")
    if output:  # fails before the long work
        require_apart(VectorCache(table_settings.get("cache")), output)
        checked_folder(output)
    towers: dict[str, Any] = {
        "extractor": extractor,
        "text_towers": text_towers,
        "cross_modal": cross_modal,
        "prompt": prompt,
        "precision": precision,
    }
    session = Session(table, classes=classes, **towers, **table_settings)
    model = session.fit(teacher=teacher, use_unlabeled=use_unlabeled, seed=seed)
    if output:
        session.save(output, standalone)
    return model


def suggest(
    table: Tables,
    count: int,
    output: epath.PathLike | None = None,
    *,
    seed: int = 0,
    **settings: Any,
) -> list[str]:
    """Returns the ids of the `count` unlabelled train rows to label next, the most useful first.

    Args:
        output: a table to write the rows to. Fill in its labels, and give it to `fit`.
        **settings: those of `fit`, and `model`, a classifier or its folder. Rows that it is
            uncertain about are preferred. Without one, the rows are spread over the data.
    """
    if output:
        output_table(output, SUGGESTIONS, map(path_of, as_sources(table)))
    return Session(table, **settings).suggest(count, output, seed=seed)
