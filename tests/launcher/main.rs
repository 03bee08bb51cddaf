//! The launcher's entries as GLib reads them, and what Lacuna shows when it is started from one.
#![expect(clippy::unwrap_used, reason = "test helpers")]

mod entries;
mod messages;
