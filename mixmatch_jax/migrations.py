"""All that is known about the files that earlier releases stored.

Stored fingerprints rest on the texts that are spelled out here. They must never change, whatever
becomes of the classes that they once were the `repr` of.
"""

import hashlib
import os
from collections.abc import Iterable, Sequence
from typing import Any


def row_digest(sentence: str, images: Sequence[str]) -> str:
    """A hash of a row's content, by which it is recognised in another table or in a store."""
    return hashlib.sha256(repr((sentence, tuple(images))).encode()).hexdigest()[:16]


def split_fingerprint(labeled: Iterable[Any], unlabeled: Iterable[Any]) -> str:
    """A hash of a run's train examples, and of which of them keep their labels."""

    def spelled(examples: Iterable[Any]) -> str:
        return ", ".join(
            f"Example(id={e.id!r}, sentence={e.sentence!r}, images={e.images!r}, "
            f"label={e.label!r}, group={e.group!r}, statement={e.statement!r})"
            for e in examples
        )

    text = f"LabelSplit(labeled=[{spelled(labeled)}], unlabeled=[{spelled(unlabeled)}])"
    return hashlib.sha256(text.encode()).hexdigest()


def features_origin(extractor: Any) -> str:
    """What made some features, without a Hub id or folder, so that moving it changes nothing."""
    if extractor is None:
        return "none"
    if not extractor.is_tower:
        is_folder = os.path.isabs(extractor.name) or "://" in extractor.name
        return "a folder of .npz files" if is_folder else repr(extractor.name)
    parts = [f"weights {extractor.fingerprint:08x}"]
    if extractor.preprocessing is not None:
        parts.append(f"preprocessing {extractor.preprocessing:08x}")
    grid = f"grid {extractor.grid}" if extractor.grid else "pooled"
    parts.append(f"{extractor.objects} objects" if extractor.objects else grid)
    return f"a tower in {extractor.precision} ({', '.join(parts)})"


def sources_in(model: dict[str, Any]) -> list[dict[str, Any]]:
    """The `sources` of a model.json. Up to format version 2, they were all text towers."""
    towers = zip(model.get("text_towers", ()), model.get("text_widths", ()), strict=True)
    return model.get("sources") or [
        {
            "name": f"text ({os.path.basename(tower['name'])})",
            "kind": "text",
            "width": width,
            "record": tower,
        }
        for tower, width in towers
    ]
