"""Plans as typed values."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

from ._executable import MemplanError, PathLike, argument, execute
from ._options import PlanOptions, dim_flags, flags_of, one_or_many
from ._saving import Sources

if TYPE_CHECKING:
    from typing import Unpack


class ModelProto(Protocol):
    def SerializeToString(self) -> bytes: ...


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: int  # ONNX's enum.
    shape: list[int] | None
    bytes: int
    placement: Literal["arena", "external", "constant", "dynamic"]
    offset: int | None
    alias_of: str | None
    sharing: Literal["none", "view", "in_place"]
    first_step: int
    last_step: int
    cause: str | None


@dataclass(frozen=True)
class Dim:
    name: str
    min: int
    max: int
    expression: str | None


@dataclass(frozen=True)
class StreamedWeight:
    name: str
    bytes: int
    offset: int | None  # In the arena. None for a table of which only some rows are read.
    fetch_step: int  # Its place is free once the steps before this one have run.
    first_step: int
    last_step: int
    indices: str | None  # The input that names those rows.


@dataclass(frozen=True)
class Profile:
    dims: dict[str, Dim]
    arena_bytes: int
    lower_bound_bytes: int
    no_reuse_bytes: int
    folded_bytes: int
    optimal: bool
    order_optimal: bool
    order: list[int] = field(repr=False)
    tensors: dict[str, Tensor] = field(repr=False)
    limits: list[str] = field(default_factory=list)
    proved: bool = False
    unproved_cause: str | None = None
    weight_bytes: int = 0
    external_bytes: int = 0
    dynamic_tensors: int = 0
    # The contents of shape arithmetic, by tensor name, if the profile has one size.
    values: dict[str, list[int]] = field(default_factory=dict, repr=False)
    state_bytes: int = 0
    state_bytes_per_token: int = 0
    unplanned_tensors: int = 0  # With no slot in any stage, inner ones included.
    stages: list["Stage"] = field(default_factory=list, repr=False)
    resident_weight_bytes: int = 0
    window_bytes: int = 0  # The end of the arena, through which the other weights pass.
    streamed: list[StreamedWeight] = field(default_factory=list, repr=False)


@dataclass(frozen=True)
class Stage:
    """Nodes that run once the shapes of their inputs are known."""

    place: str  # Of its subgraph, such as "#3/body/". Empty at the top.
    data_dims: list[str]  # Those of its dims that the data decides.
    profile: Profile


def _pick(kind: type[Tensor | Dim | Profile], values: Mapping[str, Any]) -> dict[str, Any]:
    return {member.name: values[member.name] for member in fields(kind)}


def _profile(values: dict[str, Any]) -> Profile:
    values["dims"] = {dim["name"]: Dim(**_pick(Dim, dim)) for dim in values["dims"]}
    values["tensors"] = {each["name"]: Tensor(**_pick(Tensor, each)) for each in values["tensors"]}
    values["streamed"] = [StreamedWeight(**weight) for weight in values["streamed"]]
    values["stages"] = [
        Stage(stage["place"], stage["data_dims"], _profile(stage["profile"]))
        for stage in values["stages"]
    ]
    return Profile(**_pick(Profile, values))


ModelSource = PathLike | ModelProto | bytes


def source_of(model: ModelSource) -> str | bytes:
    """A path, or the model's bytes."""
    if isinstance(model, str | os.PathLike):
        return os.fspath(model)
    return model if isinstance(model, bytes) else model.SerializeToString()


def model_file(model: ModelSource, folder: str) -> str:
    if isinstance(source := source_of(model), str):
        return argument(source)
    Path(folder, "model.onnx").write_bytes(source)
    return f"{folder}/model.onnx"


