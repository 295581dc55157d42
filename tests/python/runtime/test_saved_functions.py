"""Functions that aot_compile saves and load_compiled_function loads."""

import contextlib
import copy
import io
import pickle
import zipfile
from dataclasses import replace
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention.flex_attention import flex_attention
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import fusewire
from fusewire import _core
from fusewire._runtime import host
from fusewire._saved import archive, graph
from harness import engines
from harness.checking import assert_same, ints, observe, param, randn
from harness.marks import needs_gpu
from programs import saved_program, triton_kernels

IS_OLDEST = torch.__version__.startswith("2.11.")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu, id="gpu")]


@pytest.fixture(autouse=True)
def allowed():
    with torch._dynamo.config.patch(enable_aot_compile=True):
        yield


def compiled(fn, *args, backend="fusewire", **settings):
    return torch.compile(fn, backend=backend, fullgraph=True, **settings).aot_compile((args, {}))


def saved(fn, *args, **settings):
    function = compiled(fn, *args, **settings)
    return type(function).serialize(function).serialized_data


def load(data):
    return torch.compiler.load_compiled_function(io.BytesIO(data))


@contextlib.contextmanager
def elsewhere(has_compilers=False, **changes):
    """As in a new process, with no cache."""
    files = host.nvrtc_files() if has_compilers else ["/absent/libnvrtc.so"]
    services = host.Services(
        cpu_platform=host.cpu_platform.__wrapped__,
        gpu_platform=lambda index: _core.Platform.cuda(_core.Target.of_gpu(index), files),
    )
    variables = {"FUSEWIRE_CACHE_MIB": "0"} | ({} if has_compilers else {"CXX": "/absent/c++"})
    with (
        mock.patch.object(graph, "Services", lambda: replace(services, **changes)),
        mock.patch.dict("os.environ", variables),
    ):
        yield


def agrees(function, fn, *calls, device="cpu"):
    for args in calls:
        got, want = (observe(f, args, device) for f in (function, fn))
        assert_same(got[0] + got[1], want[0] + want[1], False)


@torch.library.custom_op("saved::tripled", mutates_args=())
def tripled(x: torch.Tensor) -> torch.Tensor:
    return x * 3


tripled.register_fake(torch.empty_like)
tripled.register_autograd(lambda _, gradient: gradient * 3)


def updates(x, y):
    x.mul_(2)
    return x[1:], x + y


PROGRAMS = {
    "inference": (lambda x: (x.softmax(-1), x.sum()), randn(5, 9)),
    "training": (saved_program.block, param(6, 8), param(8, 8), ints(0, 6, 20)),
    "update_and_view": (updates, randn(4, 3), randn(4, 3)),
    "constant": (lambda x: x * torch.tensor([1.0, 2, 3], device=x.device), param(2, 3)),
    "custom_operator": (lambda x: tripled(x.sin()).cos(), param(7)),
    "control_flow": (lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)), randn(7)),
    "effect": (lambda a: torch.linalg.inv(a + 9 * torch.eye(3, device=a.device)), param(3, 3)),
    "convolution": (
        lambda x, w: F.conv2d(F.conv2d(x, w).relu(), w),
        *(param(2, 4, 9, 9), param(4, 4, 3, 3)),
    ),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", PROGRAMS)
def test_it_loads_with_no_compiler(name, device):
    if name == "control_flow" and IS_OLDEST:
        pytest.skip("torch 2.11 cannot load its own guards on torch.cond")
    fn, *args = PROGRAMS[name]
    data = saved(fn, *(x.detach().to(device).requires_grad_(x.requires_grad) for x in args))
    with elsewhere():
        agrees(load(data), fn, *[args] * 5, device=device)


def of_any_size(x, w):
    return (x @ w).softmax(-1).sum(0), F.layer_norm(x.t(), x.shape[:1]).cumsum(0)


