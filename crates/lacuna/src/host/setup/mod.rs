//! What `lacuna setup` changes on the host. An ordinary user works out the changes and confirms them. Root then makes
//! exactly those, and records each one first, so that `--undo` also reverses a run that was cut short.

mod apply;
mod apt;
mod change;
mod dkms;
mod facts;
mod files;
mod mok;
mod plan;
mod record;
mod tool;
mod undo;

pub use self::apply::apply;
pub use self::change::Change;
pub use self::dkms::{has_outdated_modules, install_script};
pub use self::facts::SetupFacts;
pub use self::mok::{MokRequest, instructions};
pub use self::plan::SetupPlan;
pub use self::record::SetupRecord;
pub use self::undo::{UndoPlan, undo};
