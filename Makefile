# Each target does its own set-up on Debian 12: system packages, virtual environment and build.
#
#   make                 the library and the command, as build/release/bin/taut
#   make demo            trains a small GPT and prints a sample; needs no Python
#   make test            the C++ and Python tests; needs no PyTorch
#   make sanitize        the C++ tests under AddressSanitizer and UBSan
#   make fuzz            runs each fuzzer; takes FUZZERS="onnx compile" and MINUTES=10
#   make parity          the tests that compare with PyTorch
#   make parity-quick    the same without the zoo of exported architectures
#   make exporters       the tests on files from Keras, scikit-learn, Paddle and the quantisers
#   make bench           the next five; takes ROUNDS=5
#   make bench-jobs      times fine-tuning jobs beside PyTorch; takes NAMES="classify vit", PEER,
#                        PRECISION=bf16, WAY=eager, and EXPORTS=FOLDER to keep the exported jobs
#   make bench-lengths   times compiling for ever new lengths; takes NAMES, PRECISION, EXPORTS
#                        and STEPS=100
#   make bench-training  times training beside PyTorch; takes MODELS="mlp encoder", and
#                        PEER=PYTHON for a further interpreter with another build of PyTorch
#   make bench-budget    times training with shares of the arena; takes MODELS and PLOT=FILE
#   make bench-offload   times GPT-2 in 256 MiB
#   make bench-large     times LoRA on Llamas of 1.7 and 8 billion weights in small budgets; takes MODELS
#   make bench-distributed times two ranks beside one, and beside PyTorch's DDP; takes ROUNDS
#   make bench-inference times inference beside onnxruntime; takes MODELS and ROUNDS
#   make bench-quantised times quantised files, generating, and LoRA on 4 bits, beside their usual tools
#   make bench-start-up  times the way from a file to the first step; takes MODELS and ROUNDS
#   make bench-compiler  times compiling, and compares outlined with inlined programs
#   make bench-packing   times the packer; takes PROBLEMS="a.csv b.csv"
#   make bench-precision times bf16 and f16 beside f32
#   make bench-state     trains distilgpt2 with f32, bf16 and int8 optimizer state
#   make bench-frozen    times ten epochs of a head beside one
#   make bench-ctc       times the CTC loss beside PyTorch, and beam search beside flashlight-text
#   make bench-tokenizer times tokenizing beside Hugging Face's tokenizers, on one thread
#   make bench-language-model compares decoding with an ARPA model with pyctcdecode; takes ROUNDS
#   make two-hosts       trains over TCP between two network namespaces, kills a rank and resumes
#   make check-packages  installs the wheels, the CMake package and the .deb, and trains with each
#   make check-budgets   holds jobs on real models against their budgets
#   make check-cuda      builds the plug-in for GPUs, and tests the back end on a simulator
#   make cuda-bundle     packs what tests the back end on a GPU, in dist/; takes PYTHON=python3.12
#   make check-conda     runs the C++ tests with conda-forge's oneDNN 3 and Highway
#   make check-aarch64   cross-builds for 64-bit Arm, and trains under qemu
#   make wheel           a wheel that carries its libraries, in dist/
#   make deb             a Debian package, in dist/
#   make lora            fine-tunes SmolLM2 with LoRA under a budget
#   make speech          transcribes with wav2vec 2.0, and fine-tunes it
#   make gpt2            fine-tunes GPT-2 in 256 MiB
#   make fashion-mnist   trains a convolutional net to over 90% test accuracy
#   make docs            rewrites the table of ops in docs/operators.md
#   make lint            clang-format, clang-tidy, ruff and mypy
#   make format          rewrites the code as the formatters want it

