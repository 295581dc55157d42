#include "runtime/checks/comparison.h"

#include <cmath>

#include "ir/interpreter.h"
#include "support/containers.h"
#include "support/text.h"

namespace fw {
namespace {

// Where an inexact number decides between two results, one element in so many may differ freely.
constexpr int64_t kElementsForEachJump = 1000;

// How far a value may be from the interpreter's.
struct Slack {
  double share = 0;  // A fraction of the value's own magnitude plus the typical one.
  bool may_jump = false;
  bool has_any_zero = false;  // The larger of two zeros may be either.
};

double slack_of_type(DType type) {
  switch (type) {
    case DType::F64: return 1e-9;
    case DType::F16: return 4e-3;
    case DType::BF16: return 3e-2;
    case DType::E4M3:
    case DType::E5M2: return 0.5;
    default: return 2e-4;
  }
}

bool is_selection(const Op& op) {
  return op.combine == Combine::Max || op.combine == Combine::Min ||
         op.combine == Combine::ArgMax || op.combine == Combine::ArgMin || op.is(OpKind::Max) ||
         op.is(OpKind::Min);
}

bool is_inexact(const Op& op) {
  return is_float(op.dtype) &&
         ((op.combine != Combine::Assign && !is_selection(op)) || op.kind >= OpKind::Rsqrt ||
          op.is(OpKind::Pow) || op.is(OpKind::Atan2));
}

Slack slack_of(const Loop& loop, ValueId store) {
  std::vector<Slack> slacks(store + 1);
  for (ValueId id = 0; id <= store; ++id) {
    const Op& op = loop.ops[id];
    Slack& slack = slacks[id];
    for_each_input(op, [&](ValueId input) {
      slack = {std::max(slack.share, slacks[input].share), slack.may_jump || slacks[input].may_jump,
               slack.has_any_zero || slacks[input].has_any_zero};
    });
    slack.has_any_zero |= is_float(op.dtype) && is_selection(op);
    const bool is_step = op.kind >= OpKind::Floor && op.kind <= OpKind::Round;
    slack.may_jump |= slack.share > 0 && (!is_float(op.dtype) || is_step || op.is(OpKind::Rem));
    // Points that hit one element may come in any order.
    slack.may_jump |= op.is_scatter() && op.combine == Combine::Assign && !op.ordered;
    if (slack.share > 0 || is_inexact(op))
      slack.share = std::max(slack.share, slack_of_type(op.dtype));
    // A dot's operands may be rounded to TF32, and tensor cores sum FP8 in few bits.
    if (op.is(OpKind::Dot) && !is_half(loop.ops[op.args[0]].dtype))
      slack.share = std::max(slack.share, slack_of_type(DType::F16));
  }
  return slacks[store];
}

Scalar element_of(const char* memory, int64_t offset, const Op& store) {
  if (!store.in_bits) return read_scalar(memory + offset * size_of(store.dtype), store.dtype);
  return Scalar::of_integer((static_cast<unsigned char>(memory[offset / 8]) >> (offset % 8)) & 1U);
}

bool is_near(double got, double wanted, Slack slack, double typical) {
  if (std::isnan(got) || std::isnan(wanted)) return std::isnan(got) && std::isnan(wanted);
  if (slack.share == 0) return slack.has_any_zero && got == wanted;
  const double gap = std::abs(got - wanted);
  return std::isfinite(gap) && gap <= slack.share * (std::abs(wanted) + typical);
}

std::string text_of(Scalar value, DType type) {
  return is_float(type) ? shortest_decimal(value.real()) : cat(value.integer());
}

}  // namespace

Comparison::Comparison(const Program& program, std::span<const Node> pack, Frame& frame, Host& host)
    : program_(program), pack_(pack), frame_(frame), host_(host) {
  for (const Node& node : pack) {
    for (const auto& buffers : {Program::operands(node), node.writes()}) {
      for (const BufferId id : buffers) before_.emplace(id, host.clone(memory_of(id).get()));
    }
  }
}

Ref Comparison::memory_of(BufferId id) const {
  const Buffer& buffer = program_.buffers[id];
  const int64_t bytes = buffer.bytes([&](Expr size) { return evaluate(size, {frame_.symbols}); });
  return host_.view(frame_.slots[id].tensor.get(), std::array{bytes / size_of(buffer.dtype)},
                    std::array{int64_t{1}}, 0);
}

Ref Comparison::earlier(BufferId id) const {
  const Layout& layout = program_.buffers[id].layout;
  std::vector<int64_t> sizes;
  std::vector<int64_t> strides;
  for (int dim = 0; dim < layout.rank(); ++dim) {
    sizes.push_back(evaluate(layout.sizes[dim], {frame_.symbols}));
    strides.push_back(evaluate(layout.strides[dim], {frame_.symbols}));
  }
  return host_.view(host_.clone(before_.at(id).get()).get(), sizes, strides, 0);
}

std::optional<Difference> Comparison::compare(const Node& node, ValueId store,
                                              const char* expected) const {
  const Loop& loop = *node.loop();
  const Op& op = loop.ops[store];
  const Ref actual = host_.copy_to_cpu(memory_of(op.buffer).get());
  const TensorFacts facts = host_.describe(actual.get());
  const int64_t elements =
      op.in_bits ? evaluate(loop.points(op.axes), {frame_.symbols}) : facts.sizes[0];
  const Slack slack = slack_of(loop, store);
  // Only what the interpreter has changed tells how large the results are.
  const Ref old = host_.copy_to_cpu(before_.at(op.buffer).get());
  const auto* unchanged = static_cast<const char*>(host_.describe(old.get()).data);
  const Buffer& buffer = program_.buffers[op.buffer];
  const bool is_stored = buffer.layout.is_dense() && buffer.part_of == kNone;
  double total = 0;
  double changed = 0;
  for (int64_t offset = 0; is_float(op.dtype) && offset < elements; ++offset) {
    const Scalar wanted = element_of(expected, offset, op);
    if (!std::isfinite(wanted.real()) ||
        (!is_stored && wanted == element_of(unchanged, offset, op)))
      continue;
    total += std::abs(wanted.real());
    ++changed;
  }
  const double typical = total / std::max(changed, 1.0);

  int64_t wrong = 0;
  std::string first;
  for (int64_t offset = 0; offset < elements; ++offset) {
    const Scalar wanted = element_of(expected, offset, op);
    const Scalar got = element_of(static_cast<const char*>(facts.data), offset, op);
    if (got == wanted || (is_float(op.dtype) && is_near(got.real(), wanted.real(), slack, typical)))
      continue;
    if (wrong++ == 0) {
      first = cat("at offset ", offset, " it has ", text_of(got, op.dtype), " for ",
                  text_of(wanted, op.dtype));
    }
  }
  if (wrong <= (slack.may_jump ? elements / kElementsForEachJump : 0)) return std::nullopt;
  return Difference{&node, store, cat(wrong, " of ", elements, " elements are wrong; ", first)};
}

std::optional<Difference> Comparison::first_difference() const {
  std::vector<Ref> copies;
  std::vector<void*> memory(program_.buffers.size());
  const auto copy_of = [&](BufferId id) {
    return host_.describe(copies.emplace_back(host_.copy_to_cpu(before_.at(id).get())).get()).data;
  };
  // Members of a pack may fill the parts of one buffer.
  std::map<char*, void*> by_address;
  for (const Node& node : pack_) {
    for (const BufferId id : Program::operands(node)) memory[id] = copy_of(id);
    for (const BufferId id : node.writes()) {
      void*& shared = by_address[frame_.slots[id].data];
      memory[id] = shared = shared != nullptr ? shared : copy_of(id);
    }
    host_.run_unlocked([&] { interpret(*node.loop(), memory, frame_.symbols); });
    host_.check_for_interrupt();
  }
  for (const Node& node : pack_) {
    for (const ValueId id : node.loop()->effects()) {
      const Op& op = node.loop()->ops[id];
      if (!op.is(OpKind::Store)) continue;
      if (auto found = compare(node, id, static_cast<const char*>(memory[op.buffer]))) return found;
    }
  }
  return std::nullopt;
}

}  // namespace fw
