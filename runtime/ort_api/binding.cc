#include "runtime/ort_api/binding.h"

#include "runtime/ort/ort_values.h"
#include "schema/base/errors.h"

namespace memplan::ort_api {
namespace {

// A binding's outputs, with a share in each. One that has yet to be made is null.
struct Bound {
  std::vector<std::string> texts;
  std::vector<const char*> names;
  std::vector<Owned<OrtValue>> owners;
  std::vector<OrtValue*> values;
};

absl::StatusOr<Bound> outputs_of(const session::OrtLibrary& ort, const OrtIoBinding* binding) {
  const OrtApi& api = ort.api();
  OrtAllocator* heap = nullptr;
  char* letters = nullptr;
  std::size_t* lengths = nullptr;
  OrtValue** values = nullptr;
  std::size_t count = 0;
  Bound bound;
  MEMPLAN_RETURN_IF_ERROR(ort.check(api.GetAllocatorWithDefaultOptions(&heap)));
  MEMPLAN_RETURN_IF_ERROR(
      ort.check(api.GetBoundOutputNames(binding, heap, &letters, &lengths, &count)));
  if (count == 0) return bound;
  for (std::size_t i = 0, start = 0; i < count; start += lengths[i++])
    bound.texts.emplace_back(letters + start, lengths[i]);
  heap->Free(heap, letters);
  heap->Free(heap, lengths);
  MEMPLAN_RETURN_IF_ERROR(ort.check(api.GetBoundOutputValues(binding, heap, &values, &count)));
  for (std::size_t i = 0; i < count; ++i)
    bound.owners.emplace_back(values[i], session::Release{api.ReleaseValue});
  heap->Free(heap, static_cast<void*>(values));
  for (std::size_t i = 0; i < count; ++i) {
    int is_made = 0;
    MEMPLAN_RETURN_IF_ERROR(ort.check(api.HasValue(bound.owners[i].get(), &is_made)));
    bound.names.push_back(bound.texts[i].c_str());
    bound.values.push_back(is_made != 0 ? bound.owners[i].get() : nullptr);
  }
  return bound;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Binding>> Binding::create(ServedSession& session,
                                                         OrtIoBinding* handle) {
  const OrtApi& api = session.library.api;
  std::unique_ptr<Binding> made(new Binding(session, handle));
  MEMPLAN_ASSIGN_OR_RETURN(
      made->inputs_,
      session.ort().make(api.ReleaseIoBinding, api.CreateIoBinding, session.handle()));
  return made;
}

// Stock copies a host's tensor to the GPU at once, so the program may then change it.
absl::Status Binding::bind_input(const char* name, const OrtValue* value) {
  Owned<OrtValue> copy;
  if (device_.is_cuda()) {
    bool is_on_gpu = false;
    const absl::StatusOr<SessionValue> view = view_of(ort_, device_, value, is_on_gpu);
    if (view.ok() && !is_on_gpu) {
      auto* data = static_cast<std::byte*>(const_cast<void*>(view->data));
      MEMPLAN_ASSIGN_OR_RETURN(const DeviceTensor own,
                               session::copy_on_host({view->dtype, view->shape, data}));
      MEMPLAN_ASSIGN_OR_RETURN(copy, hand_over(ort_, own, ort_.host_memory()));
    }
  }
  return ort_.check(
      ort_.api().BindOutput(inputs_.get(), name, copy != nullptr ? copy.get() : value));
}

absl::Status Binding::bind_output_to(const char* name, const OrtMemoryInfo* place) {
  const OrtApi& api = ort_.api();
  const char* allocator = nullptr;
  int ordinal = 0;
  OrtMemoryInfoDeviceType type = OrtMemoryInfoDeviceType_CPU;
  api.MemoryInfoGetDeviceType(place, &type);
  MEMPLAN_RETURN_IF_ERROR(ort_.check(api.MemoryInfoGetName(place, &allocator)));
  MEMPLAN_RETURN_IF_ERROR(ort_.check(api.MemoryInfoGetId(place, &ordinal)));
  MEMPLAN_ASSIGN_OR_RETURN(
      places_[name], ort_.make(api.ReleaseMemoryInfo, api.CreateMemoryInfo_V2, allocator, type,
                               api.MemoryInfoGetVendorId(place), ordinal,
                               api.MemoryInfoGetDeviceMemType(place), 0, OrtDeviceAllocator));
  return absl::OkStatus();
}

// A real binding belongs to one session, so a stock session that was opened late gets its own.
absl::Status Binding::run_on(OrtSession* stock, const Call& call) const {
  const OrtApi& api = ort_.api();
  MEMPLAN_ASSIGN_OR_RETURN(const auto own,
                           ort_.make(api.ReleaseIoBinding, api.CreateIoBinding, stock));
  for (std::size_t i = 0; i < call.inputs.size(); ++i)
    MEMPLAN_RETURN_IF_ERROR(
        ort_.check(api.BindInput(own.get(), call.input_names[i], call.inputs[i])));
  for (std::size_t i = 0; i < call.outputs.size(); ++i) {
    const char* name = call.output_names[i];
    MEMPLAN_RETURN_IF_ERROR(ort_.check(
        call.outputs[i] != nullptr ? api.BindOutput(own.get(), name, call.outputs[i])
                                   : api.BindOutputToDevice(own.get(), name, call.places[i])));
  }
  MEMPLAN_RETURN_IF_ERROR(ort_.check(api.RunWithBinding(stock, call.options, own.get())));
  MEMPLAN_ASSIGN_OR_RETURN(Bound made, outputs_of(ort_, own.get()));
  for (std::size_t i = 0; i < call.outputs.size(); ++i) {
    if (call.outputs[i] == nullptr) call.outputs[i] = made.owners[i].release();
  }
  return absl::OkStatus();
}

absl::Status Binding::run(ServedSession& session, const OrtRunOptions* options) {
  MEMPLAN_ASSIGN_OR_RETURN(const Bound inputs, outputs_of(ort_, inputs_.get()));
  MEMPLAN_ASSIGN_OR_RETURN(Bound outputs, outputs_of(ort_, handle_));
  std::vector<const OrtMemoryInfo*> places;
  for (const std::string& name : outputs.texts) {
    const auto place = places_.find(name);
    places.push_back(place != places_.end() ? place->second.get() : ort_.host_memory());
  }
  const Call call{
      options, inputs.names, inputs.values, outputs.names, absl::MakeSpan(outputs.values), places};
  absl::Status status = session.run(call, [&](OrtSession* stock) {
    return stock == session.handle()
               ? ort_.check(ort_.api().RunWithBinding(stock, options, handle_))
               : run_on(stock, call);
  });
  for (std::size_t i = 0; i < outputs.values.size(); ++i) {
    if (outputs.values[i] == nullptr || outputs.values[i] == outputs.owners[i].get()) continue;
    outputs.owners[i].reset(outputs.values[i]);
    status.Update(ort_.check(ort_.api().BindOutput(handle_, outputs.names[i], outputs.values[i])));
  }
  return status;
}

}  // namespace memplan::ort_api
