#include "python_host.h"

#include <dlpack/dlpack.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <bit>
#include <set>
#include <unordered_map>

#include "support/cancellation.h"
#include "support/error.h"

namespace nb = nanobind;

namespace fw {
namespace {

DType dtype_of(const DLTensor& tensor) {
  using enum DType;
  const auto by_width = [&](std::array<DType, 4> types) {
    const int place = std::countr_zero(tensor.dtype.bits) - 3;
    return place >= 0 && place < 4 ? types[place] : Opaque;
  };
  switch (tensor.dtype.code) {
    case kDLInt: return by_width({I8, I16, I32, I64});
    case kDLUInt: return by_width({U8, U16, U32, U64});
    case kDLFloat: return by_width({Opaque, F16, F32, F64});
    case kDLBfloat: return BF16;
    case kDLBool: return Bool;
    case kDLFloat8_e4m3fn: return E4M3;
    case kDLFloat8_e5m2: return E5M2;
    default: return Opaque;
  }
}

nb::handle borrowed(void* object) { return static_cast<PyObject*>(object); }

nb::object tuple_of(Host::Numbers numbers) {
  auto tuple = nb::steal(PyTuple_New(std::ssize(numbers)));
  for (Py_ssize_t i = 0; i < std::ssize(numbers); ++i) {
    PyTuple_SetItem(tuple.ptr(), i, PyLong_FromLongLong(numbers[i]));
  }
  return tuple;
}

void flatten(nb::handle result, std::vector<Ref>& leaves) {
  if (PyTuple_Check(result.ptr()) || PyList_Check(result.ptr())) {
    for (const nb::handle item : result) flatten(item, leaves);
  } else {
    leaves.push_back(to_ref(nb::borrow(result)));
  }
}

class PythonHost final : public Host {
 public:
  PythonHost(nb::handle services, nb::list table)
      : table_(std::move(table)),
        allocate_cpu_(services.attr("allocate_cpu")),
        allocate_gpu_(services.attr("allocate_gpu")),
        view_(services.attr("view")),
        matmul_into_(services.attr("matmul_into")),
        copy_as_(services.attr("copy_as")),
        clone_(services.attr("clone")),
        stack_(services.attr("stack")),
        memory_of_(services.attr("memory_of")),
        is_lazy_clone_(services.attr("is_lazy_clone")),
        is_unshared_(services.attr("is_unshared")),
        exchange_device_(services.attr("exchange_device")),
        restore_device_(services.attr("restore_device")),
        cpu_threads_(services.attr("cpu_threads")),
        tensor_type_(services.attr("tensor_type")),
        expect_capture_(services.attr("expect_capture")),
        new_pool_(services.attr("new_pool")),
        library_settings_(services.attr("library_settings")),
        inspection_(nb::module_::import_("fusewire._inspection")),
        watcher_(inspection_.attr("watcher")),
        aliases_(nb::cast<decltype(aliases_)>(services.attr("device_aliases"))) {
    for (size_t i = 0; i < dtypes_.size(); ++i) {
      dtypes_[i] = services.attr("dtypes")[std::string(name_of(static_cast<DType>(i))).c_str()];
    }
    // PyTorch publishes this table, which gives a tensor's pointer and layout with no linking.
    const nb::object capsule = services.attr("dlpack_exchange");
    exchange_ =
        static_cast<DLPackExchangeAPI*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
    if (exchange_ == nullptr) throw nb::python_error();
    if (exchange_->header.version.major != DLPACK_MAJOR_VERSION)
      fail("this PyTorch speaks DLPack ", exchange_->header.version.major, ": upgrade Fusewire");
  }

  Ref allocate(DType dtype, DeviceId device, Numbers sizes, Numbers strides) override {
    const nb::object& function = device == kCpu ? allocate_cpu_ : allocate_gpu_;
    return to_ref(
        function(tuple_of(sizes), tuple_of(strides), dtypes_[static_cast<size_t>(dtype)]));
  }

  Ref view(void* base, Numbers sizes, Numbers strides, int64_t offset) override {
    return to_ref(view_(borrowed(base), tuple_of(sizes), tuple_of(strides), offset));
  }

  Ref copy_as(void* tensor, DType dtype, Numbers strides) override {
    return to_ref(
        copy_as_(borrowed(tensor), dtypes_[static_cast<size_t>(dtype)], tuple_of(strides)));
  }

  Ref clone(void* value) override { return to_ref(clone_(borrowed(value))); }
  int64_t length(void* tensor) override { return static_cast<int64_t>(nb::len(borrowed(tensor))); }
  Ref select(void* tensor, int64_t position) override {
    return to_ref(borrowed(tensor)[nb::int_(position)]);
  }
  Ref stack(std::span<Ref> tensors) override { return to_ref(stack_(from_ref(list(tensors)))); }

