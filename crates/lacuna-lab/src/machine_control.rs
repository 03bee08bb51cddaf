//! QEMU's control socket, through which a test plugs devices into the lab.

pub use lacuna_verify::machine_control::add;
use serde_json::Value;

use crate::{Lab, must};

pub fn ask(lab: &Lab, command: &str, arguments: Value) -> Value {
    lacuna_testkit::trace(&format!("{command} {arguments}"));
    must(lacuna_verify::machine_control::ask(&lab.0, command, arguments))
}
