#include "runtime/executor/executor.h"

#include <bit>
#include <utility>

#include "runtime/checks/kernel_checks.h"
#include "runtime/checks/memory_check.h"
#include "runtime/cpu/library_threads.h"
#include "runtime/cpu/pages.h"
#include "runtime/executor/control_flow.h"
#include "runtime/executor/requests.h"
#include "runtime/graphs/replayer.h"
#include "support/containers.h"
#include "support/error.h"

namespace fw {
namespace {

using Kind = Argument::Kind;

// Asking who else holds a tensor takes longer than an allocation does.
constexpr int64_t kFewestBytesToClaim = 1024;

class Execution final : public Frame {
 public:
  Execution(const Executable& executable, Host& host)
      : executable_(executable), program_(executable.program), host_(host) {
    slots.resize(program_.buffers.size());
    symbols.resize(executable.symbols);
  }
  Execution(const Execution&) = delete;
  Execution& operator=(const Execution&) = delete;

  ~Execution() override {
    try {
      if (owns_device_ && callers_device_ != device_) host_.restore_device(callers_device_);
    } catch (...) {  // NOLINT(bugprone-empty-catch): a broken device fails the next call too.
    }
  }

  std::vector<Ref> run(std::vector<Ref> inputs) {
    if (executable_.plan_to_check) check_.emplace(program_, *executable_.plan_to_check, host_);
    if (!accept(inputs)) return execute(executable_.fallback(host_), host_, std::move(inputs));
    const Host::Watcher watcher = host_.watcher();
    is_observed_ = watcher != Host::Watcher::None || executable_.checks.any();
    if (executable_.replayer && watcher != Host::Watcher::Stopwatch) {
      executable_.replayer->run(executable_, *this, host_);
    } else {
      run_steps(0, count(executable_.instructions));
    }
    if (check_) check_->ends();
    return outputs();
  }

  // Takes the inputs, unless they break what was assumed of their sizes.
  bool accept(std::vector<Ref>& inputs) {
    const size_t wanted = executable_.inputs.size() - program_.constants.size();
    if (inputs.size() != wanted)
      fail("the compiled graph takes ", wanted, " inputs, not ", inputs.size());
    for (const int index : program_.constants) inputs.push_back(host_.object(index));
    bind_symbols(executable_.inputs, inputs);
    const auto holds = [&](Expr size) { return value_of(size) >= 0; };
    if (!std::ranges::all_of(executable_.assumptions, holds)) {
      while (inputs.size() > wanted) inputs.pop_back();
      return false;
    }
    receive(executable_.inputs, std::move(inputs), "the caller");
    return true;
  }

  std::vector<Ref> outputs() override {
    std::vector<Ref> objects;
    objects.reserve(program_.outputs.size());
    for (const Argument& output : program_.outputs) objects.push_back(output_for(output));
    return objects;
  }

  void take(const std::vector<Executable::Receive>& steps, std::vector<Ref> objects,
            std::string_view source) override {
    if (objects.size() < steps.size())
      fail(source, " returned ", objects.size(), " values, but ", steps.size(), " in tracing");
    bind_symbols(steps, objects);
    receive(steps, std::move(objects), source);
  }

  void run_steps(int first, int end) override {
    for (latest_step = first; latest_step < end; ++latest_step)
      std::visit(*this, executable_.instructions[latest_step]);
  }

  void allocate(BufferId id) override {
    Slot& slot = slots[id];
    if (slot.tensor) return;
    const Buffer& buffer = program_.buffers[id];
    enter(buffer.device);
    evaluate_layout(buffer.layout);
    slot.tensor = host_.allocate(buffer.dtype, buffer.device, sizes_, strides_);
    slot.data = static_cast<char*>(host_.describe(slot.tensor.get()).data);
    if (buffer.device == kCpu) ask_for_huge_pages(Bytes(slot.data, bytes_of(id)));
  }

  void place(BufferId id, BufferId owner) override {
    slots[id] = {view_of({program_.buffers[id].layout, owner, 0}), slots[owner].data};
  }

  int64_t workspace_of(int step) override {
    const auto* run = std::get_if<Executable::RunKernel>(&executable_.instructions[step]);
    if (run == nullptr) return 0;
    gather_arguments(*run, /*with_addresses=*/false);
    return variant_for(*run).workspace_bytes(members_);
  }

  void enter(DeviceId device) override {
    if (device == kCpu || device == device_) return;
    const DeviceId previous = host_.exchange_device(device);
    if (device_ == kCpu) callers_device_ = previous;
    device_ = device;
  }

  [[nodiscard]] std::unique_ptr<Frame> twin() const override {
    auto made = std::make_unique<Execution>(executable_, host_);
    made->symbols = symbols;
    made->workspace = workspace;
    made->device_ = device_;
    made->owns_device_ = made->may_claim_ = false;
    return made;
  }

