SHELL_SCRIPTS = .ci/run scripts/* tests/images/* guest-image/*.sh guest-image/*/*.sh \
	guest-image/*/init guest-image/desktop/grub-disk guest-image/desktop/bin/* \
	kernel-patches/*.sh crates/*/src/*.sh \
	tests/soak/*.sh benches/*.sh fuzz/*.sh crates/lacuna/debian/*.post* crates/lacuna/debian/*.prerm \
	crates/lacuna/debian/*.system-sleep crates/lacuna/arch/PKGBUILD
TARGET = $(or $(CARGO_TARGET_DIR),target)
LACUNA = $(TARGET)/release/lacuna
# The longest come first, so that both cores are busy to the end.
LAB_SUITES = residue sessions exec wire checkpoints window sealed hardware direct
# Without hardware virtualization, lacuna itself says that this gives no privacy.
EMULATE = $(shell grep -qwE 'vmx|svm' /proc/cpuinfo || echo --emulate)

.PHONY: run build deb install-modules lint check test soak fuzz bench figures test-packages bench-packages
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

lint: test-packages
	cargo fmt --all --check
	scripts/cargo-deny "$(TARGET)/tools" --locked check licenses bans sources
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo clippy --locked --workspace --test '*' -- -D warnings
	shellcheck -x $(SHELL_SCRIPTS)
	cargo test --locked --no-run
	scripts/lint-kernel-code "$$($(TARGET)/debug/lacuna image build minimal)"

check: lint
	cargo test --locked --no-fail-fast

# The release build uses the time that the checks leave idle. A lab keeps about one core busy, so two run at once.
test: test-packages
	cargo build --release --locked --quiet & $(MAKE) check; checked=$$?; wait $$! && [ $$checked = 0 ]
	cargo test --locked --no-run $(LAB_SUITES:%=--test %)
	echo $(LAB_SUITES) | xargs -n 1 -P 2 scripts/lab-suite

soak: test-packages
	@scripts/install-packages deb soak
	scripts/soak "$(TARGET)/soak-passes" "$(LAB_SUITES)" $(CASES)

fuzz: test-packages
	scripts/fuzz "$(TARGET)/fuzz" $(or $(DURATION),600) $(ARGS)

bench-packages: test-packages
	@scripts/install-packages bench

# It asks for root only if the compiler or a library is missing.
bench:
	@scripts/install-packages run
	cargo bench --locked --bench figures -- $(ARGS)

figures: bench-packages
	cargo bench --locked --bench figures -- --for-docs $(ARGS)
