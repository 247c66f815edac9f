"""What the cross-modal families share: their interface, and scoring many answers in one pass."""

import abc
import dataclasses
from collections.abc import Iterator, Sequence
from typing import ClassVar, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import special
from tokenizers import Tokenizer

from mixmatch_jax.models.config import FamilyConfig, LayerSizes
from mixmatch_jax.models.layers import MASKED_SCORE
from mixmatch_jax.models.towers.base import HubConfig, Tower, transformer_fields
from mixmatch_jax.models.towers.picture import PictureConfig, PictureTower
from mixmatch_jax.ops import next_power_of_two

PACKED_TOKENS = 512
"""A pass takes no further question once it has this many tokens, as attention is quadratic."""

Tokens = Sequence[int]
Context = Float[np.ndarray, "tokens width"]
"""What is kept of pictures, so that new answers can be scored without encoding them again."""


@dataclasses.dataclass(frozen=True)
class CrossModalConfig(FamilyConfig):
    """The picture tower's config, and the sizes of the language model."""

    family: ClassVar[str] = "a cross-modal model"

    model_type: str
    picture: PictureConfig
    sizes: LayerSizes
    num_layers: int
    epsilon: float
    vocab_size: int


class Subject(NamedTuple):
    """What a `Context` is computed from: some pictures' keys and, if it reads one, a question."""

    pictures: tuple[str, ...]
    question: str = ""


class Answers:
    """Candidate answers, each with the sequences of tokens that spell it to its end.

    Attributes:
        prefixes: every beginning that some token follows, from the empty one on.
        tokens: every token that occurs.
    """

    def __init__(self, spellings: Sequence[Sequence[Tokens]]) -> None:
        steps = [
            (number, tuple(spelling[:place]), token)
            for number, spelling in enumerate(each for answer in spellings for each in answer)
            for place, token in enumerate(spelling)
        ]
        self.prefixes = list(dict.fromkeys([(), *(prefix for _, prefix, _ in steps)]))
        self.tokens, self._columns = np.unique(
            np.array([token for *_, token in steps], np.int32), return_inverse=True
        )
        place_of = {prefix: place for place, prefix in enumerate(self.prefixes)}
        self._rows = np.array([place_of[prefix] for _, prefix, _ in steps], int)
        self._spellings = np.array([number for number, *_ in steps], int)
        self._shape = len(spellings), max(map(len, spellings), default=1)

    def log_probabilities(
        self, of_tokens: Float[np.ndarray, "prefixes tokens"]
    ) -> Float[np.ndarray, " answers"]:
        """Each answer's, from that of each token after each prefix."""
        spelled = np.bincount(self._spellings, of_tokens[self._rows, self._columns])
        return special.logsumexp(spelled.reshape(self._shape), axis=1)


class Tree:
    """Sequences of tokens that are packed into one, with their common beginnings shared.

    A token attends only to itself and its ancestors, so a decoder gives it the same state as in
    its own sequence.
    """

    def __init__(self) -> None:
        self._nodes: dict[tuple[int, int], int] = {}

    def __len__(self) -> int:
        return len(self._nodes)

    def add(self, tokens: Tokens, after: int = -1) -> int:
        """Appends the tokens to the node `after`, and returns the node of the last one."""
        for token in tokens:
            after = self._nodes.setdefault((after, token), len(self._nodes))
        return after

    def packed(
        self,
    ) -> tuple[Int[np.ndarray, " nodes"], Int[np.ndarray, " nodes"], Float[np.ndarray, "n n"]]:
        """The nodes' tokens, their positions and their attention bias, with padding."""
        size = bucket(len(self))
        ids, sees = np.zeros(size, np.int32), np.eye(size, dtype=bool)
        for (parent, token), node in self._nodes.items():
            ids[node] = token
            if parent >= 0:
                sees[node] |= sees[parent]
        return ids, sees.sum(1, dtype=np.int32) - 1, bias_of(sees)


def bias_of(visible: np.ndarray) -> Float[np.ndarray, "*shape"]:
    return np.where(visible, np.float32(0), np.float32(MASKED_SCORE))


def bucket(length: int) -> int:
    """The length to pad to. Each costs a compilation, so there are four for each doubling."""
    step = max(16, next_power_of_two(length) // 8)
    return -(-length // step) * step


class Answered(NamedTuple):
    """A model's reading of one question: two of its hidden states, and its view of each answer."""

    states: Float[np.ndarray, "2 width"]
    log_probabilities: Float[np.ndarray, " answers"]


class CrossModal(Tower):
    """A family of models that answer in two steps: `contexts` from pictures, and then `answer`."""

    section = "text_config"
    pictures: PictureTower
    picture_tower: ClassVar[type[PictureTower]]
    wordings: ClassVar[dict[str, str]]
    """How it is best asked a "question", a "yes or no" question, and about a "statement"."""
    temperature: ClassVar[float] = 1.0
    """What its log-probabilities are divided by, to be only as confident as other families'."""

    @classmethod
    @abc.abstractmethod
    def read_config(cls, settings: HubConfig, processor: HubConfig) -> CrossModalConfig: ...

    @classmethod
    def common_fields(cls, settings: HubConfig, processor: HubConfig, epsilon: float) -> HubConfig:
        """The fields of `CrossModalConfig`, from config.json and the image processor's settings."""
        own = cls.own_settings(settings)
        fields = transformer_fields(own)
        return {
            "model_type": cls.model_types[0],
            "picture": cls.picture_tower.read_config(settings, processor),
            "sizes": fields["sizes"],
            "num_layers": fields["num_layers"],
            "epsilon": epsilon,
            "vocab_size": own["vocab_size"],
        }

    @classmethod
    def check_tokenizer(cls, tokenizer: Tokenizer) -> None:
        """Refuses a tokenizer that lacks the special tokens that this family needs."""

    @staticmethod
    @abc.abstractmethod
    def subjects(pictures: tuple[str, ...], question: str) -> list[Subject]:
        """What the contexts that a row needs are computed from."""

    @abc.abstractmethod
    def contexts(
        self, tokenizer: Tokenizer, tokens: Context, questions: Sequence[str]
    ) -> Iterator[Context]:
        """The context of each of the subjects that have these pictures' tokens and questions."""

    @abc.abstractmethod
    def spellings(self, tokenizer: Tokenizer, answer: str) -> list[Tokens]:
        """The ways in which the model would give this answer and then stop."""

    @abc.abstractmethod
    def answer(
        self,
        tokenizer: Tokenizer,
        questions: Sequence[str],
        contexts: Sequence[Sequence[Context]],
        answers: Answers,
    ) -> Iterator[Answered]:
        """Reads questions about the same pictures, each with the contexts of its `subjects`."""

    @staticmethod
    @abc.abstractmethod
    def operations(config: CrossModalConfig) -> tuple[float, float]:
        """The language model's floating-point operations for each picture, and for each token."""