  void operator()(const Executable::Allocate& step) {
    allocate(step.buffer);
    if (check_)
      check_->allocated(step.buffer, slots[step.buffer].tensor.get(), bytes_of(step.buffer));
  }

  void operator()(const Executable::Reuse& step) {
    const Buffer& buffer = program_.buffers[step.buffer];
    const Slot& old = slots[step.old];
    const Buffer& model = program_.buffers[step.old];
    // An input's own object may carry a history for autograd.
    const bool is_same = model.layout == buffer.layout && !model.is_donated;
    slots[step.buffer].tensor =
        is_same ? host_.share(old.tensor.get()) : view_of({buffer.layout, step.old, 0});
    slots[step.buffer].data = old.data;
    if (check_) check_->holds(step.buffer);
  }

  void operator()(const Executable::Claim& step) {
    void* old = slots[step.old].tensor.get();
    const int64_t bytes = value_of(step.reach) * size_of(program_.buffers[step.buffer].dtype);
    if (may_claim_ && bytes >= kFewestBytesToClaim && !slots[step.buffer].tensor &&
        host_.is_sole_owner(old) && host_.storage_bytes(old) == bytes)
      return (*this)(Executable::Reuse{step.buffer, step.old});
    allocate(step.buffer);
    if (check_) check_->holds(step.buffer);
  }

  void operator()(const Executable::Free& step) {
    if (check_) check_->frees(step.buffer, slots[step.buffer].tensor.get());
    slots[step.buffer].tensor.reset();
  }

  void operator()(const Executable::RunKernel& step) {
    if (check_) check_->runs(step.node, step.node + count(step.members) - 1);
    const DeviceId device = program_.nodes[step.node].loop()->device;
    enter(device);
    gather_arguments(step, /*with_addresses=*/true);
    const Runnable* variant = &variant_for(step);
    if (!variant->fits(device, host_)) {
      key_.push_back(LaunchVariants::kPortableClusters);
      variant = &built(step);
    }
    observed(step.node, executable_.kernels[step.kernel]->name(),
             [&] { variant->launch(members_, device, host_, workspace); });
  }

  void operator()(const Executable::RunCall& step) {
    if (check_) check_->runs(step.node, step.node);
    const Call& call = *program_.nodes[step.node].call();
    std::optional<LibraryOnOneThread> alone;
    if (step.is_on_one_thread) alone.emplace(host_);
    observed(step.node, {},
             [&] { take(step.results, results_of(call, step.takes_result), call.name); });
  }

  void operator()(const Executable::RunUserKernel& step) {
    if (check_) check_->runs(step.node, step.node);
    enter(step.launch->device());
    const Call& call = *program_.nodes[step.node].call();
    UserArguments given;
    for (const Argument& argument : call.arguments) {
      const auto [value, real] = numbers_for(argument);
      given.values.push_back(value);
      given.reals.push_back(real);
    }
    for (const BufferId id : call.updated) {
      if (program_.buffers[id].updates != kNone)
        given.updated.emplace_back(slots[id].data, bytes_of(id));
    }
    observed(step.node, step.launch->kernel().name, [&] { step.launch->launch(given, host_); });
  }

 private:
  // Gives the variant for members_, and leaves its key in key_.
  const Runnable& variant_for(const Executable::RunKernel& step) {
    const LaunchVariants& kernel = *executable_.kernels[step.kernel];
    kernel.write_key(members_, key_);
    if (const Runnable* known = kernel.find(key_)) return *known;
    if (executable_.history) executable_.history->update(visit_, symbols);
    key_ = key_to_serve(executable_, step, key_, visit_);
    return built(step);
  }

  // Gives the variant for key_, and builds it if it is missing.
  const Runnable& built(const Executable::RunKernel& step) {
    const LaunchVariants& kernel = *executable_.kernels[step.kernel];
    if (kernel.find(key_) == nullptr)
      host_.run_unlocked([&] { build_for_launch(executable_, step, key_, symbols, visit_); });
    return *kernel.find(key_);
  }

  template <class Launch>
  void observed(int node, const std::string& kernel, const Launch& launch) {
    is_observed_ ? run_observed(executable_, node, kernel, *this, host_, launch) : launch();
  }

  [[nodiscard]] int64_t value_of(Expr e) const {
    return e.is(Expr::Kind::Constant) ? e->number : evaluate(e, {symbols});
  }

  void evaluate_all(const std::vector<Expr>& expressions, std::vector<int64_t>& values) const {
    values.clear();
    for (const Expr e : expressions) values.push_back(value_of(e));
  }

