#include "models/pipeline/pipeline.hpp"

#include <fmt/format.h>

#include <charconv>
#include <set>

#include "memory/names.hpp"
#include "models/onnx/read.hpp"
#include "models/pipeline/assemble.hpp"
#include "models/pipeline/guard.hpp"
#include "models/pipeline/kinds.hpp"
#include "models/pipeline/literal.hpp"
#include "models/pipeline/order.hpp"

namespace troupe {
namespace pipeline {
namespace {

namespace fs = std::filesystem;

/// The files that one pipeline is made of, each loaded once.
class Library {
 public:
  const Graph& load(const fs::path& path);

  /// The pipelines that are being loaded, outermost first.
  std::vector<fs::path> open;

 private:
  std::map<fs::path, std::variant<Graph, Error>> loaded_;
};

size_t count_nodes(const Graph& graph) {
  size_t count = graph.nodes.size();
  for (const Node& node : graph.nodes) {
    for (const Graph& subgraph : node.subgraphs) count += count_nodes(subgraph);
  }
  return count;
}

/// Writes out "f0..f199", with as many digits as the first has if that starts with a zero.
void add_columns(const Item& item, std::vector<std::string>& columns) {
  const std::string_view text = item.word();
  const size_t dots = text.find("..");
  const auto split = [](std::string_view name) {
    const size_t digits = name.find_last_not_of("0123456789") + 1;
    return std::tuple(name.substr(0, digits), parse_number<int64_t>(name.substr(digits)),
                      name.size() - digits);
  };
  if (dots == std::string_view::npos) return columns.push_back(item.text);
  const auto [stem, first, width] = split(trimmed(text.substr(0, dots)));
  const auto [last_stem, last, ignored] = split(trimmed(text.substr(dots + 2)));
  if (!first || !last) return columns.push_back(item.text);
  if ((stem != last_stem && !last_stem.empty()) || *last < *first) {
    item.reject("\"{}\" is not a range of columns such as f0..f199", text);
  }
  if (static_cast<size_t>(*last - *first) + columns.size() >= limits::input_columns) {
    item.reject("an input may have at most {} columns", limits::input_columns);
  }
  for (int64_t i = 0; i <= *last - *first; ++i) {
    columns.push_back(fmt::format("{}{:0{}}", stem, *first + i, width));
  }
}

/// One file, with each of its steps lowered.
class Pipeline {
 public:
  Pipeline(const fs::path& path, Library& library)
      : file_(path.string()),
        context_{steps_, [&](const fs::path& file) -> const Graph& { return load(library, file); },
                 problems_} {
    library.open.push_back(fs::weakly_canonical(path));
    try {
      read(read_yaml(path, problems_));
    } catch (const Error& error) {
      problems_.push_back(error);
    }
    library.open.pop_back();
    report();
  }

  [[nodiscard]] Graph graph() const {
    Graph graph = assemble(steps_, results_);
    graph.name = file_;
    graph.splits_batches = true;
    return graph;
  }
  [[nodiscard]] std::string drawing() const { return draw(steps_, results_); }
  [[nodiscard]] const Model::Columns& columns() const { return columns_; }

 private:
  const Graph& load(Library& library, const fs::path& file) {
    const Graph& graph = library.load(file);
    nodes_ += count_nodes(graph);
    if (nodes_ > limits::pipeline_nodes) {
      fail("with this, the pipeline has more than {} nodes", limits::pipeline_nodes);
    }
    return graph;
  }

  void read(const Item& root) {
    if (root.kind == Item::Kind::null) root.reject("the file is empty");
    root.check_keys({"inputs", "steps", "outputs"}, problems_);
    const Item none{.kind = Item::Kind::map};
    const auto section = [&](std::string_view key, bool may_be_list = false) -> const Item& {
      const Item* item = root.find(key);
      if (item == nullptr || item->kind == Item::Kind::null) return none;
      if (!may_be_list) item->require_map();
      return *item;
    };
    const Item& inputs = section("inputs");
    const Item& steps = section("steps");
    const Item& outputs = section("outputs", true);
    const auto order = order_steps(inputs, steps, outputs, problems_);

    std::map<std::string, Dim> sizes;
    for (size_t i = 0; i < inputs.keys.size(); ++i) {
      Step input{.name = inputs.keys[i].text};
      attempt(inputs.items[i], "", [&] { read_input(inputs.items[i], sizes, input); });
      steps_.add(std::move(input));
    }
    for (const size_t index : order) add_step(steps.keys[index], steps.items[index]);
    read_outputs(outputs);
    if (results_.empty() && problems_.empty()) root.reject("the pipeline has no \"outputs\"");
  }

