// The operators that look categories up.
#include <bit>
#include <cmath>
#include <numeric>
#include <unordered_map>

#include "graph/ops/ml/ml.hpp"

namespace troupe::ml {
namespace {

constexpr int64_t absent = -1;

/// The position of each element of a vector of strings, int64 or float32. Of equal ones, the last.
class Vocabulary {
 public:
  explicit Vocabulary(Tensor keys) : keys_(std::move(keys)) {
    for (int64_t i = 0; i < size(); ++i) {
      (dtype() == DType::string ? words_[keys_.string_at(i)] : numbers_[number_at(keys_, i)]) = i;
    }
  }

  [[nodiscard]] DType dtype() const { return keys_.dtype(); }
  [[nodiscard]] int64_t size() const { return keys_.count(); }

  /// Whether elements of this type can be looked up. Numbers are converted to the keys' type.
  [[nodiscard]] bool takes(DType given) const {
    return (given == DType::string) == (dtype() == DType::string);
  }

  /// The position of each element of `x`, or `absent`.
  [[nodiscard]] Ints find(const Tensor& x) const {
    if (!takes(x.dtype()))
      fail("its keys are {}, but it was given {}", name_of(dtype()), describe(x));
    const auto position = [](const auto& table, auto key) {
      const auto entry = table.find(key);
      return entry == table.end() ? absent : entry->second;
    };
    const Tensor keys = x.as(dtype());
    Ints found(static_cast<size_t>(x.count()));
    for (int64_t i = 0; int64_t& result : found) {
      result = dtype() == DType::string ? position(words_, keys.string_at(i))
                                        : position(numbers_, number_at(keys, i));
      ++i;
    }
    return found;
  }

 private:
  static int64_t number_at(const Tensor& keys, int64_t i) {
    if (keys.dtype() == DType::int64) return keys.data<int64_t>()[i];
    const float key = keys.data<float>()[i];
    return std::bit_cast<int32_t>(std::isnan(key) ? NAN : key + 0.0F);
  }

  Tensor keys_;
  std::unordered_map<std::string_view, int64_t> words_;
  std::unordered_map<int64_t, int64_t> numbers_;
};

/// Sets the output to the elements of `values` at `positions`, and `otherwise` for those absent.
void pick(const Invocation& call, const Shape& shape, const Tensor& values, const Ints& positions,
          const Tensor& otherwise) {
  if (values.dtype() == DType::string) {
    std::vector<std::string_view> words;
    words.reserve(positions.size());
    for (const int64_t at : positions) {
      words.push_back(at == absent ? otherwise.string_at(0) : values.string_at(at));
    }
    call.outputs[0] = call.memory.strings(shape, words);
    return;
  }
  const auto size = static_cast<int64_t>(size_of(values.dtype()));
  std::byte* to = call.out().data();
  for (const int64_t at : positions) {
    to = std::copy_n(at == absent ? otherwise.data() : values.data() + at * size, size, to);
  }
}

/// The same for a dynamic operator, with zeros or empty strings for what is absent.
void pick_row(const Invocation& call, const Tensor& values, const Ints& positions,
              const std::string& blank) {
  const Shape shape{1, std::ssize(positions)};
  if (values.dtype() == DType::string) {
    return pick(call, shape, values, positions, Tensor::strings({}, {blank}));
  }
  call.outputs[0] = call.memory.tensor(values.dtype(), shape);
  pick(call, shape, values, positions, Tensor::scalar(0.0).as(values.dtype()));
}

/// LabelEncoder and CategoryMapper. Of its tables, the input's type picks one.
class Lookup final : public Operator {
 public:
  struct Table {
    Vocabulary keys;
    Tensor values;
    Tensor otherwise;
  };

  explicit Lookup(std::vector<Table> tables)
      : Operator({.dynamic = std::ranges::any_of(
                      tables, [](const Table& t) { return t.values.dtype() == DType::string; }),
                  .tiled = false}),
        tables_(std::move(tables)) {}

  void infer(Inference& in) const override {
    in.output().dtype = tables_.size() == 1 ? tables_[0].values.dtype() : DType::undefined;
    in.output().dtype = table_for(in.dtype(0)).values.dtype();
    in.output().dims = in.dims(0);
    in.keep_rows();
  }

