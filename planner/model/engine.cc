#include "planner/model/engine.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <stdexcept>

#include <absl/strings/str_join.h>
#include <nlohmann/json.hpp>

#include "planner/model/dim_text.h"
#include "planner/model/user_text.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/plan/arithmetic.h"
#include "schema/plan/describe.h"
#include "schema/plan/dim_expression.h"
#include "schema/plan/parse_bytes.h"

namespace memplan {
namespace {

using Json = nlohmann::json;

// A value with its path, for errors. Throws at the first fault.
class Field {
 public:
  Field(const Json& value, std::string path) : value_(&value), path_(std::move(path)) {}

  [[noreturn]] void fail(absl::string_view problem) const {
    throw std::invalid_argument(absl::StrCat(path_, path_.empty() ? "" : ": ", problem));
  }

  template <typename T>
  T unwrap(absl::StatusOr<T> result) const {
    if (!result.ok()) fail(result.status().message());
    return *std::move(result);
  }

  // With `known` empty, any key is accepted.
  std::map<std::string, Field> members(const std::vector<std::string>& known = {}) const {
    if (!value_->is_object()) fail("expected an object");
    std::map<std::string, Field> fields;
    for (const auto& [key, value] : value_->items()) {
      if (!known.empty() && std::ranges::find(known, key) == known.end()) {
        fail(absl::StrCat("unknown key ", quote(key), " (known: ", absl::StrJoin(known, ", "), ")",
                          suggestion(key, known)));
      }
      fields.try_emplace(key, value, absl::StrCat(path_, path_.empty() ? "" : ".", printable(key)));
    }
    return fields;
  }

  std::vector<Field> items() const {
    if (!value_->is_array()) fail("expected a list");
    std::vector<Field> fields;
    for (const Json& item : *value_)
      fields.emplace_back(item, absl::StrCat(path_, "[", fields.size(), "]"));
    return fields;
  }

  std::string text() const {
    if (!value_->is_string()) fail("expected a string");
    return value_->get<std::string>();
  }

  std::int64_t count() const {
    const double real = value_->is_number() ? value_->get<double>() : -1;
    if (real < 0 || real > static_cast<double>(kMaxBytes) || real != std::floor(real))
      fail("expected a whole number, 0 or more");
    return value_->get<std::int64_t>();
  }

  Bytes bytes() const { return value_->is_string() ? unwrap(parse_bytes(text())) : count(); }
  std::string bytes_expression() const {
    if (!value_->is_string() || parse_bytes(text()).ok()) return absl::StrCat(bytes());
    if (!names_in_dim(text()).ok())
      fail(quote(text()) + " is neither a size such as 64MiB nor an expression such as 4*seq*seq");
    return text();
  }
  std::string dim() const { return value_->is_string() ? text() : absl::StrCat(count()); }