JOBS ?= $(shell nproc)
FUZZERS ?= $(patsubst tests/fuzz/%_fuzzer.cpp,%,$(wildcard tests/fuzz/*_fuzzer.cpp))
MINUTES ?= 10

LIBRARIES := libdnnl-dev libhwy-dev libprotozero-dev libzip-dev nlohmann-json3-dev libcli11-dev \
  libfmt-dev librandom123-dev libcpuinfo-dev libpcre2-dev libutf8proc-dev libcsv-dev
LIBRARY_PACKAGES := g++ cmake ninja-build ccache pkg-config $(LIBRARIES) libopenmpi-dev openmpi-bin
TEST_PACKAGES := libgtest-dev librapidcheck-dev
PYTHON_PACKAGES := python3-dev python3-venv
SANITIZER_PACKAGES := clang-22 libclang-rt-22-dev lld llvm
LINT_PACKAGES := clang-format-14 clang-tidy-22

VENV := build/venv/bin
TORCH_VENV := build/torch-venv/bin
WHEEL_VENV := build/wheel-venv/bin
WITH_DEV_BUILD := PYTHONPATH="$(CURDIR)/build/dev/python" PATH="$(CURDIR)/build/dev/bin:$$PATH"
# The simulator compiles each kernel twice, so the seeded sweeps are shorter on it.
ON_SIMULATOR := LD_LIBRARY_PATH="$(CURDIR)/build/cuda/simulator" TAUT_CHECK=1 TAUT_SWEEP_DRAWS=20 \
  PYTHONPATH="$(CURDIR)/build/cuda/python" PATH="$(CURDIR)/build/cuda/bin:$$PATH"
CONTEST := $(MODELS) $(ROUNDS:%=--rounds=%)
FINE_TUNING := $(NAMES) $(PRECISION:%=--precision=%) $(EXPORTS:%=--exports=%)
CXX_FILES = $(shell find benchmarks cli examples include python src tests -name '*.[ch]pp' -o -name '*.[ch]' -o -name '*.cuh')

.PHONY: release dev cuda check-budgets check-cuda cuda-bundle venv torch-venv demo test parity parity-quick exporters bench bench-jobs bench-lengths \
  bench-training bench-inference bench-quantised bench-start-up bench-budget bench-offload bench-large bench-compiler bench-packing \
  bench-precision bench-state bench-frozen bench-ctc bench-tokenizer bench-distributed two-hosts check-packages check-conda check-aarch64 \
  bench-language-model wheel deb lora speech gpt2 fashion-mnist sanitized sanitize fuzz docs lint format clean
# The builds are parallel inside; two installers at once would fight over apt's lock.
.NOTPARALLEL:

release:
	@scripts/install_packages.sh $(LIBRARY_PACKAGES)
	cmake --preset release --log-level=WARNING
	cmake --build --preset release --parallel $(JOBS)

dev: venv
	@scripts/install_packages.sh $(LIBRARY_PACKAGES) $(TEST_PACKAGES)
	cmake --preset dev --log-level=WARNING
	cmake --build --preset dev --parallel $(JOBS)

# The package of cuDNN's C++ headers would bring a compiler for Python with it.
cuda: venv
	@scripts/install_packages.sh $(LIBRARY_PACKAGES) $(TEST_PACKAGES) libboost-context-dev
	@test -d build/cudnn-frontend || $(VENV)/pip install --quiet --no-deps \
	  --target build/cudnn-frontend --requirement scripts/requirements/cuda.txt
	cmake --preset cuda --log-level=WARNING
	cmake --build --preset cuda --parallel $(JOBS)

sanitized:
	@scripts/install_packages.sh $(LIBRARY_PACKAGES) $(TEST_PACKAGES) $(SANITIZER_PACKAGES)
	cmake --preset sanitize --log-level=WARNING
	cmake --build --preset sanitize --parallel $(JOBS)

venv:
	@scripts/install_packages.sh $(PYTHON_PACKAGES)
	@scripts/venv.sh build/venv scripts/requirements/dev.txt

torch-venv: venv
	@scripts/venv.sh build/torch-venv scripts/requirements/dev.txt scripts/requirements/torch.txt

demo: release
	@PATH="$(CURDIR)/build/release/bin:$$PATH" examples/gpt/demo.sh build/demo

test: dev
	ctest --preset dev
	$(WITH_DEV_BUILD) $(VENV)/pytest tests/python

sanitize: sanitized
	ctest --preset sanitize --parallel $(JOBS)

# The seeds come from the Python tests' cases.
fuzz: sanitized dev
	PYTHONPATH=build/dev/python:scripts:tests/python $(VENV)/python tests/fuzz/seeds.py build/fuzz
	build/sanitize/tests/fuzz/ir_text_seeds build/fuzz/ir_text/seeds
	for name in $(FUZZERS); do scripts/fuzz.sh $$name $(MINUTES) || exit; done

parity: dev torch-venv
	$(WITH_DEV_BUILD) $(TORCH_VENV)/pytest tests/parity

parity-quick: dev torch-venv
	$(WITH_DEV_BUILD) $(TORCH_VENV)/pytest tests/parity --ignore=tests/parity/test_zoo.py --durations=10

# These tools pin an older onnx, and so have an environment of their own.
exporters: dev
	@scripts/venv.sh build/exporters-venv scripts/requirements/exporters.txt
	$(WITH_DEV_BUILD) build/exporters-venv/bin/pytest tests/exporters

bench: bench-jobs bench-lengths bench-training bench-budget bench-offload

bench-jobs: dev torch-venv
	$(WITH_DEV_BUILD) $(TORCH_VENV)/python benchmarks/fine_tuning.py $(FINE_TUNING) \
	  $(ROUNDS:%=--rounds=%) $(PEER:%=--peer=%) $(WAY:%=--way=%)

bench-lengths: dev torch-venv
	$(WITH_DEV_BUILD) $(TORCH_VENV)/python benchmarks/new_lengths.py $(FINE_TUNING) $(STEPS:%=--rounds=%)

bench-training: dev torch-venv
	$(WITH_DEV_BUILD) $(TORCH_VENV)/python benchmarks/compare.py $(CONTEST) $(PEER:%=--peer=%)

bench-inference: dev torch-venv
	$(WITH_DEV_BUILD) $(TORCH_VENV)/python benchmarks/inference.py $(CONTEST)

bench-quantised: dev torch-venv
	@test -d build/quantised || $(TORCH_VENV)/pip install --quiet --no-deps \
	  --target build/quantised --requirement scripts/requirements/quantised.txt
	PYTHONPATH="$(CURDIR)/build/dev/python:$(CURDIR)/build/quantised" \
	  $(TORCH_VENV)/python benchmarks/quantised.py $(ROUNDS:%=--rounds=%)

bench-start-up: dev torch-venv
	$(WITH_DEV_BUILD) $(TORCH_VENV)/python benchmarks/start_up.py $(CONTEST)

bench-budget: dev torch-venv
	$(WITH_DEV_BUILD) $(TORCH_VENV)/python benchmarks/budget.py $(CONTEST) $(PLOT:%=--plot=%)

bench-offload: dev torch-venv
	$(WITH_DEV_BUILD) $(TORCH_VENV)/python benchmarks/offload.py $(ROUNDS:%=--rounds=%)

bench-large: dev
	@scripts/install_packages.sh time
	$(WITH_DEV_BUILD) $(VENV)/python benchmarks/large_models.py $(CONTEST)

bench-distributed: dev torch-venv
	$(WITH_DEV_BUILD) $(TORCH_VENV)/python benchmarks/distributed.py $(ROUNDS:%=--rounds=%)

bench-compiler: dev torch-venv
	$(WITH_DEV_BUILD) $(VENV)/python benchmarks/compile_time.py
	$(WITH_DEV_BUILD) $(TORCH_VENV)/python benchmarks/outlining.py

bench-packing: dev
	build/dev/bin/packing $(PROBLEMS)

bench-precision: dev torch-venv
	$(WITH_DEV_BUILD) $(TORCH_VENV)/python benchmarks/precision.py

bench-frozen: dev torch-venv
	$(WITH_DEV_BUILD) $(TORCH_VENV)/python benchmarks/frozen.py

bench-state: dev torch-venv
	$(WITH_DEV_BUILD) $(TORCH_VENV)/python benchmarks/optimizer_state.py

bench-ctc: dev torch-venv
	$(WITH_DEV_BUILD) $(TORCH_VENV)/python benchmarks/ctc_speed.py

bench-tokenizer: dev
	$(WITH_DEV_BUILD) $(VENV)/python benchmarks/tokenizer_speed.py

# pyctcdecode needs an older NumPy, and so has an environment of its own.
bench-language-model: dev torch-venv
	@scripts/install_packages.sh pocketsphinx-testdata flite fortunes r-cran-janeaustenr
	@scripts/venv.sh build/language-model-venv scripts/requirements/language-model.txt
	$(TORCH_VENV)/python benchmarks/language_model_files.py build/language-model
	$(WITH_DEV_BUILD) build/language-model-venv/bin/python benchmarks/language_model.py \
	  build/language-model $(ROUNDS:%=--rounds=%)

two-hosts: dev
	@scripts/install_packages.sh iproute2
	$(WITH_DEV_BUILD) scripts/two_hosts.sh

check-packages: wheel deb torch-venv
	scripts/check_wheels.sh
	scripts/check_installed.sh

check-budgets: dev torch-venv
	@scripts/install_packages.sh time
	$(WITH_DEV_BUILD) $(TORCH_VENV)/python benchmarks/real_budgets.py $(NAMES)

check-cuda: cuda torch-venv
	@scripts/install_packages.sh $(LINT_PACKAGES)
	$(VENV)/python scripts/clang_tidy.py build/cuda src/cuda/nvidia tests/cuda --jobs $(JOBS)
	seq 0 $$(($(JOBS) - 1)) | $(ON_SIMULATOR) GTEST_TOTAL_SHARDS=$(JOBS) \
	  xargs -P $(JOBS) -I {} env GTEST_SHARD_INDEX={} build/cuda/tests/cuda_test --gtest_brief=1
	$(ON_SIMULATOR) $(TORCH_VENV)/pytest tests/cuda

cuda-bundle: cuda
	JOBS=$(JOBS) scripts/cuda_bundle.sh $(or $(PYTHON),$(error PYTHON must be of the GPU machine's version))

check-conda:
	@scripts/install_packages.sh $(LIBRARY_PACKAGES) $(TEST_PACKAGES)
	JOBS=$(JOBS) scripts/check_conda.sh

check-aarch64: dev torch-venv
	@scripts/install_packages.sh g++-aarch64-linux-gnu qemu-user
	JOBS=$(JOBS) PATH="$(CURDIR)/$(TORCH_VENV):$(CURDIR)/build/dev/bin:$$PATH" \
	  scripts/check_aarch64.sh $(LIBRARIES)

# Without MPI, whose library works only with the launcher and the plug-ins of its own installation.
wheel:
	@scripts/install_packages.sh $(LIBRARY_PACKAGES) $(PYTHON_PACKAGES) patchelf
	@scripts/venv.sh build/wheel-venv scripts/requirements/wheel.txt
	rm -rf build/plain-wheel dist/*.whl
	$(WHEEL_VENV)/pip wheel --quiet --no-deps --no-build-isolation --wheel-dir build/plain-wheel \
	  --config-settings=cmake.define.TAUT_WITH_MPI=OFF .
	$(WHEEL_VENV)/auditwheel repair --wheel-dir dist build/plain-wheel/*.whl

deb: release
	@scripts/install_packages.sh dpkg-dev file
	cpack --config build/release/CPackConfig.cmake -B build/release/package
	install -D --mode=644 --target-directory=dist build/release/package/*.deb

lora: dev torch-venv
	$(WITH_DEV_BUILD) $(TORCH_VENV)/python examples/lora.py build/lora

speech: dev torch-venv
	@scripts/install_packages.sh pocketsphinx-testdata
	$(WITH_DEV_BUILD) $(TORCH_VENV)/python examples/speech.py

gpt2: dev torch-venv
	@scripts/install_packages.sh time
	$(WITH_DEV_BUILD) $(TORCH_VENV)/python examples/gpt2.py build/gpt2

fashion-mnist: dev
	@scripts/install_packages.sh dataset-fashion-mnist
	$(WITH_DEV_BUILD) $(VENV)/python examples/fashion_mnist.py build/fashion-mnist

docs: dev
	$(WITH_DEV_BUILD) $(VENV)/python scripts/operator_table.py

# mypy runs beside PyTorch, whose types the benchmarks use.
lint: dev torch-venv
	@scripts/install_packages.sh $(LINT_PACKAGES)
	@clang-format-14 --dry-run --Werror $(CXX_FILES)
	$(VENV)/ruff format --check
	$(VENV)/ruff check
	$(TORCH_VENV)/mypy
	$(VENV)/python scripts/clang_tidy.py build/dev --jobs $(JOBS)

format: venv
	@scripts/install_packages.sh $(LINT_PACKAGES)
	@clang-format-14 -i $(CXX_FILES)
	$(VENV)/ruff check --select I --fix
	$(VENV)/ruff format

clean:
	rm -rf build
