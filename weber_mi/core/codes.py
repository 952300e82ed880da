"""Where a magnitude lies in one model's residual stream: a direction, a subspace or a curve."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import Float
from numpy.polynomial.chebyshev import chebvander

from weber_mi.core.activations import Activations
from weber_mi.core.arguments import explaining
from weber_mi.core.errors import InputError
from weber_mi.core.saving import Saveable
from weber_mi.core.scales import axis, scales
from weber_mi.core.task_states import TaskStates

DOSES = (0.25, 0.5, 0.75, 1.0)
"""The paper's shares of the way to the anchor."""
CONTROLS = 10
"""How many random, and how many shuffled-label, directions an intervention is set against."""

Values = Float[np.ndarray, " prompt"]
Change = Float[np.ndarray, "prompt width"]
Coordinates = Float[np.ndarray, "prompt rank"]


@dataclass(frozen=True, eq=False, kw_only=True)
class Code(Saveable, ABC):
    """A direction, subspace or curve in a model's activations that carries a magnitude.

    It applies only to the `model`, `layer` and `site` where it was fitted. `basis` has orthonormal
    rows. `centre` is the mean state of the magnitudes `fitted_on`. Where a code is not
    `logarithmic`, the magnitude itself takes the place of its log throughout.

    Example:
        >>> wm.fit_curve(lm.capture(wm.probes("years")), layer=1).save("curve.safetensors")
        >>> code = wm.Code.load("curve.safetensors")
    """

    basis: Float[np.ndarray, "rank width"] = field(repr=False)
    centre: Float[np.ndarray, " width"] = field(repr=False)
    fitted_on: Float[np.ndarray, " item"] = field(repr=False)
    layer: int
    model: str
    domain: str
    method: str
    logarithmic: bool = True
    site: str = "resid"

    def scaled(self, values: Values) -> Values:
        """The magnitudes on the scale that the code was fitted to: their logs, or themselves."""
        return np.log(values) if self.logarithmic else values

    @abstractmethod
    def move(self, old: Values, new: Values, change: Change) -> Coordinates:
        """The step within the basis that stands for the `change` of state from `old` to `new`."""


