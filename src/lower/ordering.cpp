#include "lower/ordering.h"

#include <utility>

#include "support/containers.h"

namespace fw {

// A node's token is its position.
Token Ordering::signalled_by(int node) {
  program_.nodes[node].signals = {node};
  return node;
}

void Ordering::begin(const AtenNode& traced, const std::vector<BufferId>& after) {
  first_nodes_.push_back(count(program_.nodes));

  if (!std::exchange(shares_next_call_, traced.shares_next_call)) waits_.clear();
  const auto inherit = [&](int value) {
    if (inherited_.contains(value)) extend(waits_, inherited_[value]);
  };
  for_each_value(traced.arguments, inherit);
  std::ranges::for_each(traced.after_values, inherit);
  for (const BufferId buffer : after) {
    if (writers_.contains(buffer)) waits_.push_back(signalled_by(writers_[buffer]));
  }
  for (const int earlier : traced.after_nodes) {
    for (int node = first_nodes_[earlier]; node < first_nodes_[earlier + 1]; ++node) {
      waits_.push_back(signalled_by(node));
    }
  }
  sort_unique(waits_);
}

void Ordering::pass_on_to(int value) {
  if (!waits_.empty()) inherited_[value] = waits_;
}

void Ordering::last_checks_sizes() { last_size_check_ = count(program_.nodes) - 1; }

void Ordering::add_last() {
  const int position = count(program_.nodes) - 1;
  Node& node = program_.nodes.back();
  node.waits = waits_;
  for (const BufferId buffer : node.writes()) writers_[buffer] = position;
  if (last_size_check_ != kNone && !program_.symbols(node).empty()) {
    node.waits.push_back(signalled_by(last_size_check_));
  }

  if (!node.has_effect()) return;
  if (node.loop() != nullptr) return asserts_.push_back(position);
  // In eager a failed assert keeps an operator such as a print from running. Operators with a
  // result, such as random ones, need not wait, so they do not keep an assert from fusing.
  if (node.call()->is<HostCall>() || !node.writes().empty()) return;
  for (const int earlier : asserts_) node.waits.push_back(signalled_by(earlier));
  asserts_.clear();
}

}  // namespace fw
