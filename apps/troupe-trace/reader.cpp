// Threads write their records in batches, so a record may come before one that it refers to. The
// file is therefore read whole, and then taken one kind of record at a time.
#include <charconv>

#include "apps/troupe-trace/cursor.hpp"
#include "apps/troupe-trace/trace.hpp"

namespace troupe::trace {

namespace fs = std::filesystem;

class Trace::Reader {
 public:
  explicit Reader(Trace& trace) : trace_(trace) {}

  void read(size_t file_bytes) {
    read_header();
    gather(file_bytes);
    for (const Tag tag : {Tag::model, Tag::run, Tag::result, Tag::frame, Tag::message, Tag::block,
                          Tag::value, Tag::dropped}) {
      for (const Entry& entry : entries_[static_cast<size_t>(tag)]) parse(tag, entry);
      if (tag == Tag::frame) link_frames();
    }
    for (auto& [id, run] : trace_.runs) {
      std::ranges::stable_sort(run.events, {}, &Event::id);
      // At equal times, a block is returned before it is taken again.
      std::ranges::stable_sort(
          run.blocks, {}, [](const Block& block) { return std::pair(block.time, block.taken); });
    }
  }

 private:
  struct Entry {
    Stored in_file;
    /// What was kept of it in memory, which for a value is only its start.
    Stored kept;
  };

  void read_header() {
    std::string line(32, '\0');
    trace_.file_.getline(line.data(), std::ssize(line));
    line.resize(line.find('\0'));
    unsigned found = 0;
    if (line.starts_with(magic))
      std::from_chars(line.data() + magic.size(), line.data() + line.size(), found);
    if (!trace_.file_.good() || found == 0) fail("it is not a Troupe trace");
    if (found != version)
      fail("it is a trace of version {}, but this program reads version {}", found, version);
  }

  void gather(size_t file_bytes) {
    constexpr size_t value_key_bytes = 40;
    std::ifstream& file = trace_.file_;
    auto position = static_cast<size_t>(file.tellg());
    for (uint64_t head = 0; position < file_bytes;) {
      trace_.cut = true;
      if (!file.read(reinterpret_cast<char*>(&head), sizeof head)) return;
      position += sizeof head;
      const auto tag = static_cast<Tag>(head & 0xFFU);
      const size_t length = head >> 8U;
      // After a power cut, a file may end in zeros.
      if (head == 0 || position + length > file_bytes) return;
      const Stored kept{trace_.bytes_.size(),
                        tag == Tag::value ? std::min(length, value_key_bytes) : length};
      trace_.bytes_.resize(kept.offset + kept.bytes);
      if (!file.read(trace_.bytes_.data() + kept.offset, static_cast<std::streamsize>(kept.bytes)))
        return;
      if (kept.bytes != length) file.seekg(static_cast<std::streamoff>(position + length));
      // Records that a later release adds are skipped.
      if (tag < Tag::end) entries_[static_cast<size_t>(tag)].push_back({{position, length}, kept});
      position += length;
      trace_.cut = tag != Tag::end;
    }
  }

  void parse(Tag tag, const Entry& entry) {
    Cursor in(std::string_view(trace_.bytes_).substr(entry.kept.offset, entry.kept.bytes));
    try {
      const uint64_t first = in.number();
      if (tag == Tag::model) return parse_model(first, in);
      if (tag == Tag::run) return parse_run(first, in);
      if (tag == Tag::dropped) {
        trace_.dropped = first;
        return;
      }
      // The start of its run was lost with the end of the file.
      const auto run = trace_.runs.find(first);
      if (run == trace_.runs.end()) return;
      switch (tag) {
        case Tag::result: return parse_result(run->second, in);
        case Tag::frame: return parse_frame(run->second, in);
        case Tag::message: return parse_message(run->second, in);
        case Tag::block: return parse_block(run->second, in);
        default: return parse_value(run->second, in, entry);
      }
    } catch (const Error& error) {
      throw error.within(
          fmt::format("the record at byte {} is damaged", entry.in_file.offset - sizeof(uint64_t)));
    }
  }

  static const Node* node_in(const RecordedModel& model, Cursor& in) {
    const uint64_t reference = in.number();
    if (reference == 0) return nullptr;
    const auto found = model.nodes.find(reference - 1);
    if (found == model.nodes.end()) fail("there is no node {}", reference - 1);
    return &found->second;
  }

