"""Settings by dotted path: reading them from text, checking their range, and replacing them."""

import dataclasses
import re
from collections.abc import Collection, Iterator, Mapping
from decimal import Decimal
from functools import reduce
from types import NoneType
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec

from distjax.config.environment import EnvObject, Kwargs
from distjax.config.errors import ConfigError, unknown
from distjax.config.parts import BUILT_IN, Call, is_own, part_name, split_terms, takes_arguments
from distjax.config.settings import Config, Rules, Widths

_NUMBER = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,3})?) ?([kmbg]?)")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+")
SUFFIXES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9}
KWARGS = "environment.kwargs"
MAX_DEPTH = 16
_TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def _fields(group: Any, prefix: str = "") -> Iterator[tuple[str, dataclasses.Field]]:
    for field in dataclasses.fields(group):
        if dataclasses.is_dataclass(field.type):
            yield from _fields(field.type, f"{field.name}.")
        elif field.metadata:
            yield prefix + field.name, field


SETTINGS: dict[str, Rules] = {path: field.metadata["rules"] for path, field in _fields(Config)}
TYPES: dict[str, Any] = {path: field.type for path, field in _fields(Config)}


def flag(path: str) -> str:
    """`head.v_min` as it is typed: `--head.v-min`."""
    return "--" + path.replace("_", "-")


def get(config: Config, path: str) -> Any:
    """The setting at a dotted path."""
    return reduce(getattr, path.split("."), config)


def shown(config: Config, path: str) -> str:
    """The setting at a dotted path, as it would be typed."""
    value = part_name(get(config, path)) if path in BUILT_IN else get(config, path)
    separator = " + " if path in BUILT_IN else " "
    return (separator.join(map(str, value)) or "none") if type(value) is tuple else str(value)


def own_parts(config: Config) -> list[str]:
    """The settings that hold a part of the user's own."""
    return [path for path in BUILT_IN if is_own(get(config, path))]


def chosen(config: Config) -> set[str]:
    """The settings that the user gave, or has changed since."""
    left_open = {path for path, default in config.defaults if get(config, path) == default}
    return SETTINGS.keys() - left_open


def with_chosen(config: Config, paths: Collection[str]) -> Config:
    """`config`, with every setting but these marked as a default."""
    defaults = tuple((path, get(config, path)) for path in SETTINGS if path not in paths)
    return dataclasses.replace(config, defaults=defaults)


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested, dotted and hyphenated keys, all as dotted paths. Refuses what is not a setting."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        path = prefix + key.strip().lstrip("-").replace("-", "_").lower()
        path = path.replace("normalize", "normalise")
        if path.startswith(f"{KWARGS}."):
            flat = merged(flat, {KWARGS: {key.strip().rpartition(".")[2]: value}})
        elif isinstance(value, Mapping) and path not in SETTINGS:
            flat = merged(flat, flatten(value, f"{path}."))
        elif path in SETTINGS:
            flat = merged(flat, {path: value})
        else:
            in_a_group = [name for name in SETTINGS if name.endswith("." + path.split(".")[-1])]
            if in_a_group:
                raise ConfigError(
                    f"unknown setting {prefix + key!r}; did you mean {' or '.join(in_a_group)}?"
                )
            raise unknown("setting", prefix + key, SETTINGS)
    return flat


def merged(settings: dict[str, Any], later: dict[str, Any]) -> dict[str, Any]:
    """`settings | later`, but with the environment's arguments from both."""
    both = [x[KWARGS] for x in (settings, later) if KWARGS in x]
    if len(both) < 2 or any(isinstance(x, list) for x in both):
        return settings | later
    first, second = (dict(x if isinstance(x, Mapping) else Kwargs.parse(x)) for x in both)
    return settings | later | {KWARGS: first | second}


def replace(config: Config, settings: Mapping[str, Any]) -> Config:
    """`config` with other settings, each given as a value or as text."""
    for path, given in flatten(settings).items():
        value = parse(path, given)
        group, _, name = path.rpartition(".")
        if group:
            name, value = group, dataclasses.replace(getattr(config, group), **{name: value})
        config = dataclasses.replace(config, **{name: value})
    return config


def to_json(config: Config) -> dict[str, Any]:
    """Every setting, nested by group, with the user's own parts by name."""
    nested: dict[str, Any] = {"recipe": config.recipe}
    for path in SETTINGS:
        group, _, name = path.rpartition(".")
        value = part_name(get(config, path)) if path in BUILT_IN else get(config, path)
        # As text, since JSON would turn a tuple among the arguments into a list.
        value = str(value) if path == KWARGS else value
        (nested.setdefault(group, {}) if group else nested)[name] = value
    return nested


def from_json(nested: Mapping[str, Any]) -> Config:
    """The inverse of `to_json`. Imports nothing."""
    settings = dict(nested)
    return replace(Config(recipe=settings.pop("recipe")), settings)