  bool is_tensor(void* object) override {
    return PyObject_TypeCheck(borrowed(object).ptr(),
                              reinterpret_cast<PyTypeObject*>(tensor_type_.ptr())) != 0;
  }

  TensorFacts describe(void* tensor) override {
    if (has_met_lazy_clone_ && is_lazy_clone(tensor)) return describe_lazy_clone(tensor);
    DLTensor facts{};
    if (exchange_->dltensor_from_py_object_no_sync(tensor, &facts) != 0) throw nb::python_error();
    const auto rank = static_cast<size_t>(facts.ndim);
    return {facts.data == nullptr ? nullptr : static_cast<char*>(facts.data) + facts.byte_offset,
            dtype_of(facts),
            facts.device.device_type == kDLCUDA ? facts.device.device_id : kCpu,
            {facts.shape, rank},
            {facts.strides, rank},
            facts.dtype.bits / 8};
  }

  [[nodiscard]] bool is_on(const TensorFacts& tensor, DeviceId device) const override {
    return tensor.device == holder_of(device);
  }

  OpaqueTensor describe_opaque(void* tensor) override {
    auto [address, element_bytes, layout] =
        nb::cast<std::tuple<uintptr_t, int, std::vector<int64_t>>>(memory_of_(borrowed(tensor)));
    return {std::bit_cast<void*>(address), element_bytes, std::move(layout)};
  }

  int64_t storage_offset(void* tensor) override {
    return nb::cast<int64_t>(borrowed(tensor).attr("storage_offset")());
  }

  void announce_input(void* tensor, bool is_written) override {
    if ((is_written && !has_met_lazy_clone_) || !is_tensor(tensor) || !is_lazy_clone(tensor))
      return;
    has_met_lazy_clone_ = true;
    if (is_written) borrowed(tensor).attr("data_ptr")();
  }

  int64_t to_integer(void* number) override {
    return nb::cast<int64_t>(nb::int_(borrowed(number)));
  }
  double to_real(void* number) override { return nb::cast<double>(nb::float_(borrowed(number))); }
  Ref share(void* object) override { return to_ref(nb::borrow(borrowed(object))); }
  Ref none() override { return to_ref(nb::none()); }
  Ref boolean(bool value) override { return to_ref(nb::bool_(value)); }
  Ref integer(int64_t value) override { return to_ref(nb::int_(value)); }
  Ref real(double value) override { return to_ref(nb::float_(value)); }
  Ref text(const std::string& value) override { return to_ref(nb::cast(value)); }
  Ref object(int place) override { return to_ref(table_[place]); }

  Ref list(std::span<Ref> items) override {
    nb::list made;
    for (Ref& item : items) made.append(from_ref(std::move(item)));
    return to_ref(std::move(made));
  }

  std::vector<Ref> call(int callee, std::span<const Ref> arguments,
                        const std::vector<std::string>& keywords) override {
    return call_with(table_[callee], {}, arguments, keywords);
  }

  std::vector<Ref> call_into(void* result, std::span<const Ref> arguments,
                             const std::vector<std::string>& keywords) override {
    return call_with(matmul_into_, {borrowed(result).ptr()}, arguments, keywords);
  }

  DeviceId exchange_device(DeviceId device) override {
    return nb::cast<int>(exchange_device_(device));
  }

  void restore_device(DeviceId device) override { restore_device_(device); }

  void* stream(DeviceId device) override {
    void* current = nullptr;
    if (holder_of(device) == kCpu) return current;
    if (exchange_->current_work_stream(kDLCUDA, device, &current) != 0) throw nb::python_error();
    return current;
  }

  int cpu_threads() override { return nb::cast<int>(cpu_threads_()); }

  void check_for_interrupt() override {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }

  bool is_sole_owner(void* tensor) override {
    return Py_REFCNT(borrowed(tensor).ptr()) == 1 && nb::cast<bool>(is_unshared_(borrowed(tensor)));
  }

  int64_t storage_bytes(void* tensor) override {
    return nb::cast<int64_t>(borrowed(tensor).attr("untyped_storage")().attr("nbytes")());
  }

  void expect_capture(DeviceId device) override { expect_capture_(device); }

  Ref new_pool(DeviceId device, void* stream) override {
    return to_ref(new_pool_(device, reinterpret_cast<uintptr_t>(stream)));
  }

  Outcome run_in_pool(void* pool, bool calls_libraries,
                      const std::function<void()>& work) override {
    const nb::object outcome =
        borrowed(pool).attr("run")(calls_libraries, nb::cpp_function([&] { work(); }));
    return static_cast<Outcome>(nb::cast<int>(nb::int_(outcome)));
  }

  int64_t library_settings() override { return nb::cast<int64_t>(library_settings_()); }

