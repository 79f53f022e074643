# Each target makes the virtual environment that it needs. Pass options on with ARGS, as in
# make test ARGS="-k dropout".
PYTHON ?= python3
DIST := dist

# The CUDA extra that suits the NVIDIA driver, if there is one. Drivers run CUDA 13 from version 580 on.
DRIVER := $(shell nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null | sed -n '1s/^\([0-9]*\)\..*/\1/p')
CUDA := $(if $(DRIVER),$(shell [ $(DRIVER) -ge 580 ] && echo cuda13 || echo cuda12))

WITHOUT_KERNELS := --config-settings=wheel.cmake=false --config-settings=wheel.py-api=py3

# The simulated GPU reads JSON that changes with cuDNN's version, so the tests pin it.
ifeq ($(shell uname),Linux)
.venv-test/ready: INSTALL = --editable ".[test,cuda12]" nvidia-cudnn-cu12==9.29.0.40
else
.venv-test/ready: INSTALL = --editable ".[test]"
endif
.venv-test-cuda13/ready: INSTALL = --editable ".[test,cuda13]" nvidia-cudnn-cu13==9.19.1.2
.venv-demo/ready: INSTALL = --editable ".[demo]"
.venv-demo-cuda%/ready: INSTALL = --editable ".[demo,$(CUDA)]"
.venv-lint/ready: INSTALL = --editable ".[lint,bioimageio]" $(WITHOUT_KERNELS)
.venv-docs/ready: INSTALL = --editable ".[docs]" $(WITHOUT_KERNELS)
.venv-wheel/ready: INSTALL = build auditwheel patchelf
.venv-benchmark/ready: INSTALL = --editable ".[peer,onnx]" openvino
.venv-gpu-cuda13/ready: INSTALL = --editable ".[test,demo,toolchain,cuda13,peer,torch,examples]"
# PyTorch's default build brings CUDA 13's cuDNN, which would overwrite CUDA 12's.
.venv-gpu-cuda12/ready: INSTALL = --editable ".[test,demo,toolchain,cuda12]"

DEMO := .venv-demo$(CUDA:%=-%)
CXX_SOURCES := $(shell find cudnngraph -name '*.cpp' -o -name '*.h')

.PHONY: help demo test lint docs wheel benchmark gpu-check

help:
	@echo "make demo       train a denoiser for a minute, on cuDNN if there is an NVIDIA driver"
	@echo "make test       run the tests; they need no GPU"
	@echo "make lint       check style, types and imports"
	@echo "make docs       build the manual into build/manual, and check its links"
	@echo "make wheel      build an sdist and a portable Linux wheel into dist"
	@echo "make benchmark  measure the cpu back end beside PyTorch"
	@echo "make gpu-check  run all that needs a GPU; ARGS=\"--only correctness\" takes one part"

demo: $(DEMO)/ready
	$(DEMO)/bin/python examples/denoise.py $(if $(CUDA),--device cuda) $(ARGS)

# The tests run side by side, so each gets one BLAS thread.
test: .venv-test/ready
	OPENBLAS_NUM_THREADS=1 .venv-test/bin/python -m pytest -q --numprocesses auto --maxprocesses 8 --dist worksteal $(ARGS)

lint: .venv-lint/ready
	.venv-lint/bin/ruff check
	.venv-lint/bin/ruff format --check
	find cudnngraph tests benchmarks -name '*.cpp' -o -name '*.h' -o -name '*.cu' -o -name '*.cuh' \
		| xargs .venv-lint/bin/clang-format --dry-run --Werror
	.venv-lint/bin/mypy
	.venv-lint/bin/lint-imports

docs: .venv-docs/ready
	PATH="$(CURDIR)/.venv-docs/bin:$$PATH" mkdocs build $(ARGS)

# The wheel is built from the sdist. It carries its own C++ library, so that only glibc limits where it runs.
wheel: .venv-wheel/ready
	rm -rf build/wheel
	LDFLAGS="$$LDFLAGS -static-libstdc++ -Wl,--exclude-libs,ALL" .venv-wheel/bin/python -m build --outdir build/wheel $(ARGS)
	PATH="$(CURDIR)/.venv-wheel/bin:$$PATH" auditwheel repair --wheel-dir "$(DIST)" build/wheel/*.whl
	cp build/wheel/*.tar.gz "$(DIST)"

benchmark: .venv-benchmark/ready
	PATH="$(CURDIR)/.venv-benchmark/bin:$$PATH" python -m benchmarks $(ARGS)

# GPU machines are often offline, so a Python that already has what the check needs is used as it is.
gpu-check:
	@if $(PYTHON) -m tests.gpu_check.packages; then \
		$(PYTHON) -m tests.gpu_check $(ARGS); \
	elif [ -n "$(CUDA)" ]; then \
		$(MAKE) .venv-gpu-$(CUDA)/ready && .venv-gpu-$(CUDA)/bin/python -m tests.gpu_check $(ARGS); \
	else \
		echo "make gpu-check needs an NVIDIA GPU, and nvidia-smi finds none." >&2; exit 1; \
	fi

.venv-%/ready: pyproject.toml CMakeLists.txt Makefile $(CXX_SOURCES)
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: set PYTHON.")'
	test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet $(INSTALL)
	touch $@
