"""CPU kernels run on PyTorch's own threads."""

import os
import subprocess
import sys

PRELOADED = """
#include <dlfcn.h>
extern "C" {
int regions = 0;
void GOMP_parallel(void (*work)(void*), void* data, unsigned threads, unsigned flags) {
  ++regions;
  void* real = dlsym(dlopen("libgomp.so.1", RTLD_NOW | RTLD_NOLOAD), "GOMP_parallel");
  reinterpret_cast<decltype(&GOMP_parallel)>(real)(work, data, threads, flags);
}
}
"""
PROGRAM = """
import ctypes, torch
torch.set_num_threads(2)
regions = ctypes.c_int.in_dll(ctypes.CDLL(None), "regions")
compiled, x = torch.compile(lambda x: x.exp() * x, backend="fusewire"), torch.ones(1 << 20)
compiled(x)
before = regions.value
compiled(x)
print(regions.value - before)
"""


def test_a_preloaded_openmp_is_the_one_that_is_used(tmp_path):
    library = tmp_path / "preloaded.so"
    build = ["g++", "-shared", "-fPIC", "-xc++", "-", "-o", library]
    subprocess.run(build, input=PRELOADED, text=True, check=True)
    environment = os.environ | {"LD_PRELOAD": str(library)}
    assert subprocess.check_output([sys.executable, "-c", PROGRAM], env=environment) == b"1\n"