@pytest.mark.parametrize("device", DEVICES)
def test_new_sizes_need_no_compiler(device):
    example = (x.to(device).requires_grad_() for x in (randn(6, 8), randn(8, 16)))
    data = saved(of_any_size, *example, dynamic=True)
    sizes = [(2, 3, 5), (1000, 64, 33), *[(7, 5000, 2)] * 4]
    with elsewhere():
        calls = [(param(m, k), randn(k, n).div(k).requires_grad_()) for m, k, n in sizes]
        agrees(load(data), of_any_size, *calls, device=device)


def test_a_gpus_universal_kernels_take_any_sizes_and_pointers():
    data = saved(
        of_any_size, param(6, 8), param(8, 16), dynamic=True, backend=engines.backend("hosted-cuda")
    )
    with mock.patch.object(graph, "Services", lambda: engines.SERVICES["hosted-cuda"]):
        function = load(data)
        unaligned = randn(1 + 40 * 24)[1:].view(40, 24).requires_grad_()
        calls = (
            (param(2, 3), param(3, 5)),
            (param(300, 64), param(64, 33)),
            (unaligned, param(24, 8)),
        )
        agrees(function, of_any_size, *calls)


def test_a_gpus_kernels_load_with_no_nvrtc():
    def services(files):
        return engines.on_simulated_gpu(
            lambda: _core.Platform.cuda(_core.Target.card("h100"), files)
        )

    def backend(module, inputs):
        return fusewire._backend.compile_with(services(host.nvrtc_files()), module, inputs)

    data = saved(of_any_size, randn(6, 8), randn(8, 16), backend=backend, dynamic=True)
    without = services(["/absent/libnvrtc.so"])
    with elsewhere(**vars(without)), fusewire.explain() as report:
        load(data)
    assert all(kernel["registers"] > 0 for kernel in report.to_dict()["graphs"][0]["kernels"])


def test_a_module_takes_the_weights_that_it_is_called_with():
    def forward(model, x):
        return model(x)

    model, x = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)), randn(5, 4)
    data = saved(forward, model, x)
    nn.init.normal_(model[0].weight)
    twin = copy.deepcopy(model)
    with elsewhere():
        load(data)(model, x).sin().sum().backward()
    twin(x).sin().sum().backward()
    assert_close(model.state_dict(), twin.state_dict())
    assert_close(model[0].weight.grad, twin[0].weight.grad)


def test_a_checkpoint_draws_the_same_numbers_again():
    x = torch.ones(64, requires_grad=True)
    data = saved(lambda x: checkpoint(lambda x: F.dropout(x) * 1, x, use_reentrant=False), x)
    with elsewhere():
        y = load(data)(x)
        assert_close(torch.autograd.grad(y.sum(), x)[0], y)


@pytest.mark.skipif(IS_OLDEST, reason="torch 2.11 guards on the autocast that it is loaded under")
def test_autocast_need_not_be_on_while_it_loads():
    def fn(x):
        with torch.autocast("cpu", enabled=False):
            return x @ x

    x = randn(8, 8)
    with torch.autocast("cpu"):
        data = saved(fn, x)
    function = load(data)
    with torch.autocast("cpu"):
        assert_close(function(x), fn(x))


def test_inputs_that_begin_to_overlap_run_eagerly():
    function = load(saved(updates, randn(4, 3), randn(4, 3)))
    ours, theirs = (torch.arange(15.0).view(5, 3) for _ in range(2))
    assert_close(function(ours[1:], ours[:4]), updates(theirs[1:], theirs[:4]))


def test_other_threads_need_no_compiler_and_another_processor_compiles_again():
    fn, x = PROGRAMS["inference"]
    data = saved(fn, x * 1.5)
    with elsewhere(), mock.patch.object(torch, "get_num_threads", lambda: 7):
        agrees(load(data), fn, (x,))
    narrower = engines.with_vectors_of(16).cpu_platform
    with elsewhere(cpu_platform=narrower), pytest.raises(RuntimeError, match=r"no C.. compiler"):
        load(data)
    with elsewhere(has_compilers=True, cpu_platform=narrower):
        agrees(load(data), fn, (x,))


