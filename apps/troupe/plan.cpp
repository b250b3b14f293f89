#include <algorithm>
#include <map>

#include "apps/common/inputs.hpp"
#include "apps/common/json_values.hpp"
#include "apps/troupe/commands.hpp"
#include "memory/check.hpp"

namespace troupe {
namespace {

using Buffer = MemoryReport::Buffer;

/// How many intermediates lie on bytes that an earlier one has used.
size_t count_reused(const std::vector<Buffer>& buffers) {
  std::map<size_t, size_t> used;  // Ranges that do not touch, from end to start.
  size_t reused = 0;
  for (const Buffer& buffer : buffers) {
    if (buffer.bytes == 0) continue;
    size_t start = buffer.offset;
    size_t end = start + buffer.bytes;
    auto range = used.upper_bound(start);
    if (range != used.end() && range->second < end) ++reused;
    for (; range != used.end() && range->second < end; range = used.erase(range)) {
      start = std::min(start, range->second);
      end = std::max(end, range->first);
    }
    used[end] = start;
  }
  return reused;
}

/// Offset upward and time to the right, with a letter for each intermediate.
void draw(const MemoryReport& report) {
  size_t top = 0;
  for (const Buffer& buffer : report.buffers) top = std::max(top, buffer.offset + buffer.bytes);
  if (top == 0) return;
  constexpr size_t height = 12;
  const size_t width =
      report.steps > 80 ? 80 : std::min<size_t>(80 / report.steps, 4) * report.steps;
  std::vector<std::string> rows(height, std::string(width, ' '));
  for (size_t i = 0; i < report.buffers.size(); ++i) {
    const Buffer& buffer = report.buffers[i];
    const size_t left = buffer.first_step * width / report.steps;
    const size_t right = std::max((buffer.last_step + 1) * width / report.steps, left + 1);
    const char letter = static_cast<char>('a' + i % 26);
    for (size_t row = 0; row < height; ++row) {
      const size_t offset = (2 * row + 1) * top / (2 * height);
      if (offset < buffer.offset || offset >= buffer.offset + buffer.bytes) continue;
      rows[row].replace(left, right - left, right - left, letter);
    }
    // One that is thinner than a row still shows, where the row is empty.
    if (buffer.bytes == 0) continue;
    const auto cells = std::span(rows[buffer.offset * height / top]).subspan(left, right - left);
    std::ranges::replace(cells, ' ', letter);
  }
  fmt::print("\n");
  for (size_t row = height; row-- > 0;) {
    fmt::print("{:>10} |{}|\n", row == height - 1 ? format_bytes(top) : (row == 0 ? "0" : ""),
               rows[row]);
  }
  fmt::print("{:>10}  {} steps, left to right; a letter is one intermediate\n", "", report.steps);
}

void print_json(const MemoryReport& report) {
  std::string buffers;
  for (const Buffer& buffer : report.buffers) {
    buffers += fmt::format(
        R"({}{{"name": {}, "offset": {}, "bytes": {}, "first_step": {}, "last_step": {}}})",
        buffers.empty() ? "" : ", ", json_string(buffer.name), buffer.offset, buffer.bytes,
        buffer.first_step, buffer.last_step);
  }
  fmt::print(
      R"({{"arena_bytes": {}, "unshared_bytes": {}, "lower_bound_bytes": {}, "weight_bytes": {}, )"
      R"("output_bytes": {}, "reused_buffers": {}, "steps": {}, "regions": {}, "frames": {}, )"
      R"("buffers": [{}]}})"
      "\n",
      report.arena_bytes, report.unshared_bytes, report.lower_bound_bytes, report.weight_bytes,
      report.output_bytes, count_reused(report.buffers), report.steps, report.regions,
      report.frames, buffers);
}

}  // namespace

void plan_command(const Arguments& arguments) {
  const Engine engine(arguments.engine);
  const Predictor predictor = engine.compile(load_model(arguments));
  auto inputs = read_inputs(predictor.inputs(), arguments.inputs);
  const size_t given = inputs.size();
  invent_inputs(predictor.inputs(), arguments.shapes, predictor.depends_on_data(), inputs);
  MemoryReport report;
  try {
    report = predictor.plan(inputs);
  } catch (const Error& error) {
    if (!predictor.depends_on_data() || inputs.size() == given) throw;
    fail("{}\nIts layout depends on data, so it was run on made-up inputs. Give real ones with -i.",
         error.what());
  }
  engine.flush_trace();
  if (arguments.json) return print_json(report);

  const auto line = [](std::string_view title, const std::string& text) {
    fmt::print("{:<15}{}\n", title, text);
  };
  line("inputs", describe(inputs));
  line("arena", format_bytes(report.arena_bytes));
  line("without reuse", format_bytes(report.unshared_bytes));
  line("lower bound", format_bytes(report.lower_bound_bytes));
  line("intermediates", fmt::format("{}, of which {} reuse a buffer", report.buffers.size(),
                                    count_reused(report.buffers)));
  line("weights", format_bytes(report.weight_bytes));
  line("outputs", format_bytes(report.output_bytes));
  if (predictor.depends_on_data()) {
    line("measured",
         fmt::format("on one run of {} region(s) and {} frame(s), as sizes depend on data",
                     report.regions, report.frames));
  }
  draw(report);
}

}  // namespace troupe
