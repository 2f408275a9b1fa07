"""Rewrites a model into tiles and chunks."""

import json
import tempfile
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ._executable import PathLike, argument, execute
from ._options import SplitOptions, flags_of
from ._plan import ModelSource, model_file

if TYPE_CHECKING:
    from typing import Unpack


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


def split(model: ModelSource, output: PathLike, **options: "Unpack[SplitOptions]") -> SplitResult:
    """Writes an ONNX file with a smaller arena. The options are those of `memplan split`."""
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--json", *flags_of(SplitOptions, options, folder)]
        printed = execute("split", model_file(model, folder), "-o", argument(output), *flags)
    values = json.loads(printed)
    regions = [SplitRegion(**region) for region in values["regions"]]
    return SplitResult(
        values["arena_bytes"], values["unsplit_arena_bytes"], values["extra_work"], regions
    )
