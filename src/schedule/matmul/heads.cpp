#include "schedule/matmul/heads.h"

#include <utility>

#include "ir/rewrite.h"
#include "support/containers.h"

namespace fw {
namespace {

constexpr int kHeads = 1;
constexpr int kAlignedElements = 8;

bool can_share_heads(const Node& node) {
  return node.is<AttentionCall>() && as<AttentionCall>(node.call()->kind)->can_group_heads;
}

class Sharer {
 public:
  explicit Sharer(Program& program)
      : program_(program), writers_(program.buffers.size(), kNone), uses_(program.use_counts()) {}

  void run() {
    for (Node& node : std::exchange(program_.nodes, {})) {
      if (can_share_heads(node)) share(node);
      for (const BufferId id : node.writes()) writers_[id] = count(program_.nodes);
      program_.nodes.push_back(std::move(node));
    }
  }

 private:
  [[nodiscard]] std::optional<View> source_of(const View& view) const {
    if (writers_[view.buffer] == kNone || uses_[view.buffer] != 1) return std::nullopt;
    const auto since = std::span(program_.nodes).subspan(writers_[view.buffer]);
    if (since[0].loop() == nullptr || std::ranges::any_of(since, &Node::mutates))
      return std::nullopt;
    return before_repeating_heads(view, *since[0].loop(), program_.buffers[view.buffer]);
  }

  // The libraries want aligned rows, and the caller's tensors may start anywhere.
  [[nodiscard]] bool suits_library(const View& view) const {
    const Buffer& buffer = program_.buffers[view.buffer];
    const auto is_aligned = [](Expr e) { return is_multiple(e, kAlignedElements); };
    const bool is_ours =
        writers_[view.buffer] != kNone && buffer.updates == kNone && buffer.aliases == kNone;
    return view.strides.back() == 1 && view.is_injective() &&
           (buffer.device == kCpu ||
            (is_ours && is_aligned(view.offset) &&
             std::all_of(view.strides.begin(), view.strides.end() - 1, is_aligned)));
  }

  void share(Node& attention) {
    const auto keys_and_values = std::span(std::get<Call>(attention.work).arguments).subspan(1, 2);
    const auto keys = source_of(keys_and_values[0].view);
    const auto values = source_of(keys_and_values[1].view);
    if (!keys || !values || keys->sizes[kHeads] != values->sizes[kHeads]) return;
    keys_and_values[0].view = *keys;
    keys_and_values[1].view = *values;
    for (Argument& given : keys_and_values) {
      if (suits_library(given.view)) continue;
      const Buffer& source = program_.buffers[given.view.buffer];
      const Buffer dense{source.dtype, source.device, Layout::contiguous(given.view.sizes)};
      const View copy = program_.whole(program_.add(dense));
      program_.nodes.push_back(
          {copy_loop(given.view, copy, dense), attention.origins, attention.waits});
      given.view = copy;
    }
  }

  Program& program_;
  std::vector<int> writers_;  // For each buffer, the position of a node.
  std::vector<int> uses_;     // Indexed by buffer.
};

}  // namespace

Program share_heads(Program program) {
  if (std::ranges::any_of(program.nodes, can_share_heads)) Sharer(program).run();
  return program;
}

}  // namespace fw
