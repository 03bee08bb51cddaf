//! What takes too long for CI: distribution boots, every ending, other host kernels and settings, and
//! installations.

mod assigned;
mod brought;
mod browser;
mod certificates;
mod checkpoints;
mod clock;
mod debian;
mod desktop;
mod diff;
mod distributions;
mod documents;
mod emulator;
mod endings;
mod exec_checkpoint;
mod exec_shell;
mod file_managers;
mod file_types;
mod guest_root;
mod hibernation;
mod hosts;
mod install;
mod intel;
mod kernels;
mod kills;
#[expect(dead_code, reason = "the network's native tests use the rest")]
#[expect(clippy::unwrap_used, reason = "test helpers")]
#[path = "../network/namespace.rs"]
mod namespace;
mod network;
mod opening;
mod outside_suites;
mod package;
mod reviews;
#[expect(dead_code, reason = "the network's native tests use the rest")]
#[expect(clippy::unwrap_used, reason = "test helpers")]
#[path = "../network/rig.rs"]
mod rig;
mod safe_copy;
mod setup;
mod shared_card;
mod sound;
mod stack;
#[expect(clippy::unwrap_used, reason = "test helpers")]
#[path = "../network/tap.rs"]
mod tap;
mod this_host;
mod token;
mod tor;
mod upgrade;
mod usb_firmware;
mod usb_keyboard;
mod usb_sound;
mod usb_window;
mod verify;
mod web;
mod workday;
