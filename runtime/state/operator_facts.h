#pragma once

#include <array>

namespace memplan::internal {

// The first axis of each cache that these read is the batch.
inline constexpr std::array kWithBatchFirst = {"Attention", "TensorScatter",
                                               "com.microsoft:GroupQueryAttention",
                                               "com.microsoft:MultiHeadAttention"};

}  // namespace memplan::internal