  void run(const Invocation& call) const override {
    const Tensor& x = call.in(0);
    const Table& table = table_for(x.dtype());
    if (traits().dynamic && table.values.dtype() != DType::string) {
      call.outputs[0] = call.memory.tensor(table.values.dtype(), x.shape());
    }
    pick(call, x.shape(), table.values, table.keys.find(x), table.otherwise);
  }

 private:
  [[nodiscard]] const Table& table_for(DType dtype) const {
    for (const Table& table : tables_) {
      const DType keys = table.keys.dtype();
      if (table.keys.takes(dtype) && is_floating(keys) == is_floating(dtype)) return table;
    }
    fail("its keys are {}, but the input is {}", name_of(tables_[0].keys.dtype()), name_of(dtype));
  }

  std::vector<Table> tables_;
};

Lookup::Table table_of(AttributeReader& attributes, const Tensor& keys, const Tensor& values) {
  if (keys.count() != values.count()) {
    fail("it has {} keys but {} values", keys.count(), values.count());
  }
  const std::array<Attribute, 3> defaults{
      attributes.find<std::string>("default_string").value_or("_Unused"),
      attributes.integer("default_int64", -1), attributes.real("default_float", -0.0F)};
  const size_t numeric = values.dtype() == DType::int64 ? 1 : 2;
  return {Vocabulary(keys), values,
          to_tensor(defaults[values.dtype() == DType::string ? 0 : numeric])};
}

std::shared_ptr<const Op> either_way(AttributeReader& attributes, const Strings& words,
                                     const Ints& numbers) {
  const Tensor a = to_tensor(words);
  const Tensor b = to_tensor(numbers);
  return std::make_shared<const Lookup>(
      std::vector{table_of(attributes, a, b), table_of(attributes, b, a)});
}

std::shared_ptr<const Op> category_mapper(AttributeReader& attributes) {
  return either_way(attributes, attributes.require<Strings>("cats_strings"),
                    attributes.require<Ints>("cats_int64s"));
}

std::shared_ptr<const Op> label_encoder(AttributeReader& attributes) {
  // Its first version numbered a list of strings.
  if (const auto words = attributes.find<Strings>("classes_strings")) {
    Ints numbers(words->size());
    std::iota(numbers.begin(), numbers.end(), 0);
    return either_way(attributes, *words, numbers);
  }
  const Tensor keys = one_list_of(attributes, "keys_strings", "keys_int64s", "keys_floats");
  const Tensor values = one_list_of(attributes, "values_strings", "values_int64s", "values_floats");
  return std::make_shared<const Lookup>(std::vector{table_of(attributes, keys, values)});
}

struct OneHotEncoder final : Operator {
  Vocabulary categories;
  bool allows_unknown;

  explicit OneHotEncoder(AttributeReader& attributes)
      : Operator({.tiled = false}),
        categories(one_list_of(attributes, "cats_strings", "cats_int64s")),
        allows_unknown(attributes.flag("zeros", true)) {}

  void infer(Inference& in) const override {
    in.output().dtype = DType::float32;
    if (!categories.takes(in.dtype(0))) {
      fail("its categories are {}, but the input is {}", name_of(categories.dtype()),
           describe(in.input(0)));
    }
    Dims dims = in.dims(0);
    dims.emplace_back(categories.size());
    in.output().dims = std::move(dims);
    in.keep_rows();
  }

  void run(const Invocation& call) const override {
    const Tensor& x = call.in(0);
    std::ranges::fill(call.out().elements<float>(), 0.0F);
    // NaN would otherwise be converted to the category 0.
    const auto numbers = x.dtype() == DType::string ? std::vector<double>() : x.to_vector<double>();
    for (int64_t i = 0; const int64_t category : categories.find(x)) {
      const auto at = static_cast<size_t>(i);
      if (category != absent && (numbers.empty() || !std::isnan(numbers[at]))) {
        call.out().data<float>()[i * categories.size() + category] = 1;
      } else if (!allows_unknown) {
        const auto text = numbers.empty() ? fmt::format("\"{}\"", x.string_at(i))
                                          : fmt::format("{}", numbers[at]);
        throw Error(text + " is not a category that the model knows")
            .in_row(i / x.shape().count(1));
      }
      ++i;
    }
  }
};

/// An operator that lays the values of a map out in a row. Their type is not known before a run.
struct FromMap : Operator {
  std::optional<int64_t> width;

