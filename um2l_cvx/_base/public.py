"""Names classes by their public paths, so that a pickle outlives any move of a private module."""

from collections.abc import Iterable


def publish(module: str, things: Iterable[object]) -> None:
    for thing in things:
        if callable(thing) and thing.__module__.startswith("um2l_cvx."):
            thing.__module__ = module
