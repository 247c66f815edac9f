import subprocess
import sys

TERMINATED_WHILE_COLLECTING = """
import gc, signal, time
from mixmatch_jax.runtime.termination import exit_on_sigterm

exit_on_sigterm()
gc.callbacks.append(lambda phase, _: phase == "start" and signal.raise_signal(signal.SIGTERM))
try:
    gc.collect()
    gc.callbacks.pop()
    time.sleep(60)
    print("survived")
finally:
    print("unwound")
"""


def test_a_process_ends_even_if_it_is_told_to_during_garbage_collection():
    command = [sys.executable, "-c", TERMINATED_WHILE_COLLECTING]
    ended = subprocess.run(command, capture_output=True, text=True, check=False)
    assert ended.stdout.split() == ["unwound"] and ended.returncode == 143
