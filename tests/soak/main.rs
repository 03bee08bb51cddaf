//! What takes too long for CI: distribution boots, every ending, other host kernels and settings, and
//! installations.

mod assigned;
mod brought;
mod browser;
mod checkpoints;
mod debian;
mod desktop;
mod documents;
mod emulator;
mod endings;
mod hibernation;
mod hosts;
mod install;
mod kernels;
mod kills;
mod network;
mod opening;
mod package;
mod sound;
mod stack;
mod token;
mod usb_firmware;
mod usb_keyboard;
mod usb_window;
mod verify;
