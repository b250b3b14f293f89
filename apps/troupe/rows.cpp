// `troupe run --rows`: reads a window of rows, runs it in batches, and prints it in order.
#include "memory/rows.hpp"

#include <unistd.h>

#include <cstdio>

#include "apps/common/files.hpp"
#include "apps/common/inputs.hpp"
#include "apps/common/json_values.hpp"
#include "apps/troupe/commands.hpp"
#include "apps/troupe/row_inputs.hpp"
#include "graph/rows.hpp"
#include "memory/check.hpp"
#include "memory/names.hpp"

namespace troupe {
namespace {

using Clock = std::chrono::steady_clock;

struct Entry {
  int64_t line;
  std::vector<Input> inputs;
  /// Its line of output, which so far holds the columns that are kept.
  std::string answer;
  bool failed = false;

  void fail_with(std::string_view problem) {
    answer = fmt::format(R"({{"line": {}, "error": {})", line, json_string(problem));
    failed = true;
  }
};

using Batch = std::vector<Entry*>;

class Answerer {
 public:
  Answerer(Predictor predictor, size_t threads)
      : predictor_(std::move(predictor)), threads_(threads) {
    std::vector<Type> inputs;
    std::vector<Type> outputs;
    Dims firsts;
    for (const Port& port : predictor_.inputs()) {
      inputs.push_back(port.type);
      if (port.type.dims && has_row_axis(port.type)) firsts.push_back(port.type.dims->front());
    }
    for (const Port& port : predictor_.outputs()) {
      outputs.push_back(port.type);
      const Dims dims = port.type.dims.value_or(Dims{});
      const auto is_first = [&](const Dim& symbol) {
        return std::ranges::count(firsts, symbol) != 0;
      };
      has_rows_.push_back(
          !predictor_.row_mixer() ||
          (!dims.empty() && !firsts.empty() && std::ranges::all_of(dims[0].symbols(), is_first)));
      keys_.push_back(json_string(port.name) + ": ");
    }
    // Otherwise a row's answer would be mixed with its neighbours', or padded to their size.
    merges_ = !predictor_.row_mixer() && sizes_follow(inputs, outputs);
  }

  /// A batch that fails is run again in halves, until each bad row stands alone.
  void answer(std::vector<Entry>& window) const {
    std::deque<Batch> waiting = batches(window);
    std::deque<std::pair<Batch, std::future<Outputs>>> running;
    while (!waiting.empty() || !running.empty()) {
      for (; !waiting.empty() && running.size() < threads_; waiting.pop_front()) {
        running.emplace_back(waiting.front(), predictor_.run_async(join(waiting.front())));
      }
      auto [batch, result] = std::move(running.front());
      running.pop_front();
      try {
        print(result.get(), batch);
      } catch (const Error& error) {
        if (batch.size() == 1) {
          batch[0]->fail_with(error.in_row(std::nullopt).what());
          continue;
        }
        const auto middle = batch.begin() + std::ssize(batch) / 2;
        waiting.emplace_back(batch.begin(), middle);
        waiting.emplace_back(middle, batch.end());
      }
    }
  }

 private:
  static bool is_one_row(const Value& value) {
    return value.kind() == Value::Kind::tensor && value.tensor().rank() != 0 &&
           value.tensor().shape()[0] == 1;
  }

  /// Rows go together if their shapes agree, and their scalars are equal.
  [[nodiscard]] std::deque<Batch> batches(std::vector<Entry>& window) const {
    std::deque<Batch> batches;
    std::map<std::string, size_t> positions;
    for (Entry& entry : window) {
      if (entry.failed) continue;
      std::string key = merges_ ? "" : std::to_string(entry.line);
      for (const Input& input : entry.inputs) {
        const Tensor& tensor = input.value.tensor();
        key.append(reinterpret_cast<const char*>(&tensor.shape()), sizeof(Shape));
        if (tensor.rank() == 0) key.append(tensor.data<char>(), tensor.bytes());
        if (tensor.rank() != 0 && !is_one_row(tensor)) key += std::to_string(entry.line);
      }
      const auto [position, added] = positions.try_emplace(std::move(key), batches.size());
      if (added) batches.emplace_back();
      batches[position->second].push_back(&entry);
    }
    return batches;
  }

  static std::vector<Input> join(const Batch& batch) {
    std::vector<Input> inputs = batch[0]->inputs;
    for (size_t i = 0; batch.size() > 1 && i < inputs.size(); ++i) {
      if (!is_one_row(inputs[i].value)) continue;
      std::vector<Row> rows;
      for (const Entry* entry : batch) rows.push_back({&entry->inputs[i].value.tensor(), 0});
      Allocator heap;
      inputs[i].value = gather_rows(*rows[0].batch, rows, heap);
    }
    return inputs;
  }

  void print(const Outputs& outputs, const Batch& batch) const {
    for (int64_t row = 0; Entry* entry : batch) {
      for (size_t i = 0; i < outputs.size(); ++i) {
        Value value = outputs.value(i);
        if (batch.size() > 1 || (has_rows_[i] && is_one_row(value))) {
          const Tensor own = slice_rows(value.tensor(), row, 1);
          value = own.reshaped(Shape({own.shape().begin() + 1, own.shape().end()}));
        }
        entry->answer += (entry->answer.size() > 1 ? ", " : "") + keys_[i];
        entry->answer += to_json(value, predictor_.outputs()[i].type.holds_files);
      }
      ++row;
    }
  }

