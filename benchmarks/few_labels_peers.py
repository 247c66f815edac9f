"""scikit-learn's classifiers on `fit`'s vectors, and cross-modal models as they come."""

import functools
import itertools
import warnings
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.semi_supervised import LabelSpreading, SelfTrainingClassifier

from mixmatch_jax.heads.blocks import Block, FeatureSpace
from mixmatch_jax.models.config import ANSWERS

SENTENCES_ALONE = "logistic regression on the sentences alone"
AS_THEY_COME = {"BLIP, with no label": "blip", "SmolVLM, with no label": "smolvlm"}
PEERS = ("logistic regression", "self-training", "label spreading", SENTENCES_ALONE, *AS_THEY_COME)
_MAX_NEIGHBOURS = 80
# C, class_weight and threshold.
_SELF_TRAINING = (
    (100, None, 0.9),
    (100, "balanced", 0.7),
    (10, "balanced", 0.8),
    (10, "balanced", 0.5),
    (10, "balanced", 0.2),
)

Predictions = Iterator[tuple[str, np.ndarray]]


class Peers:
    """Each method yields a setting, and the labels that it predicts for the scored rows."""

    def __init__(self, train: Sequence[Block], scored: Sequence[Block]) -> None:
        self._blocks = list(zip(train, scored, strict=True))
        rows = np.arange(len(train[0].vectors))
        space = FeatureSpace.centred_on(train, rows)
        scale = np.sqrt(space.per_column(space.block_weights))
        self.train = space[rows] * scale
        self.scored = FeatureSpace(scored, space.center)[np.arange(len(scored[0].vectors))] * scale

    def predictions(self, peer: str, labels: np.ndarray) -> dict[str, np.ndarray]:
        """It is empty if the peer does not apply to the task."""
        if peer in AS_THEY_COME:
            return dict(self._answers(AS_THEY_COME[peer]))
        if peer == SENTENCES_ALONE:
            text = [pair for pair in self._blocks if pair[0].kind == "text"]
            return Peers(*zip(*text, strict=True)).predictions(PEERS[0], labels) if text else {}
        method = (self._logistic, self._self_training, self._spreading)[PEERS.index(peer)]
        with warnings.catch_warnings(action="ignore"):  # of rare classes, and of slow convergence
            return dict(method(labels))

    def _answers(self, family: str) -> Predictions:
        """The likeliest whole answer, also after taking away each answer's mean over the table."""
        for train, scored in self._blocks:
            if train.kind == ANSWERS and family in train.name.lower() and train.names is not None:
                for share in (0, 0.5, 1):
                    scores = (scored.vectors - share * train.vectors.mean(0)) @ train.names.T
                    yield f"less {share} of the mean", scores.argmax(1)

    def _logistic(self, labels: np.ndarray) -> Predictions:
        # The solution lies in the span of the labelled rows, where it is found much sooner.
        known = self.train[labels >= 0]
        basis = np.linalg.qr(known.T)[0]
        known, scored = known @ basis, self.scored @ basis
        for penalty, weights in itertools.product((0.1, 1, 10, 100, 1000), (None, "balanced")):
            model = LogisticRegression(C=penalty, class_weight=weights, max_iter=300)
            model.fit(known, labels[labels >= 0])
            yield f"C={penalty}, class_weight={weights}", model.predict(scored)

    def _self_training(self, labels: np.ndarray) -> Predictions:
        train, scored = self._components
        for penalty, weights, threshold in _SELF_TRAINING:
            head = LogisticRegression(C=penalty, class_weight=weights, warm_start=True)
            model = SelfTrainingClassifier(head, threshold=threshold, max_iter=5)
            setting = f"C={penalty}, class_weight={weights}, threshold={threshold}"
            yield setting, model.fit(train, labels).predict(scored)

    def _spreading(self, labels: np.ndarray) -> Predictions:
        # Rows stand for themselves by number, so that their neighbours are found only once.
        numbers = np.arange(len(self._neighbours))[:, None]
        train, scored = numbers[: len(labels)], numbers[len(labels) :]
        for count, alpha in itertools.product((10, 30, _MAX_NEIGHBOURS), (0.1, 0.5, 0.9)):
            model = LabelSpreading(functools.partial(self._graph, count), alpha=alpha)
            yield f"n_neighbors={count}, alpha={alpha}", model.fit(train, labels).predict(scored)

    def _graph(self, count: int, train: np.ndarray, rows: np.ndarray) -> sparse.csr_matrix:
        ends = self._neighbours[rows[:, 0], :count].ravel()
        starts = np.repeat(np.arange(len(rows)), count)
        graph = sparse.csr_matrix((np.ones(len(ends)), (ends, starts)), (len(train), len(rows)))
        return graph + graph.T if rows[0] == train[0] else graph

    @functools.cached_property
    def _components(self) -> tuple[np.ndarray, np.ndarray]:
        components = PCA(min(256, *self.train.shape), random_state=0).fit(self.train)
        return components.transform(self.train), components.transform(self.scored)

    @functools.cached_property
    def _neighbours(self) -> np.ndarray:
        """The nearest train rows of each train row, and then of each scored row."""
        products = np.vstack([self.train, self.scored]) @ self.train.T
        return np.argsort(-products)[:, :_MAX_NEIGHBOURS]
