"""Psychophysics of magnitude in language models.

__init__.pyi lists the public names. Each is imported on first use, so that only what runs a model
pays for torch.
"""

import inspect
from typing import Any

import lazy_loader

from weber_mi.core.arguments import explaining

_imported, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    public = _imported(name)
    if inspect.isfunction(public):
        public = explaining(public)
        # So that pickle finds this very function again.
        public.__module__ = __name__
    globals()[name] = public
    return public