  void read_input(const Item& item, std::map<std::string, Dim>& sizes, Step& input) {
    const bool detailed = item.kind == Item::Kind::map;
    if (detailed) item.check_keys({"type", "columns"}, problems_);
    if (detailed && item.find("type") == nullptr) item.reject("an input needs a \"type\"");
    const Type type = parse_type(detailed ? *item.find("type") : item, sizes);
    input.outputs.push_back({input.name, type});
    const Item* given = item.find("columns");
    if (given == nullptr) return;
    auto& columns = columns_[input.name];
    for (const Item& column : given->list()) add_columns(column, columns);
    if (columns.empty() || differ(product(*type.dims, 1), std::ssize(columns))) {
      given->reject("there are {} columns for {}", columns.size(), describe(type));
    }
  }

  void add_step(const Item& key, const Item& item) {
    Step step{.name = key.text, .summary = "failed"};
    attempt(key, fmt::format(": step \"{}\"", key.text), [&] {
      Step lowered =
          StepBuilder(context_, item, {key.text, key.place()}).lower(find_kind(item, problems_));
      add_guard(context_, item, lowered);
      step = std::move(lowered);
    });
    steps_.add(std::move(step));
  }

  /// A list names each output as its step does.
  void read_outputs(const Item& outputs) {
    const bool named = outputs.kind == Item::Kind::map;
    std::set<std::string> names;
    for (size_t i = 0; const Item& item : named ? outputs.items : outputs.list()) {
      const auto add = [&](const std::string& name, Source source) {
        if (!names.insert(name).second) item.reject("there are two outputs called \"{}\"", name);
        results_.push_back({name, source});
      };
      attempt(item, "", [&] {
        const std::string name = named ? outputs.keys[i++].text : item.word();
        if (is_literal(item)) item.reject("an output must name an input, or a step's output");
        if (named) return add(name, steps_.find_one(item, name));
        const auto sources = steps_.find(item);
        for (const Source source : sources) {
          const bool whole = sources.size() == 1 && name == steps_[source.step].name;
          add(whole ? name : steps_[source].name, source);
        }
      });
    }
  }

  /// Notes what `action` throws. A line that is not located in this file is put at `item`.
  void attempt(const Item& item, const std::string& title, const std::function<void()>& action) {
    try {
      action();
    } catch (const FailedUpstream&) {
      return;
    } catch (const Error& error) {
      for (const auto part : std::views::split(std::string_view(error.what()), '\n')) {
        const Error line({part.begin(), part.end()}, error.kind());
        problems_.push_back(line_number(line) != 0 ? line : line.within(item.place() + title));
      }
    }
  }

  /// 0 unless the message starts with a place in this file.
  [[nodiscard]] int line_number(const Error& error) const {
    const std::string_view text = error.what();
    int line = 0;
    if (text.starts_with(file_ + ':')) {
      std::from_chars(text.data() + file_.size() + 1, text.data() + text.size(), line);
    }
    return line;
  }

  /// Throws the problems in the order of their lines, each once.
  void report() {
    constexpr size_t shown = 200;
    std::ranges::stable_sort(problems_, {}, [&](const Error& error) { return line_number(error); });
    std::set<std::string> said;
    std::erase_if(problems_, [&](const Error& error) { return !said.insert(error.what()).second; });
    if (problems_.size() > shown) {
      const Error rest(fmt::format("{}: and {} more problems", file_, problems_.size() - shown));
      problems_.resize(shown, rest);
      problems_.push_back(rest);
    }
    throw_if_any(problems_);
  }

  std::string file_;
  Problems problems_;
  Steps steps_;
  Context context_;
  std::vector<Result> results_;
  Model::Columns columns_;
  size_t nodes_ = 0;
};

const Graph& Library::load(const fs::path& path) {
  std::error_code ignored;
  const fs::path key = fs::weakly_canonical(path, ignored);
  if (const auto first = std::ranges::find(open, key); first != open.end()) {
    std::string through;
    for (auto next = first + 1; next != open.end(); ++next) {
      through += (through.empty() ? " through " : " and ") + next->filename().string();
    }
    fail("\"{}\" includes itself{}", path.filename().string(), through);
  }
  if (!loaded_.contains(key)) {
    try {
      if (open.size() == limits::pipeline_depth && is_pipeline(path)) {
        fail("pipelines may include one another only {} deep", limits::pipeline_depth);
      }
      loaded_.emplace(key, is_pipeline(path) ? Pipeline(path, *this).graph() : read_onnx(path));
    } catch (const Error& error) {
      loaded_.emplace(key, error);
    }
  }
  const auto& result = loaded_.at(key);
  if (const auto* error = std::get_if<Error>(&result)) throw *error;
  return std::get<Graph>(result);
}

}  // namespace
}  // namespace pipeline

bool is_pipeline(const std::filesystem::path& path) {
  const std::string extension = lower_case(path.extension().string());
  return extension == ".yaml" || extension == ".yml";
}

Model load_pipeline(const std::filesystem::path& path) {
  pipeline::Library library;
  const pipeline::Pipeline file(path, library);
  return Model(std::make_shared<const Graph>(file.graph()), file.columns());
}

std::string draw_pipeline(const std::filesystem::path& path) {
  pipeline::Library library;
  return pipeline::Pipeline(path, library).drawing();
}

}  // namespace troupe
