"""VQA's answers: their official spelling, the usual classes, and each class's score."""

import collections
import functools
import re
from collections.abc import Iterable, Sequence
from typing import Any

from etils import epath

from mixmatch_jax.data.readers.labels import MAX_ANSWERS, quoted
from mixmatch_jax.data.readers.text_files import read_json, read_text
from mixmatch_jax.errors import require
from mixmatch_jax.tasks.task import Label, vqa_score

FEWEST_USES = 9

_MARKS = ';/[]"{}()=+\\_-><@`,?!'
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
    """As the official scorer compares it: "The two T-shirts." is "2 t shirts"."""
    answer = _on_one_line(answer)
    has_thousands = re.search(r"\d,\d", answer)
    # A mark that stands inside a word divides it, unless the same mark also stands beside a space.
    spaces = {
        ord(mark): "" if has_thousands or f"{mark} " in answer or f" {mark}" in answer else " "
        for mark in _MARKS
    }
    words = re.sub(r"\.(?!\d)", "", answer.translate(spaces)).lower().split()
    return " ".join(_RESPELLED.get(word, word) for word in words if word not in _ARTICLES)


def _on_one_line(answer: str) -> str:
    return re.sub("[\n\t]", " ", answer).strip()


def common_answers(main_answers: Iterable[str]) -> tuple[str, ...]:
    """The usual classes (Teney et al. 2018), of which VQA v2's train and val have 3,129."""
    counts = collections.Counter(map(normalized, main_answers))
    return tuple(sorted(answer for answer, count in counts.items() if count >= FEWEST_USES))


def listed_answers(path: epath.Path) -> tuple[str, ...]:
    """From a JSON list, a JSON object of each answer's index, or a text with one on each line."""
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
        self._alike = collections.defaultdict(list)
        for index, name in enumerate(classes):
            self._alike[normalized(name)].append(index)

    def of_answers(self, answers: Sequence[str]) -> Label:
        if len(typed := set(map(_on_one_line, answers))) == 1:  # then it is compared as it stands
            return self.of_scores({typed.pop(): vqa_score(len(answers), len(answers))})
        votes = collections.Counter(map(normalized, answers))
        scores = (
            (index, vqa_score(count, len(answers)))
            for answer, count in votes.items()
            for index in self._alike.get(answer, ())
        )
        return tuple(sorted(scores))

    def of_scores(self, scores: dict[str, float]) -> Label:
        known = (name for name, score in scores.items() if score and name in self._indices)
        return tuple(sorted((self._indices[name], float(scores[name])) for name in known))
