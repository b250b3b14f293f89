#include "actors/trace_format.hpp"

#include <bit>
#include <filesystem>

#include "graph/kernels/copy.hpp"
#include "graph/program.hpp"

namespace troupe::trace {
namespace {

static_assert(std::endian::native == std::endian::little);

uint64_t between(Time earlier, Time later) {
  return static_cast<uint64_t>(std::max<int64_t>((later - earlier).count(), 0));
}

/// A node's number plus one, or 0 for none.
uint64_t reference(const NodeInfo* node) { return node != nullptr ? node->number + 1 : 0; }

bool is_variable(const Program& program, Slot slot) {
  return slot != no_value && slot >= program.constants.size();
}

void put_type(Record& record, const Tensor& tensor) {
  record.choice(tensor.dtype()).number(tensor.rank());
  for (const int64_t size : tensor.shape()) record.number(static_cast<uint64_t>(size));
}

/// All of a value but its elements.
void put_outline(Record& record, const Value& value, const Message* message) {
  record.choice(value.kind());
  if (value.kind() == Value::Kind::tensor) {
    const Tensor& tensor = value.tensor();
    put_type(record, tensor);
    if (tensor.dtype() == DType::string) record.number(tensor.bytes());
    const auto offset = message != nullptr ? message->offset_of(tensor) : std::nullopt;
    record.number(offset ? *offset + 1 : 0);
  } else if (value.kind() != Value::Kind::none) {
    record.number(value.items().size());
  }
}

void put_outlines(Record& record, const Values& values, const Message* message) {
  record.number(values.size());
  for (size_t i = 0; i < values.size(); ++i) put_outline(record, values[i], message);
}

void put_value(Record& record, const Value& value) {
  record.choice(value.kind());
  if (value.kind() == Value::Kind::none) return;
  if (value.kind() != Value::Kind::tensor) {
    record.number(value.items().size());
    for (const Value& item : value.items()) put_value(record, item);
    return;
  }
  Tensor tensor = value.tensor();
  put_type(record, tensor);
  if (tensor.dtype() == DType::string) {
    for (int64_t i = 0; i < tensor.count(); ++i) record.text(tensor.string_at(i));
    return;
  }
  if (tensor.layout() != Layout::plain) {
    tensor = Tensor(tensor.dtype(), tensor.shape());
    ThisThread workers;
    if (tensor.count() != 0) relayout(value.tensor(), tensor, workers);
  }
  record.text({tensor.data<char>(), tensor.bytes()});
}

void put_nodes(Record& record, const Program& program, const NodeInfo* coordinator) {
  // What a view shows was made by the producer of what it views.
  std::vector<const NodeInfo*> producers(program.names.size());
  for (const Step& step : program.steps) {
    const NodeInfo& node = step.info;
    const bool actor = step.role == Step::Role::actor;
    record.number(actor ? (node.controls ? 2 : 1) : 0);
    if (!actor) continue;
    record.number(reference(coordinator)).text(node.type).text(node.label).text(node.step);
    record.number(node.absorbed.size());
    for (const std::string& label : node.absorbed) record.text(label);
    const auto variable = [&](Slot slot) { return is_variable(program, slot); };
    record.number(static_cast<uint64_t>(std::ranges::count_if(node.inputs, variable)));
    for (const Slot slot : node.inputs | std::views::filter(variable))
      record.text(program.names[slot]).number(reference(producers[program.roots[slot]]));
    record.number(node.outputs.size());
    for (const Slot slot : node.outputs) {
      record.text(program.names[slot]);
      producers[slot] = &node;
    }
    for (const auto& body : step.bodies) put_nodes(record, *body, &node);
  }
}

}  // namespace

char* Buffer::grow(const char* at, size_t more) {
  const auto used = static_cast<size_t>(at - data_.get());
  const size_t capacity = std::max({used + more, 2 * capacity_, size_t{1024}});
  auto larger = std::make_unique_for_overwrite<char[]>(capacity);
  std::copy_n(data_.get(), used, larger.get());
  data_ = std::move(larger);
  capacity_ = capacity;
  return data_.get() + used;
}

void write_model(Buffer& buffer, const Program& program) {
  std::error_code ignored;
  Record record(buffer, Tag::model);
  record.number(program.id).text(std::filesystem::absolute(program.name, ignored).string());
  record.number(program.inputs);
  for (size_t i = 0; i < program.inputs; ++i)
    record.text(program.names[program.constants.size() + i]);
  record.number(program.outputs.size());
  for (const auto& output : program.outputs) record.text(output.name);
  put_nodes(record, program, nullptr);
  record.finish();
}

void write_run(Buffer& buffer, const Scope& run, Time epoch) {
  Record record(buffer, Tag::run);
  record.number(run.run->id).number(run.run->program->id).number(between(epoch, run.start));
  put_outlines(record, run.inputs, nullptr);
  record.finish();
}

void write_result(Buffer& buffer, const Scope& run, Time epoch) {
  Record record(buffer, Tag::result);
  record.number(run.run->id).number(between(epoch, run.end));
  record.text(run.error != nullptr ? run.error->what() : "");
  put_outlines(record, run.outputs, nullptr);
  record.finish();
}

void write_frame(Buffer& buffer, const RunInfo& run, const FrameInfo& frame) {
  Record record(buffer, Tag::frame);
  record.number(run.id).number(frame.id).number(frame.parent->id);
  record.number(reference(frame.coordinator)).text(frame.name).finish();
}

// Flattened, so that the record's cursor stays in a register.
[[gnu::flatten]] void write_message(Buffer& buffer, const Message& message, Time epoch) {
  Record record(buffer, Tag::message);
  record.number(message.run->id).number(message.id).number(message.cause);
  record.choice(message.kind).choice(message.outcome).number(message.worker);
  record.number(reference(message.from)).number(message.from_frame);
  record.number(reference(message.to)).number(message.to != nullptr ? message.frame->id : 0);
  record.number(between(epoch, message.sent)).number(between(message.sent, message.start));
  record.number(between(message.start, message.end));
  if (message.to != nullptr) {
    const Program& program = *message.to->program;
    // The caller's own inputs are not worth a search of the lease.
    const size_t given =
        message.frame->parent == nullptr ? program.constants.size() + program.inputs : 0;
    for (size_t i = 0; i < message.inputs.size(); ++i) {
      const Slot slot = message.to->inputs[i];
      if (is_variable(program, slot))
        put_outline(record, message.inputs[i], slot < given ? nullptr : &message);
    }
  }
  put_outlines(record, message.outputs, &message);
  record.finish();
}

void write_block(Buffer& buffer, const LeaseEvent& event, Time epoch) {
  Record record(buffer, Tag::block);
  record.number(event.run->id).number(between(epoch, event.time)).number(event.taken ? 1 : 0);
  record.number(event.offset).number(event.bytes).finish();
}

void write_value(Buffer& buffer, uint64_t run, Role role, uint32_t message, size_t position,
                 const Value& value) {
  Record record(buffer, Tag::value);
  record.number(run).choice(role).number(message).number(position);
  put_value(record, value);
  record.finish();
}

}  // namespace troupe::trace
