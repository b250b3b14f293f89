// The native half of the Python package. troupe/_native.pyi describes it.
#include <pthread.h>
#include <pybind11/stl.h>
#include <pybind11/stl/filesystem.h>

#include <shared_mutex>
#include <troupe/troupe.hpp>

#include "apps/python/values.hpp"
#include "memory/check.hpp"

namespace troupe::python {
namespace {

namespace py = pybind11;
using namespace py::literals;

/// Held by every call into the engine, and alone by `fork`, so that a child inherits no lock that
/// a running thread had taken.
std::shared_mutex fork_gate;

auto without_gil(const auto& work) {
  const py::gil_scoped_release released;
  const std::shared_lock gate(fork_gate);
  return work();
}

Engine make_engine(size_t threads, std::optional<size_t> memory_budget, bool fuse, bool reuse,
                   bool sequential, bool check_finite,
                   const std::optional<std::filesystem::path>& trace, std::string_view precision) {
  return Engine({.threads = threads,
                 .memory_budget = memory_budget,
                 .reuse = reuse,
                 .fuse = fuse,
                 .sequential = sequential,
                 .check_finite = check_finite,
                 .trace = {.path = trace.value_or("")},
                 .precision = precision_named(precision)});
}

Predictor compile(const Engine& engine, const std::filesystem::path& path,
                  const std::optional<std::vector<std::string>>& outputs) {
  return without_gil(
      [&] { return engine.compile(outputs ? load(path).select(*outputs) : load(path)); });
}

py::list run(const Predictor& predictor, const std::optional<std::vector<std::string>>& names,
             const py::dict& feeds, std::optional<double> timeout) {
  const auto& ports = predictor.outputs();
  std::vector<size_t> wanted;
  if (names) {
    for (const auto& name : *names) wanted.push_back(find_port(ports, name, "output"));
  }
  std::vector<py::object> held;
  std::vector<Input> inputs;
  held.reserve(feeds.size());
  inputs.reserve(feeds.size());
  for (const auto& [key, object] : feeds) {
    std::string name = py::str(key);
    const Port& port = predictor.inputs()[find_port(predictor.inputs(), name, "input")];
    try {
      inputs.emplace_back(std::move(name), to_value(object, port.type, held));
    } catch (const Error& error) {
      throw error.within(fmt::format("input \"{}\"", port.name));
    } catch (const py::error_already_set& error) {
      if (!error.matches(PyExc_ValueError) && !error.matches(PyExc_TypeError)) throw;
      fail("input \"{}\": {}", port.name, std::string(py::str(error.value())));
    }
  }
  RunOptions options;
  if (timeout) {
    if (!(*timeout >= 0)) fail("a timeout of {} seconds is not a time to wait", *timeout);
    const std::chrono::duration<double> seconds(std::min(*timeout, 1e9));
    options.deadline = Deadline::clock::now() + duration_cast<Deadline::duration>(seconds);
  }

  const Outputs outputs = without_gil([&] { return predictor.run(std::move(inputs), options); });
  py::list results(wanted.empty() ? outputs.size() : wanted.size());
  for (size_t i = 0; i < results.size(); ++i) {
    const size_t output = wanted.empty() ? i : wanted[i];
    results[i] = to_object(outputs.value(output), ports[output].type);
  }
  return results;
}

/// As ONNX writes types: "tensor(float)", "seq(tensor(int64))".
std::string type_name(const Port& port) {
  const DType dtype = port.type.dtype;
  const std::string_view element = dtype == DType::float32   ? "float"
                                   : dtype == DType::float64 ? "double"
                                                             : name_of(dtype);
  if (port.type.kind == Value::Kind::map) return fmt::format("map({})", element);
  const std::string tensor = fmt::format("tensor({})", element);
  return port.type.kind == Value::Kind::sequence ? fmt::format("seq({})", tensor) : tensor;
}

py::list sizes(const Port& port) {
  py::list list;
  for (const Dim& dim : port.type.dims.value_or(Dims())) {
    const std::string text = to_string(dim);
    list.append(dim.is_number()                       ? py::cast(dim.number())
                : text.find('?') == std::string::npos ? py::cast(text)
                                                      : py::none());
  }
  return list;
}

void translate(std::exception_ptr thrown) {  // NOLINT(performance-unnecessary-value-param)
  try {
    if (thrown) std::rethrow_exception(thrown);
  } catch (const Error& error) {
    static constexpr std::array names{"InvalidArgument",  "Unsupported", "OutOfMemory",
                                      "DeadlineExceeded", "Error",       "Unavailable"};
    const auto type =
        py::module_::import("troupe").attr(names.at(static_cast<size_t>(error.kind())));
    const auto message = py::bytes(error.what()).attr("decode")("utf-8", "backslashreplace");
    PyErr_SetObject(type.ptr(), type(message, error.row()).ptr());
  }
}

}  // namespace

PYBIND11_MODULE(_native, module) {  // NOLINT(misc-use-anonymous-namespace)
  module.attr("version") = TROUPE_VERSION;
  py::register_local_exception_translator(translate);
  pthread_atfork([] { fork_gate.lock(); }, [] { fork_gate.unlock(); },
                 [] { std::construct_at(&fork_gate); });
  module.def("set_log_level", set_log_level, "level"_a);

  py::class_<Port>(module, "NodeArg")
      .def_readonly("name", &Port::name)
      .def_property_readonly("type", type_name)
      .def_property_readonly("shape", sizes)
      .def_property_readonly("class_names",
                             [](const Port& port) {
                               const auto& names = port.type.class_names;
                               return names ? py::cast(*names) : py::none();
                             })
      .def("__repr__", [](const Port& port) {
        return fmt::format("NodeArg({}: {})", port.name, describe(port.type));
      });

  py::class_<Predictor>(module, "Predictor")
      .def_property_readonly("inputs", &Predictor::inputs)
      .def_property_readonly("outputs", &Predictor::outputs)
      .def("run", run, "output_names"_a, "input_feed"_a, "timeout"_a = py::none());

  py::class_<Engine>(module, "Engine")
      .def(py::init(&make_engine), py::kw_only(), "threads"_a = 0, "memory_budget"_a = py::none(),
           "fuse"_a = true, "reuse"_a = true, "sequential"_a = false, "check_finite"_a = false,
           "trace"_a = py::none(), "precision"_a = "fp32")
      .def("compile", compile, "path"_a, "outputs"_a = py::none())
      .def("flush_trace", [](const Engine& engine) { without_gil([&] { engine.flush_trace(); }); })
      .def_property_readonly("threads", &Engine::threads);
}

}  // namespace troupe::python
