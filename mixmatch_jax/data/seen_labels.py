"""The record of which rows' labels a model has learned from, by which leaks are found.

Rows are known by their content, and not by id, since a table's ids may be mere row numbers.
"""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

from mixmatch_jax import migrations
from mixmatch_jax.data.dataset import Dataset, Example
from mixmatch_jax.data.tables.table import Table, words_of


@dataclasses.dataclass(frozen=True)
class SeenLabels:
    """Hashes of labelled rows, and of the `links` that relate other rows to them.

    A link is a group or a picture. Only users' tables have any, as a published corpus may number
    each split's groups from 1.
    """

    rows: frozenset[str] = frozenset()
    links: frozenset[str] = frozenset()

    @classmethod
    def of_examples(cls, examples: Sequence[Example], data: Dataset | Table) -> Self:
        links = (link for each in examples for link in _links(each) if data.columns)
        return cls(frozenset(map(row_digester(data), examples)), frozenset(links))

    @classmethod
    def of_table(cls, table: Table, chosen: Sequence[bool]) -> Self:
        """The `chosen` usable rows, with the links of all the rows in their merged groups."""
        examples = [each for each, wanted in zip(table.examples, chosen, strict=True) if wanted]
        groups = {each.group for each in examples}
        links = {
            link
            for entry, each in zip(table.usable, table.examples, strict=True)
            if each.group in groups and not entry.is_test
            for link in _links(dataclasses.replace(each, group=entry.own_group))
        }
        return cls(frozenset(map(row_digester(table), examples)), frozenset(links))

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        record = migrations.seen_labels(record)
        return cls(frozenset(record["rows"]), frozenset(record["links"]))

    def to_json(self) -> dict[str, list[str]]:
        return {"rows": sorted(self.rows), "links": sorted(self.links)}

    def __or__(self, other: Self) -> Self:
        return type(self)(self.rows | other.rows, self.links | other.links)

    def copies_among(self, examples: Iterable[Example], data: Dataset | Table) -> list[Example]:
        digest = row_digester(data)
        return [each for each in examples if digest(each) in self.rows]

    def relatives_among(self, examples: Sequence[Example], data: Dataset | Table) -> list[Example]:
        """The examples whose group holds a copy of a seen row, or shares a link with one."""
        groups = {each.group for each in self.copies_among(examples, data)}
        groups |= {each.group for each in examples if not self.links.isdisjoint(_links(each))}
        return [each for each in examples if each.group in groups]


def row_digester(data: Dataset | Table) -> Callable[[Example], str]:
    """Gives a hash of a row's content. A store's precomputed features count by value."""
    identities = data.image_identities() if isinstance(data, Dataset) else {}
    fields = {} if isinstance(data, Dataset) else {each.id: each.fields for each in data.usable}

    def digest(example: Example) -> str:
        images = example.images if data.task.ordered else filter(None, example.images)
        text = "\0".join([example.sentence, *fields.get(example.id, ())])
        return migrations.row_digest(text, [identities.get(i, i) for i in images])

    return digest


def _links(example: Example) -> list[str]:
    images = [f"image {image}" for image in example.images if image]
    sentence = [f"sentence {words_of(example.sentence)}"] if example.sentence else []
    names = [example.group, *(images or sentence)]
    return [migrations.row_digest(name, ()) for name in names]
