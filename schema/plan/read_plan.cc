#include <memplan/schema.h>

#include <stdexcept>
#include <type_traits>

#include "plan_generated.h"
#include "schema/base/errors.h"
#include "schema/base/files.h"
#include "schema/base/text.h"
#include "schema/plan/file_header.h"

namespace memplan {
namespace {

// Copies a verified FlatBuffer into plain values. Many tables may point at one large vector, so
// the bytes copied are held against the size of the file.
class Reader {
 public:
  explicit Reader(std::size_t file_bytes) : bytes_left_(file_bytes) {}

  DeviceResolvedMemSchema read_plan(const file::Plan& plan) {
    DeviceResolvedMemSchema schema{
        .fingerprint = plan.fingerprint(),
        .alignment = plan.alignment(),
        .tensors = list<TensorInfo>(plan.tensors()),
        .nodes = list<NodeInfo>(plan.nodes()),
        .profiles = list<Profile>(plan.profiles()),
        .input_shapes = list<std::string>(plan.input_shapes()),
        .engine_json = read(plan.engine_json()),
        .bounds_dynamic = plan.bounds_dynamic(),
        .inner_nodes = plan.inner_nodes(),
        .initial_states = list<InitialState>(plan.initial_states()),
        .inner_tensors = plan.inner_tensors().value_or(plan.inner_nodes())};
    if (plan.deciding_constants() != nullptr)
      schema.deciding_constants = list<DecidingConstant>(plan.deciding_constants());
    for (const auto& [name, operators] : list<NamedFeature>(plan.features())) {
      const absl::StatusOr<FeatureSet> parsed = FeatureSet::parse(name);
      if (!parsed.ok() || parsed->entries().size() != 1) {
        problem.Update(refused("the plan needs the unknown feature ", quote(name)));
        continue;
      }
      schema.features.set(parsed->entries().begin()->first, {operators.begin(), operators.end()});
    }
    return schema;
  }

  absl::Status problem;

 private:
  using NamedFeature = std::pair<std::string, std::vector<std::string>>;

  void spend(std::size_t bytes) {
    if (bytes > bytes_left_) throw std::length_error("the plan file is damaged: its parts overlap");
    bytes_left_ -= bytes;
  }

  // The verifier checks the alignment of a vector's length, but not of its elements.
  template <typename Element, typename Vector>
  void spend_on_elements(const Vector& items) {
    spend(items.size() * sizeof(Element));
    if (items.begin() != items.end() &&
        reinterpret_cast<std::uintptr_t>(items.Data()) % alignof(Element) != 0)
      throw std::length_error("the plan file is damaged: a vector is misaligned");
  }

  template <typename Value, typename Vector>
  std::vector<Value> list(const Vector* items) {
    std::vector<Value> values;
    if (items == nullptr) return values;
    using Item = std::remove_pointer_t<typename Vector::return_type>;
    if constexpr (std::is_base_of_v<flatbuffers::Table, Item> ||
                  std::is_same_v<Item, const flatbuffers::String>) {
      spend(items->size() * sizeof(flatbuffers::uoffset_t));
    } else {
      spend_on_elements<Item>(*items);
    }
    values.reserve(items->size());
    for (const auto* item : *items) values.push_back(read(item));
    return values;
  }

  std::string read(const flatbuffers::String* text) {
    if (text == nullptr) return {};
    spend(text->size());
    return text->str();
  }

  template <typename Number>
  std::vector<Number> read(const flatbuffers::Vector<Number>* numbers) {
    if (numbers == nullptr) return {};
    spend_on_elements<Number>(*numbers);
    return {numbers->begin(), numbers->end()};
  }

  NamedFeature read(const file::Feature* feature) {
    return {read(feature->name()), list<std::string>(feature->operators())};
  }

  TensorInfo read(const file::Tensor* tensor) {
    return {read(tensor->name()), static_cast<TensorOrigin>(tensor->origin()),
            tensor->is_graph_output()};
  }

  NodeInfo read(const file::Node* node) {
    return {read(node->name()), read(node->op()), read(node->inputs()), read(node->outputs()),
            read(node->captures())};
  }

  TensorSlot read(const file::TensorSlot* slot) {
    return {.dtype = static_cast<DatumType>(slot->dtype()),
            .shape = slot->shape() == nullptr ? std::nullopt : std::optional(read(slot->shape())),
            .bytes = slot->bytes(),
            .placement = static_cast<Placement>(slot->placement()),
            .offset = slot->offset(),
            .sharing = static_cast<Sharing>(slot->sharing()),
            .alias_of = slot->alias_of(),
            .first_step = slot->first_step(),
            .last_step = slot->last_step(),
            .cause = read(slot->cause())};
  }

  NodeSlot read(const file::NodeSlot* slot) {
    return {static_cast<NodeAction>(slot->action()), read(slot->inputs_in_place()),
            slot->workspace_offset(), slot->workspace_bytes()};
  }

  DimRange read(const file::Dim* dim) {
    return {read(dim->name()), dim->min(), dim->max(), read(dim->expression())};
  }

  static internal::FormulaStep read(const file::FormulaStep* step) {
    return {static_cast<internal::FormulaOp>(step->op()),
            {step->first(), step->second(), step->third()},
            step->value()};
  }

  static internal::Interval read(const file::Interval* interval) {
    return {interval->low(), interval->high()};
  }

  internal::Condition read(const file::Condition* condition) {
    return {condition->formula(), {condition->low(), condition->high()}, read(condition->reason())};
  }

