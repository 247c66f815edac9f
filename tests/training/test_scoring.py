import numpy as np
import pytest
from etils import epath

from mixmatch_jax.data.readers.corpus import Options
from mixmatch_jax.data.readers.nlvr import read_nlvr
from mixmatch_jax.data.readers.nlvr2 import read_nlvr2_splits
from mixmatch_jax.scores.metrics import predicts_single_class, score
from mixmatch_jax.task import TRUTH_VALUES, Task


def every_seventh_false(examples):
    predictions = np.array([example.label for example in examples])
    predictions[::7] = 0
    return predictions


def measures(examples, predictions):
    scores = score(examples, predictions, Task(TRUTH_VALUES, 2, True))
    return pytest.approx((scores["accuracy"], scores["consistency"]), abs=1e-15)


def test_the_official_nlvr2_values(shared):
    dev = read_nlvr2_splits(epath.Path(shared / "data/nlvr2"))["dev"]
    assert measures(dev, np.ones(len(dev), int)) == (0.5085935262102549, 0.03865213082259663)
    assert measures(dev, every_seventh_false(dev)) == (0.926955027212833, 0.7472745292368682)


def test_the_official_nlvr_values(shared):
    dev = read_nlvr(epath.Path(shared / "data/nlvr/dev"), Options(), None).splits["dev"]
    assert measures(dev, every_seventh_false(dev)) == (0.9211324570273003, 0.7303370786516854)


def test_a_single_class_is_reported(messages):
    assert not predicts_single_class({"predicted_share": [0.01, 0.99]}, ("False", "True"))
    assert predicts_single_class({"predicted_share": [0.0, 1.0]}, ("False", "True"))
    assert len(messages) == 1 and "single class, 'True'" in messages[0]
