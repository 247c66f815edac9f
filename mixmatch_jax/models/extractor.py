"""The record of what produced a set of features.

A model's weights fit only the features that it was trained on, so stores and models both keep this
record, and commands compare the two.
"""

import dataclasses
import re
from typing import Any

POOLED = 0
"""The `grid` of a tower that gives only one vector for the whole picture or sentence."""


@dataclasses.dataclass(frozen=True)
class Extractor:
    """Identifies a source of features: a tower, a detector, or files of precomputed features.

    Precomputed features have only a name. For the others, the fields are enough to compute the same
    features again.

    Attributes:
        name: for a tower or detector, its Hub id or folder.
        grid: the number of regions along each side of a picture, or `POOLED`.
        fingerprint: a checksum of the weights, which tells apart two checkpoints of the same name.
        preprocessing: a checksum of the other settings, if one was recorded.
        revision: the commit that the Hub served.
        precision: the number type that the tower computed in.
        whole_picture: whether the first region holds the whole picture's pooled vector.
        objects: how many objects a detector keeps. A detector's `grid` is `POOLED`.
    """

    name: str
    grid: int | None = None
    fingerprint: int | None = None
    preprocessing: int | None = None
    revision: str | None = None
    precision: str = "float32"
    whole_picture: bool = False
    objects: int | None = None

    @classmethod
    def from_json(cls, fields: dict[str, Any] | None) -> "Extractor | None":
        return cls(**fields) if fields else None

    @property
    def is_tower(self) -> bool:
        """Whether the features can be computed from raw inputs. It is true of a detector too."""
        return self.grid is not None

    @property
    def short_name(self) -> str:
        return re.split(r"[/\\]", self.name)[-1]

    def matches(self, other: "Extractor") -> bool:
        """Whether both give the same features, even if a tower has moved to another name."""
        if not self.is_tower:
            return self == other
        preprocessings = {self.preprocessing, other.preprocessing} - {None}
        same_weights = self.fingerprint == other.fingerprint
        same_regions = (self.grid, self.objects) == (other.grid, other.objects)
        return same_regions and same_weights and len(preprocessings) < 2

    def __str__(self) -> str:
        if not self.is_tower:
            return repr(self.name)
        if self.objects:
            regions = f"{self.objects} objects"
        else:
            regions = f"grid {self.grid}" if self.grid else "pooled"
        parts = [f"weights {self.fingerprint:08x}", regions]
        if self.preprocessing is not None:
            parts.insert(1, f"preprocessing {self.preprocessing:08x}")
        return f"{self.name!r} ({', '.join(parts)})"


def has_whole_picture(extractor: Extractor | None) -> bool:
    """Whether each picture's first region is the pooled vector of the whole picture."""
    return extractor is not None and extractor.whole_picture


FASTER_RCNN = Extractor("faster-rcnn")
SCENES = Extractor("nlvr-scenes")
UNTRAINED = Extractor("untrained")
"""Marks a model made from BERT. Its visual projection is random, so it can learn any features."""