  static std::vector<std::string> texts(Cursor& in, bool shown = true) {
    std::vector<std::string> items;
    for (size_t left = in.count(); left != 0; --left)
      items.push_back(shown ? printable(in.text()) : std::string(in.text()));
    return items;
  }

  void parse_model(uint64_t id, Cursor& in) {
    const auto [entry, added] = trace_.models.try_emplace(id);
    if (!added) return;
    RecordedModel& model = entry->second;
    model.path = in.text();
    model.inputs = texts(in, false);
    model.outputs = texts(in, false);
    for (size_t number = 0; !in.rest().empty(); ++number) {
      const uint64_t role = in.number(2);
      if (role == 0) continue;
      Node node{number,
                role == 2,
                node_in(model, in),
                printable(in.text()),
                printable(in.text()),
                printable(in.text()),
                texts(in)};
      for (size_t left = in.count(); left != 0; --left)
        node.inputs.push_back({printable(in.text()), node_in(model, in)});
      node.outputs = texts(in);
      model.nodes.emplace(number, std::move(node));
    }
  }

  void parse_run(uint64_t id, Cursor& in) {
    const auto model = trace_.models.find(in.number());
    if (model == trace_.models.end()) fail("its model is not described");
    Run& run = trace_.runs[id];
    run.id = id;
    run.model = &model->second;
    run.end = run.start = in.amount();
    run.encoded_inputs = in.rest();
    run.frames[0];
  }

  static void parse_result(Run& run, Cursor& in) {
    run.finished = true;
    run.end = std::max(run.start, in.amount());
    run.error = in.text();
    run.encoded_outputs = in.rest();
  }

  static void parse_frame(Run& run, Cursor& in) {
    const uint64_t id = in.number();
    if (id == 0) fail("frame 0 has a parent");
    Frame& frame = run.frames[id];
    frame.parent = &run.frames[in.number(id - 1)];
    frame.coordinator = node_in(*run.model, in);
    frame.name = printable(in.text());
  }

  void link_frames() {
    for (auto& [run_id, run] : trace_.runs) {
      for (auto& [id, frame] : run.frames) {
        if (frame.parent == nullptr) continue;
        frame.depth = frame.parent->depth + 1;
        if (frame.depth > 16 * limits::subgraph_depth) fail("its frames are nested too deeply");
        const std::string& outer = frame.parent->member;
        frame.member = outer + (outer.empty() || frame.name.empty() ? "" : "/") + frame.name;
      }
    }
  }

  static void parse_message(Run& run, Cursor& in) {
    Event event{.run = &run,
                .id = in.id(),
                .cause = in.id(),
                .kind = in.choice(Envelope::Kind::reply),
                .outcome = in.choice(Message::Outcome::skipped),
                .worker = static_cast<uint32_t>(in.number(limits::threads)),
                .from = node_in(*run.model, in),
                .from_frame = &run.frames[in.number()],
                .to = node_in(*run.model, in),
                .frame = &run.frames[in.number()],
                .sent = in.amount()};
    if (event.cause >= event.id) fail("a message comes before its cause");
    event.start = event.sent + in.amount();
    event.end = event.start + in.amount();
    event.encoded_tensors = in.rest();
    static_cast<void>(event.tensors());
    run.end = std::max(run.end, event.end);
    run.events.push_back(event);
  }

  static void parse_block(Run& run, Cursor& in) {
    run.blocks.push_back({in.amount(), in.number(1) == 1, in.number(limits::tensor_bytes << 8U),
                          in.number(limits::tensor_bytes)});
  }

  static void parse_value(Run& run, Cursor& in, const Entry& entry) {
    const std::tuple key{in.choice(Role::node_output), in.number(), in.number()};
    const size_t used = entry.kept.bytes - in.rest().size();
    run.values[key] = {entry.in_file.offset + used, entry.in_file.bytes - used};
  }

  Trace& trace_;
  std::array<std::vector<Entry>, static_cast<size_t>(Tag::end)> entries_;
};

Trace::Trace(const fs::path& file) : path(file.string()) {
  std::error_code error;
  const size_t size = fs::file_size(file, error);
  if (!error) file_.open(file, std::ios::binary);
  if (!error && !file_) error.assign(errno, std::generic_category());
  if (error) fail("cannot read {}: {}", path, error.message());
  try {
    Reader(*this).read(size);
  } catch (const Error& problem) {
    throw problem.within(path);
  }
}

}  // namespace troupe::trace
