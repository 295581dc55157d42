# Every target makes its own virtual environment. docs/development.md describes them.
PYTHON ?= python3
VENV ?= .venv
TORCH ?= torch
PYTEST_ARGS ?=
PROGRAMS ?= 20000
BASE ?= HEAD
OTHER ?=
DIFF_ARGS ?=
# Packages are installed uncompiled, and many tests start Python anew.
unexport PYTHONDONTWRITEBYTECODE

BIN := $(abspath $(VENV))/bin
TOOLS := $(abspath build/tools)/bin
PIP_INSTALL := -m pip install --quiet --disable-pip-version-check --no-compile
SOURCES := CMakeLists.txt pyproject.toml \
           $(shell find cmake src bindings python tests/platforms -type f ! -name '*.pyc' ! -name '*.so')
CXX_FILES := $(shell find src bindings tests benchmarks -name '*.cpp' -o -name '*.h')
FUZZ := $(BIN)/python -m fuzzers.fuzz
JOBS := $(shell nproc)
# Python leaks by design, and ASan must find the C++ library before the first exception.
SANITIZED = PYTHONPATH=$(abspath build/sanitized) CXX=$(abspath tests/trapping-c++) \
            ASAN_OPTIONS=detect_leaks=0:protect_shadow_gap=0 \
            LD_PRELOAD="$(shell g++ -print-file-name=libasan.so) libstdc++.so.6"

.PHONY: demo test test-cpp test-python test-long test-sanitized sweep fuzz fuzz-triton fuzz-text \
        fuzz-attention fuzz-sanitized kernel-diff scaling unrolled docs lint lint-python lint-cpp format \
        environment clean

demo: $(VENV)/.fusewire
	$(BIN)/python examples/train_transformer.py

test: test-cpp test-python

test-cpp: build/.wheel
	$(TOOLS)/cmake --build build/cmake --target fusewire_tests
	build/cmake/fusewire_tests --gtest_brief=1

# A thread that spins would take its core from another worker.
test-python: $(VENV)/.fusewire $(VENV)/.test
	OMP_WAIT_POLICY=PASSIVE $(BIN)/python -m pytest -q -n $(JOBS) --dist worksteal -m 'not long' \
	  $(PYTEST_ARGS)

test-long: $(VENV)/.fusewire $(VENV)/.test $(VENV)/.recipes
	OMP_WAIT_POLICY=PASSIVE $(BIN)/python -m pytest -q -n $(JOBS) --dist worksteal -m long

test-sanitized: build/.sanitized $(VENV)/.test
	$(TOOLS)/cmake --build build/cmake-sanitized --target fusewire_tests
	build/cmake-sanitized/fusewire_tests --gtest_brief=1
	cd tests/python && $(SANITIZED) $(FUZZ) --programs 110 --jobs 1

fuzz-sanitized: build/.sanitized $(VENV)/.test
	cd tests/python && $(SANITIZED) $(FUZZ) --programs $(PROGRAMS)

sweep: $(VENV)/.fusewire $(VENV)/.test
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n $(JOBS) --dist worksteal --whole-sweep \
	  tests/python/operators/test_operator_sweep.py

fuzz: $(VENV)/.fusewire $(VENV)/.test
	cd tests/python && $(FUZZ) --programs $(PROGRAMS)

fuzz-attention: $(VENV)/.fusewire $(VENV)/.test
	cd tests/python && $(BIN)/python -m fuzzers.attention --programs $(PROGRAMS)

fuzz-triton: $(VENV)/.fusewire $(VENV)/.test build/.sanitized
	$(TOOLS)/cmake --build build/cmake-sanitized --target fusewire_tests
	FUSEWIRE_FUZZ_ROUNDS=100000 build/cmake-sanitized/fusewire_tests --gtest_filter='Triton.*'
	$(BIN)/python -m pytest -q -n $(JOBS) --triton-kernels 1000 -k test_random_ \
	  tests/python/user_triton/test_user_kernel_accesses.py \
	  tests/python/user_triton/test_user_kernel_fuzz.py

fuzz-text: build/.sanitized
	$(TOOLS)/cmake --build build/cmake-sanitized --target fusewire_tests
	FUSEWIRE_FUZZ_ROUNDS=200000 build/cmake-sanitized/fusewire_tests --gtest_filter='TextIr.*'

kernel-diff: $(VENV)/.fusewire $(VENV)/.test
	$(BIN)/python tools/kernel_diff.py $(BASE) $(OTHER) $(DIFF_ARGS)

scaling: build/.wheel
	$(TOOLS)/cmake --build build/cmake --target fusewire_scheduling
	build/cmake/fusewire_scheduling

unrolled: $(VENV)/.fusewire
	$(BIN)/python benchmarks/unrolled.py

docs: $(VENV)/.fusewire
	$(BIN)/python tools/list_operators.py > build/operators.md
	mv build/operators.md docs/operators.md

lint: lint-python lint-cpp

lint-python: build/tools/.installed $(VENV)/.test
	$(TOOLS)/ruff format --check .
	$(TOOLS)/ruff check .
	$(TOOLS)/mypy --python-executable $(BIN)/python

lint-cpp: build/.wheel
	clang-format --dry-run --Werror $(CXX_FILES)
	$(TOOLS)/python tools/tidy.py build/cmake $(filter %.cpp,$(CXX_FILES))

format: build/tools/.installed
	clang-format -i $(CXX_FILES)
	$(TOOLS)/ruff check --fix-only .
	$(TOOLS)/ruff format .

environment: $(VENV)/.test

clean:
	rm -rf build $(VENV)

# The wheel is built where there is no PyTorch, and serves every environment.
build/tools/.installed: requirements/tools.txt
	$(PYTHON) -m venv build/tools
	$(TOOLS)/python $(PIP_INSTALL) -r $<
	touch $@

build/.wheel: build/tools/.installed $(SOURCES)
	rm -rf build/wheel
	PATH="$(TOOLS):$$PATH" $(TOOLS)/python -m pip wheel --quiet --no-deps --no-build-isolation \
	  -w build/wheel -Cbuild-dir=build/cmake -Ccmake.define.FUSEWIRE_TESTS=ON .
	touch $@

build/.sanitized: build/tools/.installed $(SOURCES)
	PATH="$(TOOLS):$$PATH" $(TOOLS)/python $(PIP_INSTALL) --no-deps --no-build-isolation --upgrade \
	  --target build/sanitized -Cbuild-dir=build/cmake-sanitized -Cinstall.strip=false \
	  -Ccmake.define.FUSEWIRE_TESTS=ON -Ccmake.define.FUSEWIRE_SANITIZE=ON .
	touch $@

$(VENV)/.torch:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python $(PIP_INSTALL) '$(TORCH)' numpy
	touch $@

$(VENV)/.test $(VENV)/.recipes: $(VENV)/.%: requirements/%.txt $(VENV)/.torch
	$(BIN)/python $(PIP_INSTALL) -r $< \
	  "torch==$$($(BIN)/python -c 'from importlib.metadata import version; print(version("torch"))')"
	touch $@

$(VENV)/.fusewire: $(VENV)/.torch build/.wheel
	$(BIN)/python $(PIP_INSTALL) --no-deps --force-reinstall build/wheel/*.whl
	touch $@
