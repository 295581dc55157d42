#include "ir/cuts.h"

#include <array>
#include <map>

#include "support/containers.h"

namespace fw {
namespace {

// The host's time for a launch with its allocations, and for a call through PyTorch's dispatcher.
constexpr double kHostNsPerKernel = 4000;
constexpr double kHostNsPerCall = 14000;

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

bool has_hidden_state(const std::string& name) {
  constexpr auto kMarks = std::to_array<std::string_view>(
      {"linalg", "cholesky", "geqrf", "ormqr", "triangular_solve", "lu_", "svd", "fft", "ctc_loss",
       "rnn", "sparse", "record_stream"});
  return std::ranges::any_of(kMarks, [&](std::string_view mark) {
    const size_t place = name.find(mark);
    return place != std::string::npos && place > 0 && std::isalpha(name[place - 1]) == 0;
  });
}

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
  if (!call.bodies.empty()) return Cut::ControlFlow;
  if (call.hazard == Call::Hazard::TaggedUnsafe) return Cut::TaggedUnsafe;
  if (call.hazard == Call::Hazard::Random) return Cut::Random;
  if (binds_symbols) return Cut::DataDependent;
  if (const Cut cut = cut_for_buffers(program, node); cut != Cut::None) return cut;
  if (call.role == Call::Role::User || call.builtin == Call::Builtin::Join) return Cut::None;
  if (call.role == Call::Role::HostOp) return Cut::Cpu;
  if (call.effect != Call::Effect::None && call.role != Call::Role::Library) return Cut::Effect;
  if (!call.name.starts_with("aten.") && !call.name.starts_with("prims."))
    return capture == Capture::Always ? Cut::None : Cut::CustomOperator;
  return has_hidden_state(call.name) ? Cut::HiddenState : Cut::None;
}

double gpu_ns_of(const Program& program, const Node& node, const Target& target,
                 const SizeOf& value_of) {
  const Loop* loop = node.loop();
  if (loop == nullptr) return call_ns(*node.call(), program.buffers, target, value_of);
  std::map<BufferId, double> by_buffer;
  for (const Op& op : loop->ops) {
    if (!op.is_access()) continue;
    const auto points = static_cast<double>(value_of(loop->points(op.support | op.index->axes)));
    const double elements = elements_of(program.buffers[op.buffer].layout, value_of);
    by_buffer[op.buffer] = std::min(points, elements) * size_of(op.dtype);
  }
  double bytes = 0;
  for (const auto& [id, its_bytes] : by_buffer) bytes += its_bytes;
  const auto dots = std::ranges::count(loop->ops, OpKind::Dot, &Op::kind);
  const auto operations = static_cast<double>(2 * dots * value_of(loop->points(loop->all_axes())));
  return std::max(bytes / target.bytes_per_ns, operations / target.mma_ops_per_ns);
}

}  // namespace

std::string_view name_of(Cut cut) { return kWordings[static_cast<size_t>(cut)].name; }
std::string_view describe(Cut cut) { return kWordings[static_cast<size_t>(cut)].explanation; }

bool passes_unused_seeds(const Node& node) {
  const Call* call = node.call();
  return call != nullptr && call->role == Call::Role::Library &&
         call->hazard == Call::Hazard::None && call->name.find("attention") != std::string::npos;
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
  for (int place = 0; place < count(cuts); ++place) {
    if (cuts[place] != Cut::None) continue;
    const DeviceId device = program.device_of(program.nodes[place]);
    if (ranges.empty() || ranges.back().end != place || ranges.back().device != device)
      ranges.push_back({place, place, device});
    ++ranges.back().end;
  }
  return ranges;
}

LaunchTimes times_of(const Program& program, CaptureRange range, const Target& target,
                     const SizeOf& value_of) {
  LaunchTimes times;
  for (const Node& node : std::span(program.nodes).subspan(range.first, range.end - range.first)) {
    const Call* call = node.call();
    if (call != nullptr && call->role == Call::Role::HostOp) continue;
    times.gpu_ns += gpu_ns_of(program, node, target, value_of);
    if (node.is_packed) continue;
    times.gpu_ns += target.launch_ns;
    const bool is_ours = call == nullptr || call->role == Call::Role::User;
    times.host_ns += is_ours ? kHostNsPerKernel : kHostNsPerCall;
  }
  return times;
}

}  // namespace fw
