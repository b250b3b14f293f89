#include "graph/program.hpp"

#include <algorithm>
#include <atomic>
#include <map>

namespace troupe {
namespace {

/// Fills in the constants, steps and per-slot tables, and returns each value's slot.
std::vector<Slot> number_slots(Graph& graph, Program& program, Weights& weights) {
  std::vector<Slot> slots(graph.values.size(), no_value);
  const auto assign = [&](ValueId value) {
    slots[value] = static_cast<Slot>(program.types.size());
    program.roots.push_back(slots[value]);
    program.names.push_back(graph.values[value].name);
    program.types.push_back(graph.type(value));
  };
  // In the order that they are used, which is then their order in memory.
  const auto read_constant = [&](ValueId value) {
    if (graph.constant(value) == nullptr || slots[value] != no_value) return;
    const Tensor weight = weights.add(graph.constant(value)->read());
    graph.values[value].constant.reset();
    graph.values[value].type = Type::holding(weight);
    program.constants.emplace_back(weight);
    assign(value);
  };
  for (const Node& node : graph.nodes) std::ranges::for_each(node.inputs, read_constant);
  for (const auto& output : graph.outputs) read_constant(output.value);
  std::ranges::for_each(graph.inputs, assign);

  for (Node& node : graph.nodes) {
    Step& step = program.steps.emplace_back(std::move(node));
    for (ValueId& input : step.node.inputs) input = input == no_value ? no_value : slots[input];
    for (ValueId& output : step.node.outputs) {
      assign(output);
      output = slots[output];
    }
    if (step.node.op->traits().view) {
      program.roots[step.node.outputs[0]] = program.roots[step.node.inputs[0]];
    }
    step.computes = step.node.as<Operator>();
    step.controls = step.node.as<Control>();
    if (step.controls != nullptr) step.body_names = step.controls->subgraph_names();
    step.first_argument = program.arguments.size();
    program.arguments.insert(program.arguments.end(), step.node.inputs.begin(),
                             step.node.inputs.end());
    for (Graph& subgraph : std::exchange(step.node.subgraphs, {})) {
      step.bodies.push_back(
          std::make_unique<Program>(std::move(subgraph), program.options, weights, false));
    }
  }
  return slots;
}

/// Puts each step in the first region in which all that it needs is known.
void cut_regions(Program& program) {
  struct Known {
    size_t shape = 0;     // The first region that knows its shape.
    size_t elements = 0;  // The first that knows its elements on entry.
    bool from_shapes = false;
  };
  std::vector<Known> known(program.types.size());
  for (size_t slot = 0; slot < program.constants.size(); ++slot) known[slot].from_shapes = true;
  program.regions.resize(1);
  for (uint32_t index = 0; index < program.steps.size(); ++index) {
    Step& step = program.steps[index];
    const Traits& traits = step.node.op->traits();
    bool arithmetic = !traits.dynamic && std::ranges::all_of(step.node.outputs, [&](Slot output) {
      return program.types[output].is_small();
    });
    size_t region = 0;
    for (size_t i = 0; i < step.node.inputs.size(); ++i) {
      if (step.node.inputs[i] == no_value) continue;
      const Known& input = known[step.node.inputs[i]];
      region = std::max(region, traits.shape_inputs.contains(i) ? input.elements : input.shape);
      arithmetic = arithmetic && input.from_shapes;
    }
    arithmetic = arithmetic || traits.reads_only_shapes;
    if (arithmetic || traits.view) step.role = arithmetic ? Step::Role::shape : Step::Role::view;
    for (const Slot output : step.node.outputs) {
      known[output] = {region + (traits.dynamic ? 1 : 0), region + (arithmetic ? 0 : 1),
                       arithmetic};
    }
    program.regions.resize(std::max(program.regions.size(), region + 1));
    program.regions[region].steps.push_back(index);
  }
}

/// Finds what crosses from region to region, and from that each value's home.
void link_regions(Program& program) {
  constexpr size_t outside = SIZE_MAX;
  std::vector<size_t> made_in(program.types.size(), outside);
  std::vector<size_t> last_read(program.types.size());
  program.homes.assign(program.types.size(), Program::Home::slab);
  for (size_t r = 0; r < program.regions.size(); ++r) {
    std::map<Slot, bool> entries;
    for (const uint32_t index : program.regions[r].steps) {
      const Step& step = program.steps[index];
      const Traits& traits = step.node.op->traits();
      for (size_t i = 0; i < step.node.inputs.size(); ++i) {
        const Slot input = step.node.inputs[i];
        if (input == no_value || input < program.constants.size()) continue;
        last_read[input] = r;
        if (made_in[input] != r) {
          entries[input] |= traits.shape_inputs.contains(i) ||
                            (step.role == Step::Role::shape && !traits.reads_only_shapes);
        }
        if (traits.dynamic || (made_in[input] != r && !traits.reads_only_shapes)) {
          program.homes[program.roots[input]] = Program::Home::lease;
        }
      }
      for (const Slot output : step.node.outputs) made_in[output] = last_read[output] = r;
    }
    for (const auto& [slot, read] : entries) program.regions[r].entries.push_back({slot, read});
  }
  for (const auto& output : program.outputs) last_read[output.slot] = outside;
  for (auto slot = static_cast<Slot>(program.constants.size()); slot < last_read.size(); ++slot) {
    if (last_read[slot] != outside) program.regions[last_read[slot]].expiring.push_back(slot);
  }
}

void place_outputs(Program& program, bool outermost) {
  std::vector<bool> planned(program.types.size());
  for (const Step& step : program.steps) {
    if (step.role != Step::Role::actor || step.node.op->traits().dynamic) continue;
    for (const Slot output : step.node.outputs) planned[output] = true;
  }
  for (auto& output : program.outputs) {
    const Slot root = program.roots[output.slot];
    output.owned_by_caller =
        outermost && planned[root] && program.homes[root] != Program::Home::caller;
    program.homes[root] = outermost ? Program::Home::caller : Program::Home::lease;
  }
}

/// Tells observers about each node, numbering a subgraph's right after their coordinator.
void introduce_nodes(Program& program, std::string_view outer_step, uint32_t& count) {
  std::map<std::string_view, uint32_t> stages;
  for (Step& step : program.steps) {
    const Node& node = step.node;
    const std::string_view own_step = node.origin.step.empty() ? outer_step : node.origin.step;
    step.info = {node.type, node.label,  node.absorbed, own_step, count++, step.controls != nullptr,
                 &program,  node.inputs, node.outputs};
    if (step.role == Step::Role::actor && own_step != outer_step) {
      const auto [entry, added] = stages.emplace(own_step, stages.size());
      if (added) program.stages.push_back({own_step});
      ++program.stages[step.stage.emplace(entry->second)].actors;
    }
    for (const auto& body : step.bodies) introduce_nodes(*body, own_step, count);
  }
}

uint64_t next_program_id() {
  static std::atomic<uint64_t> count = 0;
  return ++count;
}

}  // namespace

Program::Program(Graph graph, const ProgramOptions& program_options, Weights& weights,
                 bool outermost)
    : name(graph.name),
      id(next_program_id()),
      options(program_options),
      inputs(graph.inputs.size()) {
  const auto slots = number_slots(graph, *this, weights);
  for (const auto& output : graph.outputs)
    outputs.push_back({slots[output.value], false, output.name});
  cut_regions(*this);
  link_regions(*this);
  place_outputs(*this, outermost);
  uint32_t nodes = 0;
  if (outermost) introduce_nodes(*this, {}, nodes);
}

bool Program::depends_on_data() const {
  const auto dynamic = [](const Step& step) { return step.node.op->traits().dynamic; };
  return regions.size() > 1 || std::ranges::any_of(steps, dynamic);
}

std::shared_ptr<const Plan> Program::plan(size_t region, std::span<const Value> values) const {
  PlanCache::Key key;
  for (const auto& [slot, read] : regions[region].entries) {
    const Value& entry = value(slot, values);
    key.push_back(static_cast<int64_t>(entry.kind()));
    if (entry.kind() != Value::Kind::tensor) continue;
    const Tensor& tensor = entry.tensor();
    key.back() |= static_cast<int64_t>(tensor.rank() << 16U) | static_cast<int64_t>(tensor.dtype())
                                                                   << 8;
    key.insert(key.end(), tensor.shape().begin(), tensor.shape().end());
    if (!read) continue;
    if (tensor.bytes() > limits::shape_input_bytes) {
      fail("\"{}\" is {}, but what describes a shape may have at most {}", names[slot],
           describe(tensor), format_bytes(limits::shape_input_bytes));
    }
    const size_t start = key.size();
    key.resize(start + ceil_div(tensor.bytes(), sizeof(int64_t)));
    std::copy_n(tensor.data(), tensor.bytes(), reinterpret_cast<std::byte*>(key.data() + start));
  }
  PlanCache& plans = *regions[region].plans;
  if (auto cached = plans.find(key)) return cached;
  auto made = std::make_shared<const Plan>(make_plan(*this, regions[region], values));
  plans.insert(key, made);
  return made;
}

}  // namespace troupe
