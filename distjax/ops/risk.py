"""Distortion risk measures: CVaR, Wang, CPW, Pow and Norm."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtr, ndtri
from jaxtyping import Array, Float, Shaped

from distjax.config.risk import EPISODE_CVAR, parse_risk
from distjax.ops.arguments import Plain, as_floats
from distjax.ops.distribution import Distribution, cumulative_levels

Curve = Callable[[Array], Array]


@dataclass(frozen=True)
class Risk:
    """A measure that values a return Z at ∫ F⁻¹(β(τ)) dτ, for an increasing β on [0, 1].

    It is hashable, so it can be a static argument of `jax.jit`.

    >>> float(Risk.parse("cvar:0.5").value(Distribution.uniform([7, 1, 5, 3])))
    2.0
    """

    name: str = "neutral"
    eta: float = 0.0

    def __post_init__(self) -> None:
        name, eta = parse_risk(str(self))
        if name == EPISODE_CVAR:
            raise ValueError(f"{name} is a way to act; the CVaR of one distribution is cvar:{eta}")
        object.__setattr__(self, "name", name)
        object.__setattr__(self, "eta", eta)

    def __str__(self) -> str:
        return self.name if self.name == "neutral" else f"{self.name}:{self.eta}"

    @classmethod
    def parse(cls, text: str) -> "Risk":
        """The measure written as `neutral`, `cvar:0.25`, `wang:-0.75`, `cpw:0.71`, `norm:3`, ..."""
        return cls(*parse_risk(text))

    @property
    def is_neutral(self) -> bool:
        """Whether β is the identity, as it also is for `cvar:1`, `wang:0` and the like."""
        return self.eta == (1 if self.name in ("cvar", "cpw", "norm") else 0)

    def distort(self, taus: Shaped[Array, "*batch"] | Plain) -> Float[Array, "*batch"]:
        """β(τ) for each τ in [0, 1]: `[...]` -> `[...]`.

        >>> Risk.parse("cvar:0.25").distort([0, 0.5, 1]).tolist()
        [0.0, 0.125, 0.25]
        """
        (taus,) = as_floats(taus)
        if self.is_neutral:
            return taus
        if self.name == "cvar":
            return self.eta * taus
        return _distort(self, taus)

    def sample(self, key: Array, shape: Sequence[int]) -> Float[Array, "..."]:
        """Draws of β(τ) for uniform τ, which is how IQN acts under the measure."""
        if self.name == "norm" and not self.is_neutral:
            return jax.random.uniform(key, (int(self.eta), *shape)).mean(axis=0)
        return self.distort(jax.random.uniform(key, tuple(shape)))

    def value(self, distribution: Distribution) -> Float[Array, "..."]:
        """The exact distorted expectation, Σ zᵢ (β⁻¹(Fᵢ) - β⁻¹(Fᵢ₋₁)): `[..., N]` -> `[...]`."""
        distribution = Distribution(*distribution)
        if self.is_neutral:
            return distribution.mean()
        return _distorted_mean(self, distribution.normalised())

    def _curves(self) -> tuple[Curve, Curve]:
        """β and its inverse, inside (0, 1)."""
        eta = self.eta
        if self.name == "cvar":
            return lambda tau: eta * tau, lambda level: jnp.minimum(level / eta, 1)
        if self.name == "wang":
            return partial(_wang, eta), partial(_wang, -eta)
        if self.name == "cpw":
            return partial(_cpw, eta), partial(_invert, partial(_cpw, eta))
        if self.name == "norm":
            cdf = partial(_mean_of_uniforms_cdf, int(eta))
            return partial(_invert, cdf), cdf
        power = 1 + abs(eta)
        if eta >= 0:
            return lambda tau: tau ** (1 / power), lambda level: level**power
        return lambda tau: 1 - (1 - tau) ** (1 / power), lambda level: 1 - (1 - level) ** power


@partial(jax.jit, static_argnums=0)  # or each call outside `jit` would compile a bisection
def _distort(risk: Risk, taus: Array) -> Array:
    return _with_fixed_ends(risk._curves()[0], taus)


@partial(jax.jit, static_argnums=0)
def _distorted_mean(risk: Risk, distribution: Distribution) -> Array:
    locations, weights = distribution.sorted()
    levels = _with_fixed_ends(risk._curves()[1], cumulative_levels(weights))
    return jnp.sum(locations * jnp.diff(levels, axis=-1, prepend=0), axis=-1)


def _with_fixed_ends(curve: Curve, x: Array) -> Array:
    """Keep 0 and 1 in place without calling the curve there, where its slope may be infinite."""
    at_end = (x <= 0) | (x >= 1)
    return jnp.where(at_end, jnp.round(x), curve(jnp.where(at_end, 0.5, x)))


def _wang(eta: float, tau: Array) -> Array:
    return ndtr(ndtri(tau) + eta)


def _cpw(eta: float, tau: Array) -> Array:
    return tau**eta / (tau**eta + (1 - tau) ** eta) ** (1 / eta)


def _mean_of_uniforms_cdf(n: int, x: Array) -> Array:
    """The Irwin-Hall sum, mirrored about ½ because its terms cancel badly above that."""
    total = n * jnp.where(x <= 0.5, x, 1 - x)
    tail = jnp.zeros_like(x)
    for k in range(n // 2 + 1):
        tail += (-1) ** k * math.comb(n, k) / math.factorial(n) * jax.nn.relu(total - k) ** n
    return jnp.where(x <= 0.5, tail, 1 - tail)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _invert(curve: Curve, y: Array) -> Array:
    """The x in (0, 1) where an increasing curve reaches y, by bisection."""

    def halve(state: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], None]:
        x, step = state
        return (jnp.where(curve(x) < y, x + step, x - step), step / 2), None

    start = jnp.full_like(y, 0.5), jnp.asarray(0.25, y.dtype)
    (x, _), _ = jax.lax.scan(halve, start, length=int(jnp.finfo(y.dtype).nmant))
    return jnp.where(jnp.isnan(y), y, x)


@_invert.defjvp
def _invert_jvp(curve: Curve, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    x = _invert(curve, *primals)
    _, slope = jax.jvp(curve, (x,), (jnp.ones_like(x),))
    return x, tangents[0] / slope