  internal::TensorFormulas read(const file::TensorFormulas* tensor) {
    return {read(tensor->shape()),
            tensor->values() == nullptr ? std::nullopt : std::optional(read(tensor->values())),
            tensor->is_sampled(), tensor->buffer()};
  }

  static internal::NodeFormulas read(const file::NodeFormulas* node) {
    return {node->workspace_bytes(), node->workspace_buffer()};
  }

  static internal::StackedBuffer read(const file::StackedBuffer* buffer) {
    return {buffer->first_step(), buffer->last_step(), buffer->offset(), buffer->alignment()};
  }

  std::optional<internal::ProfileFormulas> read(const file::Formulas* formulas) {
    if (formulas == nullptr) return std::nullopt;
    return {{.steps = list<internal::FormulaStep>(formulas->steps()),
             .data_dims = list<internal::Interval>(formulas->data_dims()),
             .conditions = list<internal::Condition>(formulas->conditions()),
             .tensors = list<internal::TensorFormulas>(formulas->tensors()),
             .nodes = list<internal::NodeFormulas>(formulas->nodes()),
             .stack = list<internal::StackedBuffer>(formulas->stack()),
             .other_orders = read(formulas->other_orders())}};
  }

  static StatePair read(const file::State* pair) {
    return {pair->input(),          pair->output(),     pair->is_in_place(),
            pair->last_read_step(), pair->token_axis(), pair->keeps_when_empty()};
  }

  static StreamedWeight read(const file::StreamedWeight* own) {
    return {own->tensor(),     own->offset(),    own->fetch_step(),
            own->first_step(), own->last_step(), own->indices()};
  }

  StageValue read(const file::StageValue* value) {
    return {read(value->name()), static_cast<DatumType>(value->dtype()), value->is_sequence(),
            value->shape() == nullptr ? std::nullopt : std::optional(read(value->shape()))};
  }

  Instruction read(const file::Instruction* instruction) {
    return {static_cast<Instruction::Kind>(instruction->kind()),
            read(instruction->inputs()),
            read(instruction->outputs()),
            instruction->stage(),
            read(instruction->blocks()),
            read(instruction->released())};
  }

  Block read(const file::Block* block) {
    return {read(block->inputs()), read(block->outputs()),
            list<Instruction>(block->instructions())};
  }

  Stage read(const file::Stage* stage) {
    return {read(stage->place()),
            stage->plan() != nullptr ? read_plan(*stage->plan()) : DeviceResolvedMemSchema(),
            list<std::string>(stage->data_dims())};
  }

  static DecidingConstant read(const file::DecidingConstant* constant) {
    return {constant->index(), constant->digest()};
  }

  InitialState read(const file::InitialState* state) {
    return {state->input(), read(state->shape()), read(state->bytes())};
  }

  Profile read(const file::Profile* profile) {
    return {.dims = list<DimRange>(profile->dims()),
            .arena_bytes = profile->arena_bytes(),
            .lower_bound_bytes = profile->lower_bound_bytes(),
            .no_reuse_bytes = profile->no_reuse_bytes(),
            .folded_bytes = profile->folded_bytes(),
            .optimal = profile->optimal(),
            .order_optimal = profile->order_optimal(),
            .order = read(profile->order()),
            .tensors = list<TensorSlot>(profile->tensors()),
            .nodes = list<NodeSlot>(profile->nodes()),
            .limits = list<std::string>(profile->limits()),
            .proved = profile->proved(),
            .unproved_cause = read(profile->unproved_cause()),
            .formulas = read(profile->formulas()),
            .states = list<StatePair>(profile->states()),
            .stages = list<Stage>(profile->stages()),
            .blocks = list<Block>(profile->blocks()),
            .values = list<StageValue>(profile->values()),
            .window_bytes = profile->window_bytes(),
            .streamed = list<StreamedWeight>(profile->streamed())};
  }

  std::size_t bytes_left_;
};

// Takes a string because its heap storage is aligned, as FlatBuffers needs.
absl::StatusOr<DeviceResolvedMemSchema> parse_aligned(const std::string& bytes) {
  MEMPLAN_RETURN_IF_ERROR(check_header(bytes, kPlanFile));
  constexpr int kMaxDepth = 8;
  flatbuffers::Verifier verifier(reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size(),
                                 kMaxDepth, /*max_tables=*/bytes.size() / 4);
  if (!file::VerifyPlanBuffer(verifier)) {
    return absl::DataLossError("the plan file is damaged: a table points outside it");
  }
  Reader reader(bytes.size());
  DeviceResolvedMemSchema schema = reader.read_plan(*file::GetPlan(bytes.data()));
  MEMPLAN_RETURN_IF_ERROR(reader.problem);
  MEMPLAN_RETURN_IF_ERROR(validate_schema(schema));
  return schema;
}

}  // namespace

absl::StatusOr<DeviceResolvedMemSchema> parse_schema(absl::string_view file_bytes) {
  return without_exceptions([&] { return parse_aligned(std::string(file_bytes)); });
}

absl::StatusOr<DeviceResolvedMemSchema> load_schema(const std::string& path) {
  MEMPLAN_ASSIGN_OR_RETURN(const std::string bytes, without_exceptions([&] {
                             return read_file(path, [](absl::string_view head) {
                               return check_identifier(head, kPlanFile);
                             });
                           }));
  auto schema = without_exceptions([&] { return parse_aligned(bytes); });
  MEMPLAN_RETURN_IF_ERROR(with_context(printable(path), schema.status()));
  return schema;
}

}  // namespace memplan
