#include <algorithm>
#include <bit>

#include <absl/strings/str_format.h>

#include "schema/plan/describe.h"
#include "tools/report/markup.h"
#include "tools/report/occupancy.h"
#include "tools/report/report.h"

namespace memplan::report {
namespace {

constexpr double kLeft = 84;
constexpr double kWidth = 856;

// One chart: steps across, bytes up.
class Chart {
 public:
  Chart(double top, double height, std::size_t steps, Bytes bytes, std::string& out)
      : top_(top),
        height_(height),
        steps_(static_cast<double>(steps)),
        bytes_(std::max<Bytes>(bytes, 1)),
        out_(out) {}

  double x(std::int64_t step) const { return kLeft + kWidth * static_cast<double>(step) / steps_; }
  double y(Bytes bytes) const {
    return top_ + height_ * (1 - static_cast<double>(bytes) / static_cast<double>(bytes_));
  }

  void frame(const char* label, int ticks) const {
    absl::StrAppendFormat(&out_, "<text x='%g' y='%g' font-weight='600'>%s</text>\n", kLeft,
                          top_ - 8, label);
    const auto stride = static_cast<Bytes>(std::bit_ceil<std::uint64_t>(bytes_ / ticks + 1));
    for (Bytes tick = 0; tick <= bytes_; tick += stride) {
      absl::StrAppendFormat(&out_,
                            "<path d='M%g %.1fh%g' stroke='#e3e6ea'/><text x='%g' y='%.1f' "
                            "text-anchor='end' fill='#59636e'>%s</text>\n",
                            kLeft, y(tick), kWidth, kLeft - 6, y(tick) + 4,
                            absl::StrReplaceAll(format_bytes(tick), {{".00", ""}}));
    }
  }

  void box(const char* fill, Bytes offset, Bytes bytes, std::int64_t first, std::int64_t last,
           const std::string& tooltip) const {
    const double width = x(last + 1) - x(first);
    const double height = y(offset) - y(offset + bytes);
    if (height < 0.05) return;
    absl::StrAppendFormat(
        &out_,
        "<rect x='%.2f' y='%.2f' width='%.2f' height='%.2f' fill='%s'%s><title>%s</title></rect>\n",
        x(first), y(offset + bytes), width, height, fill,
        width > 3 && height > 3 ? " stroke='#fff' stroke-width='.7'" : "", escape_markup(tooltip));
  }