  FromMap() : Operator({.dynamic = true, .tiled = false}) {}

  void infer(Inference& in) const override {
    const Type& map = in.input(0);
    if (map.kind != Value::Kind::map && map.kind != Value::Kind::none) {
      fail("the input is {}, not a map", describe(map));
    }
    in.output().dims = Dims{1, width ? Dim(*width) : Dim::size()};
  }

  static std::pair<Tensor, Tensor> entries(const Invocation& call) {
    const Value& map = call.value(0);
    if (map.kind() != Value::Kind::map) fail("the input is {}, not a map", describe(map));
    return {map.items()[0].tensor(), map.items()[1].tensor()};
  }
};

struct DictVectorizer final : FromMap {
  Vocabulary columns;

  explicit DictVectorizer(AttributeReader& attributes)
      : columns(one_list_of(attributes, "string_vocabulary", "int64_vocabulary")) {
    width = columns.size();
  }

  void run(const Invocation& call) const override {
    const auto [keys, values] = entries(call);
    Ints sources(static_cast<size_t>(columns.size()), absent);
    for (int64_t i = 0; const int64_t column : keys.count() == 0 ? Ints{} : columns.find(keys)) {
      if (column != absent) sources[static_cast<size_t>(column)] = i;
      ++i;
    }
    pick_row(call, values, sources, "");
  }
};

/// The values in the order of their keys or, given a width, at the positions that are their keys.
struct MapValues final : FromMap {
  explicit MapValues(std::optional<int64_t> columns) { width = columns; }

  void run(const Invocation& call) const override {
    const auto [key_tensor, values] = entries(call);
    if (!is_integer(key_tensor.dtype())) fail("the map's keys must be integers");
    const Ints keys = key_tensor.to_vector<int64_t>();
    Ints sources(keys.size());
    std::iota(sources.begin(), sources.end(), 0);
    const auto key_of = [&](int64_t i) { return keys[static_cast<size_t>(i)]; };
    std::ranges::sort(sources, {}, key_of);
    if (!width) return pick_row(call, values, sources, "0");
    const auto placed = call.memory.tensor(DType::int64, {*width});
    std::ranges::fill(placed.elements<int64_t>(), absent);
    for (const int64_t i : sources) {
      if (key_of(i) < 0) fail("the map has the negative key {}", key_of(i));
      if (key_of(i) < *width) placed.data<int64_t>()[key_of(i)] = i;
    }
    pick_row(call, values, placed.to_vector<int64_t>(), "0");
  }
};

Definition cast_map(AttributeReader& attributes) {
  constexpr std::array types{DType::float32, DType::string, DType::int64};
  const DType to =
      types[attributes.choice<size_t>("cast_to", {"TO_FLOAT", "TO_STRING", "TO_INT64"})];
  const bool sparse = attributes.choice<int>("map_form", {"DENSE", "SPARSE"}) == 1;
  const int64_t width = attributes.integer("max_map", 1);
  const auto op = std::make_shared<const MapValues>(sparse ? std::optional(width) : std::nullopt);
  return [=](Expansion& e) -> ValueIds {
    return {add_cast(e, add_unique(e, "MapValues", e.source().inputs, op), to)};
  };
}

}  // namespace

std::vector<OpSpec> encoder_ops() {
  return {
      composite("ai.onnx.ml.CastMap", 1, 1, cast_map),
      {"ai.onnx.ml.CategoryMapper", 1, 1, category_mapper},
      spec<DictVectorizer>("ai.onnx.ml.DictVectorizer", 1, 1),
      {"ai.onnx.ml.LabelEncoder", 1, 1, label_encoder},
      spec<OneHotEncoder>("ai.onnx.ml.OneHotEncoder", 1, 1),
  };
}

}  // namespace troupe::ml
