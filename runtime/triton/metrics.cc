#include "runtime/triton/metrics.h"

namespace memplan::triton {
namespace {

using session::Ledger;

struct Definition {
  const char* name;
  const char* description;
  MetricKind kind;
  std::atomic<std::int64_t> Ledger::* count;
};

constexpr std::array<Definition, kMetrics> kDefinitions = {{
    {"memplan_runs", "Runs of the model", MetricKind::kCounter, &Ledger::runs},
    {"memplan_stock_runs", "Runs that no plan could serve", MetricKind::kCounter,
     &Ledger::stock_runs},
    {"memplan_interim_runs", "Runs while their plan was being compiled", MetricKind::kCounter,
     &Ledger::interim_runs},
    {"memplan_runs_over_budget", "Runs that did not fit the budget even alone",
     MetricKind::kCounter, &Ledger::runs_over_budget},
    {"memplan_compilations", "Plans that were compiled", MetricKind::kCounter,
     &Ledger::compilations},
    {"memplan_weight_bytes", "The size of the weights", MetricKind::kGauge, &Ledger::weight_bytes},
    {"memplan_peak_working_bytes", "The most working memory so far", MetricKind::kGauge,
     &Ledger::peak_working_bytes},
}};

}  // namespace

MetricFamilies::MetricFamilies() {
  for (std::size_t i = 0; i < kMetrics; ++i) {
    const Definition& own = kDefinitions[i];
    check(TRITONSERVER_MetricFamilyNew(&families[i], own.kind, own.name, own.description))
        .IgnoreError();
  }
}

MetricFamilies::~MetricFamilies() {
  for (MetricFamily* family : families) {
    if (family != nullptr) check(TRITONSERVER_MetricFamilyDelete(family)).IgnoreError();
  }
}

Metrics::Metrics(const MetricFamilies& families, const Labels& labels,
                 std::shared_ptr<const Ledger> ledger)
    : ledger_(std::move(ledger)) {
  std::vector<Parameter*> parameters;
  for (const auto& [name, value] : labels)
    parameters.push_back(TRITONSERVER_ParameterNew(name, ParameterType::kString, value.c_str()));
  for (std::size_t i = 0; i < kMetrics; ++i) {
    if (MetricFamily* family = families.families[i])
      check(TRITONSERVER_MetricNew(&metrics_[i], family, parameters.data(), parameters.size()))
          .IgnoreError();
  }
  std::ranges::for_each(parameters, TRITONSERVER_ParameterDelete);
  update();
}

// While a model is loaded anew, the old and the new one share their metrics. So a gauge is added
// to, and is not set.
Metrics::~Metrics() {
  for (std::size_t i = 0; i < kMetrics; ++i) {
    if (metrics_[i] == nullptr) continue;
    if (kDefinitions[i].kind == MetricKind::kGauge)
      check(TRITONSERVER_MetricIncrement(metrics_[i], -static_cast<double>(reported_[i])))
          .IgnoreError();
    check(TRITONSERVER_MetricDelete(metrics_[i])).IgnoreError();
  }
}

void Metrics::update() {
  const std::scoped_lock lock(mutex_);
  for (std::size_t i = 0; i < kMetrics; ++i) {
    const std::int64_t now = *ledger_.*kDefinitions[i].count;
    const std::int64_t more = now - std::exchange(reported_[i], now);
    if (metrics_[i] != nullptr && more != 0)
      check(TRITONSERVER_MetricIncrement(metrics_[i], static_cast<double>(more))).IgnoreError();
  }
}

}  // namespace memplan::triton
