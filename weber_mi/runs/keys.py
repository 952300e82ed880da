"""The name of a measurement, such as "trials/numerical/cross_format", in its parts."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

from weber_mi.core.errors import InputError, unknown
from weber_mi.runs.cache import KINDS


@dataclass(frozen=True, init=False)
class Key:
    """The name of a measurement in a run. It prints with slashes between its parts.

    Args:
        kind: What the measurement is: "activations", "distances", "trials", "steering", "shifts",
            or "scores" for any other table.
        domain: The domain that it is about.
        *details: Whatever else tells it from the run's other measurements.

    Example:
        >>> str(wm.Key("trials", "numerical", "cross_format"))
        'trials/numerical/cross_format'
    """

    kind: str
    domain: str
    details: tuple[str, ...]

    def __init__(self, kind: str, domain: str, *details: object) -> None:
        if kind not in KINDS:
            raise unknown("kind of measurement", kind, KINDS)
        texts = tuple(map(str, details))
        if any("/" in part for part in (domain, *texts)):
            raise InputError(f"A part of the key {(kind, domain, *texts)} has a slash. Remove it.")
        vars(self).update(kind=kind, domain=domain, details=texts)

    def __str__(self) -> str:
        return "/".join((self.kind, self.domain, *self.details))


def parse_key(name: str) -> Key:
    return Key(*name.split("/"))


def matches(key: Key, pattern: str) -> bool:
    """Whether a key fits a pattern such as "trials/*/*", in which `*` never spans a slash."""
    parts = str(key).split("/")
    wanted = pattern.split("/")
    return len(parts) == len(wanted) and all(map(fnmatchcase, parts, wanted))
