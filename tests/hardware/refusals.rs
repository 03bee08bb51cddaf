use lacuna_lab::Lab;
use lacuna_lab::usb::{CONTROLLER, Plugged};
use lacuna_lab::vfio::with_prepared;
use serde_json::json;

use crate::with_modules;

fn assert_refused(lab: &Lab, command: &str, advice: &str) {
    let finished = lab.try_sh(&format!("as-tester lacuna {command}"));
    assert!(finished.status == 1 && finished.errors.contains(advice), "{finished:#?}");
}

#[test]
fn a_device_that_cannot_be_passed_gets_its_cause_and_its_fix() {
    with_modules(|lab| {
        assert_refused(lab, "run --input usb", "needs a USB keyboard");
        assert_refused(lab, "run --usb ffff:ffff", "no USB device ffff:ffff is plugged in");
        assert_refused(lab, "run --usb 1d6b:0002", "is a hub");
        let _speaker = Plugged::new(lab, "audio", 4, json!({ "audiodev": "silence" }));
        assert_refused(lab, "run --usb 46f4:0002", "isochronous");
        let _keyboard = Plugged::keyboard(lab);
        lab.sh("chmod 664 /dev/bus/usb/*/*");
        assert_refused(lab, "run --input usb", r#"ATTR{idVendor}=="0627""#);
    });
}

#[test]
fn the_module_refuses_what_is_not_the_callers() {
    with_modules(|lab| {
        let _keyboard = Plugged::keyboard(lab);
        assert_eq!(lab.sh("as-tester lacuna-lab-probe rule usb"), "usb holds");
        lab.sh(lacuna_lab::experiment::UNTIL_ERASED);
    });
}

#[test]
fn a_capture_exposes_usb_input() {
    with_modules(|lab| {
        let _keyboard = Plugged::keyboard(lab);
        let finished = lab.try_sh(
            "/emulated/busybox modprobe usbmon
            as-tester lacuna run --input usb --require input=scrubbed 3</dev/usbmon0",
        );
        assert!(finished.errors.contains("input is exposed") && finished.errors.contains("usbmon"));
    });
}

#[test]
fn a_function_that_cannot_be_assigned_gets_its_cause_and_its_fix() {
    with_modules(|lab| {
        let run = format!("run --vfio {CONTROLLER}");
        assert_refused(lab, &run, "driver xhci_hcd has 0000:01:00.0; run `lacuna vfio prepare");
        assert_refused(lab, "run --vfio 0f:00.0", "there is no PCI device 0000:0f:00.0");
        assert_refused(lab, "run --vfio 00:00.0", "neither a network card nor a USB controller");
        let keyboard = Plugged::keyboard(lab);
        let errors = lab
            .try_sh(&format!(
                "/emulated/busybox modprobe vfio-pci; lacuna vfio prepare {CONTROLLER}"
            ))
            .errors;
        assert!(errors.contains("0627:0001 is plugged into it. --force"), "{errors}");
        with_prepared(lab, &format!("--force {CONTROLLER}"), |_| {
            assert_refused(lab, &run, "you may lock only 8 MiB; run `sudo prlimit");
            lab.sh("chown root /dev/vfio/[0-9]*");
            assert_refused(lab, &run, "you may not use");
        });
        lab.sh(&lacuna_lab::usb::until_it_has("Keyboard"));
        drop(keyboard);
    });
}
