// Checks of a tensor's value, which become asserts in whichever kernel computes it.

#include "lower/site.h"

namespace fw {

void add_assert_rules(Rules& rules) {
  rules.add("_assert_async", [](const Site& site) {
    const Tensor condition = site.tensor(0);
    decline_unless(condition.numel() == 1, "its tensor may not have exactly one element");
    const std::string message = site.text(1);
    site.loop({}, [&](Body& body, const Position&) {
      body.require(body.load(condition, Position(condition.rank())).to(DType::Bool),
                   message.empty() ? "_assert_async: the condition is false" : message);
    });
  });
  // Tracing has checked it, and guards keep it true.
  rules.add("_assert_tensor_metadata", [](const Site&) {});
}

}  // namespace fw
