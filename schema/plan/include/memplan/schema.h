#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <absl/strings/string_view.h>

#include <memplan/datum_type.h>
#include <memplan/features.h>
#include <memplan/internal/formulas.h>

namespace memplan {

// The newest plan file format that this build reads, and the one that it writes.
inline constexpr std::uint32_t kFormatVersion = 4;

using NodeId = std::int64_t;    // A node's index in the model file.
using TensorId = std::int64_t;  // An index into DeviceResolvedMemSchema::tensors.
inline constexpr TensorId kNoTensor = -1;
inline constexpr std::int64_t kUnknownDim = -1;

enum class TensorOrigin : std::uint8_t { kGraphInput, kInitializer, kNodeOutput };

struct TensorInfo {
  std::string name;
  TensorOrigin origin = TensorOrigin::kNodeOutput;
  bool is_graph_output = false;
  bool operator==(const TensorInfo&) const = default;
};

struct NodeInfo {
  std::string name;
  std::string op;                // "Relu", or "com.microsoft:Attention" outside the default domain.
  std::vector<TensorId> inputs;  // kNoTensor marks an absent optional one.
  std::vector<TensorId> outputs;   // Likewise.
  std::vector<TensorId> captures;  // Outer tensors that the node's subgraphs read.

  // Its output is in the model, so it need not run.
  bool is_constant() const { return op == "Constant"; }
  bool operator==(const NodeInfo&) const = default;
};

enum class Placement : std::uint8_t {
  kArena,
  kExternal,  // The caller's inputs and outputs.
  kConstant,  // Initializers, Constant outputs and folded tensors.
  kDynamic,   // Size unknown until run time.
};

// How a tensor relates to the one named by TensorSlot::alias_of.
enum class Sharing : std::uint8_t {
  kNone,
  kView,     // All or part of that tensor's bytes, unchanged: nothing to compute.
  kInPlace,  // Written over that input, which dies at this node.
};

// Where one tensor lives under one profile.
struct TensorSlot {
  DatumType dtype = DatumType::kUndefined;
  // The largest shape. Absent if even the rank is unknown; may hold kUnknownDim if dynamic.
  std::optional<std::vector<std::int64_t>> shape;
  Bytes bytes = 0;  // Unpadded.
  Placement placement = Placement::kDynamic;
  // From the arena's start; for a view of a tensor outside the arena, from that tensor's start.
  Bytes offset = 0;
  Sharing sharing = Sharing::kNone;
  TensorId alias_of = kNoTensor;
  // Positions in Profile::order, both inclusive.
  std::int64_t first_step = 0;
  std::int64_t last_step = 0;
  std::string cause;  // Why a dynamic tensor has no size.
  bool operator==(const TensorSlot&) const = default;
};

enum class NodeAction : std::uint8_t {
  kRun,
  kSkip,    // Every output is already where it belongs.
  kFolded,  // Depends on constants alone: compute once and keep the outputs.
};

// What an engine must know of one node under one profile.
struct NodeSlot {
  NodeAction action = NodeAction::kRun;
  // Indices of the Concat inputs that were built inside the output and need no copy.
  std::vector<std::int64_t> inputs_in_place;
  Bytes workspace_offset = 0;
  Bytes workspace_bytes = 0;
  bool operator==(const NodeSlot&) const = default;
};

// The sizes that a named dim takes in a profile.
struct DimRange {
  std::string name;
  std::int64_t min = 0;
  std::int64_t max = 0;
  std::string expression;  // Set if the dim follows from others, as in "past+seq".
  bool operator==(const DimRange&) const = default;
};

// One size of a named dim.
struct DimSize {
  absl::string_view name;
  std::int64_t size = 0;
};

inline constexpr std::int64_t kNoAxis = -1;

// An output that is the next run's input. Both are external to the arena: a State holds them.
struct StatePair {
  TensorId input = kNoTensor;
  TensorId output = kNoTensor;
  bool is_in_place = false;           // The output is written over the input.
  std::int64_t last_read_step = -1;   // After it, the input's bytes may hold another output.
  std::int64_t token_axis = kNoAxis;  // Unless it is in place, it starts at 0 and grows there.
  bool keeps_when_empty = false;      // An empty output means that the input stays as it is.
  bool operator==(const StatePair&) const = default;
};

// A constant that need not stay in memory, since each run fetches it into the profile's window.
struct StreamedWeight {
  TensorId tensor = kNoTensor;
  Bytes offset = 0;             // From the window's start.
  std::int64_t fetch_step = 0;  // Its place is free once the steps before this one have run.
  std::int64_t first_step = 0;  // Those of its first and its last reader.
  std::int64_t last_step = 0;
  // If set, it is a table of which only the rows that this graph input names are read. It then has
  // no place in the window.
  TensorId indices = kNoTensor;

  bool is_gathered() const { return indices != kNoTensor; }
  bool operator==(const StreamedWeight&) const = default;
};

using ValueId = std::int64_t;  // An index into Profile::values.
inline constexpr ValueId kNoValue = -1;

// What passes into a stage or out of one. It lies outside the stages' arenas.
struct StageValue {
  std::string name;  // An inner one starts with its place, as in "#3/body/x".
  DatumType dtype = DatumType::kUndefined;  // For a sequence, that of its members.
  bool is_sequence = false;
  // With kUnknownDim for each dim that varies. Absent if even the rank is unknown.
  std::optional<std::vector<std::int64_t>> shape = std::nullopt;
  bool operator==(const StageValue&) const = default;
};

// One thing that an engine does to run a profile in stages; docs/stages.md has the rules.
struct Instruction {
  // All but kRun stand for one node, whose inputs and outputs they have.
  enum class Kind : std::uint8_t { kRun, kIf, kLoop, kScan, kAppend, kConcatFromSequence };

