//! Names a missing package as the host's distribution does.

/// A package's names in Debian, Fedora and Arch.
#[derive(Clone, Copy)]
pub struct Package([&'static str; 3]);

pub const SEABIOS: Package = Package(["seabios", "seabios-bin", "seabios"]);
pub const SEAVGABIOS: Package = Package(["seabios", "seavgabios-bin", "seabios"]);
pub const OVMF: Package = Package(["ovmf", "edk2-ovmf", "edk2-ovmf"]);
pub const LIBTPMS: Package = Package(["libtpms0", "libtpms", "libtpms"]);
pub const QEMU: Package = Package(["qemu-system-x86", "qemu-system-x86-core", "qemu-system-x86"]);
pub const E2FSPROGS: Package = Package(["e2fsprogs"; 3]);
pub const VULKAN: Package =
    Package(["mesa-vulkan-drivers", "mesa-vulkan-drivers", "vulkan-swrast"]);
pub const SWAY: Package = Package(["sway"; 3]);
pub const XWAYLAND: Package = Package(["xwayland", "xorg-x11-server-Xwayland", "xorg-xwayland"]);
pub const WL_CLIPBOARD: Package = Package(["wl-clipboard"; 3]);
pub const ALSA_UTILS: Package = Package(["alsa-utils"; 3]);
pub const PW_CAT: Package = Package(["pipewire-bin", "pipewire-utils", "pipewire-audio"]);
pub const WIREPLUMBER: Package = Package(["wireplumber"; 3]);
pub const PROCPS: Package = Package(["procps", "procps-ng", "procps-ng"]);
pub const XVFB: Package = Package(["xvfb", "xorg-x11-server-Xvfb", "xorg-server-xvfb"]);
pub const XDOTOOL: Package = Package(["xdotool"; 3]);
pub const XCLIP: Package = Package(["xclip"; 3]);

/// As in "run `sudo apt install ovmf`".
pub fn advice(packages: &[Package]) -> String {
    advice_on(&std::fs::read_to_string("/etc/os-release").unwrap_or_default(), packages)
}

fn advice_on(os_release: &str, packages: &[Package]) -> String {
    let kin =
        os_release.lines().filter_map(|it| it.strip_prefix("ID=").or(it.strip_prefix("ID_LIKE=")));
    let is_like = |name| kin.clone().any(|ids| ids.split([' ', '"', '\'']).any(|id| id == name));
    let (column, command) = match () {
        () if is_like("fedora") => (1, "dnf install"),
        () if is_like("arch") => (2, "pacman -S"),
        () => (0, "apt install"),
    };
    let names: Vec<_> = packages.iter().map(|package| package.0[column]).collect();
    format!("run `sudo {command} {}`", names.join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_family_gets_its_own_command_and_names() {
        let cases = [
            ("ID=ubuntu\nID_LIKE=debian", "apt install ovmf xwayland"),
            (
                "ID=\"rocky\"\nID_LIKE=\"rhel fedora\"",
                "dnf install edk2-ovmf xorg-x11-server-Xwayland",
            ),
            ("BUILD_ID=fedora\nID=arch", "pacman -S edk2-ovmf xorg-xwayland"),
        ];
        for (os_release, command) in cases {
            assert_eq!(advice_on(os_release, &[OVMF, XWAYLAND]), format!("run `sudo {command}`"));
        }
    }
}
