//! `--trace`, for a guest that boots and for one that crashes.

use crate::{LAB, boot};

#[test]
#[ignore = "`make soak` runs it"]
fn it_shows_a_drivers_steps_and_says_that_the_session_is_exposed() {
    LAB.with(|lab| {
        let errors = boot(lab, "lacuna run --net none --display none --trace").power_off().errors;
        for words in [
            "so this session is exposed",
            "rng: status is 0x0f",
            "interrupts go by MSI-X",
            "vcpu0 powers",
        ] {
            assert!(errors.contains(words), "{words}: {errors}");
        }
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn it_shows_why_a_guest_starts_again_and_again() {
    LAB.with(|lab| {
        let crash = "echo '.globl _start; _start: mov $0x1234, %dx; in %dx, %al; ud2' | as -o crash.o
            ld -n -Ttext 0x100000 -o crash.elf crash.o";
        lacuna_lab::native_sh(lab.state(), crash);
        let mut session = lab.spawn("exec lacuna run --net none --display none --memory 32 --kernel $STATE/crash.elf --trace 2>&1");
        session.expect("no device answers a 1-byte read of port 0x1234");
        session.expect("vcpu0 has a triple fault: cs=");
        lab.sh("lacuna stop --all");
        session.wait();
    });
}
