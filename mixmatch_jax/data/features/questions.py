"""Whether a table asks about its pictures, and what to put to a cross-modal model if it does."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from mixmatch_jax.data.features.languages import is_in_another_script, sample_of
from mixmatch_jax.errors import require
from mixmatch_jax.models.config import Question

MAX_ANSWERS = 256
"""The most classes that are scored as answers, each of which costs a few tokens for every row."""
SENTENCE = "{sentence}"
_MAX_CHARACTERS, _MAX_OF_AN_ANSWER = 1000, 100
_OF_A_CATEGORY = "What is this?"

# Any table with two classes may use these, so they do not show that its sentences are claims.
_PLAIN_VERDICTS = {
    "yes": "yes|y|true|t|1",
    "no": "no|n|false|f|0",
    "maybe": "maybe|neutral|unknown|uncertain|unsure|unclear|neither|not enough info(rmation)?",
}
_AGREES = (
    "entail(s|ed|ment)?|correct|accurate|match(es|ed|ing)?|support(s|ed)?|agree(s|ment)?|"
    "consistent|faithful|aligned"
)
_VERDICTS = _PLAIN_VERDICTS | {
    "yes": f"{_PLAIN_VERDICTS['yes']}|{_AGREES}",
    "no": f"{_PLAIN_VERDICTS['no']}|(not?|non|in|un|mis|dis) ?({_AGREES})|"
    "contradict(s|ed|ion|ory)?|refute[sd]?|wrong|foil(ed)?|hallucinat(ed|ion)",
}
_QUESTION = re.compile(
    r"(what|which|where|who|is|are|does|do|can|how (many|much))\b.*[^.!]$|.*\?",
    re.IGNORECASE | re.DOTALL,
)
# Statements and captions have such words, and the titles of products seldom do.
_PROSE = re.compile(r"\b([Aa]n?|[Tt]he|[Tt]here|[Tt]wo|is|are|has|have|of|in|on|at|to|than)\b ")


class Asking(NamedTuple):
    """What a table asks of its pictures.

    Attributes:
        kind: "question", "yes or no" or "statement", which each family words in its own way.
        evident: whether the table shows that it asks anything, unlike a table of categories.
        answers: those to score, each with the class that it stands for, or "" if that is unknown.
        prompt: the user's own wording.
    """

    kind: str
    evident: bool
    answers: Sequence[tuple[str, str]]
    prompt: str | None

    def worded(self, wordings: Mapping[str, str]) -> Question:
        answers, classes = zip(*self.answers, strict=True) if self.answers else ((), ())
        return Question(self.prompt or wordings[self.kind], answers, classes)


def asking(
    sentences: Sequence[str],
    classes: Sequence[str],
    prompt: str | None = None,
    labels: Sequence[str] = (),
) -> Asking:
    """Judges a table by its sentences and its classes.

    Args:
        classes: the words for each class, beginning with the classes that matter most.
        labels: their names in the table, if those are other words.
    """
    sample = sample_of(list(filter(None, sentences)))
    english = [each for each in sample if not is_in_another_script(each)]

    def mostly(test: Callable[[str], object]) -> bool:
        return 2 * sum(bool(test(each)) for each in english) > len(sample)

    are_questions, are_prose = mostly(_QUESTION.match), mostly(_PROSE.search)
    verdicts = list(map(_verdict, classes))
    if not (all(verdicts) or are_questions or prompt or _are_codes(labels)):
        verdicts = list(map(_verdict, labels))  # a statement is "true", however that is described
    are_counts = mostly(lambda each: "how many" in each.lower()) and _are_codes(classes)
    if all(verdicts) and {"yes", "no"} <= set(verdicts) and not are_counts:
        kind = "yes or no" if are_questions else "statement"
        names_truth = any(_verdict(name, _PLAIN_VERDICTS) == "" for name in labels or classes)
        evident = are_questions or are_prose or (names_truth and mostly(bool))
        answers = list(zip(verdicts, classes, strict=True))
    elif are_prose and not (are_questions or prompt) and _are_codes(classes):
        kind, evident, answers = "statement", True, [(each, "") for each in _PLAIN_VERDICTS]
    else:
        kind, evident = "question", are_questions
        answers = [(in_words(name)[:_MAX_OF_AN_ANSWER], name) for name in classes[:MAX_ANSWERS]]
    evident = evident or bool(prompt)
    if not (evident or (sample and kind == "statement")):
        prompt = _OF_A_CATEGORY
    return Asking(kind, evident, sorted(answers), _checked(prompt, bool(sample)))


def _are_codes(classes: Sequence[str]) -> bool:
    """Whether the classes may be verdicts under names such as A and B."""
    return 2 <= len(classes) <= 3 and all(re.fullmatch("-?[0-3a-cA-C]", name) for name in classes)


def in_words(class_name: str) -> str:
    return re.sub(r"(?<=\w)[-_]+(?=\w)", " ", class_name)


def _verdict(class_name: str, patterns: Mapping[str, str] = _VERDICTS) -> str:
    """Whether a class means "yes", "no" or "maybe". It is "" for any other."""
    words = in_words(class_name).lower()
    return next((answer for answer, each in patterns.items() if re.fullmatch(each, words)), "")


def _checked(prompt: str | None, has_sentences: bool) -> str | None:
    """A prompt that does not say where the sentence goes follows it."""
    if not prompt:
        return None
    prompt = prompt.replace("{}", SENTENCE)
    other = re.search(r"\{\w+\}", prompt.replace(SENTENCE, ""))
    require(not other, f"--prompt has {other and other[0]}; only {SENTENCE} can be filled in.")
    require(
        has_sentences or SENTENCE not in prompt,
        f"--prompt has {SENTENCE}, and the table has no sentences; check --sentence_column.",
    )
    return f"{SENTENCE} {prompt}" if has_sentences and SENTENCE not in prompt else prompt


def filled(prompt: str, sentence: str) -> str:
    """The text that a row is asked. It is empty if the row lacks the sentence that is needed."""
    sentence = sentence[:_MAX_CHARACTERS].strip()
    if not sentence:
        bare = prompt.removeprefix(f"{SENTENCE} ")
        return "" if SENTENCE in bare else bare
    return prompt.replace(
        SENTENCE, sentence.rstrip(".!?") if f"{SENTENCE}?" in prompt else sentence
    )
