// Views, which make no loop, and the write to an input that ends a functional graph.

#include "lower/site.h"

namespace fw {
namespace {

// Tracing has worked out every view's sizes, strides and offset already.
void view(const Site& site) {
  Lowering& lowering = site.lowering();
  const DType dtype = site.tensor(0).dtype;
  const AtenValue& traced_base = lowering.traced(site.argument(0).value);
  const Tensor base = lowering.as_traced(site.argument(0).value);
  for (int i = 0; site.wants(i); ++i) {
    const AtenValue& result = site.result(i);
    const Expr offset = base.offset + result.storage_offset - traced_base.storage_offset;
    AtenValue position;
    position.size = offset;
    decline_unless(lowering.has_known_sizes(position), "its offset depends on data");
    site.give(i, {View{result.layout, base.buffer, offset}, dtype, base.device});
  }
}

// An alias of a relaid tensor need not go back to the traced strides.
void same_tensor(const Site& site) {
  if (site.lowering().is_relaid(site.argument(0).value) &&
      !site.lowering().is_returned(site.result().storage)) {
    return site.give(0, site.tensor(0));
  }
  view(site);
}

void view_as_dtype(const Site& site) {
  const Tensor source = site.tensor(0);
  const AtenValue& result = site.result();
  if (source.dtype == result.dtype) return view(site);
  decline_unless(size_of(source.dtype) == size_of(result.dtype) && size_of(result.dtype) >= 4,
                 "only views between 32-bit or between 64-bit types are covered");
  decline_unless(!site.lowering().is_returned(result.storage), "the caller sees its aliasing");
  site.compute([&](Body& body, const Position& at) {
    return body.wrap(body.builder().add({.kind = OpKind::Bitcast,
                                         .dtype = result.dtype,
                                         .args = {body.load(source, at).id, kNone, kNone}}));
  });
}

void overwrite(const Site& site) {
  const Tensor target = site.tensor(0);
  const Tensor source = site.tensor(1);
  decline_unless(source.device == target.device || source.rank() == 0, "it changes devices");
  decline_unless(site.lowering().overwrite_input(site.argument(0).value, site.argument(1).value),
                 "it writes to something other than a whole input");
  site.give(0, site.tensor(0));
}

}  // namespace

void add_view_rules(Rules& rules) {
  rules.add(
      "view _unsafe_view _reshape_alias expand permute transpose t squeeze unsqueeze slice "
      "select narrow diagonal unfold as_strided split split_with_sizes unsafe_split "
      "unsafe_split_with_sizes unbind prims.broadcast_in_dim",
      view);
  rules.add("alias detach lift_fresh", same_tensor);
  rules.add("view.dtype", view_as_dtype);
  rules.add("copy_", overwrite);
}

}  // namespace fw
