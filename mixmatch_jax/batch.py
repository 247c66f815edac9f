"""The arrays that pass from the data pipeline to models and methods."""

from typing import NamedTuple

import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int, Shaped

AnyArray = Array | np.ndarray
NO_GROUP = -1
"""See `Batch.groups`."""
PADDING = -1
"""See `Packed.sentences`."""


class Inputs(NamedTuple):
    """Sentences with their images. Masks are true where a word or region is real."""

    token_ids: Int[AnyArray, "batch tokens"]
    token_mask: Bool[AnyArray, "batch tokens"]
    features: Float[AnyArray, "batch images regions feature"]
    boxes: Float[AnyArray, "batch images regions 4"]
    region_mask: Bool[AnyArray, "batch images regions"]


class TowerInputs(NamedTuple):
    """The inputs of a two-tower model that has fusion or fine-tuned towers.

    Attributes:
        vectors: the pooled vectors of the frozen towers, side by side.
        words: the last text tower's token vectors or, if that tower is fine-tuned, token ids.
        pictures: the picture tower's regions or, if that tower is fine-tuned, pixels.
    """

    vectors: Float[AnyArray, "batch blocks_side_by_side"]
    words: Shaped[AnyArray, "batch tokens *width"]
    word_mask: Bool[AnyArray, "batch tokens"]
    pictures: Shaped[AnyArray, "batch images *rest"]
    boxes: Float[AnyArray, "batch images regions 4"]
    region_mask: Bool[AnyArray, "batch images regions"]


class Batch(NamedTuple):
    """One step's examples. There is no field for the unlabelled ones' labels, so none can leak.

    `labeled` and `unlabeled` are weak views: lightly augmented, if the run augments at all. The
    optional fields are filled only for methods that ask for them.

    Attributes:
        labels: each example's class, or its score for every class.
        groups: which unlabelled examples share a written sentence. One that is alone, or whose
            group is not whole in the batch, has `NO_GROUP`.
        views: further views of the same examples, by name. Read them with `view`.
        anchor: a teacher's or a labelled-only model's logits for the unlabelled examples.
        rows: each unlabelled example's index among all of them, for methods with state per row.
    """

    labeled: Inputs
    labels: Int[AnyArray, " batch"] | Float[AnyArray, "batch classes"]
    unlabeled: Inputs | None = None
    groups: Int[AnyArray, " unlabeled"] | None = None
    views: dict[str, Inputs] | None = None
    anchor: Float[AnyArray, "unlabeled classes"] | None = None
    rows: Int[AnyArray, " unlabeled"] | None = None

    def view(self, name: str) -> Inputs:
        """The view with a name such as "labeled_strong", "unlabeled_strong" or "unlabeled_weak_2".

        In a run without augmentation, every view is the unchanged examples.
        """
        if self.views is not None:
            return self.views[name]
        return getattr(self, name.partition("_")[0])


class Packed(NamedTuple):
    """Sentences end to end in rows, so that a language model spends little on padding.

    Attributes:
        ids: each sentence's tokens, after an end-of-text token.
        targets: the token that follows each of those. A sentence's last is end-of-text.
        positions: each token's place in its sentence.
        sentences: which sentence of its row a token belongs to, or `PADDING`.
    """

    ids: Int[AnyArray, "*rows tokens"]
    targets: Int[AnyArray, "*rows tokens"]
    positions: Int[AnyArray, "*rows tokens"]
    sentences: Int[AnyArray, "*rows tokens"]
