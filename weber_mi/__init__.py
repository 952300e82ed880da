"""Psychophysics of magnitude in language models.

__init__.pyi lists the public names. Each is imported on first use,
so that only `load` and `wrap` pay for torch.
"""

import ast
from importlib import import_module
from pathlib import Path
from typing import Any

_STUB = ast.parse(Path(__file__).with_suffix(".pyi").read_bytes()).body
_HOMES = {each.name: line.module for line in _STUB for each in line.names}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'weber_mi' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
