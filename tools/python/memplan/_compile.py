"""All of export, in one call."""

import json
import tempfile
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING

from ._executable import PathLike, argument, execute
from ._options import CompileOptions, flags_of
from ._plan import ModelSource, model_file

if TYPE_CHECKING:
    from typing import Unpack


@dataclass(frozen=True)
class Bill:
    """What serving a compiled model takes, beside the libraries and the caller's inputs."""

    weight_bytes: int
    working_bytes: int  # The arena, the other scratch, and the outputs of the largest request.
    state_bytes: int  # Of one State that is full.
    total_bytes: int
    arena_bytes: int
    scratch_bytes: int
    output_bytes: int
    row_dim: str | None  # The dim whose rows run a few at a time.
    is_split: bool
    prompt_tokens_at_once: int  # Not 0 if a longer prompt runs in pieces.
    findings: list[str]  # Lines on a decoder, and on what limits rewriting.
    held_weight_bytes: int  # The weights that stay, and the window. The total counts only these.
    streamed_bytes: int  # What each run reads through the window.
    gathered_bytes: int  # Tables of which it reads only some rows.
    window_bytes: int
    lowest_memory_bytes: int  # About the lowest `memory` that is possible.


def compile(model: ModelSource, folder: PathLike, **options: "Unpack[CompileOptions]") -> Bill:
    """Writes a folder for `Session(folder)`. The options are those of `memplan compile`."""
    with tempfile.TemporaryDirectory() as scratch:
        flags = ["--json", *flags_of(CompileOptions, options, scratch)]
        printed = execute("compile", model_file(model, scratch), "-o", argument(folder), *flags)
    values = json.loads(printed)
    return Bill(*(values[field.name] for field in fields(Bill)))
