"""The options of planning. Each is declared once, with how it is spelled on the command line."""

import json
import operator
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict, get_type_hints

from ._executable import MemplanError, PathLike, argument

# A size, an inclusive (low, high), a range(), or text such as "1..512" or "past+seq".
Size = int | tuple[int, int] | range | str
Place = Literal["arena", "external"]
Speller = Callable[[Any], list[str]]


def one_or_many(values: Any) -> list[Any]:
    """A text or a path is one value, and not a list of its letters."""
    return [values] if isinstance(values, str | os.PathLike) else list(values or ())


def _size(size: Size) -> str:
    if isinstance(size, range):
        return f"{size[0]}..{size[-1]}" if size else f"{size.start}..{size.stop - 1}"
    if size is None or (isinstance(size, tuple | list) and len(size) != 2):
        raise MemplanError(f"{size!r} is no size; give a number, a pair (low, high), or text")
    return f"{size[0]}..{size[1]}" if isinstance(size, tuple | list) else str(size)


def bindings(dims: Mapping[str, Size]) -> str:
    return ",".join(f"{name}={_size(size)}" for name, size in dims.items())


def dim_flags(dims: Mapping[str, Size] | None) -> list[str]:
    return [f"--dim={bindings(dims)}"] if dims else []


def _shape_flags(shapes: Mapping[str, Sequence[Size]]) -> list[str]:
    spelled = {
        name: shape if isinstance(shape, str) else "".join(f"{_size(size)}," for size in shape)
        for name, shape in shapes.items()
    }
    return _pairs("--shape")(spelled)


def size_flags(
    dims: Mapping[str, Size] | None, shapes: Mapping[str, Sequence[Size]] | None
) -> list[str]:
    return dim_flags(dims) + _shape_flags(shapes or {})


def _value(flag: str) -> Speller:
    return lambda value: [f"{flag}={value}"]


def _switch(flag: str, when: bool = True) -> Speller:
    return lambda value: [flag] if bool(value) == when else []


def _each(flag: str) -> Speller:
    """For one text, or several."""
    return lambda values: [f"{flag}={value}" for value in one_or_many(values) if value]


def _pairs(flag: str) -> Speller:
    return lambda pairs: [f"{flag}={key}={value}" for key, value in pairs.items()]


def _profile_flags(profiles: Iterable[Mapping[str, Size]]) -> list[str]:
    each = [profiles] if isinstance(profiles, Mapping) else profiles
    return [f"--profile={bindings(profile)}" for profile in each]


def _engine_flags(engine: PathLike) -> list[str]:
    return ["--engine", argument(engine)]


class SizeOptions(TypedDict, total=False):
    """One that is left out, or None, has the command's default."""

    dims: Annotated[Mapping[str, Size] | None, dim_flags]
    shapes: Annotated[Mapping[str, Sequence[Size] | str] | None, _shape_flags]
    profiles: Annotated[Iterable[Mapping[str, Size]], _profile_flags]
    limits: Annotated[str | Iterable[str], _each("--limit")]
    state: Annotated[Mapping[str, str] | None, _pairs("--state")]


class CompileOptions(SizeOptions, total=False):
    device: Annotated[str, _value("--device")]
    threads: Annotated[int, _value("--threads")]
    memory: Annotated[int | str | None, _value("--memory")]
    data: Annotated[PathLike | None, _each("--data")]
    custom_op_libraries: Annotated[Iterable[PathLike], _each("--custom-ops")]
    cuda_options: Annotated[Mapping[str, str | int] | None, _pairs("--cuda-option")]
    config_entries: Annotated[Mapping[str, str] | None, _pairs("--config-entry")]
    find_state: Annotated[bool, _switch("--no-state", when=False)]
    find_ranges: Annotated[bool, _switch("--find-ranges")]
    optimization_level: Annotated[int, _value("--optimization-level")]


class SharedOptions(SizeOptions, total=False):
    """Those of `plan` and `split`."""

    allow: Annotated[str | Iterable[str], _each("--allow")]
    engine: Annotated[PathLike | Mapping[str, Any] | None, _engine_flags]
    inputs: Annotated[Place, _value("--inputs")]
    outputs: Annotated[Place, _value("--outputs")]
    align: Annotated[int, _value("--align")]
    strict: Annotated[bool, _switch("--strict")]
    budget: Annotated[int | str | None, _value("--budget")]
    bound_dynamic: Annotated[bool, _switch("--bound-dynamic")]


class PlanOptions(SharedOptions, total=False):
    reuse: Annotated[bool, _switch("--no-reuse", when=False)]
    maximize: Annotated[str | None, _value("--maximize")]
    memory: Annotated[int | str | None, _value("--memory")]


class SplitOptions(SharedOptions, total=False):
    max_extra_work: Annotated[float, _value("--max-extra-work")]
    run: Annotated[bool, _switch("--run")]


def flags_of(kind: type, options: Mapping[str, Any], folder: str) -> list[str]:
    """`kind` is one of the classes above. An engine that is no file is written to `folder`."""
    declared = get_type_hints(kind, include_extras=True)
    flags = []
    for name, value in options.items():
        if name not in declared:
            raise TypeError(f"there is no option {name!r}; there are {', '.join(declared)}")
        if name == "engine" and isinstance(value, Mapping):
            Path(folder, "engine.json").write_text(json.dumps(dict(value), default=operator.index))
            value = f"{folder}/engine.json"
        if value is not None:
            spell = declared[name].__metadata__[0]
            flags += spell(value)
    return flags
