"""What made a set of region features. Weights fit only the features that they were trained on."""

import dataclasses
from typing import Any


@dataclasses.dataclass(frozen=True)
class Extractor:
    """Ready-made features have only a name. Those of a ViT can be made again from these fields.

    Attributes:
        name: for a ViT, its Hub id or folder.
        grid: the regions along each side of an image.
        fingerprint: of the ViT's weights, which tells it from another under the same name.
    """

    name: str
    grid: int | None = None
    fingerprint: int | None = None

    @classmethod
    def from_json(cls, fields: dict[str, Any] | None) -> "Extractor | None":
        return cls(**fields) if fields else None

    def matches(self, other: "Extractor") -> bool:
        if self.grid is None:
            return self == other
        return (self.grid, self.fingerprint) == (other.grid, other.fingerprint)

    def __str__(self) -> str:
        if self.grid is None:
            return repr(self.name)
        return f"{self.name!r} (weights {self.fingerprint:08x}, grid {self.grid})"


FASTER_RCNN = Extractor("faster-rcnn")
SCENES = Extractor("nlvr-scenes")
UNTRAINED = Extractor("untrained")
"""Marks a model made from BERT. Its visual projection is random, so any features suit it."""
