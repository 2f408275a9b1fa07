#include <unistd.h>

#include <chrono>
#include <csignal>
#include <iostream>
#include <numeric>

#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include "schema/base/errors.h"
#include "schema/base/files.h"
#include "schema/base/text.h"
#include "tools/cli/commands.h"
#include "tools/cli/packing_csv.h"

namespace memplan::cli {
namespace {

using Clock = std::chrono::steady_clock;

std::atomic<bool> is_interrupted = false;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

double gap_percent(Bytes height, Bytes bound) {
  return bound == 0 ? 0 : 100.0 * static_cast<double>(height - bound) / static_cast<double>(bound);
}

absl::StatusOr<Packing> search(const csv::PackingProblem& problem, const PackArguments& arguments,
                               Clock::time_point start) {
  PackOptions options{.capacity = arguments.capacity,
                      .effort = arguments.effort,
                      .threads = arguments.threads,
                      .cancel = &is_interrupted};
  // Writing the result takes about as long as reading did.
  if (arguments.time_limit)
    options.time_limit_seconds = std::max(0.0, *arguments.time_limit - 2 * seconds_since(start));
  bool has_progress = false;
  if (isatty(STDERR_FILENO) != 0) {
    options.on_progress = [&](Bytes height, Bytes bound) {
      if (seconds_since(start) < 0.5) return;
      has_progress = true;
      std::cerr << absl::StrFormat(
          "\r\033[K%.1f s: %d bytes, %.2f%% over the bound (Ctrl-C keeps this)",
          seconds_since(start), height, gap_percent(height, bound));
    };
  }
  // A second Ctrl-C ends the process as usual.
  struct sigaction action{};
  action.sa_handler = [](int) { is_interrupted = true; };
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  sigaction(SIGINT, &action, nullptr);
  absl::StatusOr<Packing> packing = pack(problem.buffers, options);
  if (has_progress) std::cerr << "\r\033[K";
  return packing;
}

// The packer numbers buffers; the user knows them by line.
absl::Status with_line_numbers(const absl::Status& status, const csv::PackingProblem& problem) {
  std::vector<std::string> words = absl::StrSplit(status.message(), ' ');
  if (!words[0].starts_with("buffer")) return status;
  for (std::string& word : words) {
    if (std::size_t index = 0; absl::SimpleAtoi(word, &index) && index < problem.ids.size())
      word = absl::StrCat(quote(problem.ids[index]), " (line ", problem.lines[index], ")");
  }
  return invalid(absl::StrJoin(words, " "));
}

std::string packing_json(const csv::PackingProblem& problem, const Packing& packing,
                         std::optional<Bytes> capacity) {
  return absl::StrFormat(
      "{\"buffers\": %d, \"arena_bytes\": %d, \"lower_bound_bytes\": %d, \"optimal\": %v%s}\n",
      problem.buffers.size(), packing.height, packing.lower_bound, packing.optimal,
      capacity ? absl::StrCat(", \"budget_bytes\": ", *capacity) : "");
}

absl::Status read_and_pack(const PackArguments& arguments, const std::string& bytes,
                           Clock::time_point start) {
  MEMPLAN_ASSIGN_OR_RETURN(csv::PackingProblem problem, csv::parse_packing(bytes));
  warn(problem.warnings);
  for (Buffer& buffer : problem.buffers) {
    if (__builtin_mul_overflow(buffer.alignment / std::gcd(buffer.alignment, arguments.alignment),
                               arguments.alignment, &buffer.alignment))
      return invalid("an alignment overflows 64 bits");
  }
  const absl::StatusOr<Packing> packing = search(problem, arguments, start);
  if (!packing.ok()) return with_line_numbers(packing.status(), problem);
  if (arguments.capacity && packing->height > *arguments.capacity) {
    if (arguments.json) print(packing_json(problem, *packing, arguments.capacity));
    return over_budget(packing->lower_bound > *arguments.capacity
                           ? absl::StrCat("proved impossible: no packing fits in ",
                                          *arguments.capacity, " bytes; at least ",
                                          packing->lower_bound, " are needed")
                           : absl::StrCat("not found: the best packing needs ", packing->height,
                                          " bytes, and one within ", *arguments.capacity,
                                          " may exist; try a longer --time-limit"));
  }
  MEMPLAN_RETURN_IF_ERROR(
      write_file_atomically(arguments.output, csv::format_packing(problem, *packing)));
  if (arguments.json) {
    print(packing_json(problem, *packing, arguments.capacity));
  } else {
    print(absl::StrFormat(
        "%d buffers in %d bytes; lower bound %d; %s%s\n", problem.buffers.size(), packing->height,
        packing->lower_bound,
        packing->optimal
            ? "optimal"
            : absl::StrFormat("gap %.3f%%", gap_percent(packing->height, packing->lower_bound)),
        is_interrupted ? " (interrupted)" : ""));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status pack_csv(const PackArguments& arguments) {
  const Clock::time_point start = Clock::now();
  MEMPLAN_RETURN_IF_ERROR(claim_output(arguments.output, {arguments.input}));
  MEMPLAN_ASSIGN_OR_RETURN(const std::string bytes,
                           read_file(arguments.input, csv::check_packing_head));
  const absl::Status status = read_and_pack(arguments, bytes, start);
  return absl::IsInvalidArgument(status) ? with_context(printable(arguments.input), status)
                                         : status;
}

}  // namespace memplan::cli
