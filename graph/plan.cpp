#include "graph/plan.hpp"

#include <algorithm>
#include <unordered_map>

#include "graph/program.hpp"

namespace troupe {
namespace {

using Source = Plan::Handle::Source;

class Planner {
 public:
  Planner(const Program& program, const Region& region, std::span<const Value> values)
      : program_(program) {
    slots_.reserve(region.entries.size() + 2 * region.steps.size());
    for (const auto& [slot, read] : region.entries) {
      const Value& value = program.value(slot, values);
      // Passes have relied on the type, which a subgraph's inputs are not otherwise held to.
      if (!program.types[slot].admits(value)) {
        fail("\"{}\" is {}, but must be {}", program.names[slot], describe(value),
             describe(program.types[slot]));
      }
      const bool known = read && value.kind() == Value::Kind::tensor;
      slots_[slot].type = known ? Type::holding(value.tensor()) : Type::of(value);
    }
    for (const uint32_t index : region.steps) {
      try {
        add(index);
      } catch (const Error& error) {
        throw error.within(program.steps[index].node.full_label());
      }
    }
  }

  Plan finish() && {
    const ProgramOptions& options = program_.options;
    const bool serial = options.sequential || options.threads == 1;
    const Schedule schedule(steps_, serial ? 1 : std::min(2 * options.threads, limits::lanes));
    for (uint32_t task = 0; task < schedule.size(); ++task) {
      plan_.tasks[task].waits = static_cast<uint32_t>(schedule.waits_for(task).size());
      if (plan_.tasks[task].waits == 0) plan_.sources.push_back(task);
      for (const uint32_t earlier : schedule.waits_for(task)) {
        plan_.tasks[earlier].successors.push_back(task);
      }
    }
    for (const auto& task : plan_.tasks) plan_.sinks += task.successors.empty() ? 1U : 0U;
    plan_.memory = plan_memory(schedule, plan_.lifetimes, options.reuse);
    for (auto& handle : plan_.handles) {
      if (handle.source == Source::slab) handle.where = plan_.memory.offsets[handle.where];
    }
    return std::move(plan_);
  }

 private:
  struct SlotState {
    Type type;
    /// The task that writes its bytes, if that is in this region.
    std::optional<uint32_t> writer;
    std::optional<uint32_t> lifetime;
  };

  void add(uint32_t index) {
    const Step& step = program_.steps[index];
    const Node& node = step.node;
    inputs_.clear();
    for (const Slot input : node.inputs) {
      if (input == no_value || input < program_.constants.size()) {
        inputs_.push_back(input == no_value ? nullptr : &program_.types[input]);
      } else {
        inputs_.push_back(&slots_.at(input).type);
      }
    }
    Inference in(inputs_, node.outputs.size());
    if (step.computes != nullptr && !apply_rule(*node.op, in) && !node.op->traits().dynamic) {
      fail("an input is an empty optional");
    }
    switch (step.role) {
      case Step::Role::shape: return add_arithmetic(step, in);
      case Step::Role::view: return add_view(node, in);
      case Step::Role::actor: return add_task(index, in);
    }
  }

  static Tensor like(const Type& type) {
    return {type.dtype, type.shape(), nullptr, nullptr, type.layout};
  }

  void add_arithmetic(const Step& step, Inference& in) {
    std::vector<Value> inputs;
    inputs.reserve(inputs_.size());
    for (const Type* type : inputs_)
      inputs.push_back(type != nullptr && type->known ? *type->known : Value());
    const auto results = evaluate(*step.computes, inputs, in.outputs);
    for (size_t i = 0; i < results.size(); ++i) {
      const Tensor& result = results[i].tensor();
      slots_[step.node.outputs[i]].type = Type::holding(result);
      plan_.handles.push_back({step.node.outputs[i], Source::ready, result});
    }
  }

  void add_view(const Node& node, Inference& in) {
    plan_.handles.push_back({node.outputs[0], Source::view, like(in.output()), node.inputs[0]});
    slots_[node.outputs[0]].type = std::move(in.output());
  }

