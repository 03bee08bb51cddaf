#![expect(clippy::unwrap_used, reason = "test helpers")]

use lacuna_lab::saved::{MARKED, STORE, lacuna, provide, restore, wake};
use lacuna_lab::{Lab, Process};

use crate::{free_mib, on_both_kernels, with_modules};

fn assert_has_the_time(lab: &Lab, guest: &mut Process) {
    let before: u64 = lab.sh("date +%s").parse().unwrap();
    let guests: u64 = guest.ask("date +%s").parse().unwrap();
    assert!((before - 2..=lab.sh("date +%s").parse::<u64>().unwrap() + 2).contains(&guests));
}

#[test]
fn two_sessions_from_one_checkpoint_have_nothing_of_their_own_in_common() {
    on_both_kernels(|lab, has_modules| {
        provide(lab, "marked", MARKED);
        let sum = || lab.sh(&format!("sleep 3; cksum {STORE}/marked.checkpoint"));
        let (before, mut first) = (sum(), restore(lab, "marked"));
        let (free, mut second) = (free_mib(lab), restore(lab, "marked"));
        let cost = free - free_mib(lab);
        assert!(if has_modules { cost < 30 } else { cost > 192 }, "the second took {cost} MiB");

        for question in ["head -c 16 /dev/urandom | md5sum", "cat /sys/class/net/eth0/address"] {
            assert_ne!(first.ask(question), second.ask(question));
        }
        first.ask("echo own >/tmp/file; echo own | dd of=/dev/vda bs=4k seek=15000 conv=sync oflag=direct 2>/dev/null");
        let look = "cat /tmp/* 2>/dev/null; dd if=/dev/vda bs=4k skip=15000 count=1 iflag=direct 2>/dev/null | tr -d '\\0'";
        assert_eq!([first.ask(look), second.ask(look)], ["own\nown", ""]);
        for mut guest in [first, second] {
            assert_has_the_time(lab, &mut guest);
            guest.ask("dmesg | grep -q 'reseeded due to virtual machine fork'");
            assert_eq!(guest.ask("dmesg | grep -E 'Call Trace|lockup|stall' || :"), "");
            guest.power_off();
        }
        assert_eq!(sum(), before);
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_guest_without_the_agent_gets_the_time_and_randomness_and_can_reboot() {
    with_modules(|lab| {
        // Linux logs a reseeding only once it has had a first seed.
        let init = r#"quiet rdinit=/bin/sh -- -c \"modprobe virtio-rng; exec sh\""#;
        let options = MARKED.replace("quiet", init).replace("cpus 1", "cpus 2");
        provide(lab, "bare", &format!("{options} --cpu baseline --until 'job control'"));
        lab.sh("sleep 5");
        let guest = lab.spawn(&lacuna("run --net none --from bare"));
        guest.send("PS1=':~# '");
        let mut guest = wake(guest);
        assert_has_the_time(lab, &mut guest);
        guest.ask("mount -t proc proc /proc; taskset 2 dmesg | grep -q 'virtual machine fork'");
        assert_eq!(guest.ask("grep -c avx /proc/cpuinfo || :"), "0");
        guest.send("reboot -f\n");
        guest.expect("job control");
        guest.send("poweroff -f\n");
        assert_eq!(guest.wait(), 0);
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn exec_starts_from_a_current_checkpoint_and_sees_the_hosts_files_of_now() {
    with_modules(|lab| {
        provide(lab, "programs", "--exec --net none --memory 200 --cpus 1 --display none");
        lab.sh("echo new >/var/tmp/later");
        let exec = |options: &str| {
            lab.sh(&lacuna(&format!(
                "exec --net none {options} -- sh -c 'cat /var/tmp/later; grep -c awaits_checkpoint /proc/cmdline || :'"
            )))
        };
        assert_eq!(exec(""), "new\n1");
        // Another size needs a boot.
        assert_eq!(exec("--memory 180 --cpus 1"), "new\n0");
        lab.sh(&lacuna("checkpoint delete programs"));
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_private_session_cannot_be_checkpointed_or_fork() {
    with_modules(|lab| {
        provide(lab, "marked", MARKED);
        let mut guest = restore(lab, "marked");
        let refused = lab.try_sh(&lacuna("checkpoint create secret --of"));
        assert!(refused.errors.contains("can never be checkpointed"), "{refused:?}");
        assert!(guest.ask("! lacuna-agent private run true 2>&1").contains("lacuna primary"));
        assert_eq!(lab.sh(&format!("ls -A {STORE} | grep -e secret -e draft || :")), "");
        guest.power_off();
    });
}
