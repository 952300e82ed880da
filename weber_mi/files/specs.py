"""Settings that a user writes, in TOML or in Python, with errors that name the key."""

import json
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from weber_mi.core.arguments import explaining
from weber_mi.core.errors import InputError, unknown
from weber_mi.files.text import MIB, lines, read_bytes

if TYPE_CHECKING:
    from pydantic._internal._model_construction import ModelMetaclass
else:
    ModelMetaclass = type(BaseModel)


class _Explaining(ModelMetaclass):
    """The metaclass that turns a mistake in `Domain(...)` and the like into an `InputError`."""

    def __call__(cls, /, *unnamed: Any, **given: Any) -> Any:
        if unnamed:
            raise InputError(f"Give {cls.__name__} its arguments by name.")
        with explained(cls.__name__):
            return super().__call__(**given)

    def __dir__(cls) -> list[str]:
        """What `help` lists: the class's own methods, without pydantic's."""
        hidden = set(dir(BaseModel))
        return [name for name in super().__dir__() if name not in hidden and name[0] != "_"]


class Spec(BaseModel, metaclass=_Explaining):
    """Settings that can't be changed once they are checked."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @classmethod
    def __pydantic_init_subclass__(cls, **given: Any) -> None:
        explaining(cls)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise unknown("key", str(key), cls.model_fields)
        return given


def read_toml(path: Path) -> dict[str, Any]:
    """Read a TOML file. It is UTF-8, unless Windows has saved it as UTF-16."""
    data = read_bytes(path, MIB)
    try:
        return tomllib.loads(lines(data, json.detect_encoding(data)).read())
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8, as TOML must be. Save it as that.") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. Correct that line: text goes in straight quotes, "
            "and a number has a decimal point and no separators."
        ) from error


@contextmanager
def explained(source: object) -> Iterator[None]:
    """Turn pydantic's report into one sentence, on its first fault."""
    try:
        yield
    except ValidationError as error:
        fault = error.errors()[0]
        keys = "".join(f"[{k + 1}]" if isinstance(k, int) else f".{k}" for k in fault["loc"])
        ours = fault.get("ctx", {}).get("error")
        advice = "Add it" if fault["type"] == "missing" else "Correct it"
        place = f"{source}, `{keys[1:]}`" if keys else source
        if isinstance(source, Path) and str(ours).startswith((source.name, str(source))):
            raise InputError(str(ours)) from error
        raise InputError(f"{place}: {ours or fault['msg'] + f'. {advice}.'}") from error
