# Each target first installs what it needs into .venv. ARGS passes flags: make run ARGS="--model small"
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
CONSTRAINTS ?= constraints.txt
INSTALL := $(BIN)/uv pip install --python $(BIN)/python --constraints $(CONSTRAINTS)

# The newest major CUDA version that the NVIDIA driver runs: 12, 13, or nothing where there is no GPU.
CUDA ?= $(shell nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null \
	| awk -F. '/^[0-9]+\./ { print ($$1 >= 580 ? 13 : 12); exit }')
CUDA := $(CUDA)

# Python 3.15 has no TensorRT, and no torch before 2.15.
NEW_PYTHON := $(shell $(firstword $(wildcard $(BIN)/python) $(PYTHON)) -c 'import sys; print("yes" * (sys.version_info >= (3, 15)))')

# torch and Triton depend on the machine, so they are pinned here and not in constraints.txt.
ifdef NEW_PYTHON
INSTALL_TORCH := $(INSTALL) $(if $(CUDA),$(if $(filter 12,$(CUDA)),--torch-backend auto),--torch-backend cpu) torch==2.16.0
else ifeq ($(CUDA),13)
INSTALL_TORCH := $(INSTALL) torch==2.11.0
TENSORRT := tensorrt-rtx
else ifeq ($(CUDA),12)
INSTALL_TORCH := $(INSTALL) --torch-backend cu128 torch==2.11.0
TENSORRT := tensorrt-rtx-cu12
else
# PyPI's build brings gigabytes of CUDA. The CPU's is on PyTorch's own index, which a machine behind a mirror may not
# reach, so the sources in pip's settings, which uv does not read, are asked first.
INSTALL_TORCH := $(BIN)/pip install --quiet --no-compile torch==2.13.0+cpu 2>/dev/null \
	|| $(INSTALL) --torch-backend cpu torch==2.13.0
endif

# The tests build TensorRT engines and interpret Triton kernels even with no GPU.
ifeq ($(shell uname -sm)$(NEW_PYTHON),Linux x86_64)
TEST_TENSORRT := ,$(or $(TENSORRT),tensorrt-rtx)
INSTALL_TRITON := $(BIN)/uv pip show --quiet --python $(BIN)/python triton || $(INSTALL) triton==3.6.0
endif

TORCH_READY := $(VENV)/.torch$(CUDA)
SERVER_READY := $(VENV)/.server$(CUDA)
TESTS_READY := $(VENV)/.tests$(CUDA)

.PHONY: run install client test test-slow test-gpu test-agents test-newest test-oldest lint constraints

run: $(SERVER_READY)
	exec $(BIN)/whisper-trt serve $(ARGS)

install: $(SERVER_READY)

# Enough for `stream`, `mic` and `transcribe` against a server, without torch.
client: $(BIN)/uv
	$(INSTALL) --editable .

# One thread for each worker: threads that compete for a core slow torch down many times over. Many quick
# tests wait in real time, so a third worker fills two cores.
test: $(TESTS_READY)
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 3 --dist loadfile -m 'not slow' $(ARGS)

test-slow: $(TESTS_READY)
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist loadfile -m slow $(ARGS)

test-gpu: $(TESTS_READY)
	$(BIN)/python -m pytest -s -m gpu $(ARGS)

# Pipecat and LiveKit pin packages of their own, so they are installed apart from the server.
test-agents: $(SERVER_READY)
	$(BIN)/uv venv --allow-existing --python $(BIN)/python .venv-agents
	$(BIN)/uv pip install --python .venv-agents --requirements tests/agents/requirements.txt
	WHISPER_TRT_PYTHON=$(abspath $(BIN)/python) .venv-agents/bin/python -m pytest tests/agents $(ARGS)

# The newest release of every package, under $(PYTHON). It leaves out torch's gigabytes, and so the tests that need it.
test-newest: $(BIN)/uv
	$(BIN)/uv venv --clear --python $(PYTHON) .venv-newest
	printf 'torch\ntriton\n' | $(BIN)/uv pip install --python .venv-newest --upgrade --excludes - --editable '.[test]'
	.venv-newest/bin/python -m pytest -rfE $(ARGS)

# The oldest release of each dependency that pyproject.toml allows. torch decides that of cuda-bindings.
test-oldest: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --resolution lowest-direct --no-deps --extra server pyproject.toml \
		| grep -v cuda-bindings > $(VENV)/oldest.txt
	$(MAKE) test test-slow VENV=.venv-oldest CONSTRAINTS=$(VENV)/oldest.txt CUDA=13

# Moves the tested versions forward. cuda-bindings and setuptools have to suit the release of torch.
constraints: $(BIN)/uv
	printf 'torch\ntriton\ncuda-bindings\nsetuptools\n' | $(BIN)/uv pip compile --quiet --upgrade --universal --python-version 3.11 \
		--extra test --excludes - --no-annotate --custom-compile-command 'make constraints' pyproject.toml -o constraints.txt

lint: $(TESTS_READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet uv

$(TORCH_READY): | $(BIN)/uv
	$(INSTALL_TORCH)
	@touch $@

$(SERVER_READY): pyproject.toml $(CONSTRAINTS) $(TORCH_READY)
	$(INSTALL) --editable '.[server,speakers$(TENSORRT:%=,%)]'
	@touch $@

# The tests talk to WhisperLive's own client. Its package also requires a whole server, hence --no-deps.
$(TESTS_READY): pyproject.toml $(CONSTRAINTS) $(TORCH_READY)
	$(INSTALL_TRITON)
	$(INSTALL) --editable '.[test$(TEST_TENSORRT)]'
	$(INSTALL) --no-deps whisper-live==0.10.0
	@touch $@
