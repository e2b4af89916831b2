"""The parts of an agent: built-in names, `module:object`, or objects, with literal arguments."""

import ast
import dataclasses
import functools
import importlib
import inspect
import re
import sys
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from distjax.config.errors import ConfigError, UserCodeError, one_line

MAX_PART_LENGTH = 2000
JAX_SUITES = ("gymnax", "jumanji")
_EMBEDDING = ("embedding", "embedding_size", "activation", "merge")


class HeadSchema(NamedTuple):
    """A built-in head.

    Attributes:
        source: Its class, under `distjax.agents.heads`.
        reads: The `head.*` settings that it takes as they are.
        defaults: The others that it takes, each with its value on Atari and elsewhere.
    """

    source: str
    reads: tuple[str, ...]
    defaults: dict[str, tuple[float, float]] = {}  # noqa: RUF012


HEADS = {
    "scalar": HeadSchema("scalar:ScalarHead", ("kappa",)),
    "categorical": HeadSchema(
        "categorical:CategoricalHead", ("v_min", "v_max"), {"atoms": (51, 51)}
    ),
    "quantile": HeadSchema("quantile:QuantileHead", ("kappa",), {"atoms": (200, 32)}),
    "non-crossing": HeadSchema("non_crossing:NonCrossingHead", ("kappa",), {"atoms": (200, 32)}),
    "implicit": HeadSchema(
        "implicit:ImplicitHead",
        ("kappa", *_EMBEDDING),
        {"samples": (64, 8), "target_samples": (64, 8), "policy_samples": (32, 16)},
    ),
    "fqf": HeadSchema(
        "fqf:FQFHead", ("kappa", *_EMBEDDING), {"atoms": (32, 8), "fraction_rate": (2.5e-9, 1e-5)}
    ),
    "actor-critic": HeadSchema("actor_critic:ActorCriticHead", ("entropy",)),
}
# These are loaded just as a user's own are, so they take literal arguments too.
TERMS = {"cql": "distjax.agents.objectives.cql:CQL"}
EXPLORERS = {
    "epsilon-greedy": "distjax.agents.exploration.base:Greedy",
    "dltv": "distjax.agents.exploration.dltv:DLTV",
    "boltzmann": "distjax.agents.exploration.boltzmann:Boltzmann",
    "thompson": "distjax.agents.exploration.thompson:Thompson",
}
_SOURCES = TERMS | EXPLORERS
BUILT_IN: dict[str, tuple[str, ...]] = {
    "network.torso": ("auto", "nature", "small-conv", "patches", "impala", "impala-btr", "mlp"),
    "head.kind": tuple(HEADS),
    "head.loss": (),
    "objective.terms": tuple(TERMS),
    "optimizer.kind": ("adam", "radam", "rmsprop", "a3c-rmsprop"),
    "policy.explorer": tuple(EXPLORERS),
}


class Call(NamedTuple):
    """`mine:Spread(2, weight=0.3)`, taken apart. Without brackets, `args` is None."""

    name: str
    args: tuple[Any, ...] | None
    kwargs: dict[str, Any]

    @classmethod
    def parse(cls, text: str) -> "Call":
        """Reads the arguments as literals, and runs nothing."""
        name, bracket, rest = text.strip().partition("(")
        if not bracket:
            return cls(name, None, {})
        if len(text) > MAX_PART_LENGTH:
            raise ConfigError(f"a part's text may have at most {MAX_PART_LENGTH:,} characters")
        try:
            node: Any = ast.parse(f"f({rest}", mode="eval").body
            kwargs = {word.arg: ast.literal_eval(word.value) for word in node.keywords}
            if not isinstance(node.func, ast.Name) or len(kwargs.keys() - {None}) < len(
                node.keywords
            ):
                raise ValueError
            return cls(name.strip(), tuple(map(ast.literal_eval, node.args)), kwargs)
        except (SyntaxError, ValueError, TypeError, AttributeError):
            raise ConfigError(
                f"cannot read the arguments of {text!r}: they must be Python literals, each given "
                "once, as in mine:Spread(weight=0.3, mode='tail', sizes=(64, 64))"
            ) from None

    def __str__(self) -> str:
        """One spelling for equal calls."""
        named = (f"{key}={literal(value)}" for key, value in sorted(self.kwargs.items()))
        arguments = ", ".join([*map(literal, self.args or ()), *named])
        return self.name if self.args is None else f"{self.name}({arguments})"


