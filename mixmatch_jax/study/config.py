"""The settings of a study, which compares several ways to train at several label fractions."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import UnionType

from mixmatch_jax.config import TrainConfig
from mixmatch_jax.config.overrides import overridden
from mixmatch_jax.errors import UserError, require
from mixmatch_jax.methods import BatchSelfTraining
from mixmatch_jax.settings import Reasons, Settings, flat_settings

# The settings that an arm, or the ceiling, may not change, as the comparison would be unfair.
_SHARED_BY_ARMS = re.compile(r"seed|steps|epochs|data\..*")
_SHARED_WITH_CEILING = re.compile(r"seed|data\.(?!max_tokens).*")


@dataclass(slots=True)
class Arm:
    """One way to train, which a study compares with others.

    Attributes:
        name: names its row in the table, and its folder.
        settings: what differs from the study's own settings, by the names that flags use.
        candidates: alternative sets of further settings, such as learning rates. The one that is
            best on dev with the first seed is used for all seeds.
        fractions: the fractions of the train labels to run it with. Unset, the study's.
    """

    name: str
    settings: Settings = field(default_factory=dict)
    candidates: tuple[Settings, ...] = ({},)
    fractions: tuple[float, ...] | None = None


@dataclass(slots=True)
class StudyConfig(TrainConfig):
    """The settings that all runs share, and the grid of arms × fractions × seeds.

    Attributes:
        arms: the ways to train that are compared.
        fractions: the fractions of the train labels to keep. The other labels are withheld.
        num_seeds: runs take `seed`, `seed + 1`, and so on. Each seed draws its own labels.
        ceiling: an arm that is trained with all labels, to measure the gap that unlabelled data
            could close. Set it to None if the arms already have all the labels.
        test_split: the split that each chosen run is scored on, after all choices are made. If it
            is "test" and the data has no such split, it is the data's labelled `test1` or the like.
            Without one, a fifth of the train groups become the test split.
    """

    arms: tuple[Arm, ...] = ()
    fractions: tuple[float, ...] = (0.1,)
    num_seeds: int = 3
    ceiling: Arm | None = field(default_factory=lambda: Arm("all labels", {"method": "supervised"}))
    test_split: str = "test"

    def validate(self) -> None:
        self._check_containers()
        require(
            len({len(arm.candidates) for arm in self.arms}) == 1
            and all(arm.candidates for arm in self.all_arms),
            "Arms must have the same tuning budget; give each the same number of candidates.",
        )
        TrainConfig.validate(self)
        require(self.num_seeds >= 2, "A study needs num_seeds of 2 or more to measure its noise.")
        require(
            self.test_split not in ("train", "dev"),
            f"test_split is {self.test_split!r}, which the runs learn from; name a held-out split.",
        )
        require(
            not (self.ceiling and self.ceiling.fractions),
            "The ceiling has all labels; leave its fractions unset.",
        )
        require(
            not (self.data.labeled_fraction or self.data.labeled_count or self.data.labeled_ids),
            "A study takes its fractions of the labels from `fractions`; leave "
            "data.labeled_fraction, data.labeled_count and data.labeled_ids unset.",
        )
        folders = [folder_name(arm) for arm in self.all_arms]
        require(len(set(folders)) == len(folders), "Two arms have the same name; rename one.")
        distinct = {(arm.name, f"{fraction:g}") for arm, fraction in self.cells()}
        require(len(distinct) == len(self.cells()), "A fraction is listed twice; remove one.")
        self._check_arms()

    def _check_containers(self) -> None:
        """Catches, among other slips, a tuple of one item that lacks its comma."""
        require(self.arms, "The study has no arms; give --config a file that lists them.")
        require(_holds(self.arms, Arm), "arms must be a tuple of `Arm`, as in (Arm('name'),).")
        require(isinstance(self.ceiling, Arm | None), "ceiling must be an `Arm`, or None.")
        for arm in self.all_arms:
            require(
                isinstance(arm.settings, dict) and _holds(arm.candidates, dict),
                f"In the arm {arm.name!r}: give settings as a dict, and candidates as a tuple of "
                "dicts.",
            )
        for fractions in (arm.fractions or self.fractions for arm in self.arms):
            require(
                fractions and _holds(fractions, int | float),
                f"fractions is {fractions!r}; use a tuple of numbers, such as (0.1, 0.5).",
            )

    def _check_arms(self) -> None:
        """Each run must be valid, and comparable with a baseline at its own fraction."""
        for arm, candidate in self._candidates():
            fixed = _SHARED_WITH_CEILING if arm is self.ceiling else _SHARED_BY_ARMS
            shared = [name for name in arm.settings | candidate if fixed.fullmatch(name)]
            require(
                not shared,
                f"The arm {arm.name!r} sets {', '.join(shared)}, which all arms must share; "
                "set that on the study.",
            )
        for arm, fraction in self.cells():
            for candidate in arm.candidates:
                with _errors_naming(arm):
                    self.run_config(arm, candidate, fraction, self.seed).validate()
        with_baseline = {fraction for arm, fraction in self.cells() if not self.uses_unlabeled(arm)}
        for arm, fraction in self.cells():
            require(
                arm is self.ceiling or fraction in with_baseline,
                f"No arm at {fraction} is a baseline; add one that uses no unlabelled data.",
            )

    def unused(self) -> Reasons:
        """The settings that no run uses, and the flags that every arm overrides."""
        by_run = []
        for arm, candidate in self._candidates():
            with _errors_naming(arm):
                unused = self.run_config(arm, candidate, 1.0, self.seed).unused()
            set_again = (arm.settings | candidate).keys() & self.overridden
            by_run.append(dict.fromkeys(set_again, "every arm sets it") | unused)
        known = flat_settings(self)
        return {
            name: "no arm's method uses it" if name.startswith(self.may_be_unused) else reason
            for name, reason in by_run[0].items()
            if name in known and all(name in other for other in by_run)
        }

    @property
    def all_arms(self) -> tuple[Arm, ...]:
        return (*self.arms, self.ceiling) if self.ceiling else self.arms

    def _candidates(self) -> list[tuple[Arm, Settings]]:
        return [(arm, each) for arm in self.all_arms for each in arm.candidates]

    def cells(self) -> list[tuple[Arm, float]]:
        """Each arm with each of its fractions, smallest fraction first, and then the ceiling."""
        cells = [
            (arm, float(each)) for arm in self.arms for each in arm.fractions or self.fractions
        ]
        cells.sort(key=lambda cell: cell[1])
        return [*cells, (self.ceiling, 1.0)] if self.ceiling else cells

    def run_config(self, arm: Arm, candidate: Settings, fraction: float, seed: int) -> TrainConfig:
        shared = {each.name: getattr(self, each.name) for each in dataclasses.fields(TrainConfig)}
        config = overridden(TrainConfig(**shared), arm.settings | candidate, shared=True)
        config.seed, config.data.labeled_fraction = seed, fraction
        return config

    def uses_unlabeled(self, arm: Arm) -> bool:
        """Whether the arm may have learned from unlabelled examples, and so is no baseline.

        That includes an arm with its own starting model, which may have been pre-trained on them.
        """
        runs = [self.run_config(arm, candidate, 1.0, self.seed) for candidate in arm.candidates]
        return any(
            run.chosen_method.uses_unlabeled
            or isinstance(run.chosen_method, BatchSelfTraining)
            or (run.init_from, run.from_bert) != (self.init_from, self.from_bert)
            for run in runs
        )


def _holds(items: object, kind: type | UnionType) -> bool:
    return isinstance(items, tuple | list) and all(isinstance(item, kind) for item in items)


@contextlib.contextmanager
def _errors_naming(arm: Arm) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"In the arm {arm.name!r}: {error}") from None


def folder_name(arm: Arm) -> str:
    return re.sub(r"\W+", "_", arm.name.lower()).strip("_")
