// Beam search over an ensemble of language models.
#pragma once

#include "graph/graph.hpp"
#include "models/generate/options.hpp"

namespace troupe {

/// A graph of one coordinator node, whose subgraphs are the members' encoders and decoder steps.
/// It takes `input_ids` and `attention_mask`, or for speech `input_features`. It gives `tokens`,
/// `scores`, `token_scores`, `finished` and, if the options name its sources, `attention`.
Graph generation_graph(const GenerateOptions& options);

/// For that node, the whole ensemble as two graphs of standard operators, named "encoder.onnx" and
/// "decoder_step.onnx". For any other node, nothing.
std::vector<Graph> generation_exports(const Node& node);

}  // namespace troupe
