SHELL_SCRIPTS = .ci/run scripts/* tests/images/* guest-image/*.sh guest-image/*/*.sh \
	guest-image/*/init guest-image/desktop/grub-disk kernel-patches/*.sh crates/*/src/*.sh \
	tests/soak/*.sh benches/*.sh fuzz/*.sh crates/lacuna/debian/*.post* crates/lacuna/debian/*.system-sleep
TARGET = $(or $(CARGO_TARGET_DIR),target)
LACUNA = $(TARGET)/release/lacuna
RESIDUE_SUITES = --test checkpoints --test exec --test residue --test sealed
# Without hardware virtualization, lacuna itself says that this gives no privacy.
EMULATE = $(shell grep -qwE 'vmx|svm' /proc/cpuinfo || echo --emulate)

.PHONY: run build deb install-modules test lint soak fuzz bench test-packages
.NOTPARALLEL:

run:
	@scripts/install-packages run $(if $(EMULATE),emulate)
	cargo build --release --locked
	$(LACUNA) image build minimal
	$(LACUNA) run $(EMULATE) $(ARGS)

build:
	@scripts/install-packages run
	cargo build --release --locked

deb: build
	@scripts/install-packages deb
	scripts/make-deb $(TARGET)/release $(TARGET)/deb

install-modules:
	@scripts/install-packages modules
	kernel-patches/install.sh install

test-packages:
	@scripts/install-packages run emulate test

lint: test-packages build
	cargo fmt --all --check
	scripts/cargo-deny "$(TARGET)/tools" --locked check licenses bans sources
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo clippy --locked --test soak $(RESIDUE_SUITES) -- -D warnings
	shellcheck -x $(SHELL_SCRIPTS)
	scripts/lint-kernel-code "$$($(LACUNA) image build minimal)"

# A lab keeps about one core busy, so two run at once.
test: lint
	cargo test --locked --no-run
	cargo test --locked --no-run $(RESIDUE_SUITES)
	log=$$(mktemp); cargo test --locked --no-fail-fast $(RESIDUE_SUITES) >"$$log" 2>&1 & \
	cargo test --locked --no-fail-fast; first=$$?; wait $$!; second=$$?; \
	cat "$$log"; rm "$$log"; [ $$first$$second = 00 ]

# Each of its tests boots a lab of its own, so they take turns.
soak: test-packages
	@scripts/install-packages deb soak
	cargo test --locked --test soak -- --test-threads 1
	cargo test --locked --test sessions --test window $(RESIDUE_SUITES) -- --ignored

fuzz: test-packages
	scripts/fuzz "$(TARGET)/fuzz" $(or $(DURATION),600) $(ARGS)

bench: test-packages
	@scripts/install-packages bench
	cargo bench --locked --bench figures -- $(ARGS)