  Kind kind = Kind::kRun;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::int64_t stage = -1;           // What kRun runs.
  std::vector<std::int64_t> blocks;  // `then` and `else`, or the body. -1 is never taken.
  std::vector<ValueId> released;     // Nothing reads these after it.
  bool operator==(const Instruction&) const = default;
};

// The model's graph, or a subgraph. It may also read the values of the blocks around it.
struct Block {
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::vector<Instruction> instructions;
  bool operator==(const Block&) const = default;
};

struct Stage;

struct Profile {
  std::vector<DimRange> dims;
  Bytes arena_bytes = 0;
  Bytes lower_bound_bytes = 0;  // The most bytes live at once, for this order and this sharing.
  Bytes no_reuse_bytes = 0;     // With a slot of its own for every tensor, and no features.
  Bytes folded_bytes = 0;       // Folded results that the engine keeps outside the arena.
  bool optimal = false;         // No packing of these lifetimes is smaller.
  bool order_optimal = false;   // No node order has a lower peak.
  std::vector<NodeId> order;
  std::vector<TensorSlot> tensors;  // Indexed by TensorId.
  std::vector<NodeSlot> nodes;      // Indexed by NodeId.
  std::vector<std::string>
      limits;           // "batch*seq<=4096": sizes that break one are not in the profile.
  bool proved = false;  // Sizes and sharing hold at every valid size, not only at samples.
  std::string unproved_cause;
  std::optional<internal::ProfileFormulas> formulas;  // Absent in a plan of format 1.
  std::vector<StatePair> states;                      // The same pairs in every profile.
  // The same model, with what the above leaves dynamic or inside subgraphs planned too. Empty, in
  // every profile alike, if there is no such thing. The first block is the model's graph.
  std::vector<Stage> stages;
  std::vector<Block> blocks;
  std::vector<StageValue> values;
  // The window is the arena's last bytes, at every size. With stages, each has its own weights to
  // stream, and this is the largest of their windows.
  Bytes window_bytes = 0;
  std::vector<StreamedWeight> streamed;  // In the order in which they are fetched.

  Bytes window_offset() const { return arena_bytes - window_bytes; }
  bool operator==(const Profile&) const = default;
};

// A constant of the model whose values the planner read.
struct DecidingConstant {
  std::int64_t index = 0;  // Among the model's constants; see docs/plan-format.md.
  std::uint64_t digest = 0;
  bool operator==(const DecidingConstant&) const = default;
};

// What a state's input starts as: its default in the model.
struct InitialState {
  TensorId input = kNoTensor;
  std::vector<std::int64_t> shape;
  std::string bytes;
  bool operator==(const InitialState&) const = default;
};

// A memory plan, as plain values.
struct DeviceResolvedMemSchema {
  std::uint64_t fingerprint = 0;  // Of the graph; see docs/plan-format.md.
  Bytes alignment = 256;
  FeatureSet features;  // With the operators that each was used on.
  std::vector<TensorInfo> tensors;
  std::vector<NodeInfo> nodes;
  std::vector<Profile> profiles;
  // What the planner was told beyond the dims, kept so that a plan can be verified on its own.
  std::vector<std::string> input_shapes;
  std::string engine_json;
  bool bounds_dynamic = false;   // Data-dependent tensors are planned at their operators' bounds.
  std::int64_t inner_nodes = 0;  // In subgraphs and functions, which only stages plan.
  std::optional<std::vector<DecidingConstant>> deciding_constants;  // Absent before format 3.
  std::vector<InitialState> initial_states;
  std::int64_t inner_tensors = 0;  // What those nodes compute, but for a branch's own outputs.
  bool operator==(const DeviceResolvedMemSchema&) const = default;
};

// Nodes that run once the shapes of their inputs are known, as a model of their own.
struct Stage {
  std::string place;                   // Of its subgraph, such as "#3/body/". Empty at the top.
  DeviceResolvedMemSchema plan;        // With one profile, whose dims are all axes of its inputs.
  std::vector<std::string> data_dims;  // Those that the data decides. Their ranges are vast.
  bool operator==(const Stage&) const = default;
};

// The tensors that have a slot in no stage, or without stages none in the profile. Inner ones
// count.
std::int64_t count_unplanned_tensors(const DeviceResolvedMemSchema& schema, const Profile& profile);

// Checks every index, size and offset. Whether lifetimes clash is for `memplan verify` to say.
absl::Status validate_schema(const DeviceResolvedMemSchema& schema);

// Both validate what they read.
absl::StatusOr<DeviceResolvedMemSchema> load_schema(const std::string& path);
absl::StatusOr<DeviceResolvedMemSchema> parse_schema(absl::string_view file_bytes);

// Equal schemas give equal bytes. A failed save leaves any earlier file whole.
absl::StatusOr<std::string> serialize_schema(const DeviceResolvedMemSchema& schema);
absl::Status save_schema(const DeviceResolvedMemSchema& schema, const std::string& path);

}  // namespace memplan
