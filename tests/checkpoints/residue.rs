//! With the modules. `make soak` has the same on a stock kernel, and `tests/residue/` has the controls.

use lacuna_lab::experiment::{Residue, TrialEnding, kill_both};
use lacuna_lab::saved::{left_of_child, left_of_restored};

use crate::with_modules;

#[test]
fn a_killed_session_from_a_checkpoint_leaves_no_marker_and_no_key() {
    with_modules(|lab| {
        assert_eq!(left_of_restored(lab, TrialEnding::Run(&kill_both())), Residue::NONE)
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_killed_child_leaves_no_marker_and_no_key() {
    with_modules(|lab| {
        assert_eq!(left_of_child(lab, TrialEnding::Run(&kill_both())), Residue::NONE)
    });
}
