//! On a stock kernel, only the monitor's own process can overwrite a vCPU's registers.

use lacuna_lab::experiment::finding;
use lacuna_lab::registers::left_after;
use lacuna_lab::residue::Copies;

use crate::LAB;

#[test]
fn the_monitor_overwrites_them_even_when_the_warden_is_killed() {
    LAB.with(|lab| {
        assert_eq!(left_after(lab, "stopped", "lacuna stop").vector, Copies::NONE);
        let kill_warden = "kill -KILL $(lacuna list | awk 'NR == 2 { print $2 }')";
        assert_eq!(left_after(lab, "orphaned", kill_warden).vector, Copies::NONE);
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
