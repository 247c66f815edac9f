"""Running a cross-modal model over rows, and the two sources that it gives."""

import collections
import dataclasses
import functools
import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from flax import nnx
from jaxtyping import Float
from scipy import special

from mixmatch_jax.data.encoders import pixels_for, with_precision
from mixmatch_jax.data.features.cache import Uncached, VectorCache, Vectors, cached, missing
from mixmatch_jax.data.features.questions import Asking, filled
from mixmatch_jax.data.features.rows import Rows
from mixmatch_jax.digests import digest_of_bytes
from mixmatch_jax.errors import require
from mixmatch_jax.models.blueprint import Weights, variables_by_name
from mixmatch_jax.models.config import ANSWERS, PAIR, BlockSpec, Question
from mixmatch_jax.models.cross_modal import CROSS_MODAL
from mixmatch_jax.models.cross_modal.base import (
    Answers,
    Context,
    CrossModal,
    Subject,
)
from mixmatch_jax.models.extractor import POOLED, Extractor
from mixmatch_jax.models.towers import PICTURE_TOWERS
from mixmatch_jax.runtime.precision import float_precision
from mixmatch_jax.weights.saved_model import SavedModel
from mixmatch_jax.weights.towers import load_cross_modal

DEFAULT_CROSS_MODAL = ("Salesforce/blip-vqa-base", "HuggingFaceTB/SmolVLM-500M-Instruct")
"""The models that "auto" tries, the cheaper one first."""
_TOKENS_OF_A_CHAT = 6


