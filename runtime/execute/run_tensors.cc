#include "runtime/execute/run_tensors.h"

#include <cstring>

#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/onnx/small_models.h"
#include "schema/plan/streaming.h"

namespace memplan::session {
namespace {

// The C API cannot make one, so a kernel does.
absl::StatusOr<Owned<OrtValue>> empty_sequence(const OrtLibrary& ort, DatumType member) {
  constexpr const char* kOutput = "empty";
  onnx::ModelProto model = model_of_one_node("", "SequenceEmpty", {}, kOutput);
  onnx::AttributeProto& dtype = *model.mutable_graph()->mutable_node(0)->add_attribute();
  dtype.set_name("dtype");
  dtype.set_type(onnx::AttributeProto::INT);
  dtype.set_i(static_cast<int>(member));
  MEMPLAN_ASSIGN_OR_RETURN(DeviceStream host, DeviceStream::create(Device::host()));
  MEMPLAN_ASSIGN_OR_RETURN(const auto session,
                           PlainSession::open({&ort, std::move(host)}, model, {}));
  OrtValue* made = nullptr;
  MEMPLAN_RETURN_IF_ERROR(session->run(nullptr, {}, nullptr, {kOutput}, &made));
  return Owned<OrtValue>(made, {ort.api().ReleaseValue});
}

}  // namespace

RunTensors::RunTensors(const Program& program, std::size_t profile, const ArenaSet& arenas,
                       Layout layout, Buffers* kept)
    : program_(program),
      own_(program.profiles()[profile]),
      arenas_(arenas),
      layout_(std::move(layout)),
      is_cuda_(program.provider().device().is_cuda()),
      buffers_(kept != nullptr ? *kept : own_buffers_),
      views_(own_.profile->tensors.size()) {}

ByteRange RunTensors::window() const {
  if (own_.profile->window_bytes == 0) return {};
  const Bytes start = std::ssize(layout_.arena) - own_.profile->window_bytes;
  return layout_.arena.subspan(start - start % window_alignment(*own_.schema));
}

const TensorView& RunTensors::as_given(TensorId input) const {
  const auto moved = moved_inputs_.find(input);
  return moved != moved_inputs_.end() ? moved->second : views_[input];
}

// Its slot, or else a buffer of the pool.
absl::StatusOr<TensorView> RunTensors::memory_for(TensorId id, DatumType dtype, ShapeView shape) {
  if (slot(id).placement == Placement::kArena && own_.bindings.roles[id] != Role::kComputed)
    return TensorView{dtype, shape, layout_.arena.data() + layout_.locate(id).offset, is_cuda_};
  DeviceTensor& buffer = buffers_[id];
  if (!buffer) {
    MEMPLAN_ASSIGN_OR_RETURN(buffer,
                             arenas_.allocate(dtype, shape, program_.provider().stream.handle()));
  }
  return TensorView{dtype, shape, buffer.data_as<std::byte>(), is_cuda_};
}

absl::Status RunTensors::move_to_device(TensorId id) {
  const TensorView given = views_[id];
  MEMPLAN_ASSIGN_OR_RETURN(views_[id], memory_for(id, given.dtype, given.shape));
  return program_.provider().stream.copy(views_[id].data, given.data, given.bytes());
}

absl::Status RunTensors::feed(TensorId input, const SessionValue& value, bool is_on_gpu) {
  if (value.kind == SessionValue::Kind::kNone) return absl::OkStatus();
  const OrtLibrary& ort = *program_.provider().ort;
  if (!value.holds_numbers()) {
    const bool is_empty = value.kind == SessionValue::Kind::kSequence && value.items.empty();
    MEMPLAN_ASSIGN_OR_RETURN(others_[input],
                             is_empty ? empty_sequence(ort, value.dtype) : to_ort(ort, value));
    return absl::OkStatus();
  }
  const TensorView given{value.dtype, value.shape,
                         static_cast<std::byte*>(const_cast<void*>(value.data)), is_on_gpu};
  if (!own_.bindings.has_address(input)) {
    const OrtMemoryInfo* memory = is_on_gpu ? own_.session->device_memory() : ort.host_memory();
    MEMPLAN_ASSIGN_OR_RETURN(others_[input], to_ort(ort, given, memory));
    return absl::OkStatus();
  }
  views_[input] = given;
  // A view into a larger tensor may have to move.
  const bool is_aligned = reinterpret_cast<std::uintptr_t>(given.data) % kWidestLoad == 0;
  const bool may_stay = is_on_gpu && is_aligned && &buffers_ == &own_buffers_;
  const bool must_move =
      slot(input).placement == Placement::kArena || (own_.needs_device[input] && !may_stay);
  if (must_move && !own_.weights.gathered.empty()) moved_inputs_[input] = given;
  return must_move ? move_to_device(input) : absl::OkStatus();
}

void RunTensors::place(TensorId id, const DeviceTensor& tensor) {
  const DeviceTensor& kept = placed_.emplace_back(tensor);
  views_[id] = {kept.dtype(), kept.shape(), kept.data_as<std::byte>(), is_cuda_};
}

absl::Status RunTensors::use_state(const StateRun& state) {
  state_ = &state;
  for (const StatePair& pair : own_.profile->states) {
    if (!own_.bindings.has_address(pair.output)) state_to_copy_.push_back(pair);
    for (const TensorId id : {pair.input, pair.output}) {
      MEMPLAN_ASSIGN_OR_RETURN(const DeviceTensor tensor, state.tensor(id));
      if (own_.bindings.has_address(id)) place(id, tensor);
    }
  }
  return absl::OkStatus();
}

absl::Status RunTensors::place_view_of_external(TensorId id, const ResolvedTensor& view) {
  const TensorView& source = views_[slot(id).alias_of];
  views_[id] = {view.dtype, *view.shape, source.data, source.is_on_gpu};
  if (views_[id].bytes() == 0) return absl::OkStatus();
  if (slot(id).offset + views_[id].bytes() > source.bytes())
    return refused(quote(own_.schema->tensors[id].name), " is a view that does not fit its source");
  views_[id].data += slot(id).offset;
  return absl::OkStatus();
}

// The numbers are narrowed to the tensor's type where they lie.
absl::Status RunTensors::compute(TensorId id, const ResolvedTensor& tensor) {
  std::optional<std::vector<std::int64_t>> numbers = layout_.plan->values(id);
  const std::size_t width = bit_width(tensor.dtype) / 8;
  if (!numbers || std::cmp_not_equal(numbers->size() * width, tensor.bytes))
    return refused("the plan lacks values that its formulas promise");
  std::vector<std::int64_t>& kept = computed_.emplace_back(*std::move(numbers));
  auto* data = reinterpret_cast<std::byte*>(kept.data());
  for (std::size_t i = 0; i < kept.size(); ++i) std::memmove(data + i * width, &kept[i], width);
  views_[id] = {tensor.dtype, *tensor.shape, data};
  return own_.needs_device[id] ? move_to_device(id) : absl::OkStatus();
}

absl::Status RunTensors::lay_out() {
  for (const TensorId id : own_.to_place) {
    if (views_[id].is_set()) continue;
    const ResolvedTensor tensor = layout_.locate(id);
    if (own_.bindings.roles[id] == Role::kComputed) {
      MEMPLAN_RETURN_IF_ERROR(compute(id, tensor));
    } else if (slot(id).placement == Placement::kArena) {
      views_[id] = {tensor.dtype, *tensor.shape, layout_.arena.data() + tensor.offset, is_cuda_};
    } else if (slot(id).sharing == Sharing::kView) {
      MEMPLAN_RETURN_IF_ERROR(place_view_of_external(id, tensor));
    } else {
      MEMPLAN_ASSIGN_OR_RETURN(views_[id], memory_for(id, tensor.dtype, *tensor.shape));
    }
  }
  return absl::OkStatus();
}

}  // namespace memplan::session
