"""Batches as a pure function of the seed and the step, so that resuming needs no state."""

import dataclasses
import functools
from collections.abc import Callable, Sequence, Sized
from typing import Any, Generic, TypeVar

import numpy as np
from jaxtyping import Float, Int

from mixmatch_jax.batch import NO_GROUP, Batch
from mixmatch_jax.data.batching.loaders import Indices, Loader, View
from mixmatch_jax.digests import checksum

Sampled = TypeVar("Sampled", bound=Sized)


def bucket_length(*selections: tuple[Loader, Indices]) -> int:
    """The length to pad these rows to: a multiple of 8, as each length costs a compilation."""
    needed = max(loader.lengths[rows].max() for loader, rows in selections)
    longest = max(loader.lengths.max() for loader, _ in selections)
    return int(min(longest, -(-needed // 8) * 8))


class Sampler(Generic[Sampled]):
    """Chooses a loader's rows for each step, in a new random order each epoch.

    A batch may span two epochs. Given each example's group, it keeps each group's rows together.
    """

    def __init__(
        self,
        loader: Sampled,
        batch_size: int,
        seed: tuple[int, ...],
        groups: Sequence[str] | None = None,
    ) -> None:
        self.loader, self.batch_size, self._seed = loader, batch_size, seed
        self.grouped = groups is not None
        # As objects, since an array of strings gives each the width of the longest.
        names = np.arange(len(loader)) if groups is None else np.array(groups, object)
        _, self._groups, self._sizes = np.unique(names, return_inverse=True, return_counts=True)
        self._order = functools.lru_cache(maxsize=4)(self._shuffled)

    def rows(self, step: int) -> Indices:
        positions = step * self.batch_size + np.arange(self.batch_size)
        epochs, places = np.divmod(positions, len(self.loader))
        return np.concatenate(
            [self._order(epoch)[places[epochs == epoch]] for epoch in np.unique(epochs)]
        )

    def view_seeds(self, step: int, view_name: str) -> Int[np.ndarray, " batch"]:
        """A seed for each row of the step's batch, which decides how that view is augmented."""
        random = np.random.default_rng([*self._seed, step, checksum(view_name)])
        return random.integers(2**32, size=self.batch_size)

    def whole_groups(self, rows: Indices) -> Indices:
        """Each row's group, or `NO_GROUP` where it is alone or the rest is in another batch."""
        groups = self._groups[rows]
        present = np.bincount(self._groups[np.unique(rows)])[groups]
        whole = (present == self._sizes[groups]) & (present > 1)
        return np.where(whole, groups, NO_GROUP).astype(np.int32)

    def _shuffled(self, epoch: int) -> Int[np.ndarray, " examples"]:
        ranks = np.random.default_rng([*self._seed, epoch]).permutation(len(self._sizes))
        return np.argsort(ranks[self._groups], kind="stable")


@dataclasses.dataclass(frozen=True)
class TrainingBatches:
    """Builds each step's `Batch`, with the optional fields that the method needs.

    Attributes:
        labels: returns `Batch.labels` for some rows of the labelled loader.
        view_names: the views besides the two weak ones, or None in a run without augmentation.
        anchor: a fixed model's logits for every row of the unlabelled loader.
        with_rows: whether to fill `Batch.rows`.
    """

    labeled: Sampler[Loader]
    labels: Callable[[Indices], np.ndarray]
    unlabeled: Sampler[Loader] | None = None
    view_names: Sequence[str] | None = None
    anchor: Float[np.ndarray, "unlabeled classes"] | None = None
    with_rows: bool = False

    def __call__(self, step: int, host: int = 0, num_hosts: int = 1) -> Batch:
        """One host's rows of the step's global batch. Only their images are read."""

        samplers = {"labeled": self.labeled}
        if self.unlabeled:
            samplers["unlabeled"] = self.unlabeled
        rows = {kind: sampler.rows(step) for kind, sampler in samplers.items()}
        length = bucket_length(*((samplers[kind].loader, rows[kind]) for kind in rows))

        def host_part(values: Indices) -> Indices:
            return np.split(values, num_hosts)[host]

        def inputs(view_name: str) -> Any:
            kind, strength = view_name.split("_")[:2]
            view = View(strength == "strong", host_part(samplers[kind].view_seeds(step, view_name)))
            return samplers[kind].loader.inputs(host_part(rows[kind]), length, view)

        batch = Batch(inputs("labeled_weak"), self.labels(host_part(rows["labeled"])))
        if self.view_names is not None:
            batch = batch._replace(views={name: inputs(name) for name in self.view_names})
        if not self.unlabeled:
            return batch
        unlabeled, grouped = rows["unlabeled"], self.unlabeled.grouped
        return batch._replace(
            unlabeled=inputs("unlabeled_weak"),
            groups=host_part(self.unlabeled.whole_groups(unlabeled)) if grouped else None,
            anchor=None if self.anchor is None else self.anchor[host_part(unlabeled)],
            rows=host_part(unlabeled).astype(np.int32) if self.with_rows else None,
        )
