#include "runtime/execute/gathered_rows.h"

#include <numeric>

#include "schema/base/errors.h"

namespace memplan::session {
namespace {

using Indices = std::vector<std::int64_t>;

template <typename Integer>
absl::StatusOr<Indices> read_integers(const TensorView& view, const DeviceStream& stream) {
  std::vector<Integer> numbers(view.bytes() / sizeof(Integer));
  if (view.is_on_gpu)
    MEMPLAN_RETURN_IF_ERROR(stream.copy(numbers.data(), view.data, view.bytes()));
  else
    std::copy_n(reinterpret_cast<const Integer*>(view.data), numbers.size(), numbers.data());
  return Indices(numbers.begin(), numbers.end());
}

absl::StatusOr<Indices> indices_in(const RunTensors& tensors, TensorId input) {
  const TensorView& view = tensors.as_given(input);
  const DeviceStream& stream = tensors.program().provider().stream;
  return view.dtype == DatumType::kInt32 ? read_integers<std::int32_t>(view, stream)
                                         : read_integers<std::int64_t>(view, stream);
}

bool names_a_row(std::int64_t index, std::int64_t rows) { return -rows <= index && index < rows; }

// Sorted, and each once.
Indices rows_named(const Indices& indices, std::int64_t rows) {
  Indices named;
  for (const std::int64_t index : indices) {
    if (names_a_row(index, rows)) named.push_back(index < 0 ? index + rows : index);
  }
  std::ranges::sort(named);
  named.erase(std::ranges::unique(named).begin(), named.end());
  return named;
}

std::int64_t rows_of(const RunTensors& tensors, TensorId table) {
  return tensors.steps().profile->tensors[table].shape->front();
}

// The pool's bytes are free for the kernels' stream, so the other must follow that.
absl::Status upload_to_pool(const RunTensors& tensors, DatumType dtype, ShapeView shape,
                            const void* data, DeviceTensor& tensor) {
  const DeviceStream& kernels = tensors.program().provider().stream;
  const DeviceStream& uploads = tensors.program().weights().uploads();
  MEMPLAN_ASSIGN_OR_RETURN(tensor, tensors.arenas().allocate(dtype, shape, kernels.handle()));
  MEMPLAN_RETURN_IF_ERROR(uploads.follow(kernels.handle()));
  return uploads.upload(tensor.data(), data, tensor.bytes());
}

// Each row brings its neighbours' pages with it, so those are let go as it goes.
absl::StatusOr<std::vector<std::byte>> copy_rows(const StoredWeight& table, Bytes row_bytes,
                                                 const Indices& rows) {
  constexpr std::size_t kRowsBetweenLettingGo = 32;
  std::vector<std::byte> copy(std::max<std::size_t>(rows.size(), 1) * row_bytes);
  MEMPLAN_RETURN_IF_ERROR(table.reading([&] {
    for (std::size_t i = 0; i < rows.size(); ++i) {
      std::copy_n(table.data + rows[i] * row_bytes, row_bytes, copy.data() + i * row_bytes);
      if ((rows.size() - 1 - i) % kRowsBetweenLettingGo == 0) table.let_go();
    }
    return absl::OkStatus();
  }));
  return copy;
}

}  // namespace

absl::Status map_rows(const RunTensors& tensors, const WeightUse& table) {
  const StoredWeight& stored = tensors.program().weights().stored(table.index);
  const std::int64_t rows = rows_of(tensors, table.tensor);
  const Bytes row_bytes = stored.bytes / rows;
  MEMPLAN_ASSIGN_OR_RETURN(const Indices indices, indices_in(tensors, table.streamed->indices));
  const Indices named = rows_named(indices, rows);
  const auto pages_of = [&](const FileMapping& pages, std::int64_t row) {
    return pages.part({stored.ranges.front().offset + row * row_bytes, row_bytes});
  };
  for (const FileMapping& pages : table.pages) {
    for (const std::int64_t row : named) stored.file->read_ahead(pages_of(pages, row));
    for (const std::int64_t row : named) map_only_those_pages(pages_of(pages, row));
  }
  return absl::OkStatus();
}

// An index that names no row stays as it is, and a negative one stays negative, so that the kernel
// treats each as it would with the whole table.
absl::Status gather_rows(const RunTensors& tensors, const FedLookup& lookup,
                         GatheredRows& gathered) {
  const ResolvedTensor planned = tensors.locate(lookup.indices.tensor);
  const bool is_narrow = planned.dtype == DatumType::kInt32;
  MEMPLAN_ASSIGN_OR_RETURN(Indices indices, indices_in(tensors, lookup.source));
  if (!planned.shape ||
      tensor_bytes(DatumType::kUint8, *planned.shape).value_or(-1) != std::ssize(indices))
    return refused("the indices of a streamed table are not as planned");
  for (std::int64_t& index : indices) index = is_narrow ? static_cast<std::int32_t>(index) : index;
  const std::int64_t rows = rows_of(tensors, lookup.tables.front());
  const auto is_replaced = [&](TensorId id) { return tensors.other_inputs().contains(id); };
  Indices named = rows_named(indices, rows);
  if (std::ranges::any_of(lookup.tables, is_replaced)) {  // The request's own has all its rows.
    named.resize(rows);
    std::iota(named.begin(), named.end(), 0);
  }
  for (const TensorId id : lookup.tables) {
    if (is_replaced(id)) {
      gathered.tables.emplace_back();
      continue;
    }
    const WeightUse& use =
        *std::ranges::find(tensors.steps().weights.gathered, id, &WeightUse::tensor);
    const StoredWeight& table = tensors.program().weights().stored(use.index);
    MEMPLAN_ASSIGN_OR_RETURN(const std::vector<std::byte> copy,
                             copy_rows(table, table.bytes / rows, named));
    MEMPLAN_RETURN_IF_ERROR(upload_to_pool(tensors, DatumType::kUint8, {std::ssize(copy)},
                                           copy.data(), gathered.tables.emplace_back()));
    gathered.bytes += std::ssize(copy);
  }
  for (std::int64_t& index : indices) {
    const std::int64_t wrap = index < 0 ? rows : 0;
    if (names_a_row(index, rows))
      index = std::ranges::lower_bound(named, index + wrap) - named.begin() - wrap;
  }
  const std::vector<std::int32_t> narrow(indices.begin(), indices.end());
  return upload_to_pool(tensors, planned.dtype, *planned.shape,
                        is_narrow ? static_cast<const void*>(narrow.data()) : indices.data(),
                        gathered.indices);
}

}  // namespace memplan::session
