#include <cstdlib>

#include <memplan/device_memory_pool.h>
#include <memplan/resolve.h>

#include "schema/plan/file_header.h"
#include "tools/report/report.h"

namespace {

// A plan that resolves at all must give a valid one, no larger than itself.
void resolve_corners(const memplan::DeviceResolvedMemSchema& schema) {
  for (const memplan::Profile& profile : schema.profiles) {
    for (const auto end : {&memplan::DimRange::min, &memplan::DimRange::max}) {
      std::vector<memplan::DimSize> dims;
      for (const memplan::DimRange& dim : profile.dims) {
        if (dim.expression.empty()) dims.push_back({dim.name, dim.*end});
      }
      const auto exact = memplan::resolve(schema, dims);
      if (!exact.ok()) continue;
      if (!memplan::validate_schema(*exact).ok() ||
          exact->profiles[0].arena_bytes > profile.arena_bytes)
        std::abort();
    }
  }
}

}  // namespace

// Any bytes must give an error, or a plan that can be saved, drawn, resolved and served within its
// arena. NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace memplan;
  std::string bytes(data, data + size);
  // Few mutations would get past the checksum by themselves.
  const absl::Status header = check_header(bytes, kPlanFile);
  if (header.message().ends_with("does not match") ||
      header.message().find("its header says") != absl::string_view::npos) {
    seal_file(bytes, kFormatVersion);
  }
  const auto schema = parse_schema(bytes);
  if (!schema.ok()) return 0;
  if (*parse_schema(*serialize_schema(*schema)) != *schema) std::abort();
  report::summary_text(*schema);
  report::html_page(*schema, "");
  report::plan_json({*schema});
  resolve_corners(*schema);
  const auto pool = DeviceMemoryPool::from_schema(
      *schema,
      {.device = Device::host(), .features = schema->features, .budget = MemoryBudget(1 << 22)});
  if (!pool.ok()) return 0;
  pool->for_dims({{"batch", 1}}).IgnoreError();
  for (const NodeId node : pool->order()) {
    const auto slot = pool->slot_for_output(node);
    const auto tensor =
        pool->scalar_opaque_tensor_for_node(node, OpaqueFact(slot.ok() ? (*slot)->bytes : 0));
    if (tensor.ok() && tensor->bytes() > 0) tensor->data_as<char>()[tensor->bytes() - 1] = 1;
  }
  return 0;
}
