"""An environment that is given as a Python object, and the arguments of its constructor."""

import ast
import contextlib
import json
import re
from collections.abc import Mapping
from typing import Any

from distjax.config.errors import ConfigError
from distjax.config.parts import MAX_PART_LENGTH, Call, literal, part_name

_WORDS = {"true": True, "false": False, "none": None, "null": None}


class EnvObject(str):
    """The name that a run folder gives to a class, a factory or an instance, with that object."""

    source: Any

    @classmethod
    def of(cls, source: Any) -> "EnvObject":
        maker = getattr(source, "func", source)  # a partial
        if is_instance(source):
            entry = getattr(source.unwrapped, "spec", None)
            maker = type(source.unwrapped)
            name = f"{maker.__module__}:{getattr(entry, 'id', maker.__qualname__)}"
        elif jax_kind(source) and not isinstance(source, type):
            name = f"{type(source).__module__}:{type(source).__qualname__}"
        elif callable(source):
            name = part_name(maker).removeprefix("<").partition("(")[0]
            name = name[:-1] if name.count(">") > name.count("<") else name
        else:
            raise ConfigError(
                "env takes a name, a gymnasium.Env or a JAX environment, its class, or a function "
                f"that makes one (not a vector environment), and {source!r:.100} is none of these"
            )
        named = cls(name if part_name(source) == name else f"<{name}>")
        named.source = source
        return named

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str.__str__(self),)  # a pickled policy does not take its environment along

    def __deepcopy__(self, memo: Any) -> "EnvObject":
        return self


def is_instance(source: Any) -> bool:
    """Whether this is one environment, and neither a way to make some nor a vector of them."""
    is_made = not isinstance(source, type) and hasattr(source, "unwrapped")
    return is_made and not hasattr(source, "num_envs")


def jax_kind(source: Any) -> str | None:
    """Whose kind of JAX environment this class or object is: distjax's, gymnax's or jumanji's."""
    kind = source if isinstance(source, type) else type(source)
    bases = {f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in kind.__mro__}
    known = bases & {"distjax.JaxEnv", "gymnax.Environment", "jumanji.Environment"}
    return min(known).partition(".")[0] if known else None


def short_name(env: str) -> str:
    """`<__main__:Inventory>` as `Inventory`. A name that can be typed stays as it is."""
    return re.split(r"[:.]", env)[-1].strip("<>") if env.startswith("<") else env


class Kwargs(dict[str, Any]):
    """Literal keyword arguments. Their text, as in `capacity=800, slump=0.1`, parses back."""

    def __str__(self) -> str:
        return ", ".join(f"{key}={literal(x)}" for key, x in sorted(self.items())) or "none"

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(sorted(self)))

    @classmethod
    def parse(cls, given: Any) -> "Kwargs":
        """From a mapping, a JSON object, or `key=value` pairs."""
        if not isinstance(given, Mapping):
            given = _from_text(str(given).strip())
        found = cls({key: x.item() if _is_numpy_number(x) else x for key, x in given.items()})
        try:
            if all(str(key).isidentifier() for key in found):
                return cls(Call.parse(f"f({found if found else ''})").kwargs)
        except (ConfigError, TypeError):
            pass
        raise ConfigError(
            f"--environment.kwargs takes names with literal values, in at most {MAX_PART_LENGTH:,} "
            f"characters, not {dict(given)!r:.200}; for others, pass a function that makes the "
            "environment"
        )


def _is_numpy_number(value: Any) -> bool:
    return getattr(value, "shape", None) == ()


def _from_text(text: str) -> dict[str, Any]:
    if text.lower() in ("", "none"):
        return {}
    if len(text) <= MAX_PART_LENGTH:
        with contextlib.suppress(ConfigError):
            if not (call := Call.parse(f"f({text})")).args:
                return call.kwargs
        with contextlib.suppress(ValueError):
            if text.startswith("{"):
                return dict(_value(text))
            pairs = [x.split("=", 1) for x in re.split(r"[,\s]+(?=\w+\s*=)", text.rstrip(","))]
            if len(found := {key.strip(): _value(x.strip()) for key, x in pairs}) == len(pairs):
                return found
    raise ConfigError(
        f"cannot read --environment.kwargs {text!r:.200}: give each name once, as in "
        "'capacity=800, mode=fast' or as a JSON object"
    )


def _value(text: str) -> Any:
    """A Python or JSON literal. A bare word is text."""
    for read in (ast.literal_eval, json.loads):
        with contextlib.suppress(ValueError, SyntaxError, TypeError):
            return read(text)
    if not re.fullmatch(r"[\w./:~\\-]+", text):
        raise ValueError(text)
    return _WORDS.get(text.lower(), text)
