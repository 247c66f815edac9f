"""Reading VQA v2 (Goyal et al. 2017), as published or as the LXMERT repository rewrites it."""

import collections
import dataclasses
import glob
import logging
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from etils import epath

from mixmatch_jax.data.dataset import Example
from mixmatch_jax.data.readers import annotations, vqa_answers
from mixmatch_jax.data.readers.corpus import Corpus, Options, Splits
from mixmatch_jax.data.readers.image_lookup import corpus_with_named_images
from mixmatch_jax.data.readers.regions import plain_id
from mixmatch_jax.data.readers.text_files import json_rows, read_json
from mixmatch_jax.errors import require, some_of
from mixmatch_jax.runtime import folders
from mixmatch_jax.task import SOFT, Label, Task

_QUESTIONS = re.compile(r"(v2_|)OpenEnded_(mscoco_([\w-]+?)\d*)_questions\.json")
# LXMERT divides val into minival and nominival. Its weights were pre-trained on nominival, so that
# part belongs to train.
_SPLITS = {"val": "dev", "valid": "dev", "minival": "dev", "nominival": "train"}
_LXMERT_FILES = {f"{name}.json" for name in ("train", "nominival", "minival", "valid", "test")}
_LXMERT_CLASSES = "trainval_label2ans.json"

logger = logging.getLogger(__name__)


class _Annotation(NamedTuple):
    """A question's official answers: the most common one, and each annotator's."""

    main: str
    answers: list[str]


_Answers = _Annotation | dict[str, float]
"""The official annotation, or the score of each answer, which LXMERT's files give instead."""


def read_vqa(source: epath.Path, options: Options, cache: epath.Path) -> Corpus:
    task, splits = read_vqa_splits(source, options.classes)
    return corpus_with_named_images(task, splits, options, cache, _coco_number)


def read_vqa_splits(source: epath.Path, classes_file: epath.PathLike | None) -> tuple[Task, Splits]:
    """Reads the questions and their soft labels, without looking for any image."""
    require(source.exists(), f"{source} does not exist; check --source.")
    folder = source if source.is_dir() else source.parent
    literal = epath.Path(glob.escape(str(folder)))  # epath reads the folder as a pattern too
    json_files = sorted([*literal.glob("*.json"), *literal.glob("*/*.json")])
    files = _question_files(source, json_files) if source.is_dir() else [source]
    classes_file = classes_file or next(
        (path for path in json_files if path.name == _LXMERT_CLASSES), None
    )
    classes = vqa_answers.listed_answers(folders.as_path(classes_file)) if classes_file else None

    splits: Splits = {}
    answers: dict[str, _Answers] = {}
    for path in files:
        if official := _QUESTIONS.fullmatch(path.name):
            name, rows = official[3], _rows(path, "questions")
            answers.update(_annotations(json_files, f"{official[1]}{official[2]}_annotations.json"))
        else:
            name, rows = path.stem, json_rows(path)
        examples = annotations.read_examples(path, lambda row: _example(row, answers), rows)
        splits.setdefault(_SPLITS.get(name, name), []).extend(examples)
    _require_unique_questions(splits, source)

    classes = classes or _default_classes(answers, source)
    scorer = vqa_answers.Scorer(classes)

    def label(given: _Answers | None) -> Label | None:
        if isinstance(given, _Annotation):
            return scorer.of_answers(given.answers)
        return None if given is None else scorer.of_scores(given)

    return Task(classes, num_images=1, ordered=True, kind=SOFT), {
        name: [dataclasses.replace(each, label=label(answers.get(each.id))) for each in split]
        for name, split in splits.items()
    }


def _coco_number(name: str) -> str:
    """Reduces COCO_val2014_000000000042 and 000000000042, two names of one picture, to 42."""
    return re.sub(r"^(?:COCO_\w+_)?0*(\d+)$", r"\1", plain_id(name))