@explaining
@dataclass(frozen=True, eq=False, kw_only=True)
class Direction(Code):
    """A unit vector along which the state moves by `slope` for each unit of log magnitude.

    `wm.fit_direction` gives one that points to larger magnitudes, and `from_vector` takes yours.
    `smallest` and `largest` are the projections of the extreme magnitudes' mean states: the anchors
    that steering aims at. `r2` is the fit to log magnitude, `held_out_r2` the same with each
    magnitude left out in turn, and `valid` the paper's gate for the method. `shuffled` holds
    directions that were fitted to shuffled magnitudes, as controls.

    Example:
        >>> direction = wm.fit_direction(lm.capture(wm.probes("years")), layer=1)
        >>> vector = direction.vector
    """

    shuffled: Float[np.ndarray, "control width"] = field(repr=False)
    slope: float
    smallest: float
    largest: float
    r2: float
    held_out_r2: float
    valid: bool

    @staticmethod
    def from_vector(
        vector: Any,
        activations: Activations | TaskStates,
        *,
        layer: int,
        name: str = "own",
        seed: int = 42,
    ) -> "Direction":
        """A direction of your own, such as an SAE feature's or a difference of means.

        Args:
            vector: An array or a tensor, as wide as the states. It is scaled to length 1, and keeps
                its sign: `slope` is negative if it points to smaller magnitudes. `lm.generate`
                follows that sign, whereas "up" in `lm.shift` is always towards larger ones.
            activations: From `lm.capture(wm.probes(domain))`. They say how far along the vector
                each magnitude lies, which is what a dose such as "times 2" needs. A task's go by
                the operand that was read.
            layer: Where it applies. Layer k is the stream after k blocks, so a vector from
                `blocks.k.hook_resid_pre` is at layer k, and one from `hook_resid_post` at k + 1.
            name: What tables and figures call it.
            seed: Of the shuffled controls.

        Returns:
            A `Direction`, for `lm.steer`, `lm.shift`, `lm.ablate` and `lm.generate`. Its
            `held_out_r2` is NaN, since we can't know which magnitudes you found it with, and it is
            `valid` if its `r2` is above 0.5. Each shuffled control is the mean of the magnitudes'
            centred states, weighted by their shuffled, centred labels.

        Example:
            >>> activations = lm.capture(wm.probes("years"))
            >>> states = activations.centroids(1)
            >>> late_less_early = states[-5:].mean(axis=0) - states[:5].mean(axis=0)
            >>> direction = wm.Direction.from_vector(late_less_early, activations, layer=1)
        """
        if isinstance(activations, TaskStates):
            activations = activations.by_value()
        activations = activations.in_digits()
        centroids = activations.centroids(layer)
        targets = axis(activations.items)
        given = np.array(vector.tolist() if hasattr(vector, "tolist") else vector, float).squeeze()
        if given.shape != centroids.shape[1:] or not (np.isfinite(given).all() and given.any()):
            raise InputError(
                f"The vector must be {centroids.shape[1]} finite numbers, not all zero, but its "
                f"shape is {given.shape}. Give one row, as wide as the model's activations."
            )
        unit = given / np.linalg.norm(given)
        centre = centroids.mean(axis=0)
        along = centroids @ unit
        deviations = targets - targets.mean()
        if not np.ptp(along) > 0:
            raise InputError(
                f"At layer {layer} all magnitudes lie alike along it. Try a later one."
            )
        rng = np.random.default_rng(seed)
        shuffled = rng.permuted(np.tile(deviations, (CONTROLS, 1)), axis=1) @ (centroids - centre)
        r2 = float(np.corrcoef(along, targets)[0, 1] ** 2)
        return Direction(
            basis=unit[None],
            centre=centre,
            fitted_on=activations.values,
            layer=layer,
            model=activations.model,
            domain=activations.domain,
            method=name,
            logarithmic="log" in scales(activations.items),
            site=activations.site,
            shuffled=shuffled / np.linalg.norm(shuffled, axis=1, keepdims=True),
            slope=float(deviations @ along / (deviations @ deviations)),
            smallest=float(along[targets.argmin()]),
            largest=float(along[targets.argmax()]),
            r2=r2,
            held_out_r2=np.nan,
            valid=r2 > 0.5,
        )

    @property
    def vector(self) -> Float[np.ndarray, " width"]:
        """The direction itself, of length 1."""
        return self.basis[0]

    def move(self, old: Values, new: Values, change: Change) -> Coordinates:
        return self.slope * (self.scaled(new) - self.scaled(old))[:, None]


@dataclass(frozen=True, eq=False, kw_only=True)
class Subspace(Code):
    """The principal components of the magnitudes' mean states, from `wm.fit_subspace`.

    `variance` is the share of those states' variance that lies in it. A subspace has no scale of
    magnitude, so a dose moves a state by the part of the real change of state that lies in it.

    Example:
        >>> basis = wm.fit_subspace(lm.capture(wm.probes("years")), layer=1, rank=2).basis
    """

    variance: float

    def move(self, old: Values, new: Values, change: Change) -> Coordinates:
        return change @ self.basis.T


@dataclass(frozen=True, eq=False, kw_only=True)
class Curve(Code):
    """The state as a polynomial of some `degree` in log magnitude, from `wm.fit_curve`.

    Example:
        >>> wm.fit_curve(lm.capture(wm.probes("years")), layer=1, degree=3).degree
        3
    """

    coefficients: Float[np.ndarray, "term rank"] = field(repr=False)
    degree: int

    def move(self, old: Values, new: Values, change: Change) -> Coordinates:
        span = self.scaled(self.fitted_on)
        before, after = (polynomials(self.scaled(x), span, self.degree) for x in (old, new))
        return (after - before)[:, 1:] @ self.coefficients


def polynomials(
    values: Values, span: Float[np.ndarray, " item"], degree: int
) -> Float[np.ndarray, "prompt term"]:
    """Chebyshev polynomials of the values up to `degree`, with the range of `span` as [-1, 1]."""
    return chebvander(2 * (values - span.min()) / np.ptp(span) - 1, degree)
