// Builds items from yaml-cpp's events, which unlike its nodes show duplicate keys and aliases.
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <map>
#include <sstream>

#include "graph/constant.hpp"
#include "models/pipeline/item.hpp"
#include "models/text/json.hpp"

namespace troupe::pipeline {
namespace {

class Reader final : public YAML::EventHandler {
 public:
  Reader(const std::filesystem::path& path, Problems& problems)
      : file_(std::make_shared<const std::string>(path.string())), problems_(problems) {}

  [[nodiscard]] Item at(const YAML::Mark& mark, Item::Kind kind = Item::Kind::null) const {
    return {.kind = kind,
            .file = file_,
            .line = std::max(mark.line, 0) + 1,
            .column = std::max(mark.column, 0) + 1};
  }

  Item document() && { return document_ ? *std::move(document_) : at({}); }

  void OnDocumentStart(const YAML::Mark& /*mark*/) override {}
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    open(at(mark), anchor);
    close();
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end()) at(mark).reject("an alias cannot stand within its own anchor");
    count(at(mark), found->second.size);
    open(found->second.item, YAML::NullAnchor);
    close();
  }

  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& value) override {
    Item item = at(mark, Item::Kind::scalar);
    item.text = value;
    item.quoted = tag != "?";
    open(std::move(item), anchor);
    count(at(mark), value.size() / sizeof(Item));
    close();
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open(at(mark, Item::Kind::list), anchor);
  }
  void OnSequenceEnd() override { close(); }

  void OnMapStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open(at(mark, Item::Kind::map), anchor);
  }
  void OnMapEnd() override {
    drop_duplicates(open_.back().item);
    close();
  }

 private:
  struct Open {
    Item item;
    YAML::anchor_t anchor;
    size_t counted_before;
  };
  struct Anchored {
    Item item;
    size_t size;
  };

  void count(const Item& place, size_t items) {
    counted_ += items;
    if (counted_ > limits::pipeline_items) {
      place.reject("the file holds more than {} values", limits::pipeline_items);
    }
  }

  void open(Item item, YAML::anchor_t anchor) {
    if (open_.size() > 4 * limits::pipeline_depth) item.reject("it is nested too deeply");
    open_.push_back({std::move(item), anchor, counted_});
    count(open_.back().item, 1);
  }

  void close() {
    auto [item, anchor, counted_before] = std::move(open_.back());
    open_.pop_back();
    if (anchor != YAML::NullAnchor) anchors_[anchor] = {item, counted_ - counted_before};
    if (open_.empty()) {
      if (item.kind == Item::Kind::null) return;
      if (document_) item.reject("a second document starts here, but a file holds one pipeline");
      document_ = std::move(item);
      return;
    }
    Item& parent = open_.back().item;
    const bool is_key = parent.kind == Item::Kind::map && parent.keys.size() == parent.items.size();
    if (is_key && item.kind != Item::Kind::scalar) item.reject("a key must be a name");
    // The parser places an empty value at whatever follows it.
    if (!is_key && item.kind == Item::Kind::null && !parent.keys.empty()) {
      item.line = parent.keys.back().line;
      item.column = parent.keys.back().column;
    }
    (is_key ? parent.keys : parent.items).push_back(std::move(item));
  }

  void drop_duplicates(Item& map) {
    std::map<std::string, int> lines;
    auto keys = std::exchange(map.keys, {});
    auto values = std::exchange(map.items, {});
    for (size_t i = 0; i < keys.size(); ++i) {
      const auto [first, added] = lines.try_emplace(keys[i].text, keys[i].line);
      if (added) {
        map.keys.push_back(std::move(keys[i]));
        map.items.push_back(std::move(values[i]));
      } else {
        problems_.push_back(keys[i].problem(fmt::format(
            "the key \"{}\" is given twice, first on line {}", keys[i].text, first->second)));
      }
    }
  }

  std::shared_ptr<const std::string> file_;
  Problems& problems_;
  std::vector<Open> open_;
  std::map<YAML::anchor_t, Anchored> anchors_;
  std::optional<Item> document_;
  size_t counted_ = 0;
};

/// The usual causes, for which the parser's own words are no help.
std::string_view hint(const YAML::Exception& error, std::string_view text) {
  for (int line = 0; line < error.mark.line; ++line) text.remove_prefix(text.find('\n') + 1);
  text = text.substr(0, text.find('\n'));
  if (text.substr(0, text.find_first_not_of(" \t")).find('\t') != std::string_view::npos) {
    return "; indent with spaces, not tabs";
  }
  if (text.find("\u00A0") != std::string_view::npos) return "; this line has a no-break space";
  if (error.msg == YAML::ErrorMsg::END_OF_MAP_FLOW ||
      error.msg == YAML::ErrorMsg::END_OF_SEQ_FLOW) {
    return R"(; within braces, a type needs quotes, as in "float[batch,3]")";
  }
  return {};
}

}  // namespace

std::string read_typed_file(const std::filesystem::path& path) {
  std::string text = text::read_text_file(path);
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  return text;
}

Item read_yaml(const std::filesystem::path& path, Problems& problems) {
  if (SourceFile(path).size() > limits::pipeline_bytes) {
    fail("{}: a pipeline may be at most {}", path.string(), format_bytes(limits::pipeline_bytes));
  }
  const std::string text = read_typed_file(path);
  std::istringstream stream(text);
  Reader reader(path, problems);
  try {
    // A stray "," or "]" makes the parser give empty documents without end.
    constexpr int most_documents = 16;
    YAML::Parser parser(stream);
    for (int documents = 0; parser.HandleNextDocument(reader); ++documents) {
      if (documents == most_documents) fail("{}: it is not valid YAML", path.string());
    }
  } catch (const YAML::Exception& error) {
    reader.at(error.mark).reject("it is not valid YAML: {}{}", error.msg, hint(error, text));
  }
  return std::move(reader).document();
}

}  // namespace troupe::pipeline
