"""VQA's answers: their official normalisation, the list of classes, and each class's score."""

import collections
import functools
import re
from collections.abc import Iterable, Sequence
from typing import Any

from etils import epath

from mixmatch_jax.data.readers.text_files import read_json, read_text
from mixmatch_jax.data.tables.labels import MAX_ANSWERS, quoted
from mixmatch_jax.errors import require
from mixmatch_jax.task import Label, vqa_score

MIN_USES = 9

_PUNCTUATION = ';/[]"{}()=+\\_-><@`,?!'
_ARTICLES = ("a", "an", "the")
_NUMBERS = "zero one two three four five six seven eight nine ten"
_CONTRACTIONS = """ain't aren't can't couldn't didn't doesn't don't hadn't hasn't haven't isn't
mightn't mustn't needn't oughtn't shan't shouldn't wasn't weren't won't wouldn't could've might've
must've not've should've they've we've what've where've who've would've you've he'd how'd it'd
somebody'd someone'd something'd there'd they'd where'd who'd you'd how'll it'll somebody'll
someone'll something'll they'll what'll who'll why'll you'll there're they're what're why're you're
he's how's somebody's someone's that's there's what's when's where's who's why's ma'am o'clock 'twas
y'all y'all'll y'all'd've 'ow's'at couldn't've hadn't've mightn't've shouldn't've wouldn't've
he'd've it'd've she'd've somebody'd've someone'd've something'd've there'd've they'd've we'd've
who'd've you'd've"""
_RESPELLED = {
    "none": "0",
    **{word: str(value) for value, word in enumerate(_NUMBERS.split())},
    **{
        word[: gap.start()] + word[gap.end() :]: word
        for word in _CONTRACTIONS.split()
        for gap in re.finditer("'", word)
    },
}


@functools.lru_cache(2**18)
def normalized(answer: str) -> str:
    """Normalises an answer as the official scorer does: "The two T-shirts." is "2 t shirts"."""
    answer = _on_one_line(answer)
    has_thousands = re.search(r"\d,\d", answer)
    # Punctuation becomes a space. It is deleted instead if the same mark occurs beside a space, or
    # if the answer has a number such as 1,000.
    spaces = {
        ord(mark): "" if has_thousands or f"{mark} " in answer or f" {mark}" in answer else " "
        for mark in _PUNCTUATION
    }
    words = re.sub(r"\.(?!\d)", "", answer.translate(spaces)).lower().split()
    return " ".join(_RESPELLED.get(word, word) for word in words if word not in _ARTICLES)


def _on_one_line(answer: str) -> str:
    return re.sub("[\n\t]", " ", answer).strip()


def common_answers(main_answers: Iterable[str]) -> tuple[str, ...]:
    """The answers that are the most common one for at least nine questions (Teney et al. 2018).

    On VQA v2's train and val, this rule is published as giving 3,129 classes.
    """
    counts = collections.Counter(map(normalized, main_answers))
    return tuple(sorted(answer for answer, count in counts.items() if count >= MIN_USES))


def listed_answers(path: epath.Path) -> tuple[str, ...]:
    """Reads classes from a JSON list, a JSON object of indices, or the lines of a text file."""
    answers: Any
    if path.suffix.lower() != ".json":
        answers = [line.strip() for line in read_text(path).split("\n") if line.strip()]
    elif isinstance(answers := read_json(path), dict):
        by_index = {str(index): answer for answer, index in answers.items()}
        answers = [by_index.get(str(index)) for index in range(len(answers))]
    require(
        isinstance(answers, list) and answers and all(isinstance(each, str) for each in answers),
        f"{path} neither lists answers nor numbers them from 0; check --classes.",
    )
    require(len(answers) <= MAX_ANSWERS, f"{path} has over {MAX_ANSWERS:,} answers; keep fewer.")
    repeated = [answer for answer, count in collections.Counter(answers).items() if count > 1]
    require(not repeated, f"{path} repeats the answers {quoted(repeated)}; remove the copies.")
    return tuple(answers)


class Scorer:
    """Gives each class the accuracy that the official scorer would give it as a prediction."""

    def __init__(self, classes: Sequence[str]) -> None:
        self._indices = {name: index for index, name in enumerate(classes)}
        self._by_normalized = collections.defaultdict(list)
        for index, name in enumerate(classes):
            self._by_normalized[normalized(name)].append(index)

    def of_answers(self, answers: Sequence[str]) -> Label:
        """The soft label of a question, from each annotator's answer."""
        typed = set(map(_on_one_line, answers))
        if len(typed) == 1:  # the official scorer does not normalise a unanimous answer
            return self.of_scores({typed.pop(): vqa_score(len(answers), len(answers))})
        votes = collections.Counter(map(normalized, answers))
        scores = (
            (index, vqa_score(count, len(answers)))
            for answer, count in votes.items()
            for index in self._by_normalized.get(answer, ())
        )
        return tuple(sorted(scores))

    def of_scores(self, scores: dict[str, float]) -> Label:
        """The soft label of a question, from scores by answer. Unknown answers are left out."""
        known = (name for name, score in scores.items() if score and name in self._indices)
        return tuple(sorted((self._indices[name], float(scores[name])) for name in known))
