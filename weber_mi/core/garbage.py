"""Less time in the garbage collector."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

OBJECTS_BETWEEN_COLLECTIONS = 2_000_000


@contextmanager
def seldom_collecting() -> Iterator[None]:
    """A run makes millions of tuples. The collector would keep visiting them, and all of torch."""
    usual = gc.get_threshold()
    frozen_already = gc.get_freeze_count() > 0
    gc.set_threshold(max(usual[0], OBJECTS_BETWEEN_COLLECTIONS))
    if not frozen_already:
        gc.collect()
        gc.freeze()
    try:
        yield
    finally:
        gc.set_threshold(*usual)
        if not frozen_already:
            gc.unfreeze()