  void evaluate_layout(const Layout& layout) {
    evaluate_all(layout.sizes, sizes_);
    evaluate_all(layout.strides, strides_);
  }

  [[nodiscard]] int64_t bytes_of(BufferId id) const {
    return program_.buffers[id].bytes([this](Expr size) { return value_of(size); });
  }

  void gather_arguments(const Executable::RunKernel& step, bool with_addresses) {
    pointers_.clear();
    sizes_.clear();
    for (const auto& [buffers, sizes] : step.members) {
      for (const auto& [id, offset] : buffers) {
        const int64_t bytes = value_of(offset) * size_of(program_.buffers[id].dtype);
        pointers_.push_back(with_addresses ? slots[id].data + bytes : std::bit_cast<void*>(bytes));
      }
      pointers_.push_back(nullptr);
      for (const Expr size : sizes) sizes_.push_back(value_of(size));
    }
    members_.clear();
    Arguments rest{pointers_, sizes_};
    for (const auto& [buffers, sizes] : step.members) {
      members_.push_back(
          {rest.pointers.first(buffers.size() + 1), rest.symbols.first(sizes.size())});
      rest = {rest.pointers.subspan(buffers.size() + 1), rest.symbols.subspan(sizes.size())};
    }
  }

  // Gives the argument as an integer or an address, and as a real number.
  std::pair<int64_t, double> numbers_for(const Argument& argument) {
    if (argument.is(Kind::Real)) return {0, argument.real};
    if (!argument.is(Kind::Tensor)) {
      const int64_t value = value_of(argument.number);
      return {value, static_cast<double>(value)};
    }
    const Slot& slot = slots[argument.view.buffer];
    const DType type = program_.buffers[argument.view.buffer].dtype;
    if (type != DType::Object)
      return {reinterpret_cast<int64_t>(slot.data) + value_of(argument.view.offset) * size_of(type),
              0};
    const double real = host_.to_real(slot.tensor.get());
    return {real != 0 ? 1 : 0, real};
  }

  Ref view_of(const View& view) {
    evaluate_layout(view);
    return host_.view(slots[view.buffer].tensor.get(), sizes_, strides_, value_of(view.offset));
  }

  Ref object_for(const Argument& argument) {
    switch (argument.kind) {
      case Kind::None: return host_.none();
      case Kind::Bool: return host_.boolean(argument.number != 0);
      case Kind::Size: return host_.integer(value_of(argument.number));
      case Kind::Real: return host_.real(argument.real);
      case Kind::Text: return host_.text(argument.text);
      case Kind::HostObject: return host_.object(static_cast<int>(argument.number->number));
      case Kind::Tensor: break;
      case Kind::List: {
        auto items = objects_for(argument.items);
        return host_.list(items);
      }
    }
    const View& view = argument.view;
    const bool is_whole = view.offset == 0 &&
                          static_cast<const Layout&>(view) == program_.buffers[view.buffer].layout;
    return is_whole ? host_.share(slots[view.buffer].tensor.get()) : view_of(view);
  }

  // Autograd marks its outputs by identity, so two outputs must not be one object.
  Ref output_for(const Argument& output) {
    Ref object = object_for(output);
    const bool is_taken =
        output.is(Kind::Tensor) && std::exchange(slots[output.view.buffer].is_returned, true);
    if (!is_taken || !is_native(program_.buffers[output.view.buffer].dtype)) return object;
    const TensorFacts facts = host_.describe(object.get());
    return host_.view(object.get(), facts.sizes, facts.strides, 0);
  }

  std::vector<Ref> objects_for(const std::vector<Argument>& arguments) override {
    std::vector<Ref> objects;
    objects.reserve(arguments.size());
    for (const Argument& argument : arguments) objects.push_back(object_for(argument));
    return objects;
  }

  std::vector<Ref> results_of(const Call& call, bool takes_result) {
    if (call.builtin() == Builtin::Join) return objects_for({call.arguments[0].items[0]});
    if (!call.is<ControlFlow>()) {
      auto arguments = objects_for(call.arguments);
      if (call.builtin() == Builtin::Identity) return arguments;
      void* result = takes_result ? slots[call.results[0].view.buffer].tensor.get() : nullptr;
      return result != nullptr ? host_.call_into(result, arguments, call.keywords)
                               : host_.call(call.callee, arguments, call.keywords);
    }
    std::vector<std::vector<Ref>> lists;
    lists.reserve(call.arguments.size());
    for (const Argument& argument : call.arguments) {
      lists.push_back(
          objects_for(argument.is(Kind::List) ? argument.items : std::vector{argument}));
    }
    return run_control_flow(call, executable_.bodies, host_, std::move(lists));
  }