  void add_task(uint32_t index, Inference& in) {
    const Node& node = program_.steps[index].node;
    const Traits& traits = node.op->traits();
    const auto task = static_cast<uint32_t>(plan_.tasks.size());
    plan_.tasks.push_back({index});
    Schedule::Step& step = steps_.emplace_back();
    for (const Slot input : node.inputs) {
      const SlotState* root = root_of(input);
      if (root != nullptr && root->writer) step.after.push_back(*root->writer);
      if (root != nullptr && root->lifetime)
        plan_.lifetimes[*root->lifetime].readers.push_back(task);
    }
    if (traits.dynamic) {
      step.serial_ns = Schedule::branch_ns;
      return;
    }

    double ns = in.multiply_adds ? static_cast<double>(in.multiply_adds->number()) * 0.02 : 0;
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const Slot slot = node.outputs[i];
      Plan::Handle handle{slot, Source::slab, like(in.output(i))};
      const size_t bytes = handle.tensor.bytes();
      ns += static_cast<double>(bytes) * 0.1;
      SlotState state{std::move(in.output(i)), task};
      if (program_.homes[slot] == Program::Home::lease) {
        handle.source = Source::lease;
        plan_.lease_bytes += round_up(bytes, buffer_alignment);
      } else if (program_.homes[slot] == Program::Home::caller) {
        handle.source = Source::caller;
        plan_.caller_bytes += bytes;
      } else {
        handle.where = state.lifetime.emplace(plan_.lifetimes.size());
        plan_.lifetimes.push_back(
            {bytes, task, {}, i == 0 ? hosts(node, handle.tensor) : std::vector<uint32_t>()});
      }
      plan_.handles.push_back(std::move(handle));
      slots_[slot] = std::move(state);
    }
    // A node that can occupy every worker gains nothing from having another run beside it.
    const bool fills_pool =
        traits.tiled && ns >= Workers::shared_ns * static_cast<double>(program_.options.threads);
    step.serial_ns = fills_pool ? 0 : ns + 500;
  }

  [[nodiscard]] const SlotState* root_of(Slot slot) const {
    const auto found = slot == no_value ? slots_.end() : slots_.find(program_.roots[slot]);
    return found == slots_.end() ? nullptr : &found->second;
  }

  /// The lifetimes that `node` may overwrite with `output`: those it reads only in step with
  /// writing.
  [[nodiscard]] std::vector<uint32_t> hosts(const Node& node, const Tensor& output) const {
    std::vector<uint32_t> allowed;
    std::vector<uint32_t> barred;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const SlotState* root = root_of(node.inputs[i]);
      if (root == nullptr || !root->lifetime) continue;
      const bool fits = node.op->traits().in_place.contains(i) &&
                        size_of(inputs_[i]->dtype) == size_of(output.dtype());
      (fits ? allowed : barred).push_back(*root->lifetime);
    }
    std::erase_if(allowed,
                  [&](uint32_t lifetime) { return std::ranges::count(barred, lifetime) != 0; });
    return allowed;
  }

  const Program& program_;
  std::unordered_map<Slot, SlotState> slots_;
  std::vector<const Type*> inputs_;
  std::vector<Schedule::Step> steps_;
  Plan plan_;
};

}  // namespace

Plan make_plan(const Program& program, const Region& region, std::span<const Value> values) {
  return Planner(program, region, values).finish();
}

std::shared_ptr<const Plan> PlanCache::find(const Key& key) {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find_if(
      entries_, [&](const auto& entry) { return std::ranges::equal(entry->key, key); });
  if (found == entries_.end()) return nullptr;
  std::rotate(entries_.begin(), found, found + 1);
  return entries_.front()->plan;
}

void PlanCache::insert(const Key& key, std::shared_ptr<const Plan> plan) {
  auto entry = std::make_unique<Entry>(std::vector(key.begin(), key.end()), std::move(plan));
  const std::scoped_lock lock(mutex_);
  if (entries_.size() == limits::cached_plans) entries_.pop_back();
  entries_.insert(entries_.begin(), std::move(entry));
}

}  // namespace troupe
