#pragma once

#include <algorithm>
#include <array>

#include <memplan/datum_type.h>

#include "runtime/triton/triton_api.h"

namespace memplan::triton {

struct TypeName {
  DatumType dtype;
  const char* in_config;
};

// By Triton's number for each.
inline constexpr std::array<TypeName, 15> kDataTypes = {{
    {DatumType::kUndefined, "TYPE_INVALID"},
    {DatumType::kBool, "TYPE_BOOL"},
    {DatumType::kUint8, "TYPE_UINT8"},
    {DatumType::kUint16, "TYPE_UINT16"},
    {DatumType::kUint32, "TYPE_UINT32"},
    {DatumType::kUint64, "TYPE_UINT64"},
    {DatumType::kInt8, "TYPE_INT8"},
    {DatumType::kInt16, "TYPE_INT16"},
    {DatumType::kInt32, "TYPE_INT32"},
    {DatumType::kInt64, "TYPE_INT64"},
    {DatumType::kFloat16, "TYPE_FP16"},
    {DatumType::kFloat32, "TYPE_FP32"},
    {DatumType::kFloat64, "TYPE_FP64"},
    {DatumType::kString, "TYPE_STRING"},
    {DatumType::kBFloat16, "TYPE_BF16"},
}};

// 0 if Triton has no such type.
inline DataType data_type_of(DatumType dtype) {
  const auto* found = std::ranges::find(kDataTypes, dtype, &TypeName::dtype);
  return found != kDataTypes.end() ? static_cast<DataType>(found - kDataTypes.begin()) : 0;
}

}  // namespace memplan::triton
