#include "ir/op.h"

#include <cmath>
#include <mutex>
#include <unordered_set>

#include "support/containers.h"

namespace fw {
namespace {

using enum Domain;

constexpr auto kOps = std::to_array<OpInfo>({
    {"constant", 0, Special, 0},
    {"index", 0, Special, 1},
    {"test", 0, Special, 1},
    {"load", 0, Special, 1},
    {"store", 1, Special, 1},
    {"check_index", 1, Special, 3},
    {"assert", 1, Special, 1},
    {"random", 1, Special, 10},
    {"reduce", 1, Special, 1},
    {"scan", 1, Special, 4},
    {"dot", 2, Special, 0},
    {"score", 2, Special, 0},
    {"cast", 1, Special, 1},
    {"bitcast", 1, Special, 0},
    {"select", 3, Special, 1},
    {"shortcut", 3, Special, 0},
    {"fma", 3, Floats, 1},
    {"add", 2, Numbers, 1},
    {"sub", 2, Numbers, 1},
    {"mul", 2, Numbers, 1},
    {"div", 2, Numbers, 10},
    {"rem", 2, Numbers, 30},
    {"min", 2, Numbers, 1},
    {"max", 2, Numbers, 1},
    {"and", 2, Bits, 1},
    {"or", 2, Bits, 1},
    {"xor", 2, Bits, 1},
    {"shift_left", 2, Integers, 2},
    {"shift_right", 2, Integers, 2},
    {"eq", 2, Compared, 1},
    {"ne", 2, Compared, 1},
    {"lt", 2, Compared, 1},
    {"le", 2, Compared, 1},
    {"pow", 2, Numbers, 60},
    {"atan2", 2, Floats, 50},
    {"copysign", 2, Floats, 1},
    {"neg", 1, Numbers, 1},
    {"abs", 1, Numbers, 1},
    {"not", 1, Bits, 1},
    {"floor", 1, Floats, 2},
    {"ceil", 1, Floats, 2},
    {"trunc", 1, Floats, 2},
    {"round", 1, Floats, 2},
    {"sqrt", 1, Floats, 10},
    {"rsqrt", 1, Floats, 6},
    {"exp", 1, Floats, 10},
    {"exp2", 1, Floats, 8},
    {"expm1", 1, Floats, 25},
    {"log", 1, Floats, 22},
    {"log2", 1, Floats, 22},
    {"log10", 1, Floats, 22},
    {"log1p", 1, Floats, 28},
    {"sin", 1, Floats, 30},
    {"cos", 1, Floats, 30},
    {"tan", 1, Floats, 35},
    {"asin", 1, Floats, 30},
    {"acos", 1, Floats, 30},
    {"atan", 1, Floats, 25},
    {"sinh", 1, Floats, 30},
    {"cosh", 1, Floats, 20},
    {"tanh", 1, Floats, 18},
    {"asinh", 1, Floats, 50},
    {"acosh", 1, Floats, 50},
    {"atanh", 1, Floats, 40},
    {"erf", 1, Floats, 22},
    {"erfc", 1, Floats, 45},
    {"lgamma", 1, Floats, 100},
});
static_assert(kOps.size() == static_cast<size_t>(OpKind::Lgamma) + 1);

constexpr auto kCombines = std::to_array<std::string_view>(
    {"assign", "sum", "prod", "max", "min", "argmax", "argmin", "mean", "deviations", "peak",
     "sumexp", "logaddexp", "roughlogaddexp", "sort"});
static_assert(kCombines.size() == static_cast<size_t>(Combine::Sort) + 1);

}  // namespace

const OpInfo& info(OpKind kind) { return kOps[static_cast<size_t>(kind)]; }

std::optional<OpKind> op_named(std::string_view name) {
  for (size_t i = 0; i < kOps.size(); ++i) {
    if (kOps[i].name == name) return static_cast<OpKind>(i);
  }
  return std::nullopt;
}

std::string_view name_of(Combine combine) { return kCombines[static_cast<size_t>(combine)]; }

std::optional<Combine> combine_named(std::string_view name) {
  for (size_t i = 0; i < kCombines.size(); ++i) {
    if (kCombines[i] == name) return static_cast<Combine>(i);
  }
  return std::nullopt;
}

Scalar identity_of(Combine combine, DType type) {
  switch (combine) {
    case Combine::Prod: return convert(Scalar::of_integer(1), DType::I64, type);
    case Combine::Max:
    case Combine::OnlineMax:
    case Combine::LogAddExp:
    case Combine::RoughLogAddExp: return lowest_of(type);
    case Combine::Min: return highest_of(type);
    case Combine::Mean: return Scalar::of_real(std::nan(""));
    default: return {};
  }
}

const std::string* intern_message(std::string_view text) {
  static auto* const messages = new std::unordered_set<std::string>();
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  return &*messages->emplace(text).first;
}

std::vector<ValueId> indirects_in(Expr index) {
  std::vector<ValueId> values;
  for_each_part(index, [&](Expr part) {
    if (part.is(Expr::Kind::Indirect)) push_unique(values, static_cast<ValueId>(part->number));
  });
  return values;
}

}  // namespace fw
