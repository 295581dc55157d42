#pragma once

#include <map>

#include "lower/aten_graph.h"

namespace fw {

// Gives the nodes of a program that is being built the tokens that order them.
class Ordering {
 public:
  explicit Ordering(Program& program) : program_(program) {}

  // The nodes that are added from here on come from `traced`. `after` has the buffers of its
  // `after_values`.
  void begin(const AtenNode& traced, const std::vector<BufferId>& after);
  // `value` is a result of the current operator that no node of it computes, such as a view. So
  // whatever reads it waits in its place.
  void pass_on_to(int value);
  // Orders the program's last node.
  void add_last();
  // Later nodes that have a symbol must wait for that one.
  void last_checks_sizes();

 private:
  Token signalled_by(int node);

  Program& program_;
  std::vector<int> first_nodes_;  // Indexed by operator.
  std::map<BufferId, int> writers_;
  std::map<int, std::vector<Token>> inherited_;  // The key is a value.
  std::vector<Token> waits_;                     // The current operator waits for these.

  bool shares_next_call_ = false;  // Then that call has to wait for these too.
  int last_size_check_ = kNone;
  std::vector<int> asserts_;  // The asserts since the last call with a visible effect.
};

}  // namespace fw
