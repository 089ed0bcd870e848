# Each target makes its own virtual environment. PYTHON must be 3.10 or later.
PYTHON ?= python3
# What samples its cases takes this seed, and prints it.
export JAXPOOL_SEED ?= $(shell printf %d 0x$$(git rev-parse HEAD 2>/dev/null | cut -c1-6)0)
KERNELS = $(shell find jaxpool/_backends -name '*.cc' -o -name '*.h')

.PHONY: demo test test-quick fuzz bench bench-quick sweep docs lint clean
.PHONY: native-sanitized native-threads native-neon metaljax
.PRECIOUS: .venv-%/installed

demo: .venv-demo/installed
	.venv-demo/bin/python examples/demo.py

# Compiling is most of the tests' time, so they skip LLVM's optimizer. XLA's own passes still run.
test test-quick: export XLA_FLAGS ?= --xla_backend_optimization_level=0
test test-quick: PYTEST = .venv-test/bin/python -m pytest -q -n auto --maxprocesses 4

# SAMPLE=1 runs every case of these two folders too.
test: .venv-test/installed
	$(PYTEST) --sample $(or $(SAMPLE),4) $(addprefix --sample-only=tests/,conformance scale) $(ARGS)

test-quick: .venv-test/installed
	$(PYTEST) --sample 10000 tests/conformance tests/test_imports.py \
		tests/lowerings/test_every_method.py $(ARGS)

fuzz: .venv-test/installed
	.venv-test/bin/python -m tests.properties --count 1000 $(ARGS)

bench: .venv-bench/installed
	.venv-bench/bin/python -m benchmarks $(ARGS)

bench-quick: .venv-bench/installed
	.venv-bench/bin/python -m benchmarks --quick $(ARGS)

sweep: .venv-test/installed
	.venv-test/bin/python -m benchmarks.sweep $(ARGS)

# The kernels alone, on random geometries, with warnings as errors. CASES says how many.
native-sanitized: FLAGS = -Og -fsanitize=address,undefined -fno-sanitize-recover=all
native-threads: FLAGS = -O1 -fsanitize=thread
native-neon: FLAGS = -O2 -static
native-neon: CROSS = -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
	-DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DCMAKE_CROSSCOMPILING_EMULATOR=qemu-aarch64

native-sanitized native-threads native-neon:
	cmake -S . -B build/$@ -DJAXPOOL_NATIVE_TESTS=ON -DCMAKE_CXX_FLAGS="-Werror $(FLAGS)" \
		-DJAXPOOL_TEST_ARGUMENTS="$(or $(CASES),150) $(JAXPOOL_SEED)" $(CROSS)
	cmake --build build/$@ --parallel $$(getconf _NPROCESSORS_ONLN)
	@echo "JAXPOOL_SEED=$(JAXPOOL_SEED)"
	ctest --test-dir build/$@ --parallel 2 --output-on-failure

# An Apple plugin on Linux, over MLX's CPU build. It needs g++, and a PYTHON of 3.12 or later.
# SAMPLE=1 runs every conformance case.
metaljax: export JAX_PLATFORMS = metal,cpu
metaljax: export JAXPOOL_VARIANTS = auto
metaljax: export MLX_DISABLE_COMPILE = 1
# Its check of compiler options reads freed memory.
metaljax: export METALJAX_COMPILE_OPTIONS = ignore
# Freed memory is overwritten, so that such a fault shows on every run and not on a few.
metaljax: export GLIBC_TUNABLES = glibc.malloc.perturb=165:glibc.malloc.tcache_count=0
metaljax: PYTEST = .venv-metaljax/bin/python -m pytest -q -rs -p tests.plugin.on_metaljax

metaljax: .venv-metaljax/installed
	$(PYTEST) tests/plugin $(addprefix tests/apple/test_,cnn_layers.py cnn_placement.py mlc.py)
	$(PYTEST) tests/conformance $(addprefix tests/apple/test_,graph.py graph_convolution.py) \
		--sample $(or $(SAMPLE),3)

docs: .venv-docs/installed
	.venv-docs/bin/python -m mkdocs build --strict

lint: .venv-lint/installed
	.venv-lint/bin/ruff check
	.venv-lint/bin/ruff format --check
	.venv-lint/bin/mypy
	.venv-lint/bin/clang-format --dry-run --Werror $$(git ls-files '*.cc' '*.h' '*.cu' '*.cuh')

clean:
	rm -rf .venv-* build dist site jaxpool/_backends/*/*.so

# The stem names a dependency group of pyproject.toml. EXTRA=cuda, mps or metal adds a GPU plugin.
.venv-%/installed: pyproject.toml CMakeLists.txt $(KERNELS)
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/python -m pip install --quiet "pip>=25.1"
	.venv-$*/bin/python -m pip install --quiet --editable ".$(EXTRA:%=[%])" --group $*
	touch $@

# 0.11.3 is the last metaljax with a source package. Its wheel calls itself one for macOS.
.venv-metaljax/installed: PIP = .venv-metaljax/bin/python -m pip --quiet
.venv-metaljax/installed: pyproject.toml
	$(PYTHON) -m venv --clear .venv-metaljax
	$(PIP) install "pip>=25.1"
	$(PIP) install --no-compile --group metaljax
	PATH="$(CURDIR)/tests/plugin:$$PATH" $(PIP) wheel --no-deps --no-cache-dir \
		--wheel-dir .venv-metaljax metaljax==0.11.3
	$(PIP) install --no-deps --platform macosx_14_0_arm64 .venv-metaljax/*.whl \
		--target .venv-metaljax/lib/python3*/site-packages
	touch $@
