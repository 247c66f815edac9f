"""Refusing a Hugging Face model of the wrong kind before its weights are downloaded."""

from collections.abc import Collection

from etils import epath

from mixmatch_jax.errors import require
from mixmatch_jax.runtime import folders
from mixmatch_jax.weights.hub import Repository


def require_model_type(source: epath.PathLike, usable: Collection[str]) -> None:
    """Refuses a Hub id whose `model_type` is not among `usable`.

    A local source passes, since it needs no download and its tensors are checked when it is read.
    """
    if folders.is_remote(source) or folders.as_path(source).exists():
        return
    found = (Repository.named(source).read_json("config.json") or {}).get("model_type")
    require(
        found is None or found in usable,
        f"{source} is a {found!r} model; name a model of one of these types: {', '.join(usable)}.",
    )
