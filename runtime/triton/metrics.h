#pragma once

#include <array>
#include <mutex>

#include "runtime/session/ledger.h"
#include "runtime/triton/triton_api.h"

namespace memplan::triton {

inline constexpr std::size_t kMetrics = 7;

// A server that was built without metrics has none, and serves all the same.
class MetricFamilies {
 public:
  MetricFamilies();
  MetricFamilies(const MetricFamilies&) = delete;
  MetricFamilies& operator=(const MetricFamilies&) = delete;
  ~MetricFamilies();

  std::array<MetricFamily*, kMetrics> families = {};
};

// One ledger's counts, as Triton's metrics. Thread-safe.
class Metrics {
 public:
  using Labels = std::vector<std::pair<const char*, std::string>>;
  Metrics(const MetricFamilies& families, const Labels& labels,
          std::shared_ptr<const session::Ledger> ledger);
  Metrics(const Metrics&) = delete;
  Metrics& operator=(const Metrics&) = delete;
  ~Metrics();

  void update();

 private:
  const std::shared_ptr<const session::Ledger> ledger_;
  std::array<Metric*, kMetrics> metrics_ = {};
  std::mutex mutex_;
  std::array<std::int64_t, kMetrics> reported_ = {};
};

}  // namespace memplan::triton
