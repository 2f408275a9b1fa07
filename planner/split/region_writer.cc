// Writes a region as nodes: its members once for each piece, between Slices and a Concat.
//
// For each piece, it first works backwards. A result wants its share of the cut axis, each member's
// flow turns the range that is wanted of its outputs into ranges of its inputs, and a tensor with
// several readers is wanted over the hull of their ranges. Then it writes the members forwards.
// Where a reader needs less of a tensor than the piece has, it gets a Slice of it.
//
// For `y = Conv(Relu(x))` with a kernel of 3, 8 rows and 2 pieces, the first piece wants rows [0,
// 4) of y, and so rows [0, 5) of x. Ranges are formulas, so the nodes are right at every size.

#include "planner/split/region_writer.h"

#include <map>

namespace memplan::split {
namespace {

constexpr int kOpsetOfSliceOperands = 10;

// A tensor of the new graph, which holds a range of one of the old.
struct Part {
  std::string name;
  Range range;
};

class RegionWriter {
 public:
  RegionWriter(const ScheduledGraph& scheduled, const Region& region, const Gate& gate,
               NodeWriter& writer)
      : scheduled_(scheduled),
        graph_(scheduled.graph()),
        region_(region),
        gate_(gate),
        writer_(writer) {}

  void write() {
    std::vector<std::vector<std::string>> results(region_.results.size());
    for (int index = 0; index < region_.pieces; ++index) {
      parts_.clear();
      slices_.clear();
      const std::vector<Piece> pieces = work_backwards(index);
      // Nothing reads the whole inputs after that, so they need not last through the piece.
      if (index == region_.pieces - 1) slice_inputs(pieces);
      for (std::size_t i = pieces.size(); i-- > 0;) write_member(region_.members[i], pieces[i]);
      for (std::size_t i = 0; i < results.size(); ++i) {
        const auto& [tensor, cut] = region_.results[i];
        const std::string part = part_of(tensor, cut, share_of(tensor, cut, index));
        results[i].push_back(gate_(part, scheduled_.shape(tensor).dims->size()));
      }
    }
    for (std::size_t i = 0; i < results.size(); ++i)
      join(region_.results[i].first, region_.results[i].second, results[i]);
  }

 private:
  Range share_of(TensorId tensor, Cut cut, int index) const {
    const Formula length = cut.length_in(scheduled_.shape(tensor));
    const std::optional<Formula> block = exact_quotient(length, region_.blocks);
    const Formula blocks = block ? region_.blocks : length;
    // Rounding up gives the last piece the least, when most of the results are there already.
    const Range range = {ceil_divide(blocks * index, region_.pieces),
                         ceil_divide(blocks * (index + 1), region_.pieces)};
    return range.times(block.value_or(1));
  }

  // By member.
  std::vector<Piece> work_backwards(int index) const {
    std::map<TensorId, Range> wanted;
    const auto widen = [](Range& range, Range more) {
      range = {min(range.begin, more.begin), max(range.end, more.end)};
    };
    const auto want = [&](TensorId tensor, Range range) {
      widen(wanted.try_emplace(tensor, range).first->second, range);
    };
    for (const auto& [tensor, cut] : region_.results) want(tensor, share_of(tensor, cut, index));
    std::vector<Piece> pieces;
    for (const Region::Member& member : region_.members) {
      const Node& node = graph_.nodes[member.node];
      std::optional<Range> range;
      node.for_each_output([&](TensorId output) {
        if (!wanted.contains(output)) return;
        range = range.value_or(wanted.at(output));
        widen(*range, wanted.at(output));
      });
      const Piece& piece = pieces.emplace_back(
          member.flow->piece_for(range.value_or(share_of(node.outputs[0], member.cut, index))));
      for (std::size_t i = 0; i < node.inputs.size(); ++i) {
        if (member.flow->inputs[i]) want(node.inputs[i], piece.inputs[i]);
      }
    }
    return pieces;
  }

  void slice_inputs(const std::vector<Piece>& pieces) {
    const auto is_member = [&](NodeId id) {
      return std::ranges::count(region_.members, id, &Region::Member::node) > 0;
    };
    const int last_step =
        scheduled_.tensor(graph_.nodes[region_.members.front().node].outputs[0]).made;
    for (std::size_t member = 0; member < pieces.size(); ++member) {
      const Node& node = graph_.nodes[region_.members[member].node];
      for (std::size_t i = 0; i < node.inputs.size(); ++i) {
        const std::optional<Cut>& cut = region_.members[member].flow->inputs[i];
        if (cut && scheduled_.tensor(node.inputs[i]).last_read <= last_step &&
            scheduled_.tensor(node.inputs[i]).held > 0 &&
            !is_member(graph_.producers[node.inputs[i]]))
          part_of(node.inputs[i], *cut, pieces[member].inputs[i]);
      }
    }
  }

  void declare(const std::string& name, TensorId tensor, Cut cut, Range range) {
    Formulas dims = scheduled_.shape(tensor).sizes();
    dims[cut.axis] = cut.outer * range.size();
    writer_.declare(name, scheduled_.shape(tensor).dtype, dims);
  }

  // `axes` take the place of the cut one. The last of them is -1, since a part may be empty.
  std::string reshaped(const std::string& name, TensorId tensor, Cut cut, const Formulas& axes) {
    Formulas dims = scheduled_.shape(tensor).sizes();
    dims[cut.axis] = cut.outer;
    if (!std::ranges::all_of(dims, is_never_empty)) writer_.give_up();
    dims.insert(dims.erase(dims.begin() + cut.axis), axes.begin(), axes.end());
    return writer_.result_of("Reshape", {name, writer_.list(dims)});
  }

