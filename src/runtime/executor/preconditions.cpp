#include "runtime/executor/preconditions.h"

#include "support/arithmetic.h"
#include "support/containers.h"

namespace fw {
namespace {

// The memory of one input.
struct Footprint {
  const Preconditions::Tensor* input;
  TensorFacts facts;
  int64_t begin;
  int64_t end;
};

// Counts the bytes that a tensor spans, without dimensions whose stride is a multiple of `period`.
int64_t span_of(const TensorFacts& tensor, int64_t period = 0) {
  int64_t bytes = tensor.element_bytes;
  for (size_t dim = 0; dim < tensor.sizes.size(); ++dim) {
    const int64_t stride = tensor.strides[dim] * tensor.element_bytes;
    if (period == 0 || stride % period != 0) bytes += (tensor.sizes[dim] - 1) * stride;
  }
  return bytes;
}

// Slices of one matrix's columns lie within each other's span, but apart within each row.
bool interleave(const Footprint& a, const Footprint& b) {
  return std::ranges::any_of(a.facts.strides, [&](int64_t stride) {
    const int64_t period = stride * a.facts.element_bytes;
    const int64_t distance = floor_remainder(b.begin - a.begin, period);
    return period > 0 && span_of(a.facts, period) <= distance &&
           distance + span_of(b.facts, period) <= period;
  });
}

void check_overlaps(std::vector<Footprint> footprints) {
  std::ranges::sort(footprints, {}, &Footprint::begin);
  for (auto a = footprints.begin(); a != footprints.end(); ++a) {
    for (auto b = a + 1; b != footprints.end() && b->begin < a->end; ++b) {
      if ((a->input->is_mutated || b->input->is_mutated) && !interleave(*a, *b) &&
          !interleave(*b, *a))
        throw UnsuitableInputs("an input that is changed in place overlaps another");
    }
  }
}

}  // namespace

bool Preconditions::can_fail() const {
  return std::ranges::any_of(tensors, [&](const Tensor& tensor) {
    return tensor.storage_offset || (tensor.is_mutated && tensors.size() > 1);
  });
}

void check_preconditions(const Preconditions& preconditions, std::span<const Ref> inputs,
                         Host& host) {
  const bool mutates =
      std::ranges::any_of(preconditions.tensors, &Preconditions::Tensor::is_mutated);
  std::vector<Footprint> footprints;
  std::vector<OpaqueTensor> opaque;  // They own the layouts that footprints refer to.
  footprints.reserve(mutates ? preconditions.tensors.size() : 0);
  for (const Preconditions::Tensor& input : preconditions.tensors) {
    void* tensor = inputs[input.place].get();
    if (!host.is_tensor(tensor)) continue;  // It is the token of an effect.
    if (input.storage_offset && host.storage_offset(tensor) != *input.storage_offset)
      throw UnsuitableInputs("as_strided meets an input at another storage offset");
    if (!mutates) continue;
    const TensorFacts facts = input.is_native
                                  ? host.describe(tensor)
                                  : opaque.emplace_back(host.describe_opaque(tensor)).facts();
    const auto begin = reinterpret_cast<int64_t>(facts.data);
    if (begin != 0 && !contains(facts.sizes, 0))
      footprints.push_back({&input, facts, begin, begin + span_of(facts)});
  }
  check_overlaps(std::move(footprints));
}

}  // namespace fw
