// A user's Triton kernel becomes a call on new versions of the buffers that it writes.

#include "lower/site.h"

namespace fw {

void lower_user_kernel(Lowering& lowering, const AtenNode& node) {
  Call call{
      .name = node.origin.op, .callee = node.callee, .kind = TritonCall(), .effect = node.effect};
  for (const AtenArgument& argument : node.arguments)
    call.arguments.push_back(lowering.resolve(argument));
  // Arguments that share memory in eager do so here.
  std::map<std::pair<int, BufferId>, Tensor> versions;
  const auto& written = node.written.value();
  for (size_t i = 0; i < written.size(); ++i) {
    const auto [arg, storage] = written[i];
    View& view = call.arguments[arg].view;
    const auto [version, is_new] = versions.try_emplace({storage, view.buffer});
    if (is_new && node.results[i] == kNone) {
      versions.erase(version);
      continue;
    }
    if (is_new) {
      version->second = lowering.version_for_user_kernel(view.buffer);
      call.updated.push_back(version->second.buffer);
    }
    view.buffer = version->second.buffer;
    if (node.results[i] != kNone)
      lowering.define(node.results[i], {view, version->second.dtype, version->second.device});
  }
  lowering.add_call(std::move(call));
}

}  // namespace fw
