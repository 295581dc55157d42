#pragma once

#include "codegen/body.h"

namespace fw {

// Every value is a SIMD vector: of the point's width, or of one lane if all lanes would be equal.
class CpuBody final : public BodyEmitter {
 public:
  using BodyEmitter::BodyEmitter;

  [[nodiscard]] std::string type_of(DType dtype, int vector_width) const override;
  // Gives the value broadcast to the point's vector width.
  [[nodiscard]] static std::string widened(const Point& point, const Named& value);
  void accumulate(const Point& point, const Accumulator& accumulator, const std::string& state);
  void fetch_ahead(const Point& point, bool staged_ones = false);
  // These save and reload a value that outlives its pass: in `in_scratch`, or in the output.
  void keep(const Point& point, ValueId id, const std::string& in_scratch);
  void fetch_kept(Point& point, ValueId id, const std::string& in_scratch);

  // This indexes a scan's carry: it is the position of the vector within a column's strip.
  std::string carry_slot;

  // This is empty unless the tiling is a transpose.
  const Transposition transposed =
      as<Transposition>(plan.tiling) != nullptr ? *as<Transposition>(plan.tiling) : Transposition();

 private:
  [[nodiscard]] const CpuRowReduction& rows() const {
    return std::get<CpuRowReduction>(plan.tiling);
  }
  const CpuMapping& tiling_ = *as<CpuMapping>(plan.tiling);
  Named emit_op(Point& point, const Instance& it) override;
  [[nodiscard]] std::string scalar_of(const Named& value) const override {
    return value.text + (value.per_element ? "[e]" : "[0]");
  }

  // Gives the generated condition under which the store is non-temporal.
  [[nodiscard]] std::string is_streaming(ValueId store) const;
  [[nodiscard]] std::string output_address(const Point& point) const;
  [[nodiscard]] std::string value_of(const Point& point, const Instance& it) const;
  [[nodiscard]] std::string operand(const Point& point, const Instance& it, ValueId value) const;
  [[nodiscard]] std::string by_element(const Point& point, const Instance& it,
                                       const std::string& value) const;
  [[nodiscard]] static std::string live_count(const Point& point);
  [[nodiscard]] static std::string count_argument(const Point& point);
  // Gives the mask of the lanes that exist and are not masked off.
  [[nodiscard]] std::string active(const Point& point, const Instance& it) const;
  // These are in accesses.cpp.
  // An index as a scalar plus a vector of i32.
  struct LaneIndex {
    Expr first;
    std::string offsets;
    bool may_be_near;
  };
  [[nodiscard]] std::optional<LaneIndex> by_lane(const Point& point, Expr index) const;
  [[nodiscard]] std::string lanes_of(const Point& point, Expr e) const;
  [[nodiscard]] std::string index(const Point& point, const Instance& it) const;
  [[nodiscard]] std::string load(const Point& point, const Instance& it) const;
  [[nodiscard]] std::string load_scattered(const Point& point, const Instance& it) const;
  void store(const Point& point, const Instance& it);
};

}  // namespace fw
