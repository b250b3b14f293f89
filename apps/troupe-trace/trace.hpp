// A trace file, read into memory but for its values.
#pragma once

#include <filesystem>
#include <fstream>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "actors/trace_format.hpp"

namespace troupe::trace {

/// Names and labels are `printable`. Those of a model's inputs and outputs are as recorded.
struct Node {
  struct Input {
    std::string name;
    const Node* producer;
  };

  size_t number = 0;
  bool controls = false;
  const Node* coordinator = nullptr;
  std::string type;
  std::string label;
  std::string step;
  std::vector<std::string> absorbed;
  /// Without its constants.
  std::vector<Input> inputs;
  std::vector<std::string> outputs;
};

struct RecordedModel {
  std::string path;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  /// By number. Those that get no messages are left out.
  std::map<size_t, Node> nodes;
};

struct Frame {
  const Frame* parent = nullptr;
  const Node* coordinator = nullptr;
  std::string name;
  /// Its ancestors' names and its own, joined by slashes.
  std::string member;
  size_t depth = 0;
};

/// What a message says of a value.
struct Outline {
  std::string_view name;
  bool output = false;
  /// Its position among the inputs or the outputs.
  size_t position = 0;
  /// An element type, or "sequence", "map" or "none".
  std::string_view type;
  /// For a sequence, its length.
  Shape shape;
  size_t bytes = 0;
  std::optional<size_t> offset;

  /// "float32[2,3]".
  [[nodiscard]] std::string described() const { return std::string(type) + to_string(shape); }
};

struct Run;

/// A message. Times are nanoseconds since the recorder was made.
struct Event {
  const Run* run;
  uint32_t id;
  uint32_t cause;
  Envelope::Kind kind;
  Message::Outcome outcome;
  uint32_t worker;
  /// Nodes are null for the caller and the arena, and frames never are.
  const Node* from;
  const Frame* from_frame;
  const Node* to;
  const Frame* frame;
  int64_t sent;
  int64_t start;
  int64_t end;
  std::string_view encoded_tensors;

  [[nodiscard]] std::string sender() const;
  [[nodiscard]] std::string receiver() const;
  /// The receiver's inputs and then its outputs, or the run's for `admit` and `release`.
  [[nodiscard]] std::vector<Outline> tensors() const;
};

struct Block {
  int64_t time;
  bool taken;
  size_t offset;
  size_t bytes;
};

/// Where a value lies in the file.
struct Stored {
  size_t offset;
  size_t bytes;
};

struct Run {
  uint64_t id = 0;
  const RecordedModel* model = nullptr;
  int64_t start = 0;
  /// If it is not `finished`, the end of its last message.
  int64_t end = 0;
  bool finished = false;
  std::string error;
  std::string_view encoded_inputs;
  std::string_view encoded_outputs;
  std::map<uint64_t, Frame> frames;
  /// In the order of their ids, in which a message follows its cause.
  std::vector<Event> events;
  /// In order of time.
  std::vector<Block> blocks;
  std::map<std::tuple<Role, uint64_t, uint64_t>, Stored> values;

  /// Null if the trace lacks it.
  [[nodiscard]] const Event* event(uint32_t event_id) const;
  [[nodiscard]] const Stored* stored(Role role, uint32_t message, size_t position) const;
  [[nodiscard]] const Stored* stored(const Event& event, const Outline& tensor) const;
};

class Trace {
 public:
  /// Throws for a file that is not a trace or is damaged. One that was cut short is read to the
  /// cut.
  explicit Trace(const std::filesystem::path& file);
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;

  /// Forgets every other run. Throws if there is none with that id.
  void keep_only(uint64_t run);
  [[nodiscard]] Value read(const Stored& stored) const;

  std::string path;
  std::map<uint64_t, RecordedModel> models;
  std::map<uint64_t, Run> runs;
  size_t dropped = 0;
  bool cut = true;

 private:
  class Reader;

  mutable std::ifstream file_;
  /// The records but for the values, which views point into.
  std::string bytes_;
};

/// `text` with control characters, and bytes that are not UTF-8, written as `\xNN`.
std::string printable(std::string_view text);

}  // namespace troupe::trace
