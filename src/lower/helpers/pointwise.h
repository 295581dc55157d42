#pragma once

#include "lower/site.h"

// What the rules for pointwise operators share.
namespace fw {

// The arguments of a pointwise operator at one position, in the type that it computes in.
class Operands {
 public:
  Operands(const Site& site, Body& body, const Position& at, DType common)
      : site(site), body(body), at_(at), common_(common) {}

  // Converts to the operator's common type first, as eager's tensor iterator does.
  Value operator[](int arg) const { return raw(arg, common_).to(math_type(common_)); }
  // Reads what eager passes at full precision: Scalars, and some numbers beside tensors.
  [[nodiscard]] Value unrounded(int arg) const;
  // Reads a Scalar that eager converts to the common type, and refuses if it does not fit.
  [[nodiscard]] Value fitted(int arg) const {
    site.require_fitting(arg, common_);
    return (*this)[arg];
  }
  [[nodiscard]] Value raw(int arg, DType type) const { return site.operand(body, arg, at_, type); }
  // Tells whether it is a number or a CPU tensor of one element, which eager treats alike.
  [[nodiscard]] bool is_scalar(int arg) const;
  [[nodiscard]] DType common() const { return common_; }

  const Site& site;
  Body& body;

 private:
  const Position& at_;
  DType common_;
};

// Gives the type that eager converts the first `operands` arguments to.
DType promoted_type(const Site& site, int operands);

using Formula = std::function<Value(const Operands&)>;

// Computes in the type of its result.
Rule pointwise(const Formula& formula);
// Computes in the promoted type of the first `operands` arguments.
Rule predicate(int operands, const Formula& formula);

}  // namespace fw
