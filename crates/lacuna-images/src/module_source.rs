//! The kernel modules' source, each file under `source/`.

macro_rules! sources {
    ($($name:literal),+ $(,)?) => {
        &[$((concat!("source/", $name), include_bytes!(concat!("../../../kernel-patches/", $name)))),+]
    };
}

pub const FILES: &[(&str, &[u8])] = sources![
    "70-lacuna.rules",
    "Kbuild",
    "LICENSE",
    "README.md",
    "core/base.c",
    "core/channels.c",
    "core/context.c",
    "core/core.h",
    "core/cpu_stacks.c",
    "core/device.c",
    "core/faults.c",
    "core/memory.c",
    "core/session.c",
    "core/sharing.c",
    "core/threads.c",
    "core/vm.c",
    "display/adopt.c",
    "display/display.h",
    "display/export.c",
    "display/scanouts.c",
    "dkms.conf",
    "include/lacuna.h",
    "include/lacuna_display_uapi.h",
    "include/lacuna_input_uapi.h",
    "include/lacuna_scan_uapi.h",
    "include/lacuna_uapi.h",
    "input/chords.c",
    "input/doubts.c",
    "input/grabs.c",
    "input/input.h",
    "input/ioctls.c",
    "input/node.c",
    "input/readers.c",
    "input/route.c",
    "input/sources.c",
    "input/wipe.c",
    "install.sh",
    "kernel-hook.sh",
    "modules-load.conf",
    "net/interfaces.c",
    "net/ioctls.c",
    "net/net.h",
    "net/ports.c",
    "net/receive.c",
    "net/send.c",
    "scan/device.c",
    "scan/forms.c",
    "scan/scan.h",
    "snd/ioctls.c",
    "snd/mixer.c",
    "snd/mixer.h",
    "snd/ring.c",
    "snd/ring.h",
    "snd/urbs.c",
    "snd/urbs.h",
    "swap/shrinker.c",
    "swap/store.c",
    "swap/store.h",
    "usb/claims.c",
    "usb/ioctls.c",
    "usb/readers.c",
    "usb/usb.h",
];

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::FILES;

    #[test]
    fn every_file_is_embedded() {
        let list = "cd ../../kernel-patches; find . -type f -printf 'source/%P\n' | LC_ALL=C sort";
        let found = Command::new("sh").args(["-ec", list]).output().unwrap().stdout;
        let found = String::from_utf8(found).unwrap();
        assert!(found.lines().eq(FILES.iter().map(|(name, _)| *name)), "{found}");
    }

    #[test]
    fn dkms_and_the_header_have_this_builds_versions() {
        let lines = || FILES.iter().flat_map(|(_, text)| str::from_utf8(text).unwrap().lines());
        let has = |line: String| lines().any(|it| it == line);
        assert!(has(format!("PACKAGE_VERSION={}", env!("CARGO_PKG_VERSION"))));
        let interface = lacuna_erase::module::INTERFACE_VERSION;
        assert!(has(format!("#define LACUNA_INTERFACE_VERSION {interface}")));
    }
}
