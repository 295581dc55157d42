#include "ir/evaluate.h"

#include <cmath>

#include "support/error.h"

namespace fw {
namespace {

using enum OpKind;

template <class Real>
Real real_function(OpKind kind, Real x) {
  switch (kind) {
    case Neg: return -x;
    case Abs: return std::abs(x);
    case Floor: return std::floor(x);
    case Ceil: return std::ceil(x);
    case Trunc: return std::trunc(x);
    case Round: return std::nearbyint(x);
    case Sqrt: return std::sqrt(x);
    case Rsqrt: return 1 / std::sqrt(x);
    case Exp: return std::exp(x);
    case Exp2: return std::exp2(x);
    case Expm1: return std::expm1(x);
    case Log: return std::log(x);
    case Log2: return std::log2(x);
    case Log10: return std::log10(x);
    case Log1p: return std::log1p(x);
    case Sin: return std::sin(x);
    case Cos: return std::cos(x);
    case Tan: return std::tan(x);
    case Asin: return std::asin(x);
    case Acos: return std::acos(x);
    case Atan: return std::atan(x);
    case Sinh: return std::sinh(x);
    case Cosh: return std::cosh(x);
    case Tanh: return std::tanh(x);
    case Asinh: return std::asinh(x);
    case Acosh: return std::acosh(x);
    case Atanh: return std::atanh(x);
    case Erf: return std::erf(x);
    case Erfc: return std::erfc(x);
    case Lgamma: return std::lgamma(x);  // NOLINT(concurrency-mt-unsafe): its sign goes unread.
    default: bug("no float meaning for ", info(kind).name);
  }
}

template <class Real>
Real real_op(OpKind kind, Real a, Real b, Real c) {
  switch (kind) {
    case Fma: return std::fma(a, b, c);
    case Add: return a + b;
    case Sub: return a - b;
    case Mul: return a * b;
    case Div: return a / b;
    case Rem: return std::fmod(a, b);
    case Min: return a < b || std::isnan(a) ? a : b;
    case Max: return a > b || std::isnan(a) ? a : b;
    case Pow: return std::pow(a, b);
    case Atan2: return std::atan2(a, b);
    case CopySign: return std::copysign(a, b);
    default: return real_function(kind, a);
  }
}

uint64_t integer_power(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  uint64_t result = 1;
  auto square = static_cast<uint64_t>(base);
  for (auto rest = static_cast<uint64_t>(exponent); rest != 0; rest >>= 1U, square *= square) {
    if ((rest & 1U) != 0) result *= square;
  }
  return result;
}

uint64_t integer_op(OpKind kind, DType type, int64_t a, int64_t b) {
  const auto x = static_cast<uint64_t>(a);
  const auto y = static_cast<uint64_t>(b);
  const bool shifts_out = b < 0 || b >= 8LL * size_of(type);
  if (type == DType::U64) {
    switch (kind) {
      case Div: return y == 0 ? 0 : x / y;
      case Rem: return y == 0 ? 0 : x % y;
      case Min: return std::min(x, y);
      case Max: return std::max(x, y);
      case ShiftRight: return shifts_out ? 0 : x >> y;
      case Abs: return x;
      default: break;
    }
  }
  switch (kind) {
    case Add: return x + y;
    case Sub: return x - y;
    case Mul: return x * y;
    case Div: return b == 0 || b == -1 ? x * y : a / b;
    case Rem: return b == 0 || b == -1 ? 0 : a % b;
    case Min: return std::min(a, b);
    case Max: return std::max(a, b);
    case And: return x & y;
    case Or: return x | y;
    case Xor: return x ^ y;
    case ShiftLeft: return shifts_out ? 0 : x << y;
    case ShiftRight: return a >> (shifts_out ? 63 : b);
    case Pow: return integer_power(a, b);
    case Neg: return 0 - x;
    case Abs: return a < 0 ? 0 - x : x;
    case Not: return type == DType::Bool ? x ^ 1U : ~x;
    default: bug("no integer meaning for ", info(kind).name);
  }
}

template <class Number>
bool compare(OpKind kind, Number a, Number b) {
  if (kind == Eq || kind == Ne) return (a == b) == (kind == Eq);
  return kind == Lt ? a < b : a <= b;
}

Scalar best_position(Combine combine, DType type, std::span<const Scalar> values,
                     std::span<const Scalar> positions) {
  const auto is_nan = [&](Scalar x) { return is_float(type) && std::isnan(x.real()); };
  const auto beats = [&](Scalar a, Scalar b) {
    if (is_nan(a) || is_nan(b)) return !is_nan(b);
    if (combine == Combine::ArgMax) std::swap(a, b);
    return evaluate(Lt, type, DType::Bool, {a, b, {}}).integer() != 0;
  };
  size_t best = 0;
  for (size_t i = 1; i < values.size(); ++i) {
    const bool earlier = positions[i].integer() < positions[best].integer();
    if (beats(values[i], values[best]) || (earlier && !beats(values[best], values[i]))) best = i;
  }
  return values.empty() ? Scalar() : positions[best];
}

}  // namespace

Scalar evaluate(OpKind kind, DType operand_type, DType result_type,
                const std::array<Scalar, 3>& operands) {
  const auto [a, b, c] = operands;
  if (kind == Cast) return convert(a, operand_type, result_type);
  if (kind == Select || kind == Shortcut) return a.integer() != 0 ? b : c;
  if (kind == Bitcast) {
    uint64_t bits = 0;
    write_scalar(&bits, operand_type, a);
    return read_scalar(&bits, result_type);
  }
  if (info(kind).domain == Domain::Compared) {
    // Flipping the top bit orders unsigned numbers as signed ones.
    const int64_t flip = operand_type == DType::U64 ? INT64_MIN : 0;
    const bool holds = is_float(operand_type)
                           ? compare(kind, a.real(), b.real())
                           : compare(kind, a.integer() ^ flip, b.integer() ^ flip);
    return Scalar::of_integer(holds ? 1 : 0);
  }
  if (operand_type == DType::F64) {
    return Scalar::of_real(real_op(kind, a.real(), b.real(), c.real()));
  }
  if (operand_type == DType::F32) {
    const auto single = [](Scalar x) { return static_cast<float>(x.real()); };
    return Scalar::of_real(real_op(kind, single(a), single(b), single(c)));
  }
  const auto bits = static_cast<int64_t>(integer_op(kind, operand_type, a.integer(), b.integer()));
  return convert(Scalar::of_integer(bits), DType::I64, result_type);
}

Scalar combine_pair(Combine combine, DType type, Scalar total, Scalar next) {
  const auto with = [&](OpKind kind) { return evaluate(kind, type, type, {total, next, {}}); };
  switch (combine) {
    case Combine::Assign: return next;
    case Combine::Sum: return with(Add);
    case Combine::Prod: return with(Mul);
    case Combine::OnlineMax:
    case Combine::Max: return with(Max);
    case Combine::Min: return with(Min);
    case Combine::RoughLogAddExp:
    case Combine::LogAddExp: {
      const double high = with(Max).real();
      const double low = with(Min).real();
      const double sum = std::isinf(high) ? high : high + std::log1p(std::exp(low - high));
      return convert(Scalar::of_real(sum), DType::F64, type);
    }
    default: bug(name_of(combine), " does not combine pairs");
  }
}

Scalar combine_all(Combine combine, DType type, std::span<const Scalar> values,
                   std::span<const Scalar> positions) {
  const auto sum_of = [&](auto term) {
    double total = 0;
    for (const Scalar value : values) total += term(value.real());
    return total;
  };
  const auto rounded = [&](double x) { return convert(Scalar::of_real(x), DType::F64, type); };
  const auto mean = [&] {
    // The sum of equal doubles rounds, and their mean must not.
    const auto differ = [](Scalar a, Scalar b) { return a.real() != b.real(); };
    if (!values.empty() && std::ranges::adjacent_find(values, differ) == values.end())
      return values[0].real();
    return sum_of([](double x) { return x; }) / static_cast<double>(values.size());
  };
  switch (combine) {
    case Combine::ArgMax:
    case Combine::ArgMin: return best_position(combine, type, values, positions);
    case Combine::Mean: return rounded(mean());
    case Combine::M2:
      return rounded(sum_of([center = mean()](double x) { return (x - center) * (x - center); }));
    case Combine::SumExp: {
      const double peak = combine_all(Combine::Max, type, values, {}).real();
      return rounded(sum_of([&](double x) { return std::exp(x - peak); }));
    }
    default: break;
  }
  const DType wide = is_float(type) ? DType::F64 : type;
  Scalar total = identity_of(combine, wide);
  for (const Scalar value : values) total = combine_pair(combine, wide, total, value);
  return convert(total, wide, type);
}

int64_t random_bits(int64_t seed, int64_t element, int bits) {
  const int per_block = bits == 16 ? 8 : 4;
  const auto block = static_cast<uint64_t>(element / per_block);
  const auto low = [](uint64_t x) { return static_cast<uint32_t>(x); };
  const auto high = [](uint64_t x) { return static_cast<uint32_t>(x >> 32U); };
  std::array<uint32_t, 4> state = {low(block), high(block), 0, 0};
  std::array<uint32_t, 2> key = {low(seed), high(seed)};
  for (int round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{0xD2511F53} * state[0];
    const uint64_t second = uint64_t{0xCD9E8D57} * state[2];
    state = {high(second) ^ state[1] ^ key[0], low(second), high(first) ^ state[3] ^ key[1],
             low(first)};
    key = {key[0] + 0x9E3779B9, key[1] + 0xBB67AE85};
  }
  const auto slot = static_cast<unsigned>(element % per_block);
  return bits == 16 ? (state[slot / 2] >> (16 * (slot % 2))) & 0xffffU : state[slot] >> 8U;
}

}  // namespace fw