 private:
  const Json* value_;
  std::string path_;
};

void read_hint_shape(const Field& field, bool is_bound, const std::string* tensor, TensorHint& hint,
                     Engine& engine) {
  if (hint.shape) field.fail("give either shape or max_shape");
  hint.shape.emplace();
  for (const Field& item : field.items()) {
    const std::string text = is_bound ? absl::StrCat("0..", item.count()) : item.dim();
    const std::string name =
        absl::StrCat(tensor == nullptr ? "" : *tensor, ":", hint.shape->size());
    const DimRange range = item.unwrap(parse_dim_range(name, text));
    const bool is_ranged = range.min != range.max;
    if (is_ranged && tensor == nullptr) item.fail("give ranges for each tensor, under \"tensors\"");
    if (is_ranged) engine.bounded_dims.push_back(range);
    hint.shape->push_back(is_ranged                  ? name
                          : range.expression.empty() ? absl::StrCat(range.max)
                                                     : text);
  }
  if (hint.shape->size() > kMaxRank) field.fail("too many dims");
}

// `tensor` is null for an operator's output.
TensorHint read_hint(const Field& field, const std::string* tensor, Engine& engine) {
  TensorHint hint;
  for (const auto& [key, value] :
       field.members({"dtype", "shape", "max_shape", "like_input", "bytes"})) {
    if (key == "shape" || key == "max_shape")
      read_hint_shape(value, key == "max_shape", tensor, hint, engine);
    if (key == "like_input") hint.like_input = value.count();
    if (key == "bytes") hint.bytes = value.bytes();
    if (key == "dtype") {
      hint.dtype = datum_type_named(value.text());
      if (!hint.dtype)
        value.fail("unknown element type " + quote(value.text()) +
                   "; write float32, int64, bool and so on");
    }
  }
  return hint;
}

void read_allow_lists(const Field& field, Engine& engine) {
  for (const auto& [name, lists] : field.members({"views", "inplace", "inplace-norm", "concat"})) {
    const Feature feature = FeatureSet::parse(name)->entries().begin()->first;
    for (const auto& [change, operators] : lists.members({"add", "remove"})) {
      for (const Field& item : operators.items()) {
        const bool takes_any = feature != Feature::kConcat;
        if (change == "add" && !takes_any && !FeatureSet{feature}.has(feature, item.text())) {
          item.fail("concat applies only to Concat, Slice and Split");
        }
        auto& changed = change == "add" ? engine.added_operators : engine.removed_operators;
        changed[feature].insert(item.text());
      }
    }
  }
}

void read_operators(const Field& field, Engine& engine) {
  for (const auto& [op, entry] : field.members()) {
    for (const auto& [key, value] : entry.members({"workspace_bytes", "outputs"})) {
      if (key == "workspace_bytes") {
        engine.operator_workspaces[op] = value.bytes_expression();
        continue;
      }
      for (const Field& output : value.items())
        engine.operator_outputs[op].push_back(read_hint(output, nullptr, engine));
    }
  }
}

void read_section(const std::string& key, const Field& field, Engine& engine) {
  if (key == "allow_lists") read_allow_lists(field, engine);
  if (key == "operators") read_operators(field, engine);
  if (key == "features") {
    for (const Field& item : field.items()) {
      const FeatureSet named = item.unwrap(FeatureSet::parse(item.text()));
      for (const auto& entry : named.entries()) engine.features.add(entry.first);
    }
  }
  if (key == "tensors") {
    for (const auto& [name, entry] : field.members())
      engine.tensors[name] = read_hint(entry, &name, engine);
  }
  if (key == "nodes") {
    for (const auto& [name, entry] : field.members()) {
      for (const auto& member : entry.members({"workspace_bytes"}))
        engine.node_workspaces[name] = member.second.bytes_expression();
    }
  }
}

Json parse_json(const std::string& text) {
  // The library would keep the last of two equal keys without a word.
  std::vector<std::set<std::string>> open_objects;
  const auto check = [&](int depth, Json::parse_event_t event, const Json& parsed) {
    if (depth > 16) throw std::invalid_argument("the JSON nests too deeply");
    if (event == Json::parse_event_t::object_start) open_objects.emplace_back();
    if (event == Json::parse_event_t::object_end) open_objects.pop_back();
    if (event == Json::parse_event_t::key &&
        !open_objects.back().insert(parsed.get<std::string>()).second) {
      throw std::invalid_argument("the key " + quote(parsed.get<std::string>()) +
                                  " is given twice");
    }
    return true;
  };
  try {
    return Json::parse(text, check, /*allow_exceptions=*/true, /*ignore_comments=*/true);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    throw std::invalid_argument(printable(message.substr(message.find("] ") + 2)));
  }
}

absl::Status check_known(const std::string& name, const char* kind,
                         const std::vector<std::string>& sorted) {
  if (std::ranges::binary_search(sorted, name)) return absl::OkStatus();
  return invalid("engine file: the model has no ", kind, " ", quote(name),
                 suggestion(name, sorted));
}

}  // namespace

FeatureSet Engine::features_with(FeatureSet allowed) const {
  for (const auto& entry : features.entries()) allowed.add(entry.first);
  for (const auto& [feature, operators] : added_operators) {
    if (!allowed.has(feature)) continue;
    for (const std::string& op : operators) allowed.add_operator(feature, op);
  }
  for (const auto& [feature, operators] : removed_operators) {
    for (const std::string& op : operators) allowed.remove_operator(feature, op);
  }
  return allowed;
}

absl::StatusOr<Engine> parse_engine(const std::string& json_text) {
  Engine engine;
  if (json_text.empty()) return engine;
  const absl::Status status = without_exceptions([&] {
    MEMPLAN_ASSIGN_OR_RETURN(const std::string text, decode_text_file(json_text));
    const Json json = parse_json(text);
    for (const auto& [key, field] :
         Field(json, "").members({"features", "allow_lists", "operators", "nodes", "tensors"})) {
      read_section(key, field, engine);
    }
    engine.canonical_json = json.dump();
    return absl::OkStatus();
  });
  MEMPLAN_RETURN_IF_ERROR(with_context("engine file", status));
  return engine;
}

std::string with_like_inputs(const Engine& engine,
                             const std::map<std::string, std::int64_t>& inputs) {
  Json json = engine.canonical_json.empty() ? Json::object() : Json::parse(engine.canonical_json);
  for (const auto& [name, input] : inputs) json["tensors"][name]["like_input"] = input;
  return json.dump();
}

std::string engine_json_for(const Engine& engine, const EnginePart& part) {
  if (engine.canonical_json.empty()) return "";
  const Json whole = Json::parse(engine.canonical_json);
  const auto restated = [&](Json json, const TensorHint& hint) {
    json.erase("shape");
    json.erase("max_shape");
    if (!hint.shape) return json;
    Json shape = Json::array();
    for (const std::string& text : *hint.shape) {
      const std::optional<std::string> own = part.restate(text, /*may_exceed=*/false);
      if (!own) return json;
      shape.push_back(*own);
    }
    json["shape"] = std::move(shape);
    return json;
  };
  const auto workspace = [&](const std::string& text) {
    return part.restate(text, /*may_exceed=*/true).value_or(text);
  };
  Json json = whole;
  json.erase("tensors");
  json.erase("nodes");
  for (const auto& [op, hints] : engine.operator_outputs) {
    Json& outputs = json["operators"][op]["outputs"];
    for (std::size_t i = 0; i < hints.size(); ++i) outputs[i] = restated(outputs[i], hints[i]);
  }
  for (const auto& [op, text] : engine.operator_workspaces)
    json["operators"][op]["workspace_bytes"] = workspace(text);
  for (std::size_t id = 0; id < part.graph.nodes.size(); ++id) {
    const Node& node = part.graph.nodes[id];
    for (const std::string& key : {node.name, absl::StrCat("#", part.original_ids[id])}) {
      if (const auto found = engine.node_workspaces.find(key);
          found != engine.node_workspaces.end())
        json["nodes"][absl::StrCat("#", id)]["workspace_bytes"] = workspace(found->second);
    }
    node.for_each_output([&](TensorId output) {
      const std::string& name = part.graph.tensors[output].name;
      if (const auto found = engine.tensors.find(name); found != engine.tensors.end())
        json["tensors"][name] = restated(whole["tensors"][name], found->second);
    });
  }
  return json.empty() ? "" : json.dump();
}

absl::Status check_engine_names(const Engine& engine, const Graph& graph) {
  if (engine.tensors.empty() && engine.node_workspaces.empty()) return absl::OkStatus();
  std::vector<std::string> nodes;
  std::vector<std::string> outputs;
  for (std::size_t id = 0; id < graph.nodes.size(); ++id) {
    nodes.push_back(absl::StrCat("#", id));
    if (!graph.nodes[id].name.empty()) nodes.push_back(graph.nodes[id].name);
    graph.nodes[id].for_each_output(
        [&](TensorId tensor) { outputs.push_back(graph.tensors[tensor].name); });
  }
  std::ranges::sort(nodes);
  std::ranges::sort(outputs);
  for (const auto& entry : engine.node_workspaces)
    MEMPLAN_RETURN_IF_ERROR(check_known(entry.first, "node", nodes));
  for (const auto& entry : engine.tensors)
    MEMPLAN_RETURN_IF_ERROR(check_known(entry.first, "node output", outputs));
  return absl::OkStatus();
}

std::vector<const std::string*> workspaces_of(const Engine& engine, const Graph& graph) {
  std::vector<const std::string*> workspaces(graph.nodes.size());
  if (engine.operator_workspaces.empty() && engine.node_workspaces.empty()) return workspaces;
  for (std::size_t id = 0; id < workspaces.size(); ++id) {
    const auto take = [&](const std::map<std::string, std::string>& table, const std::string& key) {
      if (const auto found = table.find(key); found != table.end()) workspaces[id] = &found->second;
    };
    take(engine.operator_workspaces, graph.nodes[id].op);
    take(engine.node_workspaces, graph.nodes[id].name);
    take(engine.node_workspaces, absl::StrCat("#", id));
  }
  return workspaces;
}

}  // namespace memplan
