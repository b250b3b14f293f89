// Fills the viewer's page with a trace. viewer/model.js says what the tables hold.
#include <fmt/format.h>

#include <set>
#include <unordered_map>

#include "apps/troupe-trace/analysis.hpp"
#include "apps/troupe-trace/commands.hpp"
#include "viewer_page.hpp"

namespace troupe::trace {
namespace {

/// Browsers need about a second and 200 MB for this many.
constexpr size_t max_messages = 1'000'000;

/// A JSON list, built an item at a time.
class List {
 public:
  size_t add(const std::string& item) {
    (text_ += size_ == 0 ? "" : ",") += item;
    return size_++;
  }

  /// Returns the position of an equal item that `intern` has added, if there is one.
  size_t intern(const std::string& item) {
    const auto [entry, added] = positions_.try_emplace(item, size_);
    return added ? add(item) : entry->second;
  }

  [[nodiscard]] size_t size() const { return size_; }
  [[nodiscard]] std::string json() const { return "[" + text_ + "]"; }

 private:
  std::string text_;
  size_t size_ = 0;
  std::unordered_map<std::string, size_t> positions_;
};

class Tables {
 public:
  explicit Tables(const Trace& trace) {
    for (const auto& [id, run] : trace.runs) origin_ = std::min(origin_, run.start);
    for (const auto& [id, run] : trace.runs) add_run(run);
  }

  [[nodiscard]] std::string json(const Trace& trace) const {
    return fmt::format(
        R"({{"file":{},"dropped":{},"cut":{},"models":{},"nodes":{},"actors":{},"runs":{},)"
        R"("tensors":{},"names":{},"messages":{},"buffers":{}}})",
        json_text(std::filesystem::path(trace.path).filename().string()), trace.dropped, trace.cut,
        models_.json(), nodes_.json(), actors_.json(), runs_.json(), tensors_.json(), names_.json(),
        messages_.json(), buffers_.json());
  }

 private:
  [[nodiscard]] int64_t position_of(const Node* node) const {
    return node != nullptr ? static_cast<int64_t>(node_positions_.at(node)) : -1;
  }

  size_t add_model(const RecordedModel& model) {
    const auto [entry, added] = model_positions_.try_emplace(&model, models_.size());
    if (!added) return entry->second;
    for (const auto& [number, node] : model.nodes) {
      std::set<int64_t> producers;
      for (const auto& input : node.inputs) producers.insert(position_of(input.producer));
      producers.erase(-1);
      node_positions_[&node] = nodes_.add(fmt::format(
          R"({{"model":{},"type":{},"label":{},"step":{},"fused":{},"within":{},"after":[{}]}})",
          entry->second, json_text(node.type), json_text(node.label), json_text(node.step),
          json_list(node.absorbed, json_text), position_of(node.coordinator),
          fmt::join(producers, ",")));
    }
    return models_.add(json_text(model.path));
  }

  void add_run(const Run& run) {
    const size_t model = add_model(*run.model);
    const auto first = static_cast<int64_t>(messages_.size());
    const auto index_of = [&](const Event* event) {
      return event != nullptr ? first + (event - run.events.data()) : -1;
    };
    for (const Event& event : run.events) add_message(event, index_of(run.event(event.cause)));

    const LeaseHistory history = lease_history(run);
    for (const auto& [tensor, offset, bytes, start, end] : history.occupancy.buffers()) {
      const auto writer = tensor == Occupancy::unnamed
                              ? LeaseHistory::Writer{nullptr, "working memory"}
                              : history.writers[tensor];
      buffers_.add(fmt::format("{},{},{},{},{},{},{}", runs_.size(), index_of(writer.event),
                               names_.intern(json_text(writer.tensor)), offset, bytes,
                               start - origin_, end - origin_));
    }
    const auto path = critical_path(run);
    runs_.add(
        fmt::format(R"({{"id":{},"model":{},"start":{},"end":{},"error":{},"peak":{},"last":{}}})",
                    run.id, model, run.start - origin_, run.end - origin_,
                    json_text(run.finished ? run.error : "the trace ends before this run does"),
                    history.occupancy.peak_bytes(), path.empty() ? -1 : index_of(path.back())));
  }

  void add_message(const Event& event, int64_t cause) {
    const size_t actor = actors_.intern(fmt::format(
        R"({{"node":{},"member":{}}})", position_of(event.to), json_text(event.frame->member)));
    const size_t tensors = tensors_.intern(json_list(event.tensors(), [](const Outline& tensor) {
      return fmt::format(R"([{:d},{},"{}",{},{}])", tensor.output, json_text(tensor.name),
                         tensor.described(), tensor.bytes,
                         tensor.offset ? std::to_string(*tensor.offset) : "null");
    }));
    messages_.add(fmt::format("{},{},{},{},{},{},{},{},{},{}", runs_.size(), actor,
                              static_cast<int>(event.kind), static_cast<int>(event.outcome),
                              event.worker, cause, tensors, event.sent - origin_,
                              event.start - event.sent, event.end - event.start));
  }

  int64_t origin_ = INT64_MAX;
  std::map<const RecordedModel*, size_t> model_positions_;
  std::map<const Node*, size_t> node_positions_;
  List models_;
  List nodes_;
  List actors_;
  List runs_;
  List tensors_;
  List names_;
  List messages_;
  List buffers_;
};

}  // namespace

int view_command(const Trace& trace, const Arguments& /*arguments*/, Report& report) {
  size_t messages = 0;
  for (const auto& [id, run] : trace.runs) messages += run.events.size();
  if (messages > max_messages) {
    fail("{} has {} messages, and a page holds {}; choose a run with --run, or use export",
         trace.path, messages, max_messages);
  }
  constexpr std::string_view marker = "{{trace}}";
  const size_t at = viewer_page.find(marker);
  report.print("{}{}{}", viewer_page.substr(0, at), Tables(trace).json(trace),
               viewer_page.substr(at + marker.size()));
  return 0;
}

}  // namespace troupe::trace