  std::string sliced(const std::string& name, std::int64_t axis, Range range) {
    if (writer_.opset() >= kOpsetOfSliceOperands)
      return writer_.result_of("Slice", {name, writer_.list({range.begin}),
                                         writer_.list({range.end}), writer_.constant({axis})});
    onnx::NodeProto& node = writer_.add("Slice", {name});
    set_attribute(node, "starts", writer_.constants({range.begin}));
    set_attribute(node, "ends", writer_.constants({range.end}));
    set_attribute(node, "axes", std::vector{axis});
    return node.output(0);
  }

  std::string part_of(TensorId tensor, Cut cut, Range range) {
    const auto made = parts_.find(tensor);
    const Part from = made != parts_.end() ? made->second
                                           : Part{graph_.tensors[tensor].name,
                                                  {0, cut.length_in(scheduled_.shape(tensor))}};
    if (!range.begin.is_known() || !range.end.is_known()) writer_.give_up();
    if (from.range == range) return from.name;
    std::vector<std::pair<Cut, Part>>& slices = slices_[tensor];
    for (const auto& [own_cut, slice] : slices) {
      if (own_cut == cut && slice.range == range) return slice.name;
    }
    const Range within = {range.begin - from.range.begin, range.end - from.range.begin};
    const bool is_plain = cut.outer == 1;
    std::string name = is_plain ? from.name : reshaped(from.name, tensor, cut, {cut.outer, -1});
    name = sliced(name, is_plain ? cut.axis : cut.axis + 1, within);
    // Opset 10 would infer the name of the whole axis, and ONNX Runtime shares buffers by names.
    Formulas dims = scheduled_.shape(tensor).sizes();
    dims[cut.axis] = range.size();
    if (!is_plain) dims.insert(dims.begin() + cut.axis, cut.outer);
    writer_.declare(name, scheduled_.shape(tensor).dtype, dims);
    const std::string declared = name;
    if (!is_plain) name = reshaped(name, tensor, cut, {-1});
    if (!scheduled_.tensor(tensor).is_folded)
      name = gate_(name, scheduled_.shape(tensor).dims->size());
    if (name != declared) declare(name, tensor, cut, range);
    slices.emplace_back(cut, Part{name, range});
    return name;
  }

  void apply(const Setting& setting, onnx::NodeProto& node) {
    switch (setting.kind) {
      case Setting::Kind::kInt:
        return set_attribute(node, setting.attribute, writer_.constants(setting.values).front());
      case Setting::Kind::kInts:
        return set_attribute(node, setting.attribute, writer_.constants(setting.values));
      case Setting::Kind::kRemoved: return remove_attribute(node, setting.attribute);
      case Setting::Kind::kOperand:
        while (node.input_size() <= setting.input) node.add_input();
        return node.set_input(setting.input, writer_.list(setting.values));
    }
  }

  void write_member(const Region::Member& member, const Piece& piece) {
    const Node& node = graph_.nodes[member.node];
    onnx::NodeProto copy = scheduled_.model().proto->graph().node(static_cast<int>(member.node));
    copy.set_name(writer_.new_name(node.name.empty() ? copy.op_type() : node.name));
    for (int i = 0; i < copy.input_size(); ++i) {
      if (const std::optional<Cut>& cut = member.flow->inputs[i])
        copy.set_input(i, part_of(node.inputs[i], *cut, piece.inputs[i]));
    }
    if (piece.becomes_reshape) {
      copy.set_op_type("Reshape");
      copy.clear_attribute();
    }
    for (const Setting& setting : piece.settings) apply(setting, copy);
    for (int i = 0; i < copy.output_size(); ++i) {
      if (node.outputs[i] == kNoTensor) continue;
      copy.set_output(i, writer_.new_name(copy.output(i)));
      parts_[node.outputs[i]] = {copy.output(i), piece.output};
      declare(copy.output(i), node.outputs[i], member.cut, piece.output);
    }
    writer_.add_copy(copy);
  }

  void join(TensorId tensor, Cut cut, std::vector<std::string> parts) {
    const bool is_plain = cut.outer == 1;
    for (std::string& part : parts)
      part = is_plain ? part : reshaped(part, tensor, cut, {cut.outer, -1});
    onnx::NodeProto* last = &writer_.add(kJoinOperator, parts);
    set_attribute(*last, "axis", is_plain ? cut.axis : cut.axis + 1);
    if (!is_plain) {
      Formulas dims = scheduled_.shape(tensor).sizes();
      dims[cut.axis] = -1;
      last = &writer_.add("Reshape", {last->output(0), writer_.list(dims)});
    }
    last->set_output(0, graph_.tensors[tensor].name);
  }

  const ScheduledGraph& scheduled_;
  const Graph& graph_;
  const Region& region_;
  const Gate& gate_;
  NodeWriter& writer_;
  // Of the present piece.
  std::map<TensorId, Part> parts_;
  std::map<TensorId, std::vector<std::pair<Cut, Part>>> slices_;
};

}  // namespace

void write_region(const ScheduledGraph& scheduled, const Region& region, const Gate& gate,
                  NodeWriter& writer) {
  RegionWriter(scheduled, region, gate, writer).write();
}

}  // namespace memplan::split