class CrossModalEncoder:
    """Asks a frozen cross-modal model about rows. It is safe to call from several threads.

    The cache holds each row's result, and the contexts from which other answers can be scored.

    Args:
        source: a Hub id or a folder, or the `Extractor` that a model recorded.
        precision: the number type to compute in, or "auto".
    """

    def __init__(self, source: str | Extractor, precision: str = "float32") -> None:
        saved = load_cross_modal(source)
        assert saved.tokenizer
        self.config, self.tokenizer = saved.config, saved.tokenizer
        self.width = self.config.sizes.width
        loaded = Extractor(saved.name, POOLED, *saved.checksums, saved.revision)
        recorded = source if isinstance(source, Extractor) else None
        self.extractor = with_precision(loaded, precision, self.width, recorded)
        self.picture_fingerprint = saved.weights.fingerprint("pictures", self._picture_fingerprint)
        family, precision = CROSS_MODAL[self.config.model_type], self.extractor.precision
        blueprint = family.blueprint(self.config, float_precision(precision))
        self._model: CrossModal = blueprint.bind(saved.weights.rounded(precision))
        self.temperature = self._model.temperature
        self._last: tuple[Rows, Question, np.ndarray] | None = None

    def specs(self, asking: Asking, grid: int = POOLED) -> list[BlockSpec]:
        """The blocks that it gives a table: its states and, if there are any, answers' scores."""
        name = self.extractor.short_name
        question = dataclasses.replace(asking.worded(self._model.wordings), grid=grid)
        blocks = [(PAIR, 2 * self.width), (ANSWERS, len(question.answers))]
        return [
            BlockSpec(f"{kind} ({name})", kind, width, self.extractor, kind == PAIR, question)
            for kind, width in blocks
            if width
        ]

    def read(
        self, rows: Rows, question: Question, cache: VectorCache | None = None
    ) -> Float[np.ndarray, "rows states_and_answers"]:
        """Each row's two states, and then the log-probability of each whole answer.

        A row that lacks its picture or its sentence gets zeros.
        """
        last = self._last  # Both of its sources ask, and there may be no cache.
        if last and last[0] is rows and last[1] == question:
            return last[2]
        keys, asked = _asked(rows, question)
        width = 2 * self.width + len(question.answers)
        compute = functools.partial(self._answered, rows, question, cache)
        reader = self._reader(rows, question)
        found = dict(cached(reader, asked, compute, width, cache, progress_label="rows"))
        result = np.zeros((len(rows), width), np.float32)
        for row, key in enumerate(keys):
            result[row] = found.get(key, 0)
        self._last = rows, question, result
        return result

    def word_states(
        self, rows: Rows, question: Question, above: int, cache: VectorCache | None
    ) -> list[Float[np.ndarray, "tokens images width"]]:
        """BLIP's states of each row's words, with each picture alone, below its top layers.

        A missing picture gets zeros.
        """
        depth = self.config.num_layers - above
        texts = [filled(question.prompt, sentence) for sentence in rows.sentences]
        by_row = [
            [Subject((name,), text) for name in names]
            for names, text in zip(rows.images, texts, strict=True)
        ]
        subjects = {_key((s, depth)): s for own in by_row for s in own if s.question and any(s[0])}
        compute = functools.partial(self._contexts, rows, question, depth=depth)
        reader = self._reader(rows, question)
        computed = cached(reader, subjects, compute, self.width, cache, progress_label="words")
        found = {subjects[key]: states for key, states in computed}
        blank = np.zeros((0, self.width), np.float32)

        def side_by_side(own: Sequence[Subject]) -> np.ndarray:
            zeros = np.zeros_like(next((found[each] for each in own if each in found), blank))
            return np.stack([found.get(each, zeros) for each in own], 1)

        return list(map(side_by_side, by_row))

    def weights(self, prefix: str) -> Weights:
        """Float32 copies of the weights whose names have this prefix, by the rest of the name."""
        return {
            name.removeprefix(prefix): np.array(each[...], np.float32)
            for name, (_, each) in variables_by_name(nnx.state(self._model)).items()
            if name.startswith(prefix)
        }

    def operations(self, rows: Rows, question: Question, cache: VectorCache | None) -> float:
        """About how many floating-point operations `read` would take."""
        asked = missing(self.extractor, _asked(rows, question)[1], cache).values()
        subjects = {_key(each): each for row in asked for each in self._model.subjects(*row)}
        unseen = {each.pictures for each in missing(self.extractor, subjects, cache).values()}
        of_picture, of_token = self._model.operations(self.config)
        besides = _TOKENS_OF_A_CHAT + len(self._answers(question).prefixes)
        tokens = sum(len(self.tokenizer.encode(each.question)) + besides for each in asked)
        return (
            self.config.picture.operations * sum(map(len, unseen))
            + of_picture * sum(map(len, {each.pictures for each in asked}))
            + of_token * tokens
        )

    def _picture_fingerprint(self, weights: Weights) -> int:
        """The one that its picture tower has on its own, or -1 if that cannot be used so."""
        if self.config.picture.model_type not in PICTURE_TOWERS:
            return -1
        own = {name: each for name, each in weights.items() if name.startswith("pictures/")}
        return SavedModel(self.config, own, None).fingerprint()

    def _answers(self, question: Question) -> Answers:
        return Answers([self._model.spellings(self.tokenizer, each) for each in question.answers])

    def _reader(self, rows: Rows, question: Question) -> Extractor:
        """The record that results are cached under. A store's grid and rounding change them."""
        rounding = rows.features.rounding if question.grid and rows.features else ""
        precision = self.extractor.precision + rounding
        return dataclasses.replace(self.extractor, grid=question.grid, precision=precision)

    def _answered(
        self, rows: Rows, question: Question, cache: VectorCache | None, asked: Uncached[Subject]
    ) -> Iterator[tuple[str, Vectors]]:
        answers = self._answers(question)
        contexts_of = functools.partial(
            cached,
            self._reader(rows, question),
            compute=functools.partial(self._contexts, rows, question),
            width=self.width,
            cache=cache,
            progress_label=None,
            trim=False,
        )
        for keys in _by_pictures(asked):
            needed = [self._model.subjects(*asked[key]) for key in keys]
            subjects = {_key(each): each for own in needed for each in own}
            found = dict(contexts_of(subjects))
            contexts = [[found[_key(each)] for each in own] for own in needed]
            questions = [asked[key].question for key in keys]
            results = self._model.answer(self.tokenizer, questions, contexts, answers)
            for key, (states, scores) in zip(keys, results, strict=True):
                yield key, np.append(states, scores).astype(np.float32)[None]

    def _contexts(
        self, rows: Rows, question: Question, subjects: Uncached[Subject], **depth: int
    ) -> Iterator[tuple[str, Context]]:
        for keys in _by_pictures(subjects):
            names, texts = subjects[keys[0]].pictures, [subjects[key].question for key in keys]
            tokens = np.concatenate([self._tokens(rows, name, question.grid) for name in names])
            contexts = self._model.contexts(self.tokenizer, tokens, texts, **depth)
            yield from zip(keys, contexts, strict=True)

    def _tokens(self, rows: Rows, name: str, grid: int) -> Float[np.ndarray, "tokens width"]:
        if grid:
            assert rows.features
            return rows.features.images.read(np.array([rows.features.rows[name]])).features[0]
        require(
            name in rows.pictures,
            f"{self.extractor.name} reads the pictures themselves, and the data has only their "
            "features; prepare it from picture files.",
        )
        picture: Any = rows.pictures[name]
        pixels = pixels_for(self.config.picture, picture, self.extractor.precision)
        return np.asarray(self._model.pictures(pixels[None]).tokens[0])


