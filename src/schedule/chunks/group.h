// Finds the nodes around a buffer that can all work on one range of a dimension at a time.
#pragma once

#include <map>

#include "ir/program.h"

namespace fw {

// Adjacent dimensions of a dense or padded layout, taken as one.
struct Dimension {
  // Finds the dimensions that `size` steps of `stride` cover.
  static std::optional<Dimension> in(const Layout& layout, Expr stride, int64_t size);
  // Lists those of constant size.
  static std::vector<Dimension> all_in(const Layout& layout);

  // Gives an element's position along it.
  [[nodiscard]] Expr position_of(Expr element) const;

  std::vector<int> dims;  // The innermost is first.
  Expr stride;
  int64_t size = 1;
  int outer = kNone;  // This is the next dimension outwards, and `period` is its stride.
  Expr period = {};
};

// A node, with its axis along the group's dimension. A matmul call has the axes of its result and
// then K.
struct ChunkedNode {
  Node node;
  int axis;
};

// The operands of a matmul call or its result. `axes` has the call's axis for each dimension.
struct MatmulView {
  View* view;
  std::vector<int> axes;
};
std::vector<MatmulView> views_of(Call& matmul);

// Marks the values that combine all of `axis`, and all that is computed from those.
std::vector<bool> values_after_reducing(const Loop& loop, int axis);

// Who writes and reads each buffer, by position.
struct Accessors {
  explicit Accessors(const Program& program);

  std::vector<int> writers;
  std::vector<std::vector<int>> readers;
  std::vector<bool> must_be_whole;
};

class ChunkGroup {
 public:
  // Gives a group in which `seed` is never whole, and as few other large buffers as possible.
  static std::optional<ChunkGroup> around(const Program& program, const Accessors& accessors,
                                          BufferId seed, const Dimension& dimension);

  [[nodiscard]] int64_t size() const { return size_; }
  // The key is the position in the program.
  [[nodiscard]] const std::map<int, ChunkedNode>& members() const { return members_; }
  // These are the buffers that members write a range of in each chunk.
  [[nodiscard]] const std::map<BufferId, Dimension>& dimensions() const { return dimensions_; }
  // Tells whether only members need such a buffer, so that each chunk can have a small one.
  [[nodiscard]] bool is_local(BufferId id) const;
  // Marks the nodes up to the last member that are members or need one.
  [[nodiscard]] std::vector<bool> descendants() const;

 private:
  ChunkGroup(const Program& program, const Accessors& accessors, int64_t size)
      : program_(&program), accessors_(&accessors), size_(size) {}

  bool absorb(BufferId id, const Dimension& dimension);
  bool add(int position, BufferId id, const Dimension& dimension);
  bool add_nodes_between();
  [[nodiscard]] std::optional<Dimension> dimension_of(const ChunkedNode& member, BufferId id) const;
  [[nodiscard]] bool can_be_chunked(const ChunkedNode& member) const;
  [[nodiscard]] bool can_run_together() const;

  const Program* program_;
  const Accessors* accessors_;
  int64_t size_;
  std::map<int, ChunkedNode> members_;
  std::map<BufferId, Dimension> dimensions_;
};

}  // namespace fw