class Plan:
    """A plan file's contents. Made by plan() or load()."""

    def __init__(
        self, file: Path, description: str, model: ModelSource | None, sources: Sources
    ) -> None:
        values = json.loads(description)
        self.arena_bytes: int = values["arena_bytes"]
        self.alignment: int = values["alignment"]
        self.fingerprint: str = values["fingerprint"]
        self.features: list[str] = values["features"]
        self.profiles: list[Profile] = [_profile(profile) for profile in values["profiles"]]
        self._name = file.stem
        self._bytes = file.read_bytes()
        self._model, self._sources = model, sources

    def _file_in(self, folder: str) -> str:
        path = Path(folder, f"{self._name}.memplan")
        path.write_bytes(self._bytes)
        return str(path)

    def save(self, path: PathLike) -> None:
        """Leaves any earlier file whole if it fails, and never writes over the model."""
        self._sources.check_output(path)
        if Path(path).exists() and not Path(path).is_file():  # A pipe or a device.
            Path(path).write_bytes(self._bytes)
            return
        target = Path(path).resolve()
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            written = Path(self._file_in(folder))
            if target.exists():
                shutil.copymode(target, written)
            written.replace(target)

    def verify(
        self,
        model: ModelSource | None = None,
        *,
        run: bool = False,
        dims: Mapping[str, int] | None = None,
        data: PathLike | None = None,
        device: str | None = None,
        custom_op_libraries: Iterable[PathLike] = (),
    ) -> None:
        """Raises unless the plan is safe for the model, by default the one it was made from."""
        model = self._model if model is None else model
        if model is None:
            raise MemplanError("a loaded plan needs the model to verify against")
        flags = ["--run"] * bool(run) + dim_flags(dims)
        flags += [] if data is None else ["--data", argument(data)]
        flags += [] if device is None else [f"--device={device}"]
        flags += [f"--custom-ops={os.fspath(path)}" for path in one_or_many(custom_op_libraries)]
        with tempfile.TemporaryDirectory() as folder:
            execute("verify", model_file(model, folder), self._file_in(folder), *flags)

    def resolve(
        self, dims: Mapping[str, int], *, stage: int | None = None, profile: int = 0
    ) -> "Plan":
        """The plan for these sizes alone, with exact shapes and offsets. It needs no model.

        With `stage`, it is the plan of that stage of `profile`, and the dims are the stage's own.
        """
        flags = dim_flags(dims)
        flags += [] if stage is None else [f"--stage={stage}", f"--profile={profile}"]
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as other:
            file = Path(other, f"{self._name}.memplan")
            printed = execute("resolve", self._file_in(folder), "-o", str(file), "--json", *flags)
            return Plan(file, printed, self._model, self._sources)

    def report(self, path: PathLike) -> None:
        """Writes an interactive .html page or a still .svg."""
        self._sources.check_output(path)
        with tempfile.TemporaryDirectory() as folder:
            execute("report", self._file_in(folder), "-o", argument(path))

    def __str__(self) -> str:
        with tempfile.TemporaryDirectory() as folder:
            return execute("inspect", self._file_in(folder))

    def __repr__(self) -> str:
        return f"<memplan.Plan {self._name}: {self.arena_bytes} bytes>"

    def _repr_svg_(self) -> str:
        with tempfile.TemporaryDirectory() as folder:
            self.report(f"{folder}/plan.svg")
            return Path(folder, "plan.svg").read_text("utf-8")


def plan(model: ModelSource, **options: "Unpack[PlanOptions]") -> Plan:
    """Plans an ONNX file or an onnx.ModelProto. The options are those of `memplan plan`."""
    with tempfile.TemporaryDirectory() as folder:
        flags = flags_of(PlanOptions, options, folder)
        source = model_file(model, folder)
        file = Path(folder, f"{Path(source).stem}.memplan")
        printed = execute("plan", source, "-o", str(file), "--json", *flags)
        return Plan(file, printed, model, Sources(model, [options.get("engine")]))


def load(path: PathLike) -> Plan:
    return Plan(Path(path), execute("inspect", argument(path), "--json"), None, Sources())
