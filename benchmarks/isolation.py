"""Each contender runs in a process of its own, with its own memory and threads."""

import multiprocessing
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any


def isolated(
    target: str, *arguments: Any, seconds_left: Callable[[], float | None] = lambda: None
) -> Iterator[Any]:
    """What the generator "module:function" yields in a new process, until it or the time ends."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_serve, args=(target, arguments, sender))
    process.start()
    sender.close()
    try:
        while receiver.poll(seconds_left()):
            yield receiver.recv()
    except EOFError:
        pass
    finally:
        process.kill()
        process.join()


def _serve(target: str, arguments: tuple[Any, ...], pipe: Any) -> None:
    module, function = target.split(":")
    result = getattr(import_module(module), function)(*arguments)
    for message in result if isinstance(result, Iterator) else [result]:
        pipe.send(message)
