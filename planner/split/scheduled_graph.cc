// Restates a plan as what the splitter needs: the steps that handle data, with the bytes live at
// each, and for each tensor when it is made and last read. Constants and shape arithmetic are no
// steps, since they can be computed anywhere. Flows are worked out on demand and kept, as many
// sweeps ask for each.

#include "planner/split/scheduled_graph.h"

#include "planner/split/guard.h"

namespace memplan::split {
namespace {

// Slices of a weight that something else reads too would be a second copy of it.
constexpr Bytes kLargestWeightToCopy = 4096;
constexpr double kSpeedupOfIntegers = 4;
constexpr int kOpsetOfComputedSlices = 10;

}  // namespace

double multiply_adds(const Model& model, const Shapes& shapes) {
  double total = 0;
  for (NodeId id = 0; id < std::ssize(model.graph.nodes); ++id)
    total += memplan::multiply_adds(model, shapes, id);
  return total;
}

ScheduledGraph::ScheduledGraph(const ShapeInference& inference, const SymbolicShapes& symbolic,
                               const Point& point, const Workload& workload,
                               const Assignment& assignment, const FeatureSet& features)
    : inference_(inference),
      symbolic_(symbolic),
      point_(point),
      workload_(workload),
      assignment_(assignment),
      may_join_in_place_(features.has(Feature::kConcat, kJoinOperator)),
      reach_(inference.graph(), symbolic, standard_opset(inference.model())),
      tensors_(graph().tensors.size()),
      flows_(graph().nodes.size()) {
  const std::vector<TensorRole>& roles = assignment.roles.tensors;
  for (TensorId id = 0; id < std::ssize(tensors_); ++id) {
    Tensor& tensor = tensors_[id];
    tensor.value = roles[id].value;
    tensor.held = roles[tensor.value].padded_bytes;
    tensor.bytes = std::max<Bytes>(workload.shapes[id].bytes, 0);
    tensor.is_folded = roles[id].placement == Placement::kConstant && features.has(Feature::kFold);
    tensors_[tensor.value].views.push_back(id);
  }
  mark_fusions();
  add_steps();
  add_live_bytes();
}

void ScheduledGraph::mark_fusions() {
  for (auto id = graph().file_order.rbegin(); id != graph().file_order.rend(); ++id) {
    const Node& node = graph().nodes[*id];
    const Quantization role = traits_of(node).quantization;
    if (role == Quantization::kDequantizes) tensors_[node.outputs[0]].is_within_fusion = true;
    const bool is_fused_clamp =
        role == Quantization::kClamps && tensors_[node.outputs[0]].is_within_fusion;
    if (role == Quantization::kQuantizes || is_fused_clamp)
      tensors_[node.inputs[0]].is_within_fusion = graph().producers[node.inputs[0]] != kNoNode;
  }
}

double ScheduledGraph::speedup_of(const Node& node) const {
  const TensorId input = node.input(0);
  const bool is_on_integers = input != kNoTensor && (tensors_[input].is_within_fusion ||
                                                     bit_width(shape(input).dtype) == 8);
  return is_on_integers ? kSpeedupOfIntegers : 1;
}

void ScheduledGraph::add_steps() {
  const Layout& layout = assignment_.layout;
  std::vector<Bytes> change(layout.order.size() + 2);
  for (const Buffer& buffer : layout.buffers) {
    change[buffer.lower] += buffer.size;
    change[buffer.upper] -= buffer.size;
  }
  Bytes live = 0;
  for (std::size_t position = 0; position < layout.order.size(); ++position) {
    live += change[position];
    const NodeId id = layout.order[position];
    const Node& node = graph().nodes[id];
    if (shape_read_by(id) != nullptr) continue;
    bool has_data = traits_of(node).measures_input;
    node.for_each_output([&](TensorId output) {
      const bool is_constant = assignment_.roles.tensors[output].placement == Placement::kConstant;
      has_data = has_data || (!is_constant && !shape(output).is_shape_arithmetic);
    });
    node.for_each_read([&](TensorId input) { ++tensors_[input].readers; });
    if (!has_data) continue;

    const int step = static_cast<int>(steps_.size());
    steps_.push_back(
        {.node = id, .live = live, .work = memplan::multiply_adds(model(), workload_.shapes, id)});
    double bytes = 0;
    node.for_each_read([&](TensorId input) {
      tensors_[input].last_read = step;
      bytes += traits_of(node).reads_little ? 0 : static_cast<double>(tensors_[input].bytes);
    });
    node.for_each_output([&](TensorId output) {
      tensors_[output].made = step;
      bytes += static_cast<double>(tensors_[output].bytes);
    });
    const double cost = steps_.back().work + bytes * kCostOfAByte;
    if (layout.nodes[id].action == NodeAction::kRun)
      cost_ += cost / speedup_of(node) + kCostOfACall;
  }
}

// What is live between one step and the next, which no region that ends there can lower.
void ScheduledGraph::add_live_bytes() {
  const int end = static_cast<int>(steps_.size());
  for (TensorId id = 0; id < std::ssize(tensors_); ++id) {
    const TensorInfo& info = graph().tensors[id];
    if (info.is_graph_output || info.origin == TensorOrigin::kGraphInput)
      tensors_[id].last_read = end;
  }
  std::vector<Bytes> change(end + 1);
  for (const Tensor& value : tensors_) {
    int last = 0;
    for (const TensorId view : value.views) last = std::max(last, tensors_[view].last_read);
    const int first = std::max(value.made, 0);
    if (last <= first) continue;
    change[first] += value.held;
    change[last] -= value.held;
  }
  Bytes live = 0;
  for (int step = 0; step < end; ++step) {
    live += change[step];
    steps_[step].live_after = live;
  }
}

std::int64_t ScheduledGraph::size_of(Formula formula) {
  if (formula.term() == nullptr) return formula.constant();
  const FormulaId step = formula.term()->step;
  if (step >= std::ssize(at_point_)) at_point_ = symbolic_.algebra->domain().evaluate(point_);
  return at_point_[step].high;
}

const Formulas* ScheduledGraph::shape_read_by(NodeId id) {
  const Node& node = graph().nodes[id];
  if (!traits_of(node).measures_input || node.outputs[0] == kNoTensor) return nullptr;
  const TensorShape& output = shape(node.outputs[0]);
  const bool is_list = output.values && output.dims->size() == 1;
  return is_list && reach_.has(*output.values) ? &*output.values : nullptr;
}

// A state is held by what writes it, and the engine file finds things by their names.
bool ScheduledGraph::must_stay_whole(NodeId id) const {
  const Node& node = graph().nodes[id];
  bool is_named = inference_.engine().node_workspaces.contains(node.name);
  node.for_each_output([&](TensorId output) {
    is_named = is_named || inference_.engine().tensors.contains(graph().tensors[output].name) ||
               std::ranges::count(graph().states, output, &StatePair::output) > 0;
  });
  return is_named || is_guard(node);
}

bool ScheduledGraph::can_use(const Node& node, const AxisFlow& flow, Cut cut) {
  const auto can_slice = [&](TensorId tensor, Cut along) {
    const Formula length = along.length_in(shape(tensor));
    return length.is_constant() ||
           (reach_.has(length) && standard_opset(model()) >= kOpsetOfComputedSlices);
  };
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    if (!flow.inputs[i]) continue;
    const Tensor& input = tensors_[node.inputs[i]];
    const bool is_shared_weight =
        input.is_folded && input.readers > 1 && input.bytes > kLargestWeightToCopy;
    if (is_shared_weight || !can_slice(node.inputs[i], *flow.inputs[i])) return false;
  }
  return can_slice(node.outputs[0], cut) && size_of(flow.blocks) > 1 && flow.most_pieces > 1;
}

const AxisFlow* ScheduledGraph::flow(NodeId id, Cut cut) {
  auto& known = flows_[id];
  auto found = std::ranges::find_if(known, [&](const auto& entry) { return entry.first == cut; });
  if (found == known.end()) {
    std::optional<AxisFlow> flow =
        must_stay_whole(id) ? std::nullopt : flow_through(model(), symbolic_.shapes, id, cut);
    if (flow && !can_use(graph().nodes[id], *flow, cut)) flow.reset();
    known.emplace_back(cut, std::move(flow));
    found = std::prev(known.end());
  }
  return found->second ? &*found->second : nullptr;
}

bool ScheduledGraph::joins_in_place(TensorId tensor, Cut cut) const {
  const TensorShape& own = workload_.shapes[tensor];
  const auto before = absl::MakeConstSpan(*own.dims).first(cut.axis);
  return may_join_in_place_ && own.is_fixed() && cut.outer == 1 &&
         std::ranges::count(before, 1) == cut.axis;
}

}  // namespace memplan::split
