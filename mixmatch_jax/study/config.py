"""The settings of a study."""

import copy
import dataclasses
import functools
import re
from dataclasses import dataclass, field
from typing import Any

from mixmatch_jax.config import TrainConfig, flat_settings
from mixmatch_jax.errors import require
from mixmatch_jax.methods import BatchSelfTraining

Settings = dict[str, Any]
"""Values by the dotted names that flags use, such as {"methods.mixmatch.alpha": 0.5}."""


@dataclass(slots=True)
class Arm:
    """One way to train.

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
        test_split: is scored once per chosen run, after all choices are made.
    """

    arms: tuple[Arm, ...] = ()
    fractions: tuple[float, ...] = (0.1,)
    num_seeds: int = 3
    ceiling: Arm = field(default_factory=lambda: Arm("all labels", {"method": "supervised"}))
    test_split: str = "test"

    def validate(self) -> None:
        TrainConfig.validate(self)
        require(self.num_seeds >= 2, "A study needs num_seeds of 2 or more to measure its noise.")
        require(self.arms, "The study has no arms; give --config a file that lists them.")
        require(
            self.data.labeled_fraction is None and self.data.labeled_count is None,
            "A study takes its labelled shares from `fractions`; leave those under `data` unset.",
        )
        shares = [share for arm in self.arms for share in arm.fractions or self.fractions]
        require(
            all(isinstance(share, int | float) for share in shares),
            f"The labelled shares are {shares}; use numbers such as 0.1.",
        )
        folders = [folder_name(arm) for arm in (*self.arms, self.ceiling)]
        require(len(set(folders)) == len(folders), "Two arms have the same name; rename one.")
        require(
            len({len(arm.candidates) for arm in self.arms}) == 1,
            "Arms must have the same tuning budget; give each the same number of candidates.",
        )
        for arm in self.arms:
            for candidate in arm.candidates:
                names = arm.settings | candidate
                shared = [
                    name for name in names if re.match(r"(seed|steps|epochs|data\..*)$", name)
                ]
                require(not shared, f"{arm.name!r} sets {shared}, which all arms must share.")
        for arm, fraction in self.cells():
            for candidate in arm.candidates:
                self.run_config(arm, candidate, fraction, self.seed).validate()
        for fraction in {fraction for arm, fraction in self.cells() if arm is not self.ceiling}:
            require(
                any(
                    share == fraction and not self.uses_unlabeled(arm)
                    for arm, share in self.cells()
                ),
                f"No arm at {fraction} is a baseline; add one that uses no unlabelled data.",
            )

    def cells(self) -> list[tuple[Arm, float]]:
        grid = [
            (arm, float(share)) for arm in self.arms for share in arm.fractions or self.fractions
        ]
        return [*sorted(grid, key=lambda cell: cell[1]), (self.ceiling, 1.0)]

    def run_config(self, arm: Arm, candidate: Settings, fraction: float, seed: int) -> TrainConfig:
        shared = {each.name: getattr(self, each.name) for each in dataclasses.fields(TrainConfig)}
        config = TrainConfig(**copy.deepcopy(shared))
        config.seed, config.data.labeled_fraction = seed, fraction
        known = flat_settings(dataclasses.asdict(config))
        for name, value in (arm.settings | candidate).items():
            require(name in known, f"The arm {arm.name!r} sets {name}, which is no setting.")
            *parents, leaf = name.split(".")
            setattr(functools.reduce(getattr, parents, config), leaf, value)
        return config

    def uses_unlabeled(self, arm: Arm) -> bool:
        """An arm with a start of its own may have been pre-trained on the unlabelled examples."""
        runs = [self.run_config(arm, candidate, 1.0, self.seed) for candidate in arm.candidates]
        return any(
            run.methods[run.method].uses_unlabeled
            or isinstance(run.methods[run.method], BatchSelfTraining)
            or (run.init_from, run.from_bert) != (self.init_from, self.from_bert)
            for run in runs
        )


def folder_name(arm: Arm) -> str:
    return re.sub(r"\W+", "_", arm.name.lower()).strip("_")
