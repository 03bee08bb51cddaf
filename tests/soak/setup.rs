//! `lacuna setup`, in a root of its own and on a whole computer with Secure Boot.

use std::path::Path;
use std::process::Command;

use lacuna_images::recipe::STARTER;
use lacuna_lab::{Process, native_sh, native_spawn, release_folder};

/// Microsoft's keys are enrolled. With one processor, QEMU's nested guests are reliable.
const COMPUTER: &str = "-nodefaults -no-user-config -no-reboot -display none -serial stdio -accel tcg -m 2048
    -machine q35,smm=on -cpu max,la57=off,erms=off,fsrm=off -global driver=cfi.pflash01,property=secure,value=on
    -drive if=pflash,format=raw,readonly=on,file=/usr/share/OVMF/OVMF_CODE_4M.ms.fd
    -drive if=pflash,format=raw,file=variables
    -drive if=virtio,format=raw,file=efi.img -drive if=virtio,cache=unsafe,file=root.qcow2
    -device virtio-gpu-pci -audiodev none,id=none -device ich9-intel-hda -device hda-duplex,audiodev=none";
const USB_KEYBOARD: &str = "-device qemu-xhci -device usb-kbd";
const SESSION: &str = "lacuna run --net none --memory 256 --cmdline run=true";
const LACUNAS_FILES: &str =
    "find /etc /usr /var/lib -ipath '*lacuna*' -o -path '/var/lib/dkms/*' | sort; cat /etc/group";

