"""The settings of a study."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from mixmatch_jax.config import TrainConfig
from mixmatch_jax.errors import UserError, require
from mixmatch_jax.methods import BatchSelfTraining
from mixmatch_jax.settings import Reasons, Settings, flat_settings
from mixmatch_jax.training.overrides import overridden

_SHARED_BY_ARMS = re.compile(r"seed|steps|epochs|data\..*")
_SHARED_WITH_CEILING = re.compile(r"seed|data\.(?!max_tokens).*")


@dataclass(slots=True)
class Arm:
    """One way to train, which a study compares with others.

    Attributes:
        name: its row in the table, and its folder.
        settings: what differs from the study's own settings.
        candidates: further settings to choose among, on dev, with the first seed.
        fractions: the labelled shares to run it at. Unset, the study's.
    """

    name: str
    settings: Settings = field(default_factory=dict)
    candidates: tuple[Settings, ...] = ({},)
    fractions: tuple[float, ...] | None = None


@dataclass(slots=True)
class StudyConfig(TrainConfig):
    """The settings that all runs share, and the grid of arms × labelled shares × seeds.

    Attributes:
        num_seeds: runs take `seed`, `seed + 1`, and so on. Each seed has its own label split.
        ceiling: is trained with all labels, to measure the gap that unlabelled data could close.
            It is None where the arms have all the labels that there are.
        test_split: is scored once per chosen run, after all choices are made. Data without a
            split named "test" gives a fifth of its train groups for one.
    """

    arms: tuple[Arm, ...] = ()
    fractions: tuple[float, ...] = (0.1,)
    num_seeds: int = 3
    ceiling: Arm | None = field(default_factory=lambda: Arm("all labels", {"method": "supervised"}))
    test_split: str = "test"

    def validate(self) -> None:
        require(self.arms, "The study has no arms; give --config a file that lists them.")
        require(
            len({len(arm.candidates) for arm in self.arms}) == 1
            and all(arm.candidates for arm in self.all_arms),
            "Arms must have the same tuning budget; give each the same number of candidates.",
        )
        TrainConfig.validate(self)
        require(self.num_seeds >= 2, "A study needs num_seeds of 2 or more to measure its noise.")
        require(self.test_split not in ("train", "dev"), "test_split must be a held-out split.")
        require(
            not (self.ceiling and self.ceiling.fractions),
            "The ceiling has all labels; leave its fractions unset.",
        )
        require(
            self.data.labeled_fraction is None and self.data.labeled_count is None,
            "A study takes its labelled shares from `fractions`; leave those under `data` unset.",
        )
        shares = [share for arm in self.arms for share in arm.fractions or self.fractions]
        require(
            shares and all(isinstance(share, int | float) for share in shares),
            f"The labelled shares are {shares}; use numbers such as 0.1.",
        )
        folders = [folder_name(arm) for arm in self.all_arms]
        require(len(set(folders)) == len(folders), "Two arms have the same name; rename one.")
        cells = {(arm.name, f"{share:g}") for arm, share in self.cells()}
        require(len(cells) == len(self.cells()), "A labelled share is listed twice; remove one.")
        for arm, candidate in self.choices():
            fixed = _SHARED_WITH_CEILING if arm is self.ceiling else _SHARED_BY_ARMS
            shared = [name for name in arm.settings | candidate if fixed.fullmatch(name)]
            require(not shared, f"{arm.name!r} sets {shared}, which all arms must share.")
        for arm, fraction in self.cells():
            for candidate in arm.candidates:
                with _naming(arm):
                    self.run_config(arm, candidate, fraction, self.seed).validate()
        for fraction in {fraction for arm, fraction in self.cells() if arm is not self.ceiling}:
            require(
                any(
                    share == fraction and not self.uses_unlabeled(arm)
                    for arm, share in self.cells()
                ),
                f"No arm at {fraction} is a baseline; add one that uses no unlabelled data.",
            )

    def unused(self) -> Reasons:
        """What no run uses, and flags that every arm sets again."""
        each = []
        for arm, candidate in self.choices():
            own = arm.settings | candidate
            with _naming(arm):
                unused = self.run_config(arm, candidate, 1.0, self.seed).unused()
            each.append(dict.fromkeys(own.keys() & self.overridden, "every arm sets it") | unused)
        known = flat_settings(self)
        return {
            name: "no arm's method uses it" if name.startswith(self.presets) else reason
            for name, reason in each[0].items()
            if name in known and all(name in other for other in each)
        }

    @property
    def all_arms(self) -> tuple[Arm, ...]:
        return (*self.arms, self.ceiling) if self.ceiling else self.arms

    def choices(self) -> list[tuple[Arm, Settings]]:
        return [(arm, each) for arm in self.all_arms for each in arm.candidates]

    def cells(self) -> list[tuple[Arm, float]]:
        """A cell is an arm at one labelled share."""
        grid = [
            (arm, float(share)) for arm in self.arms for share in arm.fractions or self.fractions
        ]
        return sorted(grid, key=lambda cell: cell[1]) + (
            [(self.ceiling, 1.0)] if self.ceiling else []
        )

    def run_config(self, arm: Arm, candidate: Settings, fraction: float, seed: int) -> TrainConfig:
        shared = {each.name: getattr(self, each.name) for each in dataclasses.fields(TrainConfig)}
        config = overridden(TrainConfig(**shared), arm.settings | candidate, shared=True)
        config.seed, config.data.labeled_fraction = seed, fraction
        return config

    def uses_unlabeled(self, arm: Arm) -> bool:
        """An arm with a start of its own may have been pre-trained on the unlabelled examples."""
        runs = [self.run_config(arm, candidate, 1.0, self.seed) for candidate in arm.candidates]
        return any(
            run.chosen_method.uses_unlabeled
            or isinstance(run.chosen_method, BatchSelfTraining)
            or (run.init_from, run.from_bert) != (self.init_from, self.from_bert)
            for run in runs
        )


@contextlib.contextmanager
def _naming(arm: Arm) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"In the arm {arm.name!r}: {error}") from None


def folder_name(arm: Arm) -> str:
    return re.sub(r"\W+", "_", arm.name.lower()).strip("_")
