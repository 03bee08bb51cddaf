//! What an experiment needs of an emulated host, so that it runs on AMD's and on Intel's.

use crate::residue::{Copies, search};
use crate::{Lab, Process, must};

pub trait Host {
    /// Starts a script, as root.
    fn spawn(&self, script: &str) -> Process<'_>;

    /// Writes the file `$STATE/NAME`.
    fn put(&self, name: &str, contents: &[u8]);

    /// Searches from outside, so the search puts nothing into the host.
    fn search<const N: usize>(&self, needles: [&[u8]; N]) -> [Copies; N];

    /// Runs a script that must succeed, and returns its output without the last line end.
    #[track_caller]
    fn sh(&self, script: &str) -> String {
        must(self.spawn(script).finish().into_output(script))
    }
}

impl Host for Lab {
    fn spawn(&self, script: &str) -> Process<'_> {
        self.spawn(script)
    }

    fn put(&self, name: &str, contents: &[u8]) {
        std::fs::write(self.state().join(name), contents).unwrap();
    }

    fn search<const N: usize>(&self, needles: [&[u8]; N]) -> [Copies; N] {
        search(self, needles)
    }
}