#[test]
fn from_the_bare_program_it_installs_all_survives_kernel_upgrades_and_undoes_only_its_own() {
    eprintln!("{}", native_sh(release_folder(), r#""$TESTS/images/set-up-and-undone" lacuna"#));
}

struct Computer(Process<'static>);

impl Computer {
    fn start(folder: &Path, devices: &str) -> Self {
        let mut qemu = Command::new("qemu-system-x86_64");
        qemu.args(COMPUTER.split_whitespace()).args(devices.split_whitespace());
        Self(native_spawn(qemu.current_dir(folder)))
    }

    fn boot(folder: &Path, devices: &str) -> Self {
        let mut computer = Self::start(folder, devices);
        computer.0.enter_guest();
        computer.ask("systemctl is-system-running --wait; udevadm settle");
        computer
    }

    /// systemd turns the terminal's echo on again after each `at-screen`.
    fn ask(&mut self, command: &str) -> String {
        let output = self.0.ask(command);
        // Otherwise this line's end could land amid the next command's echo.
        self.0.expect("\n");
        output.strip_prefix(command).unwrap_or(&output).trim().into()
    }

    fn restart(mut self) {
        self.0.send("reboot\n");
        assert_eq!(self.0.wait(), 0);
    }

    fn as_user(&mut self, command: &str) -> String {
        let output = self.ask(&format!("at-screen '{command}'"));
        eprintln!("{output}");
        output
    }

    /// Agrees to the list, and gives polkit the administrator's password. Returns all that is printed.
    fn set_up(&mut self, options: &str) -> String {
        self.0.send(&format!("at-screen lacuna setup {options}\n"));
        let mut output = self.0.expect("[y/N]");
        self.0.send("y\n");
        output += &self.0.expect("root is needed to");
        lacuna_lab::seat::give_password(&mut self.0);
        output += &self.0.expect("<end ");
        eprintln!("{output}");
        assert_eq!(self.0.expect("\n").trim(), "0>");
        output
    }

    /// Follows the instructions that `lacuna setup` has printed, and nothing else.
    fn confirm_key(folder: &Path, instructions: &str) {
        let after = |words| instructions.split_once(words).map_or("", |it| it.1);
        let (choice, password) = (&after("2. Choose \"")[..10], &after("Type the password ")[..8]);
        let Self(mut screen) = Self::start(folder, "");
        // Each menu starts at the line above the one that is wanted.
        let (next, password) = ("\x1b[B\r", format!("{password}\r"));
        for (shown, keys) in [
            ("Press any key", " "),
            (choice, next),
            ("View key", next),
            ("Yes", next),
            ("Password", &password),
            ("Reboot", "\r"),
        ] {
            screen.expect(shown);
            screen.send(keys);
        }
        assert_eq!(screen.wait(), 0);
    }

    fn has_sealed_session(&mut self) {
        self.as_user(
            "for it in kvm udmabuf lacuna lacuna-input; do test -w /dev/$it || exit; done",
        );
        self.as_user("test -e /dev/lacuna-net -a ! -w /dev/lacuna-net");
        self.ask("runuser -u nobody -- test ! -w /dev/lacuna -a ! -w /dev/lacuna-input -a ! -w /dev/udmabuf");
        let session =
            self.as_user(&format!("{SESSION} --display direct --audio out --require sealed"));
        assert!(session.contains("every channel is sealed"));
    }
}

#[test]
fn under_secure_boot_one_command_and_one_restart_lead_from_the_package_to_a_sealed_session() {
    let folder = tempfile::tempdir_in("/var/tmp").unwrap();
    let folder = folder.path();
    let script = format!(
        r#""$TESTS/../scripts/make-deb" '{}' packages; "$TESTS/images/secure-boot" packages '{}'
        cp /usr/share/OVMF/OVMF_VARS_4M.ms.fd variables"#,
        release_folder().display(),
        STARTER.get().unwrap().display(),
    );
    native_sh(folder, &script);

    let mut computer = Computer::boot(folder, USB_KEYBOARD);
    assert_eq!(computer.ask("mokutil --sb-state"), "SecureBoot enabled");
    let before = computer.ask(LACUNAS_FILES);
    assert!(computer.as_user("lacuna doctor").contains("Next step: Run `lacuna setup`"));
    // A request that is taken back must leave nothing in the firmware.
    computer.set_up("");
    assert!(computer.as_user("! lacuna doctor --input usb").contains("you may not use USB device"));
    computer.set_up("--undo");
    assert_eq!(
        computer.ask("ls /sys/firmware/efi/efivars | grep -E '^Mok(New|Auth|Del|Timeout)' || :"),
        ""
    );
    assert_eq!(computer.ask(LACUNAS_FILES), before);

    computer.set_up("--usb 0627:0001");
    computer.as_user("lacuna doctor --input usb");
    let instructions = computer.as_user("lacuna setup");
    assert!(instructions.starts_with("There is nothing to change"));
    let session = computer.as_user(SESSION);
    assert!(
        session.contains("Secure Boot refuses the kernel modules until you restart")
            && session.contains("memory scrubbed")
    );
    computer.restart();
    Computer::confirm_key(folder, &instructions);

    let mut computer = Computer::boot(folder, "");
    computer.has_sealed_session();
    assert!(
        computer.as_user("lacuna doctor --display direct --net none").contains("wholly sealed")
    );
    assert!(computer.as_user("lacuna setup").starts_with("There is nothing to change"));
    computer.ask("[ ! -e /sys/module/lacuna_scan ] && cp -a /var/lib/dkms /root/keys");
    let instructions = computer.set_up("--undo");
    assert_eq!(computer.ask(LACUNAS_FILES), before);
    assert_eq!(computer.ask("grep lacuna /proc/modules || :"), "");

    // The kernel trusts the key until the restart, so the other package can show its rules too.
    computer.ask("cp /root/keys/mok.* /var/lib/dkms/ && dpkg --install /opt/packages/lacuna-dkms_*.deb && udevadm settle");
    computer.has_sealed_session();
    assert!(computer.as_user("lacuna setup").starts_with("There is nothing to change"));
    computer.restart();
    Computer::confirm_key(folder, &instructions);

    let mut computer = Computer::boot(folder, "");
    assert!(computer.as_user("lacuna doctor").contains("Secure Boot needs your approval"));
}
