//! What the desktop process does, whichever display it is on: it takes the monitor's frames, sends the user's keys,
//! and asks Lacuna's questions.

mod agent_client;
mod command;
mod dialog;
mod direct;
mod event;
pub mod file_chooser;
mod key_uses;
mod keys;
pub mod message_box;
mod monitor;
mod mouse;
mod private_input;
pub mod renderer;
mod review_transfer;
pub mod serve;
mod title;
mod view;
mod window;
