"""The flags of the commands that start a server."""

import os
from collections.abc import Mapping
from typing import Any

from mixmatch_jax.cli.declaring import flags_of
from mixmatch_jax.web.hosting import Address

ADDRESS_FLAGS = flags_of(Address)


def address_of(settings: Mapping[str, Any]) -> Address:
    given = {flag.name: settings[flag.name] for flag in ADDRESS_FLAGS if flag.name in settings}
    given.setdefault("token", os.getenv("MIXMATCH_JAX_TOKEN"))
    return Address(**given)