  Predictor predictor_;
  size_t threads_;
  bool merges_;
  /// By output: whether its first axis is that of the rows, and how its member starts.
  std::vector<bool> has_rows_;
  std::vector<std::string> keys_;
};

/// A bar on standard error, if that is a terminal.
class Progress {
 public:
  Progress() = default;
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { clear(); }

  void show(int64_t rows, std::optional<double> share) const {
    if (!visible_) return;
    constexpr int width = 30;
    const double seconds = std::chrono::duration<double>(Clock::now() - start_).count();
    const auto done = static_cast<size_t>(std::min(share.value_or(0), 1.0) * width);
    const std::string bar =
        share ? fmt::format("[{:<{}}] {:3.0f}%  ", std::string(done, '#'), width, *share * 100)
              : "";
    fmt::print(stderr, "\r{}{} rows, {:.0f} a second\x1B[K", bar, rows,
               static_cast<double>(rows) / seconds);
  }

  void clear() const {
    if (visible_) std::ignore = std::fputs("\r\x1B[K", stderr);
  }

 private:
  bool visible_ = isatty(STDERR_FILENO) != 0;
  Clock::time_point start_ = Clock::now();
};

Records open_records(const Arguments& arguments, Lines& lines, const RowInputs& inputs) {
  std::vector<std::string> columns = inputs.columns();
  columns.insert(columns.end(), arguments.keep.begin(), arguments.keep.end());
  const std::string kind =
      !arguments.rows_format.empty()
          ? "." + arguments.rows_format
          : lower_case(std::filesystem::path(arguments.rows).extension().string());
  if (kind == ".jsonl" || kind == ".ndjson" || kind == ".json")
    return read_json_lines(lines, columns);
  if (kind == ".xlsx" || kind == ".xls" || kind == ".ods" || kind == ".parquet" || kind == ".gz") {
    fail("{}: rows are read from CSV, JSON Lines or plain text; save it as one of those",
         lines.name());
  }
  if (kind == ".csv" || kind == ".tsv" || (kind != ".text" && !inputs.reads_lines())) {
    return read_csv(lines, columns);
  }
  if (std::ranges::count(columns, columns[0]) != std::ssize(columns)) {
    fail("{}: plain text has only the column \"{}\"", lines.name(), columns[0]);
  }
  return read_plain_lines(lines, columns.size());
}

Entry make_entry(const Record& record, const Records& records, const RowInputs& inputs,
                 const std::vector<std::string>& keep) {
  Entry entry{record.line, {}, "{"};
  try {
    if (!record.problem.empty()) throw Error(record.problem);
    entry.inputs = inputs.read(record.cells, records.semicolons);
    for (size_t i = 0; const Cell& cell : std::span(record.cells).last(keep.size())) {
      if (!is_utf8(cell.text)) fail("column \"{}\" is not UTF-8", keep[i]);
      entry.answer += fmt::format("{}{}: {}", i == 0 ? "" : ", ", json_string(keep[i]),
                                  cell.json ? cell.text : json_string(cell.text));
      ++i;
    }
  } catch (const Error& error) {
    entry.fail_with(error.what());
  }
  return entry;
}

}  // namespace

void run_rows(const Arguments& arguments, const Model& model, const Engine& engine) {
  Lines lines(arguments.rows);
  const Predictor predictor = engine.compile(model.in_parts());
  for (const std::string& column : arguments.keep) {
    if (std::ranges::count(predictor.outputs(), column, &Port::name) +
            std::ranges::count(arguments.keep, column) >
        1) {
      fail("the column \"{}\" cannot be kept, as the output has that name already", column);
    }
  }
  const RowInputs inputs(model, predictor.inputs(),
                         read_inputs(predictor.inputs(), arguments.inputs),
                         std::filesystem::path(arguments.rows).parent_path());
  const Records records = open_records(arguments, lines, inputs);
  const Answerer answerer(predictor, engine.threads());

  // A window takes a few seconds at most, so that answers and progress keep coming.
  constexpr std::chrono::duration<double> pace{4};
  size_t window_rows = limits::window_rows / 32;
  const Progress progress;
  int64_t rows = 0;
  int64_t failures = 0;
  for (bool more = true; more;) {
    progress.show(rows, rows == 0 && lines.share_read() ? 0 : lines.share_read());
    std::vector<Entry> window;
    for (size_t bytes = 0; window.size() < window_rows && bytes < limits::window_bytes;) {
      if (!window.empty() && lines.would_wait()) break;
      const auto record = records.next();
      more = record.has_value();
      if (!more) break;
      const Entry& entry =
          window.emplace_back(make_entry(*record, records, inputs, arguments.keep));
      bytes += entry.answer.size();
      for (const Input& input : entry.inputs) bytes += input.value.tensor().bytes();
    }
    const auto start = Clock::now();
    answerer.answer(window);
    const double fitting = static_cast<double>(window.size()) * (pace / (Clock::now() - start));
    window_rows = static_cast<size_t>(std::clamp<double>(fitting, 16, limits::window_rows));

    progress.clear();
    for (const Entry& entry : window) fmt::print("{}}}\n", entry.answer);
    flush_output();
    rows += std::ssize(window);
    failures += std::ranges::count(window, true, &Entry::failed);
  }
  engine.flush_trace();
  if (failures != 0) fail("{}: {} of {} rows failed", lines.name(), failures, rows);
}

}  // namespace troupe
