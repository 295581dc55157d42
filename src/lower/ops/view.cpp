// Views, which make no loop, and the write to an input that ends a functional graph.

#include "lower/helpers/strip.h"

namespace fw {
namespace {

// Tracing has worked out every view's sizes and strides already, and mostly its `shift`.
Tensor view_of(const Site& site, int index, std::optional<Expr> shift = {}) {
  Lowering& lowering = site.lowering();
  const DType dtype = site.tensor(0).dtype;
  const AtenValue& result = site.result(index);
  const Tensor base = lowering.as_traced(site.argument(0).value);
  if (!shift)
    shift = result.storage_offset - lowering.traced(site.argument(0).value).storage_offset;
  decline_unless(lowering.is_known(*shift), "its offset depends on data");
  lowering.set_storage_offset(site.node().results[index],
                              lowering.storage_offset(site.argument(0).value) + *shift);
  return {View{result.layout, base.buffer, base.offset + *shift}, dtype, base.device};
}

void view(const Site& site) {
  for (int i = 0; site.wants(i); ++i) site.give(i, view_of(site, i));
}

void as_strided(const Site& site) {
  if (!site.has(3)) return view(site);
  site.give(
      0, view_of(site, 0, site.size(3) - site.lowering().storage_offset(site.argument(0).value)));
}

// Where positions depend on data, tracing makes up symbols for the length and the offset.
Rule part(decltype(Strip::of_slice)* locate) {
  return [locate](const Site& site) {
    Lowering& lowering = site.lowering();
    const AtenValue& base = lowering.traced(site.argument(0).value);
    const AtenValue& result = lowering.traced(site.node().results[0]);
    const Strip strip = locate(site, 1, site.tensor(0).sizes);
    if (result.layout.rank() == base.layout.rank()) {
      const Expr length = result.layout.sizes[strip.dim];
      if (!lowering.is_known(length)) {
        decline_unless(length.is(Expr::Kind::Symbol), "the size of its result depends on data");
        lowering.define_symbol(length, strip.length);
      } else if (length != strip.length && lowering.depends_on_data(strip.length)) {
        lowering.check_sizes(HostFunction::CheckLength, strip.length, length);
      }
    }
    if (lowering.is_known(result.storage_offset - base.storage_offset)) return view(site);
    site.give(0, view_of(site, 0, strip.start * base.layout.strides[strip.dim]));
  };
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
  // Registers do not keep the bits of narrow floats, and the caller may see that the two alias.
  if (size_of(source.dtype) != size_of(result.dtype) || is_narrow_float(source.dtype) ||
      is_narrow_float(result.dtype) || source.dtype == DType::Bool || result.dtype == DType::Bool ||
      site.lowering().is_returned(result.storage) ||
      site.lowering().is_read_beyond(site.node().results[0])) {
    return site.lowering().add_call(site.node(), HostCall());
  }
  site.compute(
      [&](Body& body, const Position& at) { return bitcast(body.load(source, at), result.dtype); });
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
  // The host makes a view of a tensor that only it knows, which is no work to fall back on.
  const auto add = [&](std::string_view names, const Rule& rule) {
    rules.add(names, [rule](const Site& site) {
      const AtenValue& base = site.lowering().traced(site.argument(0).value);
      base.dtype == DType::Opaque ? site.lowering().add_call(site.node(), HostCall()) : rule(site);
    });
  };
  add("view _unsafe_view _reshape_alias expand permute transpose t squeeze unsqueeze "
      "narrow diagonal unfold split split_with_sizes unsafe_split "
      "unsafe_split_with_sizes unbind prims.broadcast_in_dim",
      view);
  rules.add("as_strided", as_strided);
  add("slice", part(Strip::of_slice));
  add("select", part(Strip::of_select));
  add("alias detach lift_fresh", same_tensor);
  rules.add("view.dtype", view_as_dtype);
  rules.add("copy_", overwrite);
}

}  // namespace fw