def _question_files(source: epath.Path, json_files: list[epath.Path]) -> list[epath.Path]:
    official = [path for path in json_files if _QUESTIONS.fullmatch(path.name)]
    rewritten = [path for path in json_files if path.name in _LXMERT_FILES]
    require(
        official or rewritten,
        f"{source} holds no file named like v2_OpenEnded_mscoco_train2014_questions.json, nor "
        f"LXMERT's {some_of(sorted(_LXMERT_FILES))}; check --source.",
    )
    require(
        not (official and rewritten) and len({path.name[:3] for path in official}) < 2,
        f"{source} holds VQA in two forms or versions: "
        f"{some_of([path.name for path in official + rewritten], 10)}; keep them in two folders.",
    )
    return official or rewritten


def _rows(path: epath.Path, key: str) -> Iterator[tuple[str, annotations.JsonRow]]:
    """The list under `key` in an official JSON file, with each entry's place."""
    content = read_json(path)
    rows = content.get(key) if isinstance(content, dict) else None
    require(isinstance(rows, list), f"{path} has no list of {key}; download it again.")
    return ((f"entry {number}", row) for number, row in enumerate(rows or (), 1))


def _annotations(json_files: list[epath.Path], name: str) -> dict[str, _Answers]:
    """Reads the annotation file of this name, by question id. A missing file gives no answers."""
    path = next((path for path in json_files if path.name == name), None)
    if not path:
        if "test" not in name:  # the test splits' answers are not published
            logger.warning(f"There is no {name}, so its questions have no labels.")
        return {}

    def parse(row: annotations.JsonRow) -> tuple[str, _Answers]:
        main, answers = row["multiple_choice_answer"], [each["answer"] for each in row["answers"]]
        if not answers or not all(isinstance(each, str) for each in (main, *answers)):
            raise ValueError("its answers are missing or not text")
        return _id(row["question_id"]), _Annotation(main, answers)

    return dict(annotations.parse_rows(path, parse, _rows(path, "annotations")))


def _example(row: annotations.JsonRow, answers: dict[str, _Answers]) -> Example:
    """Makes an example without its label. The scores in a row of LXMERT's go into `answers`."""
    id, image = _id(row["question_id"]), row["img_id"] if "img_id" in row else row["image_id"]
    if row.get("label") is not None:
        answers[id] = _scores(row["label"])
    sentence = annotations.sentence_text(row["sent"] if "sent" in row else row["question"])
    number = _coco_number(_id(image))
    return Example(id, sentence, (number,), None, f"image {number}", id)


def _id(value: Any) -> str:
    """An id as text, also where pandas has written 42 as 42.0."""
    return str(value).removesuffix(".0")


def _scores(label: Any) -> dict[str, float]:
    scores = label.values() if isinstance(label, dict) else [None]
    if not all(isinstance(score, int | float) and 0 <= score <= 1 for score in scores):
        raise ValueError("its label does not give each answer a score from 0 to 1")
    return label


def _require_unique_questions(splits: Splits, source: epath.Path) -> None:
    """Refuses a question that is in two files, except in test-dev, which is a subset of test."""
    counts = collections.Counter(
        each.id for name, split in splits.items() if name != "test-dev" for each in split
    )
    repeated = [id for id, count in counts.items() if count > 1]
    require(not repeated, f"{source} has the questions {some_of(repeated)} in two files; keep one.")


def _default_classes(answers: dict[str, _Answers], source: epath.Path) -> tuple[str, ...]:
    """The common answers of official annotations, or else all answers that LXMERT's files score."""
    given = answers.values()
    common = vqa_answers.common_answers(
        each.main for each in given if isinstance(each, _Annotation)
    )
    classes = common or tuple(sorted({a for each in given if isinstance(each, dict) for a in each}))
    require(
        classes,
        f"{source} has no answer that is the main one of {vqa_answers.MIN_USES} questions; "
        "add the annotations of train and val, or list the answers with --classes.",
    )
    return classes
