// Graphs as long as those of unrolled loops.

#include <ctime>

#include "partition/min_cut.h"
#include "schedule/fusion/fusion.h"
#include "support/cancellation.h"
#include "text_ir.h"

namespace fw {
namespace {

const Targets kTargets = {Target::cpu(2, 64), Target::h100()};

// Each step writes the tanh of one row of b0 to a result of its own.
Program slices(int steps) {
  std::string buffers = cat("buffer b0 f32[", steps, ", 64] cpu\n");
  std::string loops;
  std::vector<std::string> outputs;
  for (int step = 1; step <= steps; ++step) {
    buffers += cat("buffer b", step, " f32[64] cpu\n");
    loops += cat("loop cpu (i0 < 64) {\n%0 = load f32 b0[i0 + ", 64 * (step - 1),
                 "]\n%1 = tanh f32 %0\nstore f32 b", step, "[i0] %1 over i0\n}\n");
    outputs.push_back(cat("b", step));
  }
  return parse_and_verify(
      cat(buffers, "input (b0)\n", loops, "output (", join(outputs, ", "), ")"));
}

// A chain of sines, and the product of their cosines from the last to the first.
Program chain_backward(int steps) {
  std::string text;
  for (int id = 0; id <= 2 * steps; ++id) text += cat("buffer b", id, " f32[2048] cpu\n");
  text += "input (b0)\n";
  for (int id = 1; id <= 2 * steps; ++id) {
    text += cat("loop cpu (i0 < 2048) {\n%0 = load f32 b", id - 1, "[i0]\n");
    text += id <= steps ? cat("%1 = sin f32 %0\nstore f32 b", id, "[i0] %1 over i0\n}\n")
                        : cat("%1 = load f32 b", 2 * steps - id, "[i0]\n%2 = cos f32 %1\n",
                              "%3 = mul f32 %0 %2\nstore f32 b", id, "[i0] %3 over i0\n}\n");
  }
  return parse_and_verify(cat(text, "output (b", 2 * steps, ")"));
}

double seconds_to_fuse(const Program& program) {
  const std::clock_t start = std::clock();
  verify(fuse(program, {kTargets}));
  return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
}

// Kernels reach their largest size within the smaller graph. Quadratic work would cost 16 times.
TEST(Growth, FourTimesTheStepsCostUnderTenTimesTheTime) {
  for (const auto build : {slices, chain_backward})
    EXPECT_LT(seconds_to_fuse(build(2000)), 10 * seconds_to_fuse(build(500)));
}

struct Interrupt {};

TEST(Growth, LongPassesCanBeInterrupted) {
  const Program program = slices(10);
  Network network(2);
  network.connect(Network::kSource, Network::kSink, 1);
  const Cancellation cancellation([] { throw Interrupt(); });
  EXPECT_THROW(verify(program), Interrupt);
  EXPECT_THROW(to_text(program), Interrupt);
  EXPECT_THROW(fuse(program, {kTargets}), Interrupt);
  EXPECT_THROW(std::move(network).cut(), Interrupt);
}

}  // namespace
}  // namespace fw
