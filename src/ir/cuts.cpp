#include "ir/cuts.h"

#include <array>
#include <map>

#include "support/containers.h"

namespace fw {
namespace {

struct Wording {
  std::string_view name;
  std::string_view explanation;
};
constexpr auto kWordings = std::to_array<Wording>({
    {"none", ""},
    {"cpu", "it runs on the CPU, or takes a value from there"},
    {"device_copy", "it copies between devices"},
    {"data_dependent", "it has a size or gives a number that depends on data"},
    {"control_flow", "it is control flow, whose bodies have CUDA graphs of their own"},
    {"unsafe", "it is tagged cudagraph_unsafe"},
    {"custom_operator", "it is a custom operator, whose host code a replay would skip"},
    {"random", "it uses the state of a random generator"},
    {"effect", "it has an effect, which a replay would skip"},
    {"foreign", "it has a tensor of a type that only PyTorch handles"},
    {"hidden_state", "its library works on the host too, or keeps plans that it may free"},
});

std::vector<BufferId> touched_by(const Program& program, const Node& node) {
  std::vector<BufferId> touched = program.reads(node);
  extend(touched, node.writes());
  return touched;
}

Cut cut_for_buffers(const Program& program, const Node& node) {
  const DeviceId device = program.device_of(node);
  if (device == kCpu) return Cut::Cpu;
  const auto is_object = [&](BufferId id) { return program.buffers[id].dtype == DType::Object; };
  if (std::ranges::any_of(program.reads(node), is_object)) return Cut::Cpu;
  if (passes_unused_seeds(node)) return Cut::None;
  for (const BufferId id : touched_by(program, node)) {
    const Buffer& buffer = program.buffers[id];
    if (is_object(id)) return Cut::DataDependent;
    if (buffer.device != device)
      return node.loop() != nullptr && buffer.device == kCpu ? Cut::Cpu : Cut::DeviceCopy;
    if (!is_native(buffer.dtype)) return Cut::Foreign;
  }
  return Cut::None;
}

Cut cut_for_call(const Program& program, const Node& node, Capture capture, bool binds_symbols) {
  const Call& call = *node.call();
  if (call.is<ControlFlow>()) return Cut::ControlFlow;
  if (call.hazards.is_tagged_unsafe) return Cut::TaggedUnsafe;
  if (call.hazards.is_random) return Cut::Random;
  if (binds_symbols) return Cut::DataDependent;
  if (const Cut cut = cut_for_buffers(program, node); cut != Cut::None) return cut;
  if (call.is<LibraryCall>() || call.is<TritonCall>() || call.builtin() == Builtin::Join)
    return Cut::None;
  if (call.is<HostCall>()) return Cut::Cpu;
  const auto* opaque = as<OpaqueCall>(call.kind);
  if (opaque == nullptr || call.effect != Call::Effect::None) return Cut::Effect;
  if (opaque->is_custom) return capture == Capture::Always ? Cut::None : Cut::CustomOperator;
  return opaque->has_hidden_state ? Cut::HiddenState : Cut::None;
}

}  // namespace

std::string_view name_of(Cut cut) { return kWordings[static_cast<size_t>(cut)].name; }
std::string_view describe(Cut cut) { return kWordings[static_cast<size_t>(cut)].explanation; }

bool passes_unused_seeds(const Node& node) {
  return node.is<AttentionCall>() && !node.call()->hazards.is_random;
}

std::vector<Cut> find_cuts(const Program& program, Capture capture) {
  std::vector<Expr> known = symbols_bound_by(program.inputs);
  std::vector<Cut> cuts;
  while (cuts.size() < program.nodes.size()) {
    const auto pack = program.pack_at(count(cuts));
    Cut cut = Cut::None;
    if (const Call* call = pack[0].call()) {
      const size_t before = known.size();
      for (const Expr symbol : symbols_bound_by(call->results)) push_unique(known, symbol);
      cut = cut_for_call(program, pack[0], capture, known.size() > before);
    } else {
      for (const Node& node : pack) cut = std::max(cut, cut_for_buffers(program, node));
    }
    cuts.insert(cuts.end(), pack.size(), cut);
  }
  return cuts;
}

std::vector<CaptureRange> ranges_between(const Program& program, const std::vector<Cut>& cuts) {
  std::vector<CaptureRange> ranges;
  for (int position = 0; position < count(cuts); ++position) {
    if (cuts[position] != Cut::None) continue;
    const DeviceId device = program.device_of(program.nodes[position]);
    if (ranges.empty() || ranges.back().end != position || ranges.back().device != device)
      ranges.push_back({position, position, device});
    ++ranges.back().end;
  }
  return ranges;
}

LaunchTimes LaunchCosts::times_of(CaptureRange range, const SizeOf& value_of) const {
  LaunchTimes times;
  for (const Entry& node : std::span(nodes).subspan(range.first, range.end - range.first)) {
    times.host_ns += node.host_ns;
    times.has_calls |= node.is_call;
    times.gpu_ns += node.fixed_ns + node.ns_per_unit * static_cast<double>(value_of(node.units));
  }
  return times;
}

}  // namespace fw