def literal(value: Any) -> str:
    """A value as Python text."""
    return ast.unparse(ast.Constant(value))  # unlike `repr`, it writes infinity as a literal


def split_terms(text: str) -> list[str]:
    """The parts between the plus signs or commas that are outside all brackets."""
    terms = [""]
    for piece in re.split(r"([+,])", text):
        if piece in ("+", ",") and terms[-1].count("(") == terms[-1].count(")"):
            terms.append("")
        else:
            terms[-1] += piece
    return [term.strip() for term in terms if term.strip()]


def base_name(part: Any) -> str | None:
    """A part's text without its arguments; None for an object."""
    return part.partition("(")[0] if isinstance(part, str) else None


def takes_arguments(name: str) -> bool:
    """Whether a built-in part has literal arguments. The others have flags."""
    return name in _SOURCES


def is_own(part: Any) -> bool:
    """Whether a part, any of a tuple of parts, or an environment is the user's own."""
    if type(part) is tuple:  # an Optax optimiser is a named tuple
        return any(map(is_own, part))
    if isinstance(part, str):
        return ":" in str(base_name(part)) and jax_suite(part) is None
    return part is not None


def jax_suite(env: str) -> str | None:
    """The suite of a name such as `gymnax::CartPole-v1`."""
    suite, separator, _ = env.strip().lower().partition("::")
    return suite if separator and suite in JAX_SUITES else None


def import_module(name: str) -> ModuleType:
    """Imports a user's module, from the working directory too."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return importlib.import_module(name)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise ConfigError(f"cannot import {name!r}: {one_line(error)}") from None
        raise UserCodeError(f"cannot import {name!r}", error) from error


def find_object(name: str) -> Any:
    """What `module:object` names."""
    module, _, path = name.partition(":")
    try:
        return functools.reduce(getattr, path.split("."), import_module(module))
    except AttributeError:
        raise ConfigError(f"module {module!r} has no {path!r}") from None


def load_part(part: Any) -> Any:
    """The object that a part stands for.

    A class is called with the part's arguments. So is a function, if they are all that it needs;
    otherwise they are bound to it, and it gets the rest when it is used.
    """
    label, args, kwargs = part_name(part), None, dict[str, Any]()
    if isinstance(part, str):
        if part.startswith("<"):
            raise ConfigError(
                f"{part} was given as an object and cannot be imported: pass it again"
            )
        name, args, kwargs = Call.parse(part)
        part = find_object(_SOURCES.get(name, name))
    if args is None and not isinstance(part, type):
        return part
    args = args or ()
    try:
        signature = inspect.signature(part)
        given = signature.bind_partial(*args, **kwargs).arguments
    except (TypeError, ValueError) as error:
        raise ConfigError(f"cannot build {label}: {error}") from None
    lacks_some = any(
        p.default is p.empty and p.name not in given and "VAR" not in p.kind.name
        for p in signature.parameters.values()
    )
    if lacks_some and not isinstance(part, type):
        if args:
            raise ConfigError(f"cannot build {label}: give its arguments by name")
        return functools.partial(part, **kwargs)
    try:
        return part(*args, **kwargs)
    except ConfigError:
        raise
    except Exception as error:
        raise UserCodeError(f"cannot build {label}", error) from error


def part_name(part: Any) -> Any:
    """What a run folder calls a part: `module:object`, in `<>` if it cannot be imported."""
    if part is None or isinstance(part, str):
        return part
    if type(part) is tuple:
        return tuple(map(part_name, part))
    named = part if hasattr(part, "__qualname__") else type(part)
    name = f"{named.__module__}:{named.__qualname__}"
    if named is part and named.__module__ != "__main__" and "<" not in name:
        return name
    if named is not part and (dataclasses.is_dataclass(part) or hasattr(part, "weight")):
        # Plain attributes tell one width of a torso from another in a report.
        plain = {
            k: v
            for k, v in getattr(part, "__dict__", {}).items()
            if isinstance(v, int | float | str | tuple) and k[0] != "_" and " at 0x" not in repr(v)
        }
        name += "(" + ", ".join(f"{key}={value}" for key, value in plain.items()) + ")"
    return f"<{name}>"
