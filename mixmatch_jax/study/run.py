"""Running a study: check its inputs, train every cell, and then score the chosen runs on test."""

import dataclasses
import logging
from typing import Any

from etils import epath

from mixmatch_jax import migrations
from mixmatch_jax.data.dataset import Dataset, Example
from mixmatch_jax.data.tables.holdout import hash_to_fraction
from mixmatch_jax.datasets import load_dataset
from mixmatch_jax.errors import require, some_of
from mixmatch_jax.runtime import folders, hosts
from mixmatch_jax.study import checks, report
from mixmatch_jax.study.config import StudyConfig
from mixmatch_jax.study.grid import MANIFEST, Grid
from mixmatch_jax.study.scoring import score_cell, score_starting_model, score_teacher
from mixmatch_jax.study.summary import comparisons, summarize
from mixmatch_jax.training.metrics_log import OnMetrics
from mixmatch_jax.training.records.settings import rules_of

_TEST_FRACTION = 0.2

logger = logging.getLogger(__name__)


def study(
    config: StudyConfig, workdir: epath.PathLike, *, on_metrics: OnMetrics | None = None
) -> dict[str, Any] | None:
    """Runs or resumes the study, and writes `results.json` with its tables and its plot.

    Several processes may be started on one folder. Each skips the cells that another is training.
    The last to finish writes the results and returns them, and the others return None.
    `on_metrics` is given to each run, as in `train`.
    """
    folder = folders.as_path(workdir)
    rules = rules_of(folder / MANIFEST, "study")
    config = dataclasses.replace(config, begun=rules.is_lenient)
    config.validate()
    stored = load_dataset(config.data.path)
    if config.test_split == "test" and not rules.is_lenient:
        config.test_split = _default_test_split(stored)
    needs_test = config.test_split == "test" and "test" not in stored.splits
    grid = Grid(config, folder, with_test(stored) if needs_test else stored, on_metrics)
    inputs = checks.checked_inputs(grid)
    checks.require_runnable(grid, stored)
    if hosts.on_any_host(not rules.manifest):
        folder.mkdir(parents=True, exist_ok=True)
        inputs.record()
    busy = [cell for cell in config.cells() if not grid.train_unless_busy(*cell)]
    # The other process may have finished those cells, or died, in the meantime.
    trained = [grid.train_unless_busy(*cell) for cell in busy]
    if not all(trained):
        logger.info("Another process is still training the rest, and will write the results.")
        return None

    inputs.record()  # a resumed study gains a missing file only now, when its runs checked the data
    compared = [cell for cell in config.cells() if cell[0] is not config.ceiling]
    scored = (score(grid, *cell) for cell in compared for score in (score_cell, score_teacher))
    cells = [cell for cell in scored if cell]
    ceiling = score_cell(grid, config.ceiling, 1.0) if config.ceiling else None
    if start := score_starting_model(grid):
        cells.insert(0, start)
    checks.require_same_start(grid, inputs)
    groups = [example.group for example in grid.test]
    results = {
        **migrations.header("results"),
        "split": config.test_split,
        "split_from_train": needs_test,
        "examples": len(groups),
        "seeds": grid.seeds,
        "generated_data": grid.dataset.generated,
        "rows": summarize(cells, ceiling, groups),
        "comparisons": comparisons([*cells, ceiling] if ceiling else cells, groups),
    }
    if hosts.is_primary():
        report.write(results, grid.folder)
    return results


def _default_test_split(dataset: Dataset) -> str:
    """The split "test", or else a labelled one with a name like it, such as test1."""
    names = [name for name in dataset.splits if name.startswith("test") and dataset.labeled(name)]
    if "test" in dataset.splits or not names:
        return "test"
    name = "test1" if "test1" in names else names[0]
    require(
        name == "test1" or len(names) == 1,
        f"{dataset.name} has the splits {some_of(names)}; choose one with test_split.",
    )
    logger.info(f"The runs will be scored on {name}.")
    return name


def with_test(dataset: Dataset) -> Dataset:
    """The data with about a fifth of its train groups moved to a new split, "test".

    Only a group's name decides, so labelling more rows later moves none of them.
    """
    splits: dict[str, list[Example]] = {"train": [], "test": []}
    for example in dataset.split("train"):
        held_out = hash_to_fraction(f"test/{example.group}") < _TEST_FRACTION
        splits["test" if held_out else "train"].append(example)
    logger.info(f"The data has no test split, so {len(splits['test']):,} train rows become one.")
    return dataclasses.replace(dataset, splits={**dataset.splits, **splits})
