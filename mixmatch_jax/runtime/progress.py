"""Progress bars, which show only where the package's INFO messages are logged."""

import logging
from collections.abc import Iterable
from typing import Any

from tqdm.auto import tqdm


def progress_bar(
    items: Iterable[Any] | None, title: str, total: int | None = None, **settings: Any
) -> Any:
    quiet = not logging.getLogger("mixmatch_jax").isEnabledFor(logging.INFO)
    return tqdm(
        items, title, total, **settings | {"disable": quiet or settings.get("disable", False)}
    )
