"""`fit` as a scikit-learn estimator."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from etils import epath
from jaxtyping import Float
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from mixmatch_jax.data.readers.corpus import Options
from mixmatch_jax.data.tables.cells import Record, as_cell
from mixmatch_jax.data.tables.label_cells import LabelCellReader
from mixmatch_jax.data.tables.labels import class_name
from mixmatch_jax.data.tables.opening import open_table
from mixmatch_jax.errors import BadRows, UserError, require
from mixmatch_jax.few_labels.commands import fit
from mixmatch_jax.few_labels.trial import AUTO, Models
from mixmatch_jax.task import MULTIPLE, SEPARATOR, map_classes, scores_of

# Columns of its own, so that none of the user's is taken for the id, the label or the split.
_ID, _LABEL, _GROUP = "mixmatch_jax row", "mixmatch_jax label", "mixmatch_jax group"
_OF_LABELS = ("missing_labels", "literal_labels", "soft_labels")

Names = str | Sequence[str] | None


class _BadArgument(UserError, ValueError):
    """scikit-learn's users expect the second."""


class FewLabelClassifier(ClassifierMixin, BaseEstimator):
    """Learns from a DataFrame and from labels, of which None or NaN marks an unlabelled row.

    It takes the settings of `mixmatch_jax.fit`. In place of a DataFrame, a list of texts is a
    column of sentences, and all the columns of a matrix of numbers are features.

    Attributes:
        classes_: the labels as they were given, sorted, with any that `classes` lists.
        model_: the `Classifier`, which can be saved and served.
    """

    def __init__(
        self,
        *,
        classes: epath.PathLike | Sequence[Any] | Mapping[Any, str] | None = None,
        sentence_column: Names = None,
        image_column: Names = None,
        feature_columns: Names = None,
        group_column: str | None = None,
        images: epath.PathLike | None = None,
        frames: int | None = None,
        missing_labels: Sequence[Any] = (),
        literal_labels: bool = False,
        label_separator: str | None = None,
        soft_labels: bool = False,
        extractor: epath.PathLike | None = None,
        text_towers: Sequence[epath.PathLike] | None = None,
        cross_modal: Models = AUTO,
        prompt: str | None = None,
        teacher: Models = None,
        use_unlabeled: bool = True,
        precision: str = "auto",
        cache: epath.PathLike | None = None,
        seed: int = 0,
    ) -> None:
        self.__dict__.update({name: value for name, value in locals().items() if name != "self"})

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Rows of one of the `groups` are held out together when the accuracy is estimated."""
        if y is None:
            raise ValueError("This requires y to be passed, but the target y is None.")
        frame, settings = self._frame(X, reset=True), self.get_params()
        check_consistent_length(frame, y, groups)
        cells, given = _labels(y)
        if any(isinstance(cell, list) for cell in cells):
            settings["label_separator"] = settings["label_separator"] or SEPARATOR
        if groups is not None:
            frame, settings["group_column"] = frame.assign(**{_GROUP: list(groups)}), _GROUP
        named = (settings[each] for each in ("sentence_column", "image_column", "feature_columns"))
        if _are_numbers(
            inputs := frame.drop(
                columns=[_ID, "id", "group", settings["group_column"]], errors="ignore"
            )
        ) and not any(named):
            settings |= {"feature_columns": list(inputs), "sentence_column": "", "image_column": ""}
        table = frame.assign(**{_LABEL: pd.Series(cells, frame.index, object)})
        try:
            self.model_ = fit(
                table, id_column=_ID, label_column=_LABEL, split_column="", **settings
            )
        except BadRows:
            raise
        except UserError as error:
            raise _BadArgument(str(error)) from error
        listed = settings["classes"]
        given = [
            *(() if listed is None or isinstance(listed, str | os.PathLike) else listed),
            *given,
        ]
        of_name = {class_name(str(as_cell(each))): each for each in given}
        labels = [of_name.get(name, name) for name in self.model_.classes]
        kinds = set(map(type, labels))
        found = np.array(labels, object if str in kinds else None)
        self._columns = np.argsort(found.astype(str) if str in kinds else found)
        self.classes_ = found[self._columns]
        return self

    def predict_proba(self, X: Any) -> Float[np.ndarray, "rows classes"]:
        """Each row's probability for each of `classes_`."""
        check_is_fitted(self)
        settings, model = self.get_params(), self.model_
        options = Options.named(id_column=_ID, images=settings["images"], cache=settings["cache"])
        table = open_table(self._frame(X, reset=False), options, model, labels=False)
        parts = [each.probabilities for each in model.table_outputs(table, options)]
        return np.concatenate(parts)[:, self._columns].astype(float)

    def predict(self, X: Any) -> Any:
        """Each row's label or, if rows may have several, a list of them."""
        probabilities = self.predict_proba(X)
        if self.model_.task.kind != MULTIPLE:
            return self.classes_[probabilities.argmax(1)]
        return [
            self.classes_[list(scores_of(e))].tolist()
            for e in self.model_.task.decide(probabilities)
        ]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy on the rows that have a label, as `evaluate` counts it."""
        model, settings = self.model_, self.get_params()
        options = Options.named(**{name: settings[name] for name in _OF_LABELS})
        options = dataclasses.replace(options, label_separator=model.task.separator)
        reader = LabelCellReader(options, model.classes)
        labels = [reader.read(Record("", {"y": as_cell(cell)}), "y") for cell in _labels(y)[0]]
        known = [label is not None for label in labels]
        require(any(known), "No row has a label to score.")
        probabilities = self.predict_proba(X)[:, np.argsort(self._columns)]
        guesses: Any = [
            map_classes(each, model.classes) for each in model.task.decide(probabilities)
        ]
        weights = np.multiply(known, 1 if sample_weight is None else sample_weight)
        return float(np.average(model.task.credit(labels, guesses), weights=weights))  # type: ignore[arg-type]

    @property
    def accuracy(self) -> float | None:
        return self.model_.accuracy

    @property
    def interval(self) -> tuple[float, ...] | None:
        return self.model_.interval

    @property
    def gain(self) -> float | None:
        return self.model_.gain

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags

    def _frame(self, X: Any, reset: bool) -> pd.DataFrame:
        """The rows with an id each, so that an empty one is reported and not skipped."""
        if (
            isinstance(X, pd.Series | list | tuple | np.ndarray)
            and len(X)
            and all(isinstance(e, str) for e in X)
        ):
            X = pd.DataFrame({"sentence": list(X)})
        if not isinstance(X, pd.DataFrame) or _are_numbers(X):
            values = validate_data(self, X, reset=reset, ensure_all_finite="allow-nan")
            X = X if isinstance(X, pd.DataFrame) else pd.DataFrame(values)
        elif reset:  # other columns than the model's may come and go
            validate_data(self, X, skip_check_array=True)
        return X.rename(columns=str).assign(**{_ID: np.arange(len(X))})


def _are_numbers(frame: pd.DataFrame) -> bool:
    return all(map(pd.api.types.is_numeric_dtype, frame.dtypes))


def _labels(y: Any) -> tuple[list[Any], list[Any]]:
    """Each row's cell, and all the values that name a class."""
    y = y.to_numpy(object) if isinstance(y, pd.Series) else y
    if isinstance(y, list | tuple) or getattr(y, "dtype", None) == "O":
        cells = [list(each) if isinstance(each, list | tuple | set) else each for each in y]
    else:
        cells = column_or_1d(y, warn=True).tolist()
    cells = [cell if isinstance(cell, list) or not pd.isna(cell) else None for cell in cells]
    given = [
        e
        for cell in cells
        if cell is not None
        for e in (cell if isinstance(cell, list) else [cell])
    ]
    if given and not any(isinstance(each, str) for each in given):
        check_classification_targets(given)
    return cells, given
