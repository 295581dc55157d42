#pragma once

#include <map>

#include "ir/program.h"
#include "runtime/executor/frame.h"

namespace fw {

struct Difference {
  const Node* node;
  ValueId store;
  std::string text;
};

// Compares one launch with the interpreter. It is made before the launch and asked after it.
class Comparison {
 public:
  Comparison(const Program& program, std::span<const Node> pack, Frame& frame, Host& host);

  [[nodiscard]] std::optional<Difference> first_difference() const;
  // Gives a new tensor with what the buffer held before the launch.
  [[nodiscard]] Ref earlier(BufferId id) const;

 private:
  [[nodiscard]] Ref memory_of(BufferId id) const;
  [[nodiscard]] std::optional<Difference> compare(const Node& node, ValueId store,
                                                  const char* expected) const;

  const Program& program_;
  std::span<const Node> pack_;
  Frame& frame_;
  Host& host_;
  std::map<BufferId, Ref> before_;  // These are flat copies, on the buffers' devices.
};

}  // namespace fw
