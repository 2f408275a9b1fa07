#pragma once

#include <deque>
#include <functional>
#include <map>
#include <string>

#include "planner/model/model.h"
#include "planner/shapes/tracer.h"
#include "schema/onnx/deciding_constants.h"

namespace memplan::shapes {

// Runs programs on facts instead of tensors, for one choice of dims. Owns every fact it makes.
class Interpreter {
 public:
  // Called after each node's rule, to add what the engine and the model declare.
  using Refiner = std::function<void(Call&, bool is_top_level)>;

  // A subgraph or function that is being run.
  struct Nesting {
    const Call* call = nullptr;
    std::string_view attribute;  // Empty for a function.
  };

  Interpreter(const Model& model, Refiner refine, std::set<std::string> distrusted)
      : source_(model.source),
        is_in_stage_(model.is_stage),
        refine_(std::move(refine)),
        tracer_(*this, std::move(distrusted)) {}

  // The facts of all slots.
  std::vector<Fact*> run_main(const Program& program, const Facts& arguments);
  // The facts of the outputs. `outer` serves captures, and `caller` attribute references.
  Facts run_nested(const Program& program, const Facts& arguments, Nesting nesting,
                   const Frame* outer, const Call* caller);

  const Values* values_of(Fact& fact);
  // For a Constant's floats, which may be a weight, and so are read only if a rule asks for them.
  Fact floats_fact(const onnx::AttributeProto& attribute);
  const ConstantSet& constants_read() const { return constants_read_; }
  Tracer& tracer() { return tracer_; }
  bool is_in_stage() const { return is_in_stage_; }
  const std::vector<Nesting>& nesting() const { return nesting_; }  // Outermost first.
  std::int64_t calls_made() const { return std::ssize(calls_); }

  // Of the nodes with the same problem, only the first is named.
  void warn(const Call& call, const char* problem);
  std::vector<std::string> warnings() const;

  // Whether there is effort to spare for stepping through a loop, which is optional.
  bool may_unroll() const;

  Fact* keep(Fact fact) { return &facts_.emplace_back(std::move(fact)); }
  const std::string* keep(std::string cause) { return &causes_.emplace_back(std::move(cause)); }
  const Members* keep(Members members) { return &members_.emplace_back(std::move(members)); }
  const Extension* keep(Extension extension) { return &extensions_.emplace_back(extension); }
  const onnx::TypeProto* keep(const onnx::TypeProto& type) { return &types_.emplace_back(type); }

 private:
  Frame run(const Program& program, const Facts& arguments, const Frame* outer, const Call* caller);
  void apply(Call& call);
  bool apply_rule(Call& call);  // False for a node of a newer opset that the rule cannot read.
  void finish_output(Call& call, int index);
  const std::string* cause_for(const Call& call, const Fact& output);
  void load(Fact& fact);
  void evaluate(Fact& fact);

  const ModelSource& source_;
  bool is_in_stage_;
  Refiner refine_;
  Tracer tracer_;
  std::vector<Nesting> nesting_;
  std::int64_t values_held_ = 0;
  ConstantSet constants_read_;
  std::deque<onnx::TensorProto> floats_;
  absl::flat_hash_map<const onnx::TensorProto*, const onnx::AttributeProto*> origins_of_floats_;
  std::deque<Fact> facts_;
  std::deque<Call> calls_;
  std::deque<std::string> causes_;
  std::deque<onnx::TypeProto> types_;
  std::deque<Members> members_;
  std::deque<Extension> extensions_;
  std::map<std::string, std::vector<const Call*>> warnings_;  // By problem.
};

}  // namespace memplan::shapes
