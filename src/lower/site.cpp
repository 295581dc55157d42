#include "lower/site.h"

#include <cmath>

#include "ir/canonical.h"
#include "support/containers.h"

namespace fw {
namespace {

using Kind = Argument::Kind;

void require_computable(DType dtype, int rank) {
  decline_unless(is_native(dtype), "its data type, layout or device is not supported");
  decline_unless(rank <= kMaxRank / 2, "a tensor has too many dimensions");
}

}  // namespace

DeviceId Site::device() const {
  for (const int value : node_.results) {
    if (value != kNone) return lowering_.traced(value).device;
  }
  return tensor(0).device;
}

const AtenArgument& Site::argument(int arg) const {
  static const AtenArgument none;
  return arg < count(node_.arguments) ? node_.arguments[arg] : none;
}

bool Site::has(int arg) const {
  return argument(arg).value != kNone || !argument(arg).literal.is(Kind::None);
}

bool Site::is_tensor(int arg) const {
  const int value = argument(arg).value;
  return value != kNone && lowering_.traced(value).dtype != DType::Object;
}

Tensor Site::tensor_of(const AtenArgument& argument) const {
  decline_unless(argument.value != kNone && !lowering_.traced(argument.value).size,
                 "an argument is not a tensor");
  Tensor found = lowering_.tensor(argument.value);
  require_computable(found.dtype, found.rank());
  if (wants(0) && found.device != device()) {
    decline_unless(found.device == kCpu && found.rank() == 0, "it moves data between devices");
  }
  return found;
}

std::vector<Tensor> Site::tensors(int arg) const {
  std::vector<Tensor> found;
  for (const AtenArgument& item : argument(arg).items) found.push_back(tensor_of(item));
  return found;
}

Expr Site::size_of(const AtenArgument& argument) const {
  if (argument.value != kNone) {
    const auto& size = lowering_.traced(argument.value).size;
    if (size) return *size;
  }
  decline_unless(argument.literal.is(Kind::Size) || argument.literal.is(Kind::Bool),
                 "an argument is not an integer");
  return argument.literal.number;
}

std::vector<Expr> Site::sizes(int arg) const {
  if (has(arg) && !argument(arg).literal.is(Kind::List)) return {size(arg)};
  std::vector<Expr> found;
  for (const AtenArgument& item : argument(arg).items) found.push_back(size_of(item));
  return found;
}

int64_t Site::integer(int arg) const { return integers(arg).at(0); }

std::vector<int64_t> Site::integers(int arg) const {
  std::vector<int64_t> found;
  for (const Expr size : sizes(arg)) {
    decline_unless(size.is(Expr::Kind::Constant), "an argument is known only at run time");
    found.push_back(size->number);
  }
  return found;
}

std::optional<double> Site::literal(int arg) const { return argument(arg).literal.known_number(); }

double Site::real(int arg) const {
  if (const auto number = literal(arg)) return *number;
  throw Declined("an argument is known only at run time");
}

int Site::wrap_dim(int64_t dim, int rank) {
  return static_cast<int>(dim < 0 ? dim + std::max(rank, 1) : dim);
}

Value Site::operand(Body& body, int arg, const Position& at, DType type) const {
  const AtenArgument& given = argument(arg);
  if (is_tensor(arg)) return body.load(tensor(arg), at).to(type);
  if (given.literal.is(Kind::Real)) return body.constant(given.literal.real, type);
  if (given.value == kNone || lowering_.traced(given.value).size) {
    return body.index(size(arg)).to(type);
  }
  return body.load(lowering_.scalar_as_tensor(lowering_.tensor(given.value)), {}).to(type);
}

void Site::require_fitting(int arg, DType type) const {
  const auto number = literal(arg);
  if (!number || type == DType::Bool) return;
  const auto limit = [&](Scalar end) { return convert(end, type, DType::F64).real(); };
  const bool fits = is_float(type)
                        ? !std::isfinite(*number) || std::abs(*number) <= largest_finite(type)
                        : *number >= limit(lowest_of(type)) && *number <= limit(highest_of(type));
  decline_unless(fits, "a number is beyond the range of its data type");
}

void Site::require_unpinned() const {
  const auto keyword = std::ranges::find(node_.keywords, "pin_memory");
  if (keyword == node_.keywords.end()) return;
  const auto arg = std::ssize(node_.arguments) - (node_.keywords.end() - keyword);
  decline_unless(!flag(static_cast<int>(arg)), "it pins memory");
}

void Site::inherit_storage() const {
  const int value = node_.results.at(0);
  lowering_.set_storage_offset(value, lowering_.storage_offset(argument(0).value));
  decline_unless(!lowering_.is_read_beyond(value), "a later as_strided reaches past its elements");
}

bool Site::wants(int result) const {
  return result < count(node_.results) && node_.results[result] != kNone;
}

const AtenValue& Site::result(int index) const {
  const AtenValue& value = lowering_.traced(node_.results.at(index));
  require_computable(value.dtype, value.layout.rank());
  decline_unless(lowering_.has_known_sizes(value), "the size of its result depends on data");
  return value;
}

void Site::give(int result, Tensor tensor) const {
  ensure(tensor.sizes.size() == this->result(result).layout.sizes.size(), "a result's rank is off");
  // Sizes that are equal may be spelled differently, and later views use the traced spelling.
  tensor.sizes = this->result(result).layout.sizes;
  lowering_.define(node_.results[result], std::move(tensor));
}

Layout Site::layout_for(int result) const {
  const Layout& traced = this->result(result).layout;
  for (const AtenArgument& given : node_.arguments) {
    const int value = given.items.empty() ? given.value : given.items[0].value;
    if (value == kNone || lowering_.traced(value).size || !lowering_.is_relaid(value)) continue;
    const Tensor model = lowering_.tensor(value);
    if (model.rank() == traced.rank()) return Layout::dense(traced.sizes, model.order());
  }
  return traced.is_dense() ? traced : Layout::dense(traced.sizes, traced.order());
}

Tensor Site::output(int result) const {
  const AtenValue& value = this->result(result);
  Tensor fresh = lowering_.allocate(value.dtype, value.device, layout_for(result));
  give(result, fresh);
  return fresh;
}

Tensor Site::temporary(DType type, std::vector<Expr> sizes) const {
  return lowering_.allocate_temporary(type, device(), std::move(sizes));
}

Tensor Site::computed(DType type, std::vector<Expr> sizes, const Element& element) const {
  Tensor made = temporary(type, std::move(sizes));
  fill(made, element);
  return made;
}

Tensor Site::filled(DType type, std::vector<Expr> sizes, double number) const {
  return computed(type, std::move(sizes),
                  [&](Body& body, const Position&) { return body.constant(number, type); });
}

bool Site::loop(const std::vector<Expr>& sizes, const Lowering::Fill& fill) const {
  return lowering_.add_loop(device(), sizes, fill);
}

void Site::fill(const Tensor& target, const Element& element) const {
  if (target.numel() == 0) return;
  loop(target.sizes,
       [&](Body& body, const Position& at) { body.store(target, at, element(body, at)); });
}

}  // namespace fw
