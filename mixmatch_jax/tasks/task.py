"""What a data set asks, and so what a classifier's head must answer."""

import dataclasses
from typing import Any

from mixmatch_jax.errors import some_of

TRUTH_VALUES = ("False", "True")


@dataclasses.dataclass(frozen=True)
class Task:
    """Pooled vectors of ordered images are concatenated, those of unordered ones summed."""

    classes: tuple[str, ...]
    num_images: int
    ordered: bool

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Task":
        return cls(tuple(fields["classes"]), fields["num_images"], fields["ordered"])

    def answers(self, other: "Task") -> bool:
        """Whether a head built for this task applies to the other. A sum takes any count."""
        counts = self.num_images, other.num_images
        same_images = counts[0] == counts[1] or (not self.ordered and all(counts))
        return self.classes == other.classes and self.ordered == other.ordered and same_images

    def __str__(self) -> str:
        order = "ordered" if self.ordered else "unordered"
        few = {0: "text only", 1: "1 image per row"}
        images = few.get(self.num_images, f"{self.num_images} {order} images per row")
        names = some_of([repr(name) for name in self.classes], 10)
        count = "1 class" if len(self.classes) == 1 else f"{len(self.classes):,} classes"
        return f"{images}; {count}: {names}" if self.classes else f"{images}; no class"