def test_another_release_computes_saved_statistics_itself():
    def fn(x, w):
        return F.rms_norm(x, (64,)).softmax(-1).exp() @ w

    args = param(512, 64), param(64, 8)
    function = compiled(fn, *args)
    contents = zipfile.ZipFile(io.BytesIO(function._artifacts.compiled_fn.data)).read("contents")
    assert b"fusewire_supply" in contents
    data = type(function).serialize(function).serialized_data
    with mock.patch.object(_core, "release", lambda: "later"):
        agrees(load(data), fn, args)


def test_a_loaded_function_can_be_saved_again():
    fn, *args = PROGRAMS["training"]
    function = load(saved(fn, *args))
    agrees(load(type(function).serialize(function).serialized_data), fn, args)


def test_what_only_this_process_has_is_named():
    with pytest.raises(RuntimeError, match="cannot be saved: "):
        saved(lambda q: flex_attention(q, q, q), randn(1, 2, 16, 16))


def test_generated_attention_loads_in_this_release_and_in_another():
    def fn(q, bias):
        return F.scaled_dot_product_attention(q, q, q, bias)

    args = param(1, 2, 16, 16), randn(16, 16)
    data = saved(fn, *args, options={"generate_attention": True})
    with elsewhere():
        agrees(load(data), fn, args)
    with mock.patch.object(_core, "release", lambda: "later"):
        agrees(load(data), fn, args)


def test_triton_kernels_are_saved_by_name(triton_engine):
    def fn(x):
        return triton_kernels.copied(x.sin()) * 2

    x = randn(300).to(engines.device_of(triton_engine))
    data = saved(fn, x, backend=engines.backend(triton_engine))
    with mock.patch.object(graph, "Services", lambda: engines.SERVICES[triton_engine]):
        assert_close(load(data)(x), x.sin() * 2)
        with (
            mock.patch.object(triton_kernels, "copy_kernel", None),
            pytest.raises(RuntimeError, match="copy_kernel to be importable"),
        ):
            load(data)


def inner_bytes():
    function = compiled(lambda x: x.sin(), randn(3))
    return function._artifacts.compiled_fn.data


def test_damage_gets_one_clear_error():
    data = inner_bytes()
    middle = len(data) // 2
    flipped = data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]
    for bad in (data[:middle], flipped, b"", pickle.dumps([1])):
        with pytest.raises(RuntimeError, match="damaged, or was not saved by Fusewire"):
            graph.SavedGraph.deserialize_compile_artifacts(bad)


def test_a_later_format_says_so():
    with mock.patch.object(archive, "FORMAT", archive.FORMAT + 1):
        data = inner_bytes()
    with pytest.raises(RuntimeError, match="by a later release"):
        graph.SavedGraph.deserialize_compile_artifacts(data)


def test_the_contents_name_nothing_inside_fusewire():
    fn, *args = PROGRAMS["training"]
    data = compiled(fn, *args)._artifacts.compiled_fn.data
    assert b"fusewire._" not in zipfile.ZipFile(io.BytesIO(data)).read("contents")


@pytest.mark.parametrize("path", saved_program.FILES, ids=lambda path: path.name)
def test_what_an_earlier_release_saved_still_runs(path):
    """PyTorch itself refuses a whole file from another release of its own or of Python."""
    if "training" in path.name and not IS_OLDEST:
        pytest.skip("it holds AOTAutograd's wrappers of torch 2.11")
    deserialize, data = pickle.loads(path.read_bytes())
    args = saved_program.arguments(trains="training" in path.name)
    agrees(deserialize(data), lambda *args: [saved_program.block(*args)], args)