def _asked(rows: Rows, question: Question) -> tuple[list[str], dict[str, Subject]]:
    """Each row's key, and by those keys the pictures and the text of the rows that have both."""
    subjects = [
        Subject(tuple(filter(None, images)), filled(question.prompt, sentence))
        for images, sentence in zip(rows.images, rows.sentences, strict=True)
    ]
    keys = [_key((each, question.answers)) for each in subjects]
    return keys, {key: each for key, each in zip(keys, subjects, strict=True) if all(each)}


def _key(content: Any) -> str:
    return digest_of_bytes(json.dumps(content))[:32]


def _by_pictures(items: Uncached[Subject]) -> Iterator[list[str]]:
    """The keys that are still to do, with those of the same pictures together."""
    groups = collections.defaultdict(list)
    for key, subject in items.items():
        groups[subject.pictures].append(key)
    for keys in groups.values():
        yield from items.batches(keys, len(keys))


@dataclasses.dataclass
class CrossModalSource:
    """A cross-modal model's hidden states for the pair, or its scores for the answers."""

    spec: BlockSpec
    encoder: CrossModalEncoder

    def vectors(self, rows: Rows, cache: VectorCache | None) -> Float[np.ndarray, "rows width"]:
        assert self.spec.question
        found = self.encoder.read(rows, self.spec.question, cache)
        states, scores = np.split(found, [2 * self.encoder.width], 1)
        if self.spec.kind == ANSWERS:
            return special.log_softmax(scores, 1) / self._scale * states.any(1, keepdims=True)
        both = states.reshape(len(rows), 2, self.encoder.width)
        return (both / (np.linalg.norm(both, axis=2, keepdims=True) + 1e-12)).reshape(states.shape)

    def operations(self, rows: Rows, cache: VectorCache | None) -> float:
        """The answers are scored in the same pass as the states, and are counted with those."""
        assert self.spec.question
        is_pair = self.spec.kind == PAIR
        return self.encoder.operations(rows, self.spec.question, cache) if is_pair else 0

    def class_vectors(
        self, classes: Sequence[str], cache: VectorCache | None
    ) -> Float[np.ndarray, "classes width"] | None:
        """Each picks out its answer's log-probability. A class without an answer gets the mean."""
        assert self.spec.question
        picks = np.array(classes, object)[:, None] == np.array(self.spec.question.classes, object)
        if self.spec.kind != ANSWERS or not picks.any():
            return None
        picks |= ~picks.any(1, keepdims=True)
        scale = self._scale / self.encoder.temperature
        return (scale * picks / picks.sum(1, keepdims=True)).astype(np.float32)

    @property
    def _scale(self) -> float:
        """A log-probability varies by about 2, so this gives the scores a length of about 1."""
        return 2 * math.sqrt(self.spec.width)
