#include "schedule/collectives/overlap.h"

#include <random>

#include "ir/lifetimes.h"
#include "schedule/collectives/timeline.h"
#include "support/containers.h"
#include "text_ir.h"

namespace fw {
namespace {

Targets targets() { return {Target::cpu(2, 64), Target::h100()}; }

// Builds a program in which each collective is waited for at once.
class Writer {
 public:
  int input(int64_t elements) { return inputs_.emplace_back(buffer(elements)); }

  int work(int first, int second, int64_t elements) {
    const int result = buffer(elements);
    nodes_ +=
        cat("library 0 \"work\" (b", first, ", b", second, ") gives (b", result, ") as matmul\n");
    return result;
  }

  int gather(int from, int64_t elements) {
    const int sent = buffer(elements);
    const int done = buffer(elements, cat(" updates b", sent, " reuses b", sent));
    nodes_ += cat("collective ", sent, " \"gather\" (list(b", from, ")) gives (b", sent,
                  ") ordered all_gather among 8 \"world\"\nwait 0 \"wait\" (list(b", done,
                  "), list(b", from, ")) gives () ordered updates b", done, "\n");
    return done;
  }

  [[nodiscard]] std::string text(const std::vector<int>& outputs) const {
    const auto name = [](int id) { return cat("b", id); };
    return cat(buffers_, "input (", join(inputs_, ", ", name), ")\n", nodes_, "output (",
               join(outputs, ", ", name), ")\n");
  }

 private:
  int buffer(int64_t elements, const std::string& more = "") {
    buffers_ += cat("buffer b", count_, " f32[", elements, "] cuda0", more, "\n");
    return count_++;
  }

  std::string buffers_;
  std::string nodes_;
  std::vector<int> inputs_;
  int count_ = 0;
};

std::vector<int> order_of_collectives(const Program& program) {
  std::vector<int> callees;
  for (const Node& node : program.nodes) {
    if (node.is<Collective>()) callees.push_back(node.call()->callee);
  }
  return callees;
}

std::string one_gather_and_other_work() {
  Writer writer;
  const int x = writer.input(1 << 20);
  const int whole = writer.gather(x, 8 << 20);
  return writer.text({writer.work(whole, writer.work(x, x, 1 << 27), 1)});
}

TEST(Overlap, IndependentWorkRunsBeforeTheWait) {
  const Program program =
      order_for_overlap(parse_and_verify(one_gather_and_other_work()), targets(), {});
  EXPECT_TRUE(program.nodes[0].is<Collective>());
  EXPECT_TRUE(program.nodes[2].is<Wait>());
  EXPECT_EQ(estimate_timeline(program, targets(), {}).transfers[0].exposed_ns, 0);
  EXPECT_EQ(normalized(to_text(program)), to_text(program));
}

TEST(Overlap, TokensAreNotCrossed) {
  Program program = parse_and_verify(one_gather_and_other_work());
  program.nodes[1].signals = program.nodes[2].waits = {0};
  EXPECT_TRUE(order_for_overlap(program, targets(), {}).nodes[1].is<Wait>());
}

TEST(Overlap, TheVerifierGuardsWhatIsInFlight) {
  const Program sound = parse_and_verify(one_gather_and_other_work());
  const auto fault_of = [](const Program& program) {
    return message_of<InternalError>([&] { verify(program); });
  };
  Program reads = sound;
  std::swap(reads.nodes[1], reads.nodes[2]);
  std::get<Call>(reads.nodes[1].work).arguments[0] = sound.nodes[0].call()->results[0];
  EXPECT_TRUE(mentions(fault_of(reads), "is read while it is in flight"));
  Program lets_go = sound;
  std::get<Call>(lets_go.nodes[1].work).arguments[1].items.clear();
  EXPECT_TRUE(mentions(fault_of(lets_go), "does not hold the inputs"));
  Program forgets = sound;
  forgets.nodes.resize(1);
  EXPECT_TRUE(mentions(fault_of(forgets), "never waited for"));
}

TEST(Overlap, RandomProgramsKeepTheirOrderAndTheirRoom) {
  double saved_ns = 0;
  for (unsigned seed = 0; seed < 300; ++seed) {
    std::mt19937 random(seed);
    Writer writer;
    std::vector<int> values = {writer.input(1 << 20), writer.input(1 << 10)};
    const auto pick = [&] { return values[random() % values.size()]; };
    for (int step = 0; step < 40; ++step) {
      const int64_t elements = int64_t{1} << (16 + random() % 10);
      const int first = pick();
      values.push_back(random() % 3 == 0 ? writer.gather(first, elements)
                                         : writer.work(first, pick(), elements));
    }
    const Program before = parse_and_verify(writer.text({values.back(), values[20]}));
    const Communication communication{.room_bytes = int64_t{seed % 4} << 25};
    const Program after = order_for_overlap(before, targets(), communication);
    verify(after);
    verify(scheduled(before, "arrange", communication));
    EXPECT_EQ(order_of_collectives(after), order_of_collectives(before)) << seed;
    EXPECT_LE(plan_memory(after).peak(), plan_memory(before).peak() + (int64_t{seed % 4} << 25))
        << seed;
    const double saved =
        estimate_timeline(before, targets(), {}).ns - estimate_timeline(after, targets(), {}).ns;
    EXPECT_GE(saved, -1) << seed;
    saved_ns += saved;
  }
  EXPECT_GT(saved_ns, 0);
}

}  // namespace
}  // namespace fw