 private:
  double top_;
  double height_;
  double steps_;
  Bytes bytes_;
  std::string& out_;
};

constexpr const char* kOwn = "#6b9bd1";
constexpr const char* kShared = "#52b399";
constexpr const char* kWorkspace = "#a58bc9";
constexpr const char* kAtPeak = "#e8883a";

void draw_map(const DeviceResolvedMemSchema& schema, const Profile& profile,
              const Occupancy& occupancy, std::string& out) {
  const Chart chart(84, 290, occupancy.live_bytes.size(), profile.arena_bytes, out);
  chart.frame("Arena offset", 6);
  for (const Region& region : occupancy.regions) {
    const bool is_at_peak =
        region.first_step <= occupancy.peak_step && occupancy.peak_step <= region.last_step;
    const char* fill = is_at_peak                  ? kAtPeak
                       : region.tensors.empty()    ? kWorkspace
                       : region.tensors.size() > 1 ? kShared
                                                   : kOwn;
    const std::string name =
        region.tensors.empty() ? "workspace" : schema.tensors[region.tensors[0]].name;
    chart.box(fill, region.offset, region.bytes, region.first_step, region.last_step,
              name + ", " + format_bytes(region.bytes));
  }
  double x = 530;
  for (const auto& [fill, label] : {std::pair(kOwn, "one tensor"),
                                    {kShared, "shared bytes"},
                                    {kWorkspace, "workspace"},
                                    {kAtPeak, "at the peak"}}) {
    absl::StrAppendFormat(
        &out,
        "<rect x='%g' y='66' width='11' height='11' fill='%s'/><text x='%g' y='76'>%s</text>\n", x,
        fill, x + 16, label);
    x += 108;
  }
}

void draw_curve(const Profile& profile, const Occupancy& occupancy, std::string& out) {
  const std::int64_t steps = std::ssize(occupancy.live_bytes);
  const Chart chart(410, 90, steps, profile.arena_bytes, out);
  chart.frame("Live bytes", 3);
  absl::StrAppendFormat(&out, "<path fill='#c5d8ee' stroke='#3d6fa8' stroke-width='.6' d='M%g 500",
                        kLeft);
  for (std::int64_t step = 0; step < steps; ++step)
    absl::StrAppendFormat(&out, "V%.1fH%.2f", chart.y(occupancy.live_bytes[step]),
                          chart.x(step + 1));
  absl::StrAppendFormat(&out,
                        "V500Z'/>\n<path d='M%g %.1fh%g' stroke='#c2410c' stroke-dasharray='5 3'/>",
                        kLeft, chart.y(profile.lower_bound_bytes), kWidth);
  absl::StrAppendFormat(
      &out, "<text x='%g' y='402' text-anchor='end' fill='#c2410c'>lower bound %s</text>\n",
      kLeft + kWidth, format_bytes(profile.lower_bound_bytes));
  std::int64_t stride = 1;
  for (int i = 0; stride * 10 < steps; ++i) stride = i % 3 == 1 ? stride * 5 / 2 : stride * 2;
  for (std::int64_t step = 0; step < steps; step += stride) {
    absl::StrAppendFormat(
        &out, "<text x='%.1f' y='516' text-anchor='middle' fill='#59636e'>%s%d</text>\n",
        chart.x(step), step == 0 ? "step " : "", step);
  }
}

constexpr std::size_t kMostNamed = 4;

// Returns the picture's height.
double list_peak(const Occupancy& occupancy, std::string& out) {
  constexpr std::size_t kLongestName = 80;
  constexpr double kLineHeight = 17;
  double y = 546;
  if (occupancy.at_peak.empty()) return y - kLineHeight;
  absl::StrAppendFormat(&out, "<text x='%g' y='%g' font-weight='600'>At the peak, step %d</text>\n",
                        kLeft, y, occupancy.peak_step);
  for (std::size_t i = 0; i < std::min(occupancy.at_peak.size(), kMostNamed); ++i) {
    const Holder& holder = occupancy.at_peak[i];
    // A name's end tells more than its start, and a cut must not fall within a character.
    std::size_t cut = holder.name.size() - std::min(holder.name.size(), kLongestName);
    while (cut < holder.name.size() && (holder.name[cut] & 0xc0) == 0x80) ++cut;
    y += kLineHeight;
    absl::StrAppendFormat(&out,
                          "<text x='%g' y='%g' text-anchor='end' fill='#c2410c'>%s</text>"
                          "<text x='%g' y='%g'>%s%s <tspan fill='#59636e'>%s</tspan></text>\n",
                          kLeft - 6, y, format_bytes(holder.bytes), kLeft, y, cut > 0 ? "..." : "",
                          escape_markup(holder.name.substr(cut)), escape_markup(holder.detail));
  }
  if (occupancy.at_peak.size() > kMostNamed) {
    y += kLineHeight;
    absl::StrAppendFormat(&out, "<text x='%g' y='%g' fill='#59636e'>and %d smaller</text>\n", kLeft,
                          y, occupancy.at_peak.size() - kMostNamed);
  }
  return y + kLineHeight;
}

}  // namespace

std::string svg_picture(const DeviceResolvedMemSchema& schema, const Profile& profile,
                        const std::string& title) {
  std::string out;
  absl::StrAppendFormat(&out, "<text x='%g' y='26' font-size='17' font-weight='600'>%s</text>\n",
                        kLeft, escape_markup(title));
  absl::StrAppendFormat(
      &out, "<text x='%g' y='46' fill='#59636e'>arena %s%s, %s without reuse%s</text>\n", kLeft,
      format_bytes(profile.arena_bytes), profile.optimal ? " (optimal)" : "",
      format_bytes(profile.no_reuse_bytes),
      profile.dims.empty() ? "" : "; " + escape_markup(format_dims(profile.dims)));
  const Occupancy occupancy = occupancy_of(schema, profile);
  draw_map(schema, profile, occupancy, out);
  draw_curve(profile, occupancy, out);
  const double height = list_peak(occupancy, out);
  return absl::StrFormat(
      "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 960 %g' width='960' height='%g' "
      "font-family='system-ui, sans-serif' font-size='12' fill='#1f2328'>\n"
      "<rect width='960' height='%g' fill='#fff'/>\n%s</svg>\n",
      height, height, height, out);
}

}  // namespace memplan::report
