"""Splits whose images are missing altogether.

Corpora publish the annotations of test splits whose pictures or features few people have. Such a
split is skipped. Any other split without images is an error, which should come before the work.
"""

import logging
import os
from collections.abc import Set

from mixmatch_jax.data.readers import regions
from mixmatch_jax.data.readers.corpus import Options, Splits, image_ids
from mixmatch_jax.data.readers.regions import IdOf, plain_id
from mixmatch_jax.errors import require, some_of
from mixmatch_jax.runtime import folders

logger = logging.getLogger(__name__)


def covered(splits: Splits, options: Options, id_of: IdOf = plain_id) -> Splits:
    """A published corpus's splits, checked against the names in --images or --features.

    Feature files are not read to their ends here, so `write_store` skips their absent test splits.
    """
    ids = {name: set(map(id_of, image_ids({name: split}))) for name, split in splits.items()}
    if options.images:
        walk = os.walk(folders.as_path(options.images), followlinks=True)
        found = {id_of(os.path.splitext(file)[0]) for _, _, files in walk for file in files}
        return without_tests(splits, {name for name in ids if ids[name].isdisjoint(found)})
    if options.features and not options.drop_missing:
        needed = {name: each for name, each in ids.items() if not _is_test(name)}
        absent = regions.unlisted(folders.as_path(options.features), needed, id_of)
        require(
            not absent,
            f"{options.features} has no features for any image of {' or '.join(absent)}, such as "
            f"{some_of([min(ids[name]) for name in absent])}; check the paths and add their files, "
            "or prepare with --drop_missing.",
        )
    return splits


def without_tests(splits: Splits, absent: Set[str]) -> Splits:
    """Skips the test splits among `absent`, which have none of their images, unless all are so."""
    skipped = [name for name in splits if name in absent and _is_test(name)]
    if absent >= splits.keys():
        return splits
    for name in skipped:
        logger.warning(
            f"The split {name} is skipped, as none of its pictures or features are here."
        )
    return {name: split for name, split in splits.items() if name not in skipped}


def _is_test(split: str) -> bool:
    return split.startswith("test") or split == "hidden"  # NLVR's second test split
