#include "ir/interpreter.h"

#include <algorithm>
#include "ir/evaluate.h"
#include "support/error.h"

namespace fw {
namespace {

class Interpreter {
 public:
  Interpreter(const Loop& loop, std::span<void* const> memory, std::span<const int64_t> symbols)
      : loop_(loop),
        memory_(memory),
        symbols_(symbols),
        point_(loop.extents.size()),
        indirects_(loop.ops.size()),
        tables_(loop.ops.size()) {
    for (const Expr extent : loop.extents) extents_.push_back(evaluate(extent, {symbols}));
  }

  void run() {
    for (ValueId value = 0; value < loop_.size(); ++value) {
      if (!loop_.ops[value].is(OpKind::Store)) tabulate(value);
    }
    for (const Op& op : loop_.ops) {
      if (op.is(OpKind::Store)) for_each_point(op.axes, [&] { store(op); });
    }
  }

 private:
  // Steps point_ through `axes` in row-major order, leaving the other axes alone.
  template <class Visit>
  void for_each_point(AxisSet axes, Visit visit) {
    const auto moving = axes_in(axes);
    int64_t total = 1;
    for (const int axis : moving) total *= extents_[axis];
    for (int64_t flat = 0; flat < total; ++flat) {
      int64_t rest = flat;
      for (auto axis = moving.rbegin(); axis != moving.rend(); ++axis) {
        point_[*axis] = rest % extents_[*axis];
        rest /= extents_[*axis];
      }
      visit();
    }
  }

  Scalar& at(ValueId value) {
    int64_t flat = 0;
    for (int axis = 0; axis < loop_.rank(); ++axis) {
      if (has_axis(loop_.ops[value].support, axis)) flat = flat * extents_[axis] + point_[axis];
    }
    return tables_[value][flat];
  }

  bool is_active(const Op& op) { return op.mask == kNone || at(op.mask).integer() != 0; }

  int64_t index_of(const Op& op) {
    if (op.index->has_indirect) {
      for (const ValueId value : indirects_in(op.index)) indirects_[value] = at(value).integer();
    }
    return evaluate(op.index, {symbols_, point_, indirects_});
  }

  void* address_of(const Op& op) {
    return static_cast<char*>(memory_[op.buffer]) + index_of(op) * size_of(op.dtype);
  }

  // Gives the byte that holds an element in bits, and its bit there.
  std::pair<uint8_t*, unsigned> bit_of(const Op& op) {
    const int64_t index = index_of(op);
    return {static_cast<uint8_t*>(memory_[op.buffer]) + index / 8, 1U << index % 8};
  }

  Scalar load(const Op& op) {
    if (!op.in_bits) return read_scalar(address_of(op), op.dtype);
    const auto [byte, bit] = bit_of(op);
    return Scalar::of_integer((*byte & bit) != 0 ? 1 : 0);
  }

  void tabulate(ValueId value) {
    const Op& op = loop_.ops[value];
    tables_[value].resize(evaluate(loop_.points(op.support), {symbols_}));
    if (!op.is(OpKind::Scan)) return for_each_point(op.support, [&] { at(value) = compute(op); });
    if (op.combine == Combine::Sort)
      return for_each_point(op.support & ~op.axes, [&] { sort_row(value); });
    const DType wide = is_float(op.dtype) ? DType::F64 : op.dtype;
    for_each_point(op.support & ~op.axes, [&] {
      Scalar total = identity_of(op.combine, wide);
      for_each_point(op.axes, [&] {
        total = combine_pair(op.combine, wide, total, at(op.args[0]));
        at(value) = convert(total, wide, op.dtype);
      });
    });
  }

  void sort_row(ValueId value) {
    const Op& op = loop_.ops[value];
    std::vector<Scalar> row;
    for_each_point(op.axes, [&] { row.push_back(at(op.args[0])); });
    std::ranges::sort(row, {}, &Scalar::integer);
    auto next = row.begin();
    for_each_point(op.axes, [&] { at(value) = *next++; });
  }

  Scalar reduce(const Op& op) {
    std::vector<Scalar> values;
    std::vector<Scalar> positions;
    for_each_point(op.axes, [&] {
      values.push_back(at(op.args[0]));
      if (op.args[1] != kNone) positions.push_back(at(op.args[1]));
    });
    return combine_all(op.combine, loop_.ops[op.args[0]].dtype, values, positions);
  }

  Scalar dot(const Op& op) {
    double total = 0;
    for_each_point(op.axes, [&] {
      if (is_active(op)) total += at(op.args[0]).real() * at(op.args[1]).real();
    });
    return convert(Scalar::of_real(total), DType::F64, op.dtype);
  }

  Scalar compute(const Op& op) {
    if (!op.is(OpKind::Dot) && !is_active(op)) return {};
    switch (op.kind) {
      case OpKind::Constant: return op.literal;
      case OpKind::Index: return convert(Scalar::of_integer(index_of(op)), DType::I64, op.dtype);
      case OpKind::Test: return Scalar::of_integer(index_of(op) >= 0 ? 1 : 0);
      case OpKind::Load: return load(op);
      case OpKind::Reduce: return reduce(op);
      case OpKind::Score:
      case OpKind::Dot: return dot(op);
      case OpKind::CheckIndex: {
        const int64_t position = at(op.args[0]).integer();
        if (position >= 0 && position < index_of(op)) return at(op.args[0]);
        if (!op.message->empty()) fail(*op.message);
        return {};
      }
      case OpKind::Assert:
        if (at(op.args[0]).integer() == 0) fail(*op.message);
        return {};
      case OpKind::Random:
        return Scalar::of_integer(random_bits(at(op.args[0]).integer(), index_of(op),
                                              static_cast<int>(op.literal.integer())));
      default: break;
    }
    std::array<Scalar, 3> operands;
    for (int i = 0; i < info(op.kind).arity; ++i) operands[i] = at(op.args[i]);
    return evaluate(op.kind, loop_.ops[op.args[0]].dtype, op.dtype, operands);
  }

  void store(const Op& op) {
    if (!is_active(op)) return;
    if (op.in_bits) {
      const auto [byte, bit] = bit_of(op);
      *byte = at(op.args[0]).integer() != 0 ? *byte | bit : *byte & ~bit;
      return;
    }
    void* address = address_of(op);
    Scalar value = at(op.args[0]);
    if (op.combine != Combine::Assign) {
      value = combine_pair(op.combine, op.dtype, read_scalar(address, op.dtype), value);
    }
    write_scalar(address, op.dtype, value);
  }

  const Loop& loop_;
  std::span<void* const> memory_;
  std::span<const int64_t> symbols_;
  std::vector<int64_t> extents_;
  std::vector<int64_t> point_;
  std::vector<int64_t> indirects_;
  std::vector<std::vector<Scalar>> tables_;  // Each value at each point of its support.
};

}  // namespace

void interpret(const Loop& loop, std::span<void* const> memory, std::span<const int64_t> symbols) {
  Interpreter(loop, memory, symbols).run();
}

}  // namespace fw
