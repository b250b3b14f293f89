#include "apps/troupe-trace/trace.hpp"

#include <boost/locale/utf.hpp>

#include "actors/message_log.hpp"
#include "apps/troupe-trace/cursor.hpp"

namespace troupe::trace {
namespace {

Outline read_outline(Cursor& in, std::string_view name, bool output, size_t position) {
  Outline outline{name, output, position, "none"};
  const auto kind = in.choice(Value::Kind::map);
  if (kind == Value::Kind::tensor) {
    const auto [dtype, shape] = in.tensor_type();
    outline.type = name_of(dtype);
    outline.shape = shape;
    outline.bytes =
        dtype == DType::string ? static_cast<size_t>(in.amount()) : byte_size(dtype, shape);
    if (const int64_t offset = in.amount(); offset != 0) outline.offset = offset - 1;
  } else if (kind != Value::Kind::none) {
    outline.type = kind == Value::Kind::map ? "map" : "sequence";
    outline.shape = {in.amount()};
  }
  return outline;
}

void read_outlines(Cursor in, const std::vector<std::string>& names, bool output,
                   std::vector<Outline>& outlines) {
  const size_t count = in.rest().empty() ? 0 : in.number(names.size());
  for (size_t i = 0; i < count; ++i) outlines.push_back(read_outline(in, names[i], output, i));
}

Value read_value(Cursor& in, size_t depth = 0) {
  if (depth > limits::subgraph_depth) fail("its sequences are nested too deeply");
  const auto kind = in.choice(Value::Kind::map);
  if (kind == Value::Kind::none) return {};
  if (kind != Value::Kind::tensor) {
    std::vector<Value> items;
    for (size_t left = in.count(); left != 0; --left) items.push_back(read_value(in, depth + 1));
    if (kind == Value::Kind::sequence) return Value::sequence(std::move(items));
    if (items.size() != 2) fail("a map does not have keys and values");
    return Value::map(items[0].tensor(), items[1].tensor());
  }
  const auto [dtype, shape] = in.tensor_type();
  if (dtype == DType::string) {
    std::vector<std::string> strings;
    for (int64_t left = shape.count(); left != 0; --left) strings.emplace_back(in.text());
    return Tensor::strings(shape, strings);
  }
  const std::string_view bytes = in.text();
  if (bytes.size() != byte_size(dtype, shape)) fail("a tensor's bytes do not fit its shape");
  if (dtype == DType::boolean)
    return Tensor(DType::uint8, shape, bytes.data(), nullptr).as(DType::boolean);
  return Tensor(dtype, shape, bytes.data(), nullptr).clone();
}

}  // namespace

std::string Event::sender() const {
  if (from == nullptr) return cause == 0 ? "caller" : "arena";
  return actor_name(from->step, from_frame->member, from->label);
}

std::string Event::receiver() const {
  return to == nullptr ? "arena" : actor_name(to->step, frame->member, to->label);
}

std::vector<Outline> Event::tensors() const {
  std::vector<Outline> outlines;
  if (to == nullptr) {
    const bool output = kind == Envelope::Kind::release;
    read_outlines(Cursor(output ? run->encoded_outputs : run->encoded_inputs),
                  output ? run->model->outputs : run->model->inputs, output, outlines);
    return outlines;
  }
  Cursor in(encoded_tensors);
  for (size_t i = 0; kind != Envelope::Kind::join && i < to->inputs.size(); ++i)
    outlines.push_back(read_outline(in, to->inputs[i].name, false, i));
  read_outlines(in, to->outputs, true, outlines);
  return outlines;
}

const Event* Run::event(uint32_t event_id) const {
  const auto found = std::ranges::lower_bound(events, event_id, {}, &Event::id);
  return found != events.end() && found->id == event_id ? &*found : nullptr;
}

const Stored* Run::stored(Role role, uint32_t message, size_t position) const {
  const auto found = values.find({role, message, position});
  return found != values.end() ? &found->second : nullptr;
}

const Stored* Run::stored(const Event& event, const Outline& tensor) const {
  if (event.to == nullptr)
    return stored(tensor.output ? Role::run_output : Role::run_input, 0, tensor.position);
  return tensor.output ? stored(Role::node_output, event.id, tensor.position) : nullptr;
}

void Trace::keep_only(uint64_t run) {
  if (runs.empty()) fail("{} has no runs", path);
  if (!runs.contains(run)) {
    fail("{} has no run {}; it has {}, numbered from {} to {}", path, run, runs.size(),
         runs.begin()->first, runs.rbegin()->first);
  }
  std::erase_if(runs, [&](const auto& entry) { return entry.first != run; });
}

Value Trace::read(const Stored& stored) const {
  std::string bytes(stored.bytes, '\0');
  file_.clear();
  file_.seekg(static_cast<std::streamoff>(stored.offset)).read(bytes.data(), std::ssize(bytes));
  try {
    if (!file_) fail("the file has changed since it was opened");
    Cursor in(bytes);
    return read_value(in);
  } catch (const Error& error) {
    throw error.within(fmt::format("{}: the value at byte {} is damaged", path, stored.offset));
  }
}

std::string printable(std::string_view text) {
  namespace utf = boost::locale::utf;
  std::string result;
  for (const char* at = text.begin(); at != text.end();) {
    const char* const first = at;
    const utf::code_point point = utf::utf_traits<char>::decode(at, text.end());
    if (point < 0x20 || (point >= 0x7F && point < 0xA0) || !utf::is_valid_codepoint(point)) {
      result += fmt::format("\\x{:02X}", static_cast<uint8_t>(*first));
      at = first + 1;
    } else {
      result.append(first, at);
    }
  }
  return result;
}

}  // namespace troupe::trace
