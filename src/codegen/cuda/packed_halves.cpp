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

}  // namespace

Named CudaBody::rounded_in_pairs(const Point& point, const Instance& it) {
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
  const auto word_from = [&](const BitField& field) {
    const std::string& text = point.values[field.load].text;
    return cat(text.substr(0, text.find('[')), ".word_at(", field.first / 32, ") >> ",
               field.first % 32);
  };
  std::vector<std::string> words;
  for (int element = 0; element < point.vector_width; element += 2) {
    const auto low = bit_field_of(loop, point, it.op.args[0], element);
    const auto high = bit_field_of(loop, point, it.op.args[0], element + 1);
    if (!low || !high || low->width > 8 ||
        std::tie(low->width, low->is_signed, low->addend) !=
            std::tie(high->width, high->is_signed, high->addend))
      return std::nullopt;
    const bool are_in_place =
        low->load == high->load && high->first == low->first + 16 && low->first % 32 < 16;
    words.push_back(
        cat("fw::halves_of_fields<", tag_of(it.op.dtype), ", ", low->width, ", ",
            low->is_signed ? "true" : "false", ", ", low->addend, ">(",
            are_in_place ? word_from(*low)
                         : cat("(", word_from(*low), " & 0xffff) | ", word_from(*high), " << 16"),
            ")"));
  }
  flush();
  out.line("const fw::Pack<", tag_of(it.op.dtype), ", ", point.vector_width, "> ", it.name, "{",
           join(words, ", "), "};");
  return Named{.text = it.name + "[e]", .per_element = true, .is_words = true};
}

}  // namespace fw
