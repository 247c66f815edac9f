"""Reading NLVR2 (Suhr et al. 2019), as published or as the LXMERT repository rewrites it."""

from etils import epath

from mixmatch_jax.data.dataset import Example
from mixmatch_jax.data.readers import annotations
from mixmatch_jax.data.readers.corpus import Corpus, Options
from mixmatch_jax.data.readers.image_lookup import corpus_with_named_images
from mixmatch_jax.task import NLVR2_TASK

_SPLITS = {name: name for name in ("train", "dev", "test1", "test2")}
_LXMERT_SPLITS = {"valid": "dev", "test": "test1"}


def read_nlvr2(source: epath.Path, options: Options, cache: epath.Path) -> Corpus:
    return corpus_with_named_images(NLVR2_TASK, read_nlvr2_splits(source), options, cache)


def read_nlvr2_splits(source: epath.Path) -> dict[str, list[Example]]:
    files = annotations.split_files(source, _SPLITS | _LXMERT_SPLITS)
    return {name: annotations.read_examples(path, _example) for name, path in files.items()}


def _example(row: annotations.JsonRow) -> Example:
    split, image_set, pair, index = annotations.identifier_parts(row, "split-set-pair-sentence")
    stem = f"{split}-{image_set}-{pair}"
    left, right = (str(row.get(side, f"{stem}-{side}")).strip() for side in ("img0", "img1"))
    return Example(
        id=f"{stem}-{index}",
        sentence=annotations.sentence_text(row["sent"] if "sent" in row else row["sentence"]),
        images=(left, right),
        label=annotations.truth_label(row),
        group=f"{split}-{image_set}",
        statement=f"{split}-{image_set}-{index}",
    )
