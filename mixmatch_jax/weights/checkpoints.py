"""Numbered Orbax checkpoints of a tree of arrays, written atomically in the background."""

import contextlib
import logging
import re
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint.experimental.v1 as ocp
from etils import epath

from mixmatch_jax.errors import UserError
from mixmatch_jax.runtime import lease

logger = logging.getLogger(__name__)

# These errors mean that the storage could not be reached, not that the checkpoint is damaged.
_UNREACHABLE = re.compile(
    r"PermissionError|Timeout|ConnectionError|HttpError|"
    r"PERMISSION_DENIED|UNAUTHENTICATED|UNAVAILABLE|DEADLINE_EXCEEDED|RESOURCE_EXHAUSTED|ABORTED"
)


class DamagedCheckpoint(UserError):
    """A checkpoint's files are incomplete, or differ from what was written."""


class Checkpoints(contextlib.AbstractContextManager["Checkpoints"]):
    """A folder of checkpoints, one for each saved step.

    The newest `keep` are kept, and an older one is deleted only once a newer one is complete.
    Without `keep` nothing is cleaned up, so it is safe to read the folder of a run in progress.
    """

    def __init__(self, folder: epath.Path, *, keep: int | None = None) -> None:
        lease.require_held(folder)  # opening may delete temporary folders
        self._folder = folder
        context = ocp.Context()
        # Orbax finds the parts of its default format with a glob that does not escape the folder.
        # Under a path such as "runs [old]" it finds none, and writes a checkpoint that cannot load.
        context.array.saving.use_ocdbt = not re.search(r"[\[*?]", str(folder))
        # A run saves to two folders at once, and their hosts must not meet at one barrier.
        context.multiprocessing.barrier_sync_key_prefix = folder.name
        logging.getLogger().addFilter(_is_no_false_alarm)
        self._orbax = ocp.training.Checkpointer(
            folder,
            context=context,
            preservation_policy=ocp.training.preservation_policies.LatestN(keep),
            cleanup_tmp_directories=keep is not None,
        )

    @property
    def steps(self) -> list[int]:
        return [checkpoint.step for checkpoint in self._orbax.checkpoints]

    def save(self, step: int, tree: Any, notes: dict[str, Any] | None = None) -> None:
        """Starts writing in the background, with `notes` as JSON beside the arrays.

        It returns once the arrays are copied, so they can be donated to the next training step.
        """
        lease.require_held(self._folder)
        metadata = {"checksum": _checksum(tree), "notes": notes or {}}
        with self._writing():
            self._orbax.save_async(step, tree, force=True, custom_metadata=metadata)

    def notes(self, step: int) -> dict[str, Any]:
        with self._reading(step):
            return self._custom_metadata(step)["notes"]

    def load(self, step: int, like: Any = None) -> Any:
        """The saved tree as NumPy arrays, in the structure of `like` if that is given.

        Every host reads the whole checkpoint, however it was sharded, so all find the same damage.
        """
        with self._reading(step):
            like = self._orbax.metadata(step).metadata if like is None else like
            blank = jax.tree.map(lambda leaf: np.empty(leaf.shape, leaf.dtype), like)
            tree = self._orbax.load(step, blank)
            if _checksum(tree) != self._custom_metadata(step)["checksum"]:
                raise ValueError("its checksum does not match")
            return tree

    def load_newest(self, like: Any) -> Any:
        """Loads the newest intact checkpoint, and then deletes any damaged newer ones."""
        failures: dict[int, DamagedCheckpoint] = {}
        for step in reversed(self.steps):
            try:
                tree = self.load(step, like)
            except DamagedCheckpoint as error:
                failures[step] = error
                continue
            for damaged, failure in failures.items():
                logger.warning(f"{failure} Falling back to the checkpoint of step {step}.")
                self.delete(damaged)
            return tree
        raise UserError(
            f"{failures[max(failures)]} No earlier checkpoint loads; restore it from a copy, "
            "or start again in a new folder."
        )

    def delete(self, step: int) -> None:
        lease.require_held(self._folder)
        self._orbax.delete(step)

    def wait(self) -> None:
        with self._writing():
            self._orbax.wait()

    def __exit__(self, *_: object) -> None:
        with self._writing():
            self._orbax.close()

    def _custom_metadata(self, step: int) -> Any:
        return self._orbax.metadata(step).custom_metadata

    @contextlib.contextmanager
    def _reading(self, step: int) -> Iterator[None]:
        try:
            yield
        except (MemoryError, jax.errors.JaxRuntimeError):
            raise
        except Exception as error:  # Orbax and TensorStore have no common type for damage
            path = self._folder / str(step)
            if _UNREACHABLE.search(f"{type(error).__name__} {error}"):
                raise UserError(f"{path} cannot be read ({_cause(error)}); try again.") from error
            raise DamagedCheckpoint(f"{path} is damaged ({_cause(error)}).") from error

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            raise UserError(
                f"A checkpoint could not be written to {self._folder} ({_cause(error)}). Earlier "
                "ones are kept; free some space or fix the folder, and run the same command again."
            ) from error


def _is_no_false_alarm(record: logging.LogRecord) -> bool:
    """Orbax calls checkpoints without OCDBT possibly malformed. `_checksum` finds real damage."""
    return not str(record.msg).startswith("TensorStore data files not found")


def _cause(error: Exception) -> str:
    """A short reason for a message. TensorStore buries the system's error in pages of text."""
    reason = re.search(r"OS error \d+: [^\]]*", str(error))
    return reason[0] if reason else " ".join(str(error).split())[:200]


def _checksum(tree: Any) -> int:
    """The sum of all 32-bit words, which is the same under any sharding.

    Orbax itself does not detect flipped bits.
    """
    sums = (
        _word_sum(leaf) if isinstance(leaf, jax.Array) else np.asarray(leaf).view(np.uint32).sum()
        for leaf in jax.tree.leaves(tree)
    )
    return sum(map(int, sums)) % 2**32


@jax.jit
def _word_sum(array: jax.Array) -> jax.Array:
    return jax.lax.bitcast_convert_type(array, jnp.uint32).sum()