  Watcher watcher() override { return static_cast<Watcher>(nb::cast<int>(watcher_())); }

  void run_watched(const Watched& launch, const std::function<void()>& work) override {
    inspection_.attr("run_watched")(
        launch.label, nb::make_tuple(reinterpret_cast<uintptr_t>(launch.executable), launch.node),
        holder_of(launch.device), nb::cpp_function([&] { work(); }));
  }

  std::string synchronize(DeviceId device) override {
    return holder_of(device) == kCpu
               ? ""
               : nb::cast<std::string>(inspection_.attr("synchronize")(device));
  }
  std::string describe_non_finite(void* tensor) override {
    return nb::cast<std::string>(inspection_.attr("describe_non_finite")(borrowed(tensor)));
  }
  Ref copy_to_cpu(void* tensor) override {
    return to_ref(inspection_.attr("copy_to_cpu")(borrowed(tensor)));
  }
  void save(void* object, const std::string& path) override {
    inspection_.attr("save")(borrowed(object), nb::bytes(path.data(), path.size()));
  }

  void run_unlocked(const std::function<void()>& work) override { run_without_gil(work); }

 private:
  // The arguments follow `objects`.
  std::vector<Ref> call_with(const nb::object& function, std::vector<PyObject*> objects,
                             std::span<const Ref> arguments,
                             const std::vector<std::string>& keywords) {
    objects.reserve(objects.size() + arguments.size());
    for (const Ref& argument : arguments) objects.push_back(static_cast<PyObject*>(argument.get()));
    // The keywords of a call never move, so their address stands for them.
    nb::object& names = keyword_tuples_[&keywords];
    if (!names.is_valid() && !keywords.empty()) names = nb::tuple(nb::cast(keywords));
    const auto result = nb::steal(PyObject_Vectorcall(
        function.ptr(), objects.data(), objects.size() - keywords.size(), names.ptr()));
    if (!result.is_valid()) throw nb::python_error();
    std::vector<Ref> leaves;
    flatten(result, leaves);
    return leaves;
  }

  [[nodiscard]] DeviceId holder_of(DeviceId device) const {
    return aliases_.contains(device) ? aliases_.at(device) : device;
  }

  bool is_lazy_clone(void* tensor) { return is_lazy_clone_(borrowed(tensor)).ptr() == Py_True; }

  // DLPack would ask for writable memory.
  TensorFacts describe_lazy_clone(void* tensor) {
    const OpaqueTensor found = describe_opaque(tensor);
    const std::span layout(*lazy_layouts_.insert(found.layout).first);
    const nb::object dtype = borrowed(tensor).attr("dtype");
    const auto* known = std::ranges::find(dtypes_, dtype.ptr(), &nb::object::ptr);
    return {found.data,
            known == dtypes_.end() ? DType::Opaque : static_cast<DType>(known - dtypes_.begin()),
            nb::cast<DeviceId>(borrowed(tensor).attr("get_device")()),
            layout.first(layout.size() / 2),
            layout.last(layout.size() / 2),
            found.element_bytes};
  }

  nb::list table_;
  nb::object allocate_cpu_;
  nb::object allocate_gpu_;
  nb::object view_;
  nb::object matmul_into_;
  nb::object copy_as_;
  nb::object clone_;
  nb::object stack_;
  nb::object memory_of_;
  nb::object is_lazy_clone_;
  nb::object is_unshared_;
  nb::object exchange_device_;
  nb::object restore_device_;
  nb::object cpu_threads_;
  nb::object tensor_type_;
  nb::object expect_capture_;
  nb::object new_pool_;
  nb::object library_settings_;
  nb::object inspection_;
  nb::object watcher_;
  std::map<DeviceId, DeviceId> aliases_;
  bool has_met_lazy_clone_ = false;
  std::set<std::vector<int64_t>> lazy_layouts_;  // The facts of lazy clones point into these.
  std::array<nb::object, static_cast<size_t>(DType::F64) + 1> dtypes_;
  const DLPackExchangeAPI* exchange_ = nullptr;
  std::unordered_map<const void*, nb::object> keyword_tuples_;
};

}  // namespace

std::unique_ptr<Host> make_python_host(nb::handle services, nb::list table) {
  return std::make_unique<PythonHost>(services, std::move(table));
}

void run_without_gil(const std::function<void()>& work, nb::handle check) {
  const Cancellation watch([check] {
    const nb::gil_scoped_acquire acquire;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    if (check.is_valid()) check();
  });
  const nb::gil_scoped_release release;
  work();
}

Ref to_ref(nb::object object) {
  return {object.release().ptr(), [](void* owned) { Py_DECREF(static_cast<PyObject*>(owned)); }};
}

nb::object from_ref(Ref ref) { return nb::steal(static_cast<PyObject*>(ref.release())); }

}  // namespace fw
