"""How the public API answers an argument of the wrong kind: by its annotation and its docstring."""

import functools
import inspect
import re
from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any, TypeVar, cast, get_args

from weber_mi.core.errors import InputError, WeberError, unknown

Public = TypeVar("Public")
_MADE_BY = {
    "Activations": "lm.capture(wm.probes(domain)), or wm.read_activations(array, domain)",
    "Distances": "activations.distances(), or wm.read_rdms(array, domain)",
    "Probes": "wm.probes(domain)",
    "Comparisons": "wm.comparisons(domain)",
    "Prompts": "wm.prompts(table)",
    "Trials": "lm.choose(wm.comparisons(domain)), or one entry of wm.read_trials(table)",
    "EstimationPrompts": "wm.estimation_prompts(domain)",
    "Steering": "lm.steer(task, direction)",
    "Shifts": "lm.shift(task, code, doses)",
    "Code": "wm.fit_direction(activations, layer=...)",
    "Direction": "wm.fit_direction(activations, layer=...)",
    "Domain": "wm.Domain(name=..., items=...)",
    "LanguageModel": "wm.load(name), or wm.wrap(model, tokenizer)",
    "Run": "wm.open_run(folder)",
}
_GOES_TO = {
    "Probes": "lm.capture",
    "Comparisons": "lm.choose",
    "Prompts": "lm.choose",
    "EstimationPrompts": "lm.estimate",
    "Activations": "wm.geometry",
    "Trials": "wm.behaviour",
    "Steering": "wm.causal",
    "Shifts": "wm.effects",
    "Domain": "wm.probes or wm.comparisons",
}


class ArgumentError(InputError, TypeError):
    """A function was called with an argument of the wrong kind or name."""


def require_count(name: str, count: Any, most: float) -> None:
    """Refuse a count that is negative, past its limit, or no whole number."""
    if isinstance(count, bool) or not isinstance(count, Integral) or int(count) < 0:
        raise InputError(f"`{name}` is {count!r}. Give a whole number that is not negative.")
    if int(count) > most:
        raise InputError(f"`{name}` is {count:,}, and the limit is {most:,}. Lower it.")


def explaining(public: Public) -> Public:
    """A function, or a class's public methods, made to explain a call that fails by a mistake.

    The arguments are compared with their annotations only once a call has failed. So whatever
    works is let through, and a failure that they don't explain keeps its own exception.
    """
    if inspect.isfunction(public):
        return cast(Public, _wrapped(public))
    if inspect.isclass(public):
        for name, member in list(vars(public).items()):
            if name.startswith("_"):
                continue
            if inspect.isfunction(member):
                setattr(public, name, _wrapped(member))
            elif isinstance(member, staticmethod):
                setattr(public, name, staticmethod(_wrapped(member.__func__)))
    return public


def _wrapped(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def explained(*unnamed: Any, **named: Any) -> Any:
        if any(isinstance(value, dict) for value in (*unnamed, *named.values())):
            call = _bound(function, unnamed, named)
            unnamed = call.args
            named = call.kwargs
        try:
            return function(*unnamed, **named)
        except (WeberError, OSError, MemoryError):
            raise
        except Exception as error:
            call = _bound(function, unnamed, named)
            for name, value in call.arguments.items():
                if not _fits(value, call.signature.parameters[name]):
                    raise _mistake(function, call.signature.parameters[name], value) from error
            raise

    return explained


_signature = functools.cache(inspect.signature)


def _bound(function: Callable[..., Any], unnamed: Any, named: Any) -> inspect.BoundArguments:
    """The arguments by name. A dict of one result, as `read_trials` gives, stands for it."""
    signature = _signature(function)
    names = [name for name in signature.parameters if name != "self"]
    try:
        call = signature.bind(*unnamed, **named)
    except TypeError as error:
        open_ended = any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values())
        if (strays := [name for name in named if name not in names]) and not open_ended:
            raise ArgumentError(str(unknown("argument", strays[0], names))) from None
        by_name = {
            n for n in names if signature.parameters[n].kind is inspect.Parameter.KEYWORD_ONLY
        }
        usage = ", ".join(f"{name}=" if name in by_name else name for name in names)
        raise ArgumentError(f"Call it as {function.__name__}({usage}): {error}.") from None
    for name, value in call.arguments.items():
        parameter = signature.parameters[name]
        if (
            isinstance(value, dict)
            and len(value) == 1
            and parameter.kind is not parameter.VAR_KEYWORD
        ):
            (only,) = value.values()
            if (
                type(only).__name__ in _MADE_BY
                and not _fits(value, parameter)
                and _fits(only, parameter)
            ):
                call.arguments[name] = only
    return call


def _fits(value: Any, parameter: inspect.Parameter) -> bool:
    """NumPy's numbers and arrays count as Python's. An annotation that can't be checked fits."""
    from beartype import BeartypeConf
    from beartype.door import is_bearable
    from beartype.roar import BeartypeException

    hint = parameter.annotation
    lenient = BeartypeConf(is_pep484_tower=True)
    if hint is parameter.empty or parameter.kind in (
        parameter.VAR_KEYWORD,
        parameter.VAR_POSITIONAL,
    ):
        return True
    forms = [value, value.tolist()] if getattr(value, "ndim", 2) < 2 else [value]
    try:
        return any(is_bearable(form, hint, conf=lenient) for form in forms)
    except BeartypeException:
        return True


def _mistake(function: Callable[..., Any], parameter: inspect.Parameter, value: Any) -> InputError:
    hint = parameter.annotation
    given = type(value).__name__
    wanted = re.sub(r"(\w+\.)+(?=\w)", "", inspect.formatannotation(hint))
    parts = [f"{function.__name__} needs {wanted} as `{parameter.name}`, and got {given}."]
    described = rf"\n    {parameter.name}: (.*(\n {{8}}.*)*)"
    if description := re.search(described, inspect.getdoc(function) or ""):
        parts.append(f"{parameter.name}: {' '.join(description[1].split())}")
    names = re.findall(r"\w+", wanted)
    parts += [
        f"Get {name} from {_MADE_BY[name]}." for name in dict.fromkeys(names) if name in _MADE_BY
    ]
    if given in _GOES_TO:
        parts.append(f"What you gave is for {_GOES_TO[given]}.")
    if isinstance(value, Mapping) and any(
        type(each) in (hint, *get_args(hint)) for each in value.values()
    ):
        parts.append(f"Choose one entry, such as [{next(iter(value))!r}].")
    return ArgumentError(" ".join(parts))
