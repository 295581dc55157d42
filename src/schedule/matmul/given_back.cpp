#include "schedule/matmul/given_back.h"

#include <set>
#include <utility>

#include "ir/builder.h"
#include "ir/canonical.h"
#include "ir/convolution.h"

namespace fw {
namespace {

Loop filling_with_zeros(BufferId id, const Buffer& buffer) {
  LoopBuilder builder(buffer.device, {buffer.layout.reach()});
  builder.add({.kind = OpKind::Store,
               .dtype = buffer.dtype,
               .args = {builder.constant({}, buffer.dtype), kNone, kNone},
               .buffer = id,
               .index = builder.loop().axis(0),
               .axes = first_axes(1)});
  return canonical(std::move(builder).finish());
}

}  // namespace

void supply_unread_arguments(Program& program) {
  std::set<BufferId> defined;
  for (const auto& given : {buffers_in(program.inputs), program.unwritten_empties()})
    defined.insert(given.begin(), given.end());
  for (Node& node : std::exchange(program.nodes, {})) {
    // A call that works in place names its own result as an argument.
    for (const BufferId id : node.writes()) defined.insert(id);
    if (node.is<MatmulCall>() || node.is<ConvolutionCall>()) {
      for (Argument& argument : std::get<Call>(node.work).arguments) {
        if (!argument.is(Argument::Kind::Tensor) || defined.contains(argument.view.buffer))
          continue;
        const Buffer missing = program.buffers[argument.view.buffer];
        const BufferId id = program.add(
            {missing.dtype, missing.device, Layout::contiguous({missing.layout.reach()})});
        program.nodes.push_back(
            {filling_with_zeros(id, program.buffers[id]), node.origins, node.waits});
        argument.view.buffer = id;
      }
    }
    program.nodes.push_back(std::move(node));
  }
}

void rejoin_gradients(Program& program) {
  std::vector<Node> nodes;
  std::vector<size_t> halves;
  for (Node& node : program.nodes) {
    const auto parts = Convolution::of(node.call());
    if (parts.size() == 1 && as<ConvolutionCall>(node.call()->kind)->is_backward) {
      const int place = parts[0].place;
      const auto other = std::ranges::find_if(halves, [&](size_t earlier) {
        const Call& call = *nodes[earlier].call();
        return nodes[earlier].origins == node.origins &&
               !call.results[place].is(Argument::Kind::Tensor) &&
               with_result(call, 1 - place, {}).arguments ==
                   with_result(*node.call(), place, {}).arguments;
      });
      if (other != halves.end() && node.waits == nodes[*other].waits && node.signals.empty()) {
        nodes[*other].work = with_result(*nodes[*other].call(), place, node.call()->results[place]);
        halves.erase(other);
        continue;
      }
      halves.push_back(nodes.size());
    }
    nodes.push_back(std::move(node));
  }
  program.nodes = std::move(nodes);
}

}  // namespace fw