  void bind_symbols(const Executable::Receive& step, void* object) {
    const View& view = step.expected.view;
    if (!step.expected.is(Kind::Tensor)) {
      symbols[step.expected.number->number] = host_.to_integer(object);
      return;
    }
    std::vector<int64_t> numbers;  // Sizes, then strides.
    if (is_native(program_.buffers[view.buffer].dtype)) {
      const TensorFacts facts = host_.describe(object);
      numbers.assign(facts.sizes.begin(), facts.sizes.end());
      numbers.insert(numbers.end(), facts.strides.begin(), facts.strides.end());
    } else {
      numbers = host_.describe_opaque(object).layout;
    }
    const int rank = count(numbers) / 2;
    for (const int index : step.binds) {
      if (rank != view.rank() && index >= std::min(rank, view.rank()))
        fail("a tensor has another rank than it had in tracing");
      const Expr symbol =
          index < view.rank() ? view.sizes[index] : view.strides[index - view.rank()];
      symbols[symbol->number] = numbers[index];
    }
  }

  // Leaves the expected layout in sizes_ and strides_.
  bool has_expected_layout(const TensorFacts& facts, const Buffer& buffer) {
    evaluate_layout(buffer.layout);
    if (!std::ranges::equal(facts.sizes, sizes_)) return false;
    for (size_t dim = 0; dim < sizes_.size(); ++dim) {
      if (sizes_[dim] > 1 && facts.strides[dim] != strides_[dim]) return contains(sizes_, 0);
    }
    return true;
  }

  // Tracing may guess an operator's strides or type wrongly, and a hook may hand back a tensor with
  // others.
  void check_layout(BufferId id, std::string_view source) {
    Slot& slot = slots[id];
    const Buffer& buffer = program_.buffers[id];
    const TensorFacts facts = host_.describe(slot.tensor.get());
    const bool is_as_expected = has_expected_layout(facts, buffer);
    const bool is_convertible =
        facts.dtype == buffer.dtype || (is_float(facts.dtype) && is_float(buffer.dtype));
    if (!std::ranges::equal(facts.sizes, sizes_) || !is_convertible ||
        !host_.is_on(facts, buffer.device)) {
      fail(source, " gave a tensor of ", name_of(facts.dtype), "[", join(facts.sizes, ", "),
           "], which differs in shape, type or device from the ", name_of(buffer.dtype), "[",
           join(sizes_, ", "), "] of tracing");
    }
    slot.data = static_cast<char*>(facts.data);
    if (is_as_expected && facts.dtype == buffer.dtype &&
        (slot.data != nullptr || contains(sizes_, 0)))
      return;
    slot.tensor = host_.copy_as(slot.tensor.get(), buffer.dtype, strides_);
    slot.data = static_cast<char*>(host_.describe(slot.tensor.get()).data);
  }

  void bind_symbols(const std::vector<Executable::Receive>& steps,
                    const std::vector<Ref>& objects) {
    for (size_t i = 0; i < steps.size(); ++i) {
      if (!steps[i].binds.empty()) bind_symbols(steps[i], objects[i].get());
    }
  }

  void receive(const std::vector<Executable::Receive>& steps, std::vector<Ref> objects,
               std::string_view source) {
    for (size_t i = 0; i < steps.size(); ++i) {
      if (!steps[i].expected.is(Kind::Tensor)) continue;
      slots[steps[i].expected.view.buffer].tensor = std::move(objects[i]);
      if (check_) check_->holds(steps[i].expected.view.buffer);
      if (steps[i].is_addressed) check_layout(steps[i].expected.view.buffer, source);
    }
  }

  const Executable& executable_;
  const Program& program_;
  Host& host_;
  bool may_claim_ = true;
  bool owns_device_ = true;
  bool is_observed_ = false;
  DeviceId device_ = kCpu;  // The CUDA device that we made current, if any.
  DeviceId callers_device_ = kCpu;
  std::vector<int64_t> sizes_;
  std::vector<int64_t> strides_;
  std::vector<void*> pointers_;
  std::vector<Arguments> members_;
  LaunchVariants::Key key_;
  SizeHistory::Visit visit_;
  std::optional<MemoryCheck> check_;
};

}  // namespace

std::vector<Ref> execute(const Executable& executable, Host& host, std::vector<Ref> inputs) {
  return Execution(executable, host).run(std::move(inputs));
}

std::unique_ptr<Frame> empty_frame(const Executable& executable, Host& host) {
  return std::make_unique<Execution>(executable, host);
}

std::unique_ptr<Frame> start_frame(const Executable& executable, Host& host,
                                   std::vector<Ref> inputs) {
  auto frame = std::make_unique<Execution>(executable, host);
  if (!frame->accept(inputs))
    fail("these sizes are too far from those that the graph was scheduled for");
  return frame;
}

}  // namespace fw
