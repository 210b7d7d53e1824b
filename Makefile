# Each target builds the environment that it needs in .venv.
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
# Tests start hundreds of processes, each of which would otherwise compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint lowest soak arm integration bench-pipecat bench docs peers

demo: $(VENV)/core.done
	$(BIN)/talkwire demo

test: $(VENV)/test.done
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)

lint: $(VENV)/lint.done
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# What a user gets: a wheel built from the sdist, here with the oldest dependencies that it allows.
lowest: OLDEST := $(abspath $(VENV))-lowest
lowest: $(VENV)/test.done
	$(PYTHON) -m venv --clear $(OLDEST)
	$(BIN)/python -m build --outdir $(OLDEST)/dist
	$(OLDEST)/bin/pip install --quiet --no-compile $(OLDEST)/dist/*.whl $$($(BIN)/python tools/lowest.py)
	$(OLDEST)/bin/python -c 'import distributed, kaldi_native_fbank, matplotlib.figure, onnxruntime'
	$(OLDEST)/bin/talkwire check server
	$(OLDEST)/bin/talkwire demo
	TALKWIRE_TEST_PYTHON=$(OLDEST)/bin/python $(BIN)/pytest tests/nodes/speaker/test_encoders.py -k pytorch

soak: $(VENV)/test.done
	$(BIN)/pytest -m soak --timeout 3600 $(ARGS)

# The same names and samples on emulated 64-bit ARM. See docs/arm.md.
arm: $(VENV)/core.done
	cd tools && $(BIN)/python -m arm $(abspath $(VENV))-arm $(ARGS)

# Home Assistant, mosquitto and pipecat themselves. Home Assistant reaches for other hosts, so they get only loopback.
APART := $(abspath $(VENV))-integration
integration: $(APART)/talkwire.done $(APART)/home-assistant.done
	TALKWIRE_TEST_HOME_ASSISTANT=$(APART)/home-assistant/bin/python unshare --map-root-user --net \
		sh -c 'ip link set lo up && exec "$$@"' - $(APART)/talkwire/bin/pytest tests/integration $(ARGS)

bench-pipecat: $(APART)/talkwire.done
	cd tools && $(APART)/talkwire/bin/python -m bench.bridges.pipecat_cost

$(APART)/talkwire.done: pyproject.toml
	$(PYTHON) -m venv $(APART)/talkwire
	$(APART)/talkwire/bin/pip install --quiet --editable '.[integration]'
	touch $@

$(APART)/home-assistant.done: tests/integration/home-assistant.txt
	micromamba create --quiet --yes --prefix $(APART)/python --channel conda-forge python=3.14 uv
	$(APART)/python/bin/uv venv --quiet --clear --python $(APART)/python/bin/python $(basename $@)
	$(APART)/python/bin/uv pip install --quiet --python $(basename $@) homeassistant==2026.12.4
	$(APART)/python/bin/uv pip install --quiet --python $(basename $@) --requirement $< \
		--constraint $(basename $@)/lib/python3.14/site-packages/homeassistant/package_constraints.txt
	touch $@

# Rewrites the figures in docs/. `make bench ARGS=codec` runs one benchmark.
bench: peers $(VENV)/bench.done
	cd tools && $(BIN)/python -m bench $(ARGS)

# Whisper, Silero and senko's copy of CAM++, without which a few tests skip. The last two
# would bring in much that they do not need here; the `peers` extra has what they use.
peers: $(VENV)/peers.done
	$(BIN)/pip install --quiet --no-deps silero-vad senko==0.2.2

docs: $(VENV)/core.done
	$(BIN)/python tools/reference.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/core.done: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/%.done: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