def parse(path: str, given: Any) -> Any:
    """The value of the setting at `path`, of the right type and within its range."""
    kind = TYPES[path]
    if kind is Kwargs:
        return Kwargs.parse(given)
    if kind is Widths:
        return _widths(path, given)
    if path == "env" and not isinstance(given, str | None):
        return EnvObject.of(given)
    if get_origin(kind) is tuple:
        items = _items(path, given)
        if path in BUILT_IN:
            return tuple(_part(path, item) for item in items)
        return tuple(sorted({_number(path, item, int) for item in items}))
    if path in BUILT_IN:
        return _part(path, given)
    if get_origin(kind) is Literal:
        return _choice(path, given, get_args(kind))
    if NoneType in get_args(kind):
        if str(given).lower() == "none":
            return None
        kind = get_args(kind)[0]
    if kind is bool:
        return truth(flag(path), given)
    if kind is str:
        if given is None or not str(given).strip():
            raise ConfigError(f"{flag(path)} cannot be empty")
        return given if isinstance(given, EnvObject) else str(given)
    return _number(path, given, kind)


def truth(name: str, given: Any) -> bool:
    """True or false, however it is written."""
    if str(given).lower() not in _TRUTHS:
        raise ConfigError(f"{name} takes true or false, not {given!r}")
    return _TRUTHS[str(given).lower()]


def _items(path: str, given: Any) -> list[Any]:
    """Those of a setting that takes several values, as a text, a collection or just one."""
    if path not in BUILT_IN:
        items = _split_counts(path, given) if isinstance(given, str) else given
        return list(items) if hasattr(items, "__iter__") else [items]
    if type(given) in (list, tuple):
        return [item for one in given for item in _items(path, one)]
    if str(given).strip().lower() == "none":
        return []
    return split_terms(given) if isinstance(given, str) and given[:1] != "<" else [given]


def _widths(path: str, given: Any) -> int | tuple[int, ...]:
    if isinstance(given, str) and not (_THOUSANDS.fullmatch(given) and given.find(",") == 1):
        given = re.findall(r"[^\s,()\[\]]+", given)  # but 1,024 is one width
    listed = given if isinstance(given, list | tuple) else [given]
    if not 1 <= len(listed) <= MAX_DEPTH:
        raise ConfigError(f"{flag(path)} takes 1 to {MAX_DEPTH} widths, as in 256,256")
    widths = tuple(int(_number(path, width, int)) for width in listed)
    return widths if widths[1:] else widths[0]


def _split_counts(path: str, text: str) -> Iterator[str]:
    """Commas separate counts, unless they can only be those of 1,000,000."""
    for word in re.findall(r"[^\s,]+(?:,[^\s,]+)*", text):
        if not _THOUSANDS.fullmatch(word):
            yield from word.split(",")
        elif ",0" in word:
            yield word
        else:
            raise ConfigError(
                f"{flag(path)}: is {word} one count or several? Write 250k or 250, 500"
            )


def _choice(path: str, given: Any, choices: tuple[str, ...]) -> str:
    choice = str(given).strip().lower().replace("_", "-").replace("ized", "ised")
    if "on" in choices and choice in _TRUTHS:
        choice = "on" if _TRUTHS[choice] else "off"
    if choice not in choices:
        raise unknown(flag(path), str(given), choices)
    return choice


def _part(path: str, given: Any) -> Any:
    if not BUILT_IN[path] and str(given).lower() == "none":
        return None
    if is_own(given) and (not isinstance(given, str) or given.startswith("<")):
        return given
    call = Call.parse(str(given))
    if is_own(call.name):
        return str(call)
    name = _choice(path, call.name, (*BUILT_IN[path], "module:object"))
    if not (call.args or call.kwargs):
        return name
    if not takes_arguments(name):
        raise ConfigError(f"{flag(path)} {name} takes no arguments: it is set up by flags")
    return str(call._replace(name=name))


def _number(path: str, given: Any, kind: Any) -> int | float:
    text = str(given).strip().lower().replace("_", "")
    match = _NUMBER.fullmatch(text.replace(",", "") if _THOUSANDS.fullmatch(text) else text)
    number = Decimal(match[1]) * SUFFIXES[match[2]] if match else Decimal("nan")
    low, high = SETTINGS[path].low, SETTINGS[path].high
    try:
        in_range = Annotated[kind, msgspec.Meta(ge=low, le=high)]
        return msgspec.convert(float(number), in_range, strict=False)
    except msgspec.ValidationError:
        wanted = "a whole number (such as 500, 50k or 2M)" if kind is int else "a number"
        raise ConfigError(
            f"{flag(path)} takes {wanted} from {low:,} to {high:,}, not {given!r}"
        ) from None
