use lacuna_erase::module::INTERFACE_VERSION;
use lacuna_lab::experiment::lacuna;
use lacuna_lab::kernel::build_lacuna_modules;
use lacuna_lab::stress::{self, in_cgroup};
use lacuna_lab::{Lab, native_sh, workspace};

use crate::{with_modules, without_modules};

#[expect(clippy::unwrap_used, reason = "a test helper")]
fn diagnosis(lab: &Lab) -> (String, String) {
    let report: serde_json::Value =
        serde_json::from_str(&lab.sh("as-tester lacuna doctor --json")).unwrap();
    let modules = report["checks"].as_array().unwrap().iter().find(|it| it["name"] == "modules");
    let text = |value: &serde_json::Value| value.as_str().unwrap().to_owned();
    (text(&report["channels"][0]["level"]), text(&modules.unwrap()["detail"]))
}

fn is_scrubbed_because(lab: &Lab, cause: &str) {
    let (level, detail) = diagnosis(lab);
    assert!(level == "scrubbed" && detail.contains(cause), "{level}: {detail}");
}

#[test]
fn its_rules_hold_for_an_ordinary_user() {
    with_modules(|lab| {
        for rule in
            ["apart", "refusals", "cipher", "bounds", "charge", "pin", "stacks", "copies", "frozen"]
        {
            let script =
                format!("{}; as-tester lacuna-lab-probe rule {rule}", in_cgroup(rule, 400));
            assert_eq!(lab.sh(&script), format!("{rule} holds"));
        }
        assert_eq!(lab.sh("lacuna-lab-probe rule untouched"), "untouched holds");
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_seeded_stress_leaves_no_warning_and_no_page() {
    with_modules(|lab| stress::run(lab, 1, 12));
}

#[test]
fn a_session_uses_them_with_no_flag_and_keeps_them_loaded() {
    with_modules(|lab| {
        let required = "--require memory=sealed --require disk=sealed";
        let mut guest = lab.spawn(&format!("as-tester \"{} {required}\"", lacuna()));
        guest.enter_guest();
        lab.sh("grep -q '^FilePmdMapped: *[1-9]' /proc/$(pidof lacuna-monitor)/smaps_rollup");
        assert_ne!(lab.try_sh("/emulated/busybox rmmod lacuna_swap").status, 0);
        assert_ne!(lab.try_sh("/emulated/busybox rmmod lacuna_core").status, 0);
        let errors = guest.power_off().errors;
        assert_eq!(errors, "lacuna: not sealed: console exposed (see `lacuna doctor`).\n");

        lab.sh("/emulated/busybox rmmod lacuna_swap");
        let (level, detail) = diagnosis(lab);
        assert!(level == "sealed" && detail.contains("modprobe lacuna_swap"), "{detail}");
        lab.sh("/emulated/busybox rmmod lacuna_core");
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn modules_that_cannot_be_used_lower_the_level_and_get_their_fix() {
    with_modules(|lab| {
        lab.sh("chmod 600 /dev/lacuna");
        is_scrubbed_because(lab, "adduser $USER kvm");
        lab.sh("chmod 660 /dev/lacuna; echo 0 >/proc/sys/kernel/ftrace_enabled");
        is_scrubbed_because(lab, "ftrace_enabled=1");
        lab.sh("echo 1 >/proc/sys/kernel/ftrace_enabled");
        assert_eq!(diagnosis(lab).0, "sealed");
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn another_interface_version_gets_a_clear_message_and_a_stock_session() {
    without_modules(|lab| {
        let source = workspace().join("kernel-patches");
        std::os::unix::fs::symlink(source, lab.state().join("patches")).unwrap();
        native_sh(
            lab.state(),
            "cp -r patches/. other; sed -i 's/_VERSION [0-9]*$/_VERSION 9/' other/include/*",
        );
        build_lacuna_modules(&lab.state().join("other"), &lab.state().join("version9"));
        lab.sh("load-modules $STATE/version9");
        is_scrubbed_because(
            lab,
            &format!("interface version 9, and this Lacuna needs {INTERFACE_VERSION}"),
        );
        let errors = lab.try_sh("lacuna run --net none --cmdline run=true; unload-modules").errors;
        assert!(errors.contains("version 9") && errors.contains("memory scrubbed"), "{errors}");
    });
}

/// In a mount namespace, since the kernel never stops enforcing signatures once it has begun.
#[test]
#[ignore = "`make soak` runs it"]
fn doctor_explains_signing_where_the_kernel_demands_it() {
    without_modules(|lab| {
        is_scrubbed_because(lab, "not installed for this kernel; run `lacuna setup`");
        let report = lab.sh(r#"unshare -m sh -ec '
            mount -t tmpfs tmpfs /lib/modules; mount -t tmpfs tmpfs /sys/kernel/security
            mkdir /lib/modules/$(uname -r)
            echo updates/dkms/lacuna_core.ko.xz: >/lib/modules/$(uname -r)/modules.dep
            echo "none [integrity] confidentiality" >/sys/kernel/security/lockdown
            lacuna doctor --json'"#);
        assert!(report.contains("Secure Boot refuses the kernel modules"), "{report}");
    });
}
