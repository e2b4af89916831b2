"""The names of the risk measures."""

import math

from distjax.config.errors import ConfigError, unknown

EPISODE_CVAR = "episode-cvar"
ETA_RANGES = {
    EPISODE_CVAR: (1e-4, 1.0),
    "cvar": (1e-4, 1.0),
    "wang": (-5.0, 5.0),
    "cpw": (0.3, 10.0),  # below 0.28 the distortion is not monotone
    "pow": (-20.0, 20.0),
    "norm": (1.0, 12.0),
}


def parse_risk(text: str) -> tuple[str, float]:
    """The name and η of a measure written as `cvar:0.25`, `CVaR(0.25)` or `neutral`."""
    name, _, number = text.lower().replace("(", ":").rstrip(") ").partition(":")
    name = name.strip().replace("_", "-")
    if name == "neutral" and not number:
        return name, 0.0
    if name not in ETA_RANGES:
        raise unknown("risk measure", text, ["neutral", *(f"{name}:η" for name in ETA_RANGES)])
    low, high = ETA_RANGES[name]
    try:
        eta = float(number)
    except ValueError:
        eta = math.nan
    if not low <= eta <= high or (name == "norm" and not eta.is_integer()):
        kind = "a whole" if name == "norm" else "an"
        raise ConfigError(
            f"risk measure {text!r}: {name}:η needs {kind} η from {low:g} to {high:g}"
        )
    return name, eta
