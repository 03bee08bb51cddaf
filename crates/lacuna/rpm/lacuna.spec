# In a checkout: rpmbuild -bb --build-in-place crates/lacuna/rpm/lacuna.spec
# The programs have no debugging information.
%global debug_package %{nil}

Name:           lacuna
Version:        0.2.0
Release:        1%{?dist}
Summary:        Private sessions that are wiped from the host when they end
License:        Apache-2.0
ExclusiveArch:  x86_64

BuildRequires:  cargo >= 1.91, gcc, glibc-static
BuildRequires:  pkgconfig(alsa), pkgconfig(dbus-1), pkgconfig(libusb-1.0)
Requires:       seabios-bin, seavgabios-bin, edk2-ovmf, e2fsprogs
# The window loads these as it needs them.
Requires:       libwayland-client, libX11-xcb, libXcursor, libXi, libxkbcommon-x11
# For building the guests.
Requires:       /usr/bin/curl, /usr/bin/gpgv, findutils, gawk, tar, xz
Recommends:     sway, libtpms, mesa-vulkan-drivers, polkit, vulkan-loader, wl-clipboard, xorg-x11-server-Xwayland
Suggests:       dkms, kernel-devel, qemu-system-x86-core

%description
Lacuna opens a document, a disk image or one of the host's programs in a
small virtual machine. When the session ends, its memory is overwritten,
and what it wrote to disk was only ever ciphertext, under a key that is gone.

%build
# Fedora's flags would add debugging information, and replace the release profile's settings.
env -u RUSTFLAGS cargo build --release --locked

%install
scripts/install-files "${CARGO_TARGET_DIR:-target}/release" %{buildroot}
mv %{buildroot}/usr/share/zsh/vendor-completions %{buildroot}/usr/share/zsh/site-functions

%post
# So that the user need not log in again.
if [ -d /run/udev ]; then
    udevadm control --reload || :
    udevadm trigger --subsystem-match=misc --sysname-match=kvm --sysname-match=udmabuf || :
fi

%files
%license LICENSE
%doc /usr/share/doc/lacuna
/usr/bin/lacuna
/usr/libexec/lacuna
/usr/lib/systemd/system-sleep/lacuna
/usr/lib/udev/rules.d/70-lacuna-kvm.rules
/usr/share/applications/*.desktop
/usr/share/bash-completion/completions/lacuna
/usr/share/fish/vendor_completions.d/lacuna.fish
/usr/share/icons/hicolor/*/apps/lacuna.*
/usr/share/man/man[15]/lacuna*
/usr/share/polkit-1/actions/org.lacuna.policy
/usr/share/zsh/site-functions/_lacuna
