"""The stateful run, which stands still after step 20 until it gets a signal."""

import time

from mixmatch_jax.training.saving import StopRequest
from tests.pod import stateful_config

STEP = 20
_agreed = StopRequest.agreed


def _agreed_after_a_signal(self, step):
    while step == STEP and self.signal_number is None:
        time.sleep(0.2)
    return _agreed(self, step)


def get_config(store):
    StopRequest.agreed = _agreed_after_a_signal
    return stateful_config.get_config(store)
