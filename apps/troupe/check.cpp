#include "memory/check.hpp"

#include "apps/troupe/commands.hpp"
#include "models/pipeline/pipeline.hpp"

namespace troupe {

void check_command(const Arguments& arguments) {
  if (arguments.dot) {
    if (!is_pipeline(arguments.file)) fail("{}: --dot draws only pipelines", arguments.file);
    return fmt::print("{}", draw_pipeline(arguments.file));
  }
  const Engine engine(arguments.engine);
  const Predictor predictor = engine.compile(load_model(arguments));
  for (const auto& [title, ports] :
       {std::pair{"inputs", &predictor.inputs()}, {"outputs", &predictor.outputs()}}) {
    fmt::print("{}:\n", title);
    for (const Port& port : *ports) fmt::print("  {}: {}\n", port.name, describe(port.type));
  }
  fmt::print("weights: {}\n", format_bytes(engine.memory().weight_bytes));
  const auto& mixer = predictor.row_mixer();
  fmt::print("rows of a batch: {}\n",
             mixer ? "not shown to be independent, because of " + *mixer : "independent");
}

}  // namespace troupe
