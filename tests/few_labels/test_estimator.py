"""`FewLabelClassifier` among scikit-learn's tools."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import estimator_checks

import mixmatch_jax
from mixmatch_jax import FewLabelClassifier
from tests import photos

TRUTH = np.arange(36) % 3


@pytest.fixture(scope="module")
def frame(tmp_path_factory):
    """Its own label, split and id columns must not count."""
    folder = tmp_path_factory.mktemp("colors")
    table = pd.read_csv(photos.color_table(folder, 36))
    table = table.assign(
        image=[folder / name for name in table.image], label="x", split="test", id=1
    )
    return table.set_axis([7] * 36)


@pytest.fixture
def estimator(siglip, text_tower):
    return FewLabelClassifier(extractor=siglip, text_towers=[text_tower])


@pytest.mark.parametrize(
    "names", [[10, 9, -3], ["b", "true", "1.0"], [2.0, 1.0, 0.0], [True, False, True]]
)
def test_labels_come_back_as_they_were_given(frame, estimator, names):
    truth = np.array(names, object)[TRUTH]
    estimator.fit(frame, [*truth[:18], *[None] * 18])
    found = estimator.predict(frame).tolist()
    assert found == list(truth) and type(found[0]) is type(names[0])
    assert estimator.classes_.tolist() == sorted(set(names))
    assert_array_equal(estimator.classes_[estimator.predict_proba(frame).argmax(1)], found)
    assert estimator.score(frame, [names[1], *truth[1:4], *[np.nan] * 32]) == 0.75


def test_it_is_fit_and_pickles(frame, estimator, siglip, text_tower):
    labels = pd.Series(np.array(list("abc"))[TRUTH]).where(np.arange(36) < 20)
    table = frame[["sentence", "image"]].assign(label=labels.to_numpy())
    wanted = mixmatch_jax.fit(table, extractor=siglip, text_towers=[text_tower])
    found = pickle.loads(pickle.dumps(clone(estimator).fit(frame, labels)))
    assert_allclose(found.predict_proba(frame), wanted.predict_proba(frame), atol=1e-6)
    assert (found.accuracy, found.interval, found.gain) == (
        wanted.accuracy,
        wanted.interval,
        wanted.gain,
    )


def test_pipelines_cross_validation_and_search(frame, estimator):
    renamed = frame.rename(columns={"image": "photo"})
    pipeline = make_pipeline(
        FunctionTransformer(lambda f: f.rename(columns={"photo": "image"})), estimator
    )
    assert cross_val_score(pipeline, renamed, TRUTH, cv=2).tolist() == [1, 1]
    few = np.where(np.arange(36) % 4 > 0, TRUTH, None)
    search = GridSearchCV(estimator, {"image_column": ["", "image"]}, cv=KFold(2)).fit(frame, few)
    assert search.best_params_ == {"image_column": "image"} and search.best_score_ == 1


def test_several_labels(frame, estimator):
    tags = [[["warm"], [], ["cold", "dark"]][each] for each in TRUTH]
    assert estimator.fit(frame, tags).predict(frame) == tags and estimator.score(frame, tags) == 1


@pytest.mark.slow
@estimator_checks.parametrize_with_checks([FewLabelClassifier()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
def test_its_check_of_column_names():
    estimator_checks.check_dataframe_column_names_consistency("FewLabel", FewLabelClassifier())
