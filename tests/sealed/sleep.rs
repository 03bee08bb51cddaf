use crate::with_modules;

/// The lab's root file system would not survive a real sleep, so the kernel turns back once it has
/// told the modules and frozen every process.
#[test]
#[ignore = "`make soak` runs it"]
fn suspend_keeps_a_session_and_hibernation_ends_it_with_a_message() {
    with_modules(|lab| {
        let sleep = |state| {
            lab.sh(&format!(
                "cd /sys/power; echo freezer >pm_test; echo {state} >state; echo none >pm_test"
            ))
        };
        let mut guest = lab.spawn("as-tester lacuna run --net none");
        guest.enter_guest();
        guest.ask("kept=yes");
        sleep("mem");
        assert_eq!(guest.ask("echo $kept"), "yes");
        sleep("disk");
        let finished = guest.finish();
        assert!(finished.status == 1 && finished.errors.contains("hibernate"), "{finished:#?}");
        assert!(lab.sh("as-tester lacuna doctor").contains("memory    sealed"));
    });
}
