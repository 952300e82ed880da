"""The digest in a cached file's name: of everything that its content depends on."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from functools import partial
from numbers import Number
from types import CodeType, FunctionType
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel

from weber_mi.core.errors import InputError
from weber_mi.runs.folder import Stored
from weber_mi.stimuli.tasks import Task

METHOD_VERSION = 1
"""Raising it orphans every cache. For one measurement, raise its own `version`."""
_UNSET_IN_TASK = (
    ("system", None),
    ("turns", ()),
    ("cue", None),
    ("piloted", True),
    ("reply", ""),
    ("sample", None),
)
"""Fields that released tasks lack. They count only when set, so that those keep their digests."""


def digest(parts: Iterable[str]) -> str:
    total = hashlib.sha256()
    for part in parts:
        total.update(part.encode() + b"\0")
    return total.hexdigest()[:12]


def described(value: Any) -> Iterator[str]:
    """Texts that change whenever the value does, and are the same in every process."""
    yield type(value).__name__
    if value is None or isinstance(value, str | bytes | Number | np.generic | range | slice):
        yield repr(value)
    elif isinstance(value, Stored):
        yield value.file.name
    elif isinstance(value, pd.DataFrame | pd.Series):
        yield value.to_csv(lineterminator="\n")
    elif isinstance(value, Mapping):
        yield from described(list(value.items()))
    elif isinstance(value, list | tuple):
        yield str(len(value))
        for member in value:
            yield from described(member)
    elif isinstance(value, set | frozenset):
        yield from sorted(digest(described(member)) for member in value)
    else:
        yield from described(_contents(value))


def _contents(value: Any) -> Any:
    """The plainer values that an object consists of."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Task):
        return dict(field for field in value if field not in _UNSET_IN_TASK)
    if isinstance(value, BaseModel):
        return dict(value)
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, value.co_consts
    if isinstance(value, FunctionType):
        # A version stands for our own code, so that a new comment or Python costs no cache.
        ours = value.__module__.startswith("weber_mi.")
        captured = [cell.cell_contents for cell in value.__closure__ or ()]
        code = value.__qualname__ if ours else value.__code__
        return code, captured, value.__defaults__, value.__kwdefaults__
    if value is Ellipsis:
        return None
    raise InputError(
        f"A measurement can't depend on a {type(value).__name__}, since a change to it would go "
        "unnoticed. Give a plain function, and numbers, texts, arrays, tables or stimuli."
    )
