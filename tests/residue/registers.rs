//! On a stock kernel, only the monitor's own process can overwrite a vCPU's registers.

use lacuna_lab::experiment::finding;
use lacuna_lab::registers::{Registers, left_after, left_after_a_stalled_wipe};
use lacuna_lab::residue::Copies;

use crate::LAB;

#[test]
fn the_monitor_overwrites_them_even_when_the_warden_is_killed() {
    LAB.with(|lab| {
        assert_eq!(left_after(lab, "stopped", "lacuna stop"), Registers::NONE);
        let kill_warden = "kill -KILL $(lacuna list | awk 'NR == 2 { print $2 }')";
        assert_eq!(left_after(lab, "orphaned", kill_warden), Registers::NONE);
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn killing_the_monitor_leaves_them_in_ram_as_doctor_says() {
    LAB.with(|lab| {
        assert!(finding(lab, "", "memory").1.contains("registers"));
        let left = left_after(lab, "killed", "kill -KILL $(pidof lacuna-monitor)").vector;
        assert!(left.ram > 0 && left == Copies { ram: left.ram, ..Copies::NONE }, "{left:?}");
    });
}

/// The test above is its control: there the search finds what a killed monitor had in registers.
#[test]
#[ignore = "`make soak` runs it"]
fn a_monitor_that_is_killed_in_its_wipe_has_none_of_the_guests_ram_in_registers() {
    LAB.with(|lab| assert_eq!(left_after_a_stalled_wipe(lab, "stalled"), Copies::NONE));
}
