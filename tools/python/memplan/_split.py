"""Rewrites a model into tiles and chunks."""

import json
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ._executable import PathLike, argument, execute
from ._plan import ModelProto, Place, Size, model_file, plan_flags


@dataclass(frozen=True)
class SplitRegion:
    first_tensor: str
    last_tensor: str
    nodes: int
    shape: list[int]  # Of the last tensor, at its largest.
    axis: int
    pieces: int


@dataclass(frozen=True)
class SplitResult:
    arena_bytes: int
    unsplit_arena_bytes: int
    extra_work: float  # As a share of the original's multiply-adds.
    regions: list[SplitRegion]  # Empty if the model was written unchanged.


def split(
    model: PathLike | ModelProto,
    output: PathLike,
    *,
    dims: Mapping[str, Size] | None = None,
    shapes: Mapping[str, Sequence[Size]] | None = None,
    profiles: Iterable[Mapping[str, Size]] = (),
    allow: str | Iterable[str] = (),
    engine: PathLike | Mapping[str, Any] | None = None,
    inputs: Place = "external",
    outputs: Place = "arena",
    align: int = 256,
    strict: bool = False,
    budget: int | str | None = None,
    limits: str | Iterable[str] = (),
    bound_dynamic: bool = False,
    state: Mapping[str, str] | None = None,
    max_extra_work: float = 0.1,
    run: bool = False,
) -> SplitResult:
    """Writes an ONNX file with a smaller arena. The options are those of `memplan split`."""
    with tempfile.TemporaryDirectory() as folder:
        flags = plan_flags(
            folder,
            dims=dims,
            shapes=shapes,
            profiles=profiles,
            allow=allow,
            engine=engine,
            inputs=inputs,
            outputs=outputs,
            align=align,
            strict=strict,
            budget=budget,
            limits=limits,
            bound_dynamic=bound_dynamic,
            state=state,
        )
        flags += [f"--max-extra-work={max_extra_work}", "--json"] + ["--run"] * run
        printed = execute("split", model_file(model, folder), "-o", argument(output), *flags)
    values = json.loads(printed)
    regions = [SplitRegion(**region) for region in values["regions"]]
    return SplitResult(
        values["arena_bytes"], values["unsplit_arena_bytes"], values["extra_work"], regions
    )
