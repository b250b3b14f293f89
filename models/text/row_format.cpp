#include "models/text/row_format.hpp"

#include <algorithm>
#include <span>

#include "memory/check.hpp"

namespace troupe::text {
namespace {

using Part = RowFormat::Part;
using Parts = std::vector<Part>;

Part text_part(size_t text, TokenId type) { return {.text = text, .type = type}; }
Part special_part(Ids ids, TokenId type) { return {.special = std::move(ids), .type = type}; }

Parts read_template(const Json& spec, bool pair) {
  Parts parts;
  for (const Json& item : spec.at(pair ? "pair" : "single").items()) {
    if (const Json text = item["Sequence"]) {
      const std::string_view name = text.at("id").string();
      if (name != "A" && (name != "B" || !pair)) text.reject("there is no such sequence");
      parts.push_back(text_part(name == "A" ? 0 : 1, text.at("type_id").index()));
      continue;
    }
    const Json token = item.at("SpecialToken");
    Ids ids;
    for (const Json& id : spec.at("special_tokens").at(token.at("id").string()).at("ids").items()) {
      ids.push_back(id.index());
    }
    parts.push_back(special_part(std::move(ids), token.at("type_id").index()));
  }
  return parts;
}

Parts read_classifier(const Json& spec, bool pair, bool roberta) {
  const TokenId start = spec.at("cls").pair().second.index();
  const TokenId separator = spec.at("sep").pair().second.index();
  Parts parts{special_part({start}, 0), text_part(0, 0), special_part({separator}, 0)};
  if (!pair) return parts;
  const TokenId type = roberta ? 0 : 1;
  if (roberta) parts.push_back(special_part({separator}, 0));
  parts.push_back(text_part(1, type));
  parts.push_back(special_part({separator}, type));
  return parts;
}

/// Nothing for a post-processor that leaves ids alone.
std::optional<Parts> read_parts(const Json& spec, bool pair) {
  if (!spec) return std::nullopt;
  const std::string_view type = spec.type();
  if (type == "ByteLevel") return std::nullopt;
  if (type == "TemplateProcessing") return read_template(spec, pair);
  if (type == "BertProcessing") return read_classifier(spec, pair, false);
  if (type == "RobertaProcessing") return read_classifier(spec, pair, true);
  if (type != "Sequence") spec.refuse("post-processor", type);
  std::optional<Parts> found;
  for (const Json& step : spec.at("processors").items()) {
    auto parts = read_parts(step, pair);
    if (parts && found) step.refuse("second post-processor", step.type());
    if (parts) found = std::move(parts);
  }
  return found;
}

}  // namespace

RowFormat::RowFormat(const Json& post_processor, bool pair)
    : parts_(read_parts(post_processor, pair).value_or(Parts{text_part(0, 0), text_part(1, 1)})) {}

Row RowFormat::apply(const std::array<Ids, 2>& texts, Truncation truncation) const {
  size_t specials = 0;
  for (const Part& part : parts_) specials += part.special.size();
  if (specials > truncation.max_length) {
    fail("a length of {} has no room for {} special tokens", truncation.max_length, specials);
  }
  const size_t room = truncation.max_length - specials;
  const size_t shorter = texts[0].size() > texts[1].size() ? 1 : 0;
  std::array<size_t, 2> kept{};
  kept[shorter] = std::min(texts[shorter].size(), room / 2);
  kept[1 - shorter] = std::min(texts[1 - shorter].size(), room - kept[shorter]);

  Row row{.dropped = texts[0].size() - kept[0] + texts[1].size() - kept[1]};
  row.ids.reserve(specials + kept[0] + kept[1]);
  row.types.reserve(row.ids.capacity());
  for (const Part& part : parts_) {
    std::span<const TokenId> ids = part.text ? texts[*part.text] : part.special;
    if (part.text) {
      ids = truncation.keeps_end ? ids.last(kept[*part.text]) : ids.first(kept[*part.text]);
    }
    row.ids.insert(row.ids.end(), ids.begin(), ids.end());
    row.types.resize(row.ids.size(), part.type);
  }
  return row;
}

}  // namespace troupe::text
