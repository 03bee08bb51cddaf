use lacuna_lab::{Plan, SharedLab};

/// `guest-image/emulated-host/qemu_quirks.c` describes the fault.
#[test]
fn a_guest_survives_wake_ups_of_the_emulators_processors_only_with_the_workaround() {
    SharedLab::new(Plan::named("emulator")).with(|lab| {
        lab.sh("mount -t debugfs debugfs /sys/kernel/debug");
        let survives = |workaround: u8| {
            lab.sh(&format!(
                r#"echo {workaround} >/sys/kernel/debug/kprobes/enabled; : >/tmp/ticks
                lacuna run --cmdline 'run="while usleep 500; do echo tick; done"' >/tmp/ticks 2>&1 &
                until grep -q tick /tmp/ticks; do sleep 1; done
                timeout 30 lacuna-lab-probe nudge || :
                before=$(grep -c ^tick /tmp/ticks); sleep 5
                [ $before = $(grep -c ^tick /tmp/ticks) ] || echo yes; lacuna stop --all"#
            )) == "yes"
        };
        assert_eq!([1, 0].map(survives), [true, false]);
    });
}
