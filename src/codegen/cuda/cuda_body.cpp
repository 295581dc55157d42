#include "codegen/cuda/cuda_body.h"

#include <numeric>

#include "ir/tile_program.h"
#include "support/arithmetic.h"
#include "support/containers.h"
#include "tiling/analysis/stencils.h"

namespace fw {
namespace {

constexpr int kWidestAccess = 16;
constexpr int64_t kWidestInterleaving = 4;

std::string guarded(const std::vector<std::string>& conditions, const std::string& statement) {
  return conditions.empty() ? statement : cat("if (", join(conditions, " && "), ") ", statement);
}

bool is_only_rounded_to_bf16(const Loop& loop, ValueId value) {
  return std::ranges::all_of(loop.ops, [&](const Op& op) {
    return !contains(op.args, value) || (op.is(OpKind::Cast) && op.dtype == DType::BF16);
  });
}

// Spells a sum with a product in it as one instruction.
std::optional<std::string> contracted(const Loop& loop, const Point& point, const Op& sum) {
  for (int arg = 0; arg < 2 && sum.dtype == DType::F32; ++arg) {
    const Op& product = loop.ops[sum.args[arg]];
    if (!product.is(OpKind::Mul) || product.support != sum.support ||
        !point.knows(product.args[0]) || !point.knows(product.args[1]))
      continue;
    const auto sign = [&](int of_arg) { return sum.is(OpKind::Sub) && of_arg == 1 ? "-" : ""; };
    return cat("fw::fma(", sign(arg), point.values[product.args[0]].text, ", ",
               point.values[product.args[1]].text, ", ", sign(1 - arg),
               point.values[sum.args[1 - arg]].text, ")");
  }
  return std::nullopt;
}

// Tells whether it divides by 1 + exp(x) in float32.
bool is_sigmoid(const Loop& loop, const Op& op) {
  if (!op.is(OpKind::Div) || op.dtype != DType::F32) return false;
  const Op& sum = loop.ops[op.args[1]];
  const auto has_terms = [&](int one, int other) {
    return real_constant(loop, sum.args[one]) == 1 && loop.ops[sum.args[other]].is(OpKind::Exp);
  };
  return sum.is(OpKind::Add) && (has_terms(0, 1) || has_terms(1, 0));
}

std::string element_is_live(const Point& point) { return cat("(", point.live, " >> e & 1)"); }

}  // namespace

std::string CudaBody::type_of(DType dtype, int /*vector_width*/) const {
  return dtype == DType::Bool ? "bool" : tag_of(math_type(dtype));
}

void CudaBody::flush() {
  if (!element_statements_.empty()) {
    out.open("FW_ELEMENTS(", pending_width_, ")");
    for (const std::string& statement : element_statements_) out.line(statement);
    out.close();
  }
  for (const std::string& statement : after_element_loop_) out.line(statement);
  element_statements_.clear();
  after_element_loop_.clear();
}

void CudaBody::in_element_loop(const Point& point, std::string statement) {
  pending_width_ = point.vector_width;
  element_statements_.push_back(std::move(statement));
}

void CudaBody::for_live_elements(const Point& point, std::vector<std::string> conditions,
                                 const std::string& statement) {
  if (!point.live.empty()) conditions.push_back(element_is_live(point));
  in_element_loop(point, guarded(conditions, statement));
}

Named CudaBody::define(const Point& point, const std::string& name, DType dtype, bool per_element,
                       const std::string& value) {
  if (!per_element) {
    out.line("const ", type_of(dtype, 1), " ", name, " = ", value, ";");
    return {name};
  }
  out.line(type_of(dtype, 1), " ", name, "[", point.vector_width, "];");
  in_element_loop(point, cat(name, "[e] = ", value, ";"));
  return {name + "[e]", true, true};
}

std::string CudaBody::as_array(const Point& point, const std::string& name, DType dtype,
                               const std::string& value) {
  define(point, name, dtype, true, value);
  return name;
}

void CudaBody::emit_loads(std::vector<Point>& points, const std::vector<ValueId>& roots) {
  // A value that waits in a tile or a cache would only tie up registers if it were loaded early.
  const auto* rows = as<RowReduction>(plan.tiling);
  const bool is_tight =
      rows != nullptr && rows->resident && (!rows->staged.empty() || rows->shift != 0);
  const auto is_at_hand = [&](ValueId value) {
    const bool is_broadcast = (loop.ops[value].support & ~plan.passes.reduced) == 0 &&
                              plan.passes.reduced != loop.all_axes();
    return tile_at(points[0], value) != kNone || (is_broadcast && is_tight);
  };
  std::vector<ValueId> loads;
  std::vector<bool> follows_scan(loop.ops.size());
  for (const ValueId value : missing(points[0], roots)) {
    const Op& op = loop.ops[value];
    follows_scan[value] = op.is(OpKind::Scan);
    for_each_input(op, [&](ValueId input) {
      follows_scan[value] = follows_scan[value] || follows_scan[input];
    });
    if (op.is(OpKind::Load) && !follows_scan[value] && !is_at_hand(value)) loads.push_back(value);
  }
  // Indirect loads wait for their indices, so every direct one is issued first.
  std::vector<ValueId> direct = loads;
  std::erase_if(direct, [&](ValueId value) { return loop.ops[value].index->has_indirect; });
  for (const auto& wave : {direct, loads}) {
    for (Point& point : points) {
      emit(point, wave);
      flush();
    }
  }
}

void CudaBody::accumulate(const Point& point, const Op& reduction, const std::string& state,
                          std::string_view method) {
  std::string operands = point.values[reduction.args[0]].text;
  if (reduction.args[1] != kNone) operands += cat(", ", point.values[reduction.args[1]].text);

  std::vector<std::string> conditions;
  if (!point.valid.empty()) conditions.push_back(point.valid);
  for_live_elements(point, conditions, cat(state, ".", method, "(", operands, ");"));
}

std::vector<std::string> CudaBody::guards(const Point& point, const Instance& it) {
  std::vector<std::string> conditions;
  if (it.op.mask != kNone) conditions.push_back(point.values[it.op.mask].text);
  if (point.live.empty()) return conditions;
  if (it.per_element) {
    conditions.push_back(element_is_live(point));
  } else if (has_axis(it.op.support, point.vector_axis)) {
    conditions.push_back(point.live + " != 0");  // A whole vector may lie past the end.
  }
  return conditions;
}

std::string CudaBody::address(const Point& point, const Instance& it, Expr index) const {
  const int tile = tile_at(point, it.id);
  if (tile == kNone) return cat("b", it.op.buffer, " + ", text_of(index, point));
  return cat("tile", tile, " + (", text_of(index, point), " - origin", tile, ")");
}

int CudaBody::aligned_width(const Instance& it, Expr first, int elements) const {
  if (!kernel.buffers[it.op.buffer].aligned) return 1;
  int width = std::gcd(elements, kWidestAccess / size_of(it.op.dtype));
  while (width > 1 && !is_multiple(first, width) && mod(first, width) != 0) width /= 2;
  return width;
}

std::string CudaBody::wide_load(const Point& point, const Instance& it, Expr first, int elements,
                                const std::string& live) const {
  const BufferId buffer = it.op.buffer;
  const int size = size_of(it.op.dtype);
  const int width = aligned_width(it, first, elements);
  const int granule = std::gcd(elements * size, kWidestAccess);
  const bool is_narrow = granule < 8 || granule == size;
  const bool starts_granule = width * size >= (is_narrow ? 4 : 8) && (width > 1 || !is_narrow);
  if (tile_at(point, it.id) != kNone || (starts_granule ? live.empty() : is_narrow)) {
    return cat("fw::load<", elements, ", ", width, ">(", address(point, it, first),
               live.empty() ? "" : ", ", live, ")");
  }
  const Expr reach = kernel.reach(buffer);
  const auto bounds = [&](int elements_in_granule) {
    if (!kernel.buffers[buffer].aligned) return "Unaligned";
    if (is_nonnegative(first) && is_nonnegative(reach - first - elements - elements_in_granule))
      return "Inside";
    return is_multiple(reach, elements_in_granule) ? "Whole" : "Aligned";
  };
  const int bytes = starts_granule ? width * size : granule;
  return cat(starts_granule ? "fw::load_inside<" : "fw::load_window<", elements, ", ", bytes,
             ", fw::Bounds::", bounds(bytes / size), ">(b", buffer, ", ", text_of(first, point),
             ", ", text_of(reach, point), ")");
}

std::optional<Named> CudaBody::patterned_load(const Point& point, const Instance& it) {
  const Op& op = it.op;
  const int size = size_of(op.dtype);
  const Expr offset = it.index - it.first;
  if (offset->axes != axis_bit(0) || offset->has_symbol || offset->has_indirect || op.in_bits ||
      size == 8 || tile_at(point, it.id) != kNone)
    return std::nullopt;
  for (const ValueId value : indirects_in(op.index)) {
    if (point.values[value].per_element) return std::nullopt;
  }
  // The load starts at an aligned element, so loads of the elements in between come out equal, and
  // the compiler keeps one.
  const int64_t span = offset->range.high - offset->range.low + 1;
  const int64_t unit =
      std::clamp<int64_t>(power_of_two_above(span), 8 / size, kWidestAccess / size);
  const Expr lowest = it.first + offset->range.low;
  const int64_t before = mod(lowest, unit).constant().value_or(0);
  const int64_t elements = ceil_quotient(before + span, unit) * unit;
  if (elements > kWidestInterleaving * point.vector_width || point.vector_width * size < 8)
    return std::nullopt;
  const Expr first = lowest - before;
  // With this check, even elements that are masked off can be read.
  const bool is_inside =
      is_nonnegative(first) && is_nonnegative(kernel.reach(op.buffer) - first - elements);
  out.line("const auto ", it.name, " = ",
           wide_load(point, it, first, static_cast<int>(elements), is_inside ? "" : "~0u"), ";");
  const Expr lane = offset - offset->range.low + before;
  return Named{
      .text = cat(it.name, "[", text_of(lane, point), "]"), .per_element = true, .lane = lane};
}

bool CudaBody::is_vector(const Point& point, const Instance& it) {
  if (it.spread != Spread::Contiguous || it.op.combine != Combine::Assign) return false;
  if (!it.op.in_bits) return true;
  const bool is_aligned =
      is_multiple(it.first, point.vector_width) || mod(it.first, point.vector_width) == 0;
  return is_aligned && (it.op.is(OpKind::Load) || point.vector_width == 8);
}

std::string CudaBody::scalar_access(const Point& point, const Instance& it) const {
  std::string function = it.op.is(OpKind::Load) ? "read" : "write";
  if (it.op.combine != Combine::Assign) function = cat("update<", accumulator_type(it.op, 1), ">");
  if (!it.op.in_bits) return cat("fw::", function, "(", address(point, it, it.index));
  return cat("fw::", function, "_bit(b", it.op.buffer, ", ", text_of(it.index, point));
}

Named CudaBody::load(const Point& point, const Instance& it) {
  const Op& op = it.op;
  const std::string buffer = cat("b", op.buffer);
  if (kernel.is_by_value(op.buffer)) {
    return define(point, it.name, op.dtype, false,
                  cat("fw::decode<", tag_of(op.dtype), ">(", buffer, ")"));
  }
  if (!is_vector(point, it)) {
    if (const auto picked = patterned_load(point, it)) return *picked;
    const std::string read = scalar_access(point, it) + ")";
    const auto conditions = guards(point, it);
    return define(point, it.name, op.dtype, it.per_element,
                  conditions.empty() ? read : cat(join(conditions, " && "), " ? ", read, " : 0"));
  }
  std::string value = op.in_bits ? cat("fw::load_bits(", buffer, ", ", text_of(it.first, point),
                                       point.live.empty() ? "" : ", ", point.live, ")")
                                 : wide_load(point, it, it.first, point.vector_width, point.live);
  if (op.mask != kNone)
    value = cat("fw::load_if(", point.values[op.mask].text, ", [&] { return ", value, "; })");
  out.line("const auto ", it.name, " = ", value, ";");
  return {.text = it.name + "[e]",
          .per_element = true,
          .is_words = !op.in_bits,
          .lane = point.element(),
          .is_zero_if_masked = op.mask != kNone};
}

ValueId CudaBody::before_rounding(const Point& point, ValueId value) const {
  const Op& op = loop.ops[value];
  const bool rounds = is_narrow_float(op.dtype) && op.is(OpKind::Cast) &&
                      loop.ops[op.args[0]].dtype == DType::F32 && point.knows(op.args[0]);
  return rounds ? op.args[0] : value;
}

std::string CudaBody::elements_of(const Point& point, const std::string& name, ValueId value) {
  const Named& named = point.values[value];
  return named.is_array ? named.vector() : as_array(point, name, loop.ops[value].dtype, named.text);
}

std::string CudaBody::words_of(const Point& point, const std::string& name, ValueId value) {
  const Named& named = point.values[value];
  if (named.is_words) return named.vector();
  const ValueId source = before_rounding(point, value);
  return cat(packs_halves && source == value ? "fw::packed_exactly<" : "fw::packed<",
             tag_of(loop.ops[value].dtype), ">(", elements_of(point, name, source), ")");
}

Named CudaBody::store(const Point& point, const Instance& it) {
  const Op& op = it.op;
  const Named& value = point.values[before_rounding(point, op.args[0])];
  auto conditions = conditions_of(point, op);
  if (is_vector(point, it)) {
    if (op.mask != kNone) conditions.push_back(point.values[op.mask].text);
    const std::string array =
        op.in_bits ? elements_of(point, it.name, op.args[0]) : words_of(point, it.name, op.args[0]);
    const std::string call =
        op.in_bits ? cat("fw::store_bits(b", op.buffer, ", ", text_of(it.first, point))
                   : cat("fw::store<", point.vector_width, ", ",
                         aligned_width(it, it.first, point.vector_width), ">(",
                         address(point, it, it.first));
    after_element_loop_.push_back(guarded(
        conditions, cat(call, ", ", array, point.live.empty() ? "" : ", ", point.live, ");")));
    return {it.name};
  }
  if (op.combine == Combine::Sum && op.dtype == DType::F32 && it.spread == Spread::Contiguous &&
      point.vector_width == 4 && point.live.empty() && aligned_width(it, it.first, 4) == 4) {
    if (op.mask != kNone) conditions.push_back(point.values[op.mask].text);
    const std::string array = as_array(point, it.name, op.dtype, value.text);
    after_element_loop_.push_back(guarded(
        conditions, cat("fw::atomic_add_four(", address(point, it, it.first), ", ", array, ");")));
    return {it.name};
  }
  extend(conditions, guards(point, it));
  const std::string statement =
      guarded(conditions, cat(scalar_access(point, it), ", ", value.text, ");"));
  after_element_loop_.push_back(
      it.per_element ? cat("FW_ELEMENTS(", point.vector_width, ") ", statement) : statement);
  return {it.name};
}

Named CudaBody::sigmoid(const Point& point, const Instance& it) {
  const std::string above = elements_of(point, it.name + "_a", it.op.args[0]);
  const std::string below = elements_of(point, it.name + "_b", it.op.args[1]);
  flush();
  out.line("fw::f32 ", it.name, "[", point.vector_width, "];");
  out.line("fw::divide_by_large(", it.name, ", ", above, ", ", below, ");");
  return {it.name + "[e]", true, true};
}

Named CudaBody::random(const Point& point, const Instance& it) {
  const int64_t bits = it.op.literal.integer();
  const Expr per_block = bits == 16 ? 8 : 4;
  const Expr block = floor_div(it.index, per_block);
  std::string source =
      cat("fw::RandomBlock(", point.values[it.op.args[0]].text, ", ", text_of(block, point), ")");
  if (!has_axis(block->axes, 0) && !it.index->has_indirect) {
    out.line("const auto ", it.name, "_block = ", source, ";");
    source = it.name + "_block";
  }
  return define(
      point, it.name, DType::I32, it.per_element,
      cat(source, ".element<", bits, ">(", text_of(mod(it.index, per_block), point), ")"));
}

Named CudaBody::scan(const Point& point, const Instance& it) {
  const std::string carry = cat("carry", it.id);
  const std::string& operand = point.values[it.op.args[0]].text;
  const int threads = as<GpuMapping>(plan.tiling)->reduction_threads;
  if (it.op.combine == Combine::Sort) {
    std::vector<std::string> exists = {point.valid.empty() ? "true" : point.valid};
    if (!point.live.empty()) exists.push_back(element_is_live(point));
    as_array(point, it.name, it.op.dtype,
             cat(join(exists, " && "), " ? ", operand, " : ", carry, ".value"));
    flush();
    out.line("fw::sort_row<", threads, ">(", it.name, ");");
  } else if (!mapping.is_along_rows()) {
    as_array(point, it.name, it.op.dtype,
             cat("(", carry, "[e].add(", operand, "), ", carry, "[e].value)"));
    flush();
  } else {
    as_array(point, it.name, it.op.dtype, operand);
    flush();
    out.line("fw::scan_row<", threads, ">(", it.name, ", ", carry, ");");
  }
  return point.vector_width == 1 ? Named{it.name + "[0]"} : Named{it.name + "[e]", true, true};
}

Named CudaBody::subrow(const Point& point, const Instance& it) {
  const std::string state = it.name + "_state";
  out.line("auto ", state, " = ", accumulator_type(it.op, 1), "::start();");
  accumulate(point, it.op, state);
  flush();
  out.line("fw::merge_lanes<1, ", mapping.subrow_vectors, ">(", state, ");");
  return define(point, it.name, it.op.dtype, false, result_of(it.op, state));
}

Named CudaBody::emit_op(Point& point, const Instance& it) {
  const Op& op = it.op;
  const auto defined = [&](const std::string& value) {
    return define(point, it.name, op.dtype, it.per_element, value);
  };
  std::vector<std::string> operands;
  for (const ValueId arg : op.args) {
    if (arg != kNone) operands.push_back(point.values[arg].text);
  }
  switch (op.kind) {
    case OpKind::Constant: return {cat(type_of(op.dtype, 1), "(", literal_of(op), ")")};
    case OpKind::Index: return defined(text_of(it.index, point));
    case OpKind::Test: return defined(cat(text_of(it.index, point), " >= 0"));
    case OpKind::Load: return load(point, it);
    case OpKind::Store: return store(point, it);
    case OpKind::Random: return random(point, it);
    case OpKind::Scan: return scan(point, it);
    case OpKind::Reduce: return subrow(point, it);
    case OpKind::CheckIndex:
    case OpKind::Assert: break;
    case OpKind::Cast:
      if (packs_halves && it.per_element && is_half(op.dtype)) {
        if (loop.ops[op.args[0]].dtype == DType::F32) return rounded_in_pairs(point, it);
        if (auto unpacked = unpacked_in_pairs(point, it)) return *unpacked;
      }
      return defined(spell(op, operands));
    case OpKind::Add:
    case OpKind::Sub:
      if (const auto fused = is_rough ? contracted(loop, point, op) : std::nullopt)
        return defined(*fused);
      return defined(spell(op, operands));
    case OpKind::Exp:
    case OpKind::Tanh:
    case OpKind::Div:
      if (is_rough && op.dtype == DType::F32) {
        const bool may_be_off = op.is(OpKind::Tanh) && is_only_rounded_to_bf16(loop, it.id);
        return defined(cat(may_be_off ? "fw::very_rough_" : "fw::rough_", info(op.kind).name, "(",
                           join(operands, ", "), ")"));
      }
      // Other loops have warps enough to hide a division, and no registers to spare.
      if (it.per_element && point.vector_width > 1 && is_sigmoid(loop, op) &&
          (loop.dot_axes() != 0 || is_stencil(loop) || as<ColumnReduction>(plan.tiling) != nullptr))
        return sigmoid(point, it);
      [[fallthrough]];
    default: return defined(spell(op, operands));
  }
  auto conditions = guards(point, it);
  if (!point.valid.empty()) conditions.push_back(point.valid);
  if (!op.may_raise()) conditions = {"false"};
  const std::string active = conditions.empty() ? "true" : join(conditions, " && ");
  if (op.is(OpKind::CheckIndex)) {
    return defined(cat("fw::check_index(", operands[0], ", ", text_of(it.index, point), ", ",
                       active, ", ", quote(*op.message), ")"));
  }
  const std::string statement =
      cat("if (", active, " && !", operands[0], ") fw::raise(", quote(*op.message), ");");
  it.per_element ? in_element_loop(point, statement) : out.line(statement);
  return {it.name};
}

}  // namespace fw
