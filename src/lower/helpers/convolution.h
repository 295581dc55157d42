// The forms that a convolution can take besides a call of the library.
#pragma once

#include "ir/convolution.h"
#include "lower/site.h"

namespace fw {

Layout channels_last(const std::vector<Expr>& sizes);
// PyTorch knows channels-last only from two dimensions on, so a sequence becomes one row.
std::vector<Expr> with_a_row(std::vector<Expr> sizes);
// Gives the view with its channels innermost, which may take a copy.
Tensor in_channels_last(const Site& site, const View& view);

// Both give the part's result, or nothing if the form does not suit it.
// A depthwise convolution becomes a loop, which adds the bias too.
std::optional<Tensor> as_stencil(const Site& site, Convolution part);
// A window that is one point is a matmul. With few channels, taps are first folded into them.
// `traced` is the call that the part belongs to.
std::optional<Tensor> with_folded_window(const Site& site, const Convolution& part,
                                         const Call& traced);

}  // namespace fw
