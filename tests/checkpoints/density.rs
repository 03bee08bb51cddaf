use lacuna_lab::eventually;
use lacuna_lab::experiment::FILL;
use lacuna_lab::residue::{marker, marker_in_guest, search};
use lacuna_lab::saved::{MARKED, lacuna, provide, restore, wake};

use crate::{free_mib, on_both_kernels, with_modules};

#[test]
#[ignore = "`make soak` runs it"]
fn pages_that_the_guest_frees_are_wiped_and_unless_they_are_pinned_returned() {
    on_both_kernels(|lab, has_modules| {
        provide(lab, "marked", MARKED);
        let (mut guest, seed) = (restore(lab, "marked"), format!("freed{has_modules}"));
        guest.ask(&format!("{FILL}; (fill {} 8192 >/tmp/marked)", marker_in_guest(&seed)));
        let copies = || search(lab, [&marker(&seed)])[0].ram;
        let (planted, free) = (copies(), free_mib(lab));
        assert!(planted > 2_000_000);
        // Linux reports only whole blocks of 2 MiB.
        guest.ask("rm /tmp/marked; echo 1 >/proc/sys/vm/compact_memory");
        eventually("most are wiped", || copies() < planted / 2);
        if has_modules {
            eventually("they are returned", || free_mib(lab) > free + 10);
        }
        guest.power_off();
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn nothing_of_the_monitors_is_offered_to_ksm_even_where_its_parent_offers_everything() {
    with_modules(|lab| {
        provide(lab, "marked", MARKED);
        let command = lacuna("run --net none --from marked")
            .replace(" lacuna ", " lacuna-lab-probe mergeable lacuna ");
        let guest = wake(lab.spawn(&command));
        let offered = |process: &str| {
            lab.sh(&format!("grep -c '^VmFlags.* mg' /proc/$(pgrep -nx {process})/smaps || :"))
        };
        assert_ne!(offered("lacuna"), "0", "the control");
        assert_eq!(offered("lacuna-monitor"), "0");
        guest.power_off();
    });
}
