// The bodies of the KServe v2 protocol, with Triton's extensions.
#pragma once

#include "apps/troupe-serve/inference.hpp"
#include "apps/troupe-serve/repository.hpp"

namespace troupe::serve {

/// The body must have been decompressed.
Call decode_inference(const Request& request, const ServedModel& model);

std::string server_metadata();
std::string model_metadata(const ServedModel& model, std::span<const Repository::Entry> index);
std::string model_config(const ServedModel& model);
std::string repository_index(std::span<const Repository::Entry> index, bool only_ready);
/// An empty name or version stands for all.
std::string model_statistics(std::span<const Repository::Entry> index, std::string_view name,
                             std::string_view version);

}  // namespace troupe::serve
