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
        same_images = not self.ordered or self.num_images == other.num_images
        return self.classes == other.classes and self.ordered == other.ordered and same_images

    def __str__(self) -> str:
        order = "ordered" if self.ordered else "unordered"
        images = "one image" if self.num_images == 1 else f"{self.num_images} {order} images"
        return f"{images} as {some_of(self.classes, 10) or 'no class'}"
