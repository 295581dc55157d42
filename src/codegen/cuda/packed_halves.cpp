// Arithmetic on two halves at a time. It rounds as float32 arithmetic and a conversion would, and
// spares the conversions, which have a fraction of an addition's throughput.
#include <cmath>

#include "codegen/cuda/bit_fields.h"
#include "codegen/cuda/cuda_body.h"
#include "ir/tile_program.h"

namespace fw {
namespace {

double rounded(double x, DType type) {
  return convert(convert(Scalar::of_real(x), DType::F64, DType::F32), DType::F32, type).real();
}

// Tells whether a float32 value is always a number of `type`.
bool is_exactly(const Loop& loop, ValueId value, DType type) {
  const Op& op = loop.ops[value];
  if (op.is(OpKind::Cast)) return loop.ops[op.args[0]].dtype == type;
  return op.is(OpKind::Constant) && rounded(op.literal.real(), type) == op.literal.real();
}

// Finds bfloat16 numbers with which fma(x, high, x * low) rounds as x * factor does, by trying all
// mantissas of x. Both have the factor's sign, so that an infinity stays one.
std::optional<std::pair<double, double>> split_factor(double factor) {
  constexpr int kOne = 128;  // The mantissas are the integers from here to twice this.
  constexpr int kMostTries = 4;
  if (!std::isnormal(factor) || std::abs(std::ilogb(factor)) > 40) return std::nullopt;
  const auto unit = [](double x) {
    return std::copysign(std::ldexp(1.0 / kOne, std::ilogb(x)), x);
  };
  for (int lowered = 0; lowered < kMostTries; ++lowered) {
    const double high = (std::floor(factor / unit(factor)) - lowered) * unit(factor);
    for (const int nudge : {0, -1, 1}) {
      const double low = rounded(factor - high + nudge * unit(factor - high), DType::BF16);
      bool agrees = true;
      for (int x = kOne; x < 2 * kOne; ++x) {
        const double sum = x * high + rounded(x * low, DType::BF16);
        agrees &= rounded(sum, DType::F32) == sum &&
                  rounded(sum, DType::BF16) == rounded(x * factor, DType::BF16);
      }
      if (agrees) return std::pair(high, low);
    }
  }
  return std::nullopt;
}

// Two neighbours in a vector, as the same field of both halves of a word.
struct FieldPair {
  std::string word;
  BitField field;
};

// Gives nothing unless each element is a field of at most eight bits in a loaded vector.
std::vector<FieldPair> pairs_of_fields(const Loop& loop, const Point& point, ValueId value) {
  const auto word_of = [&](const BitField& field) {
    return cat(point.values[field.load].vector(), ".word_at(", field.first / 32, ")");
  };
  std::vector<FieldPair> pairs;
  for (int element = 0; element < point.vector_width; element += 2) {
    const auto low = bit_field_of(loop, point, value, element);
    const auto high = bit_field_of(loop, point, value, element + 1);
    if (!low || !high || low->width > 8 ||
        std::tie(low->width, low->is_signed, low->addend) !=
            std::tie(high->width, high->is_signed, high->addend))
      return {};
    FieldPair& pair = pairs.emplace_back(FieldPair{word_of(*low), *low});
    pair.field.first %= 32;
    if (low->load == high->load && high->first == low->first + 16 && pair.field.first < 16)
      continue;
    pair.word = cat("((", pair.word, " >> ", pair.field.first, " & 0xffff) | ", word_of(*high),
                    " >> ", high->first % 32, " << 16)");
    pair.field.first = 0;
  }
  return pairs;
}

}  // namespace

Named CudaBody::rounded_in_pairs(const Point& point, const Instance& it) {
  if (auto unpacked = unpacked_with_addend(point, it)) return *unpacked;
  const DType type = it.op.dtype;
  const Op& op = loop.ops[it.op.args[0]];
  const auto a = op.args[0];
  const auto b = op.args[1];
  const auto constant = [&](double number) {
    return cat("fw::repeated<", tag_of(type), ", ", point.vector_width, ">(",
               literal_of({.dtype = DType::F32, .literal = Scalar::of_real(number)}), ")");
  };
  const auto halves = [&](ValueId value) {
    if (loop.ops[value].is(OpKind::Constant)) return constant(real_constant(loop, value));
    const std::string name = cat(it.name, value == a ? "_a" : "_b");
    const ValueId narrow = loop.ops[value].args[0];
    if (point.values[narrow].is_words) return words_of(point, name, narrow);
    return cat("fw::packed_exactly<", tag_of(type), ">(", elements_of(point, name, value), ")");
  };
  const auto fma = [](const auto&... operands) {
    return cat("fw::fma_in_pairs(", join(std::vector<std::string>{operands...}, ", "), ")");
  };
  const auto words = [&] {
    if (op.kind >= OpKind::Add && op.kind <= OpKind::Mul && is_exactly(loop, a, type)) {
      if (is_exactly(loop, b, type)) {
        const std::string x = halves(a);
        const std::string y = a == b ? x : halves(b);
        return op.is(OpKind::Mul) ? fma(x, y, constant(-0.0))
                                  : fma(y, constant(op.is(OpKind::Add) ? 1 : -1), x);
      }
      const bool may_split = op.is(OpKind::Mul) && type == DType::BF16;
      if (const auto parts = may_split ? split_factor(real_constant(loop, b)) : std::nullopt) {
        const std::string x = halves(a);
        return fma(x, constant(parts->first), fma(x, constant(parts->second), constant(-0.0)));
      }
    }
    return cat("fw::packed<", tag_of(type), ">(", elements_of(point, it.name + "_a", it.op.args[0]),
               ")");
  }();
  flush();
  out.line("const auto ", it.name, " = ", words, ";");
  return {.text = it.name + "[e]", .per_element = true, .is_words = true};
}

std::optional<Named> CudaBody::unpacked_in_pairs(const Point& point, const Instance& it) {
  const auto pairs = pairs_of_fields(loop, point, it.op.args[0]);
  if (pairs.empty()) return std::nullopt;
  return define_words(point, it, join(pairs, ", ", [&](const FieldPair& pair) {
                        const BitField& field = pair.field;
                        return cat("fw::halves_of_fields<", tag_of(it.op.dtype), ", ", field.width,
                                   ", ", field.is_signed ? "true" : "false", ", ", field.addend,
                                   ">(", pair.word, " >> ", field.first, ")");
                      }));
}

// The conversion subtracts a power of two. One whose difference from the constant is exact serves
// for both, and rounds as the sum alone does.
std::optional<Named> CudaBody::unpacked_with_addend(const Point& point, const Instance& it) {
  const DType type = it.op.dtype;
  const Op& sum = loop.ops[it.op.args[0]];
  if ((!sum.is(OpKind::Add) && !sum.is(OpKind::Sub)) || !loop.ops[sum.args[0]].is(OpKind::Cast) ||
      !is_exactly(loop, sum.args[0], type) || !loop.ops[sum.args[1]].is(OpKind::Constant))
    return std::nullopt;
  const Op& conversion = loop.ops[loop.ops[sum.args[0]].args[0]];
  if (!conversion.is(OpKind::Cast) || !point.knows(conversion.args[0])) return std::nullopt;
  const auto pairs = pairs_of_fields(loop, point, conversion.args[0]);
  const auto is_like_first = [&](const FieldPair& pair) {
    return !pair.field.is_signed && pair.field.width == pairs[0].field.width &&
           pair.field.addend == pairs[0].field.addend;
  };
  if (pairs.empty() || !std::ranges::all_of(pairs, is_like_first) ||
      !is_exactly(loop, sum.args[1], type))
    return std::nullopt;
  const BitField& field = pairs[0].field;
  const double addend =
      field.addend + (sum.is(OpKind::Add) ? 1 : -1) * real_constant(loop, sum.args[1]);
  for (int power = type == DType::BF16 ? 7 : 10; power >= field.width; --power) {
    const double rest = addend - std::ldexp(1.0, power);
    if (rounded(rest, type) != rest || rest + std::ldexp(1.0, power) != addend) continue;
    const std::string both =
        cat("fw::repeated<", tag_of(type), ", 2>(",
            literal_of({.dtype = DType::F32, .literal = Scalar::of_real(rest)}), ").word[0]");
    return define_words(point, it, join(pairs, ", ", [&](const FieldPair& pair) {
                          return cat("fw::fields_plus<", tag_of(type), ", ", field.width, ", ",
                                     pair.field.first, ", ", power, ">(", pair.word, ", ", both,
                                     ")");
                        }));
  }
  return std::nullopt;
}

Named CudaBody::define_words(const Point& point, const Instance& it, const std::string& words) {
  flush();
  out.line("const fw::Pack<", tag_of(it.op.dtype), ", ", point.vector_width, "> ", it.name, "{",
           words, "};");
  return {.text = it.name + "[e]", .per_element = true, .is_words = true};
}

}  // namespace fw
