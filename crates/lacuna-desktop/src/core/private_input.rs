//! Lets a window's event loop read `lacuna_input`, though that loop waits only for its display and for messages.

use std::cell::RefCell;
use std::os::fd::AsFd;
use std::sync::Arc;

use anyhow::Result;
use lacuna_base::Notifier;
use lacuna_base::wait::{PollFlags, unless_cancelled};
use lacuna_erase::PrivateMemory;
use lacuna_protocol::hardware::PrivateInputConfig;

use crate::input::LocalInput;

/// Dropping it gives the devices back, and ends the watcher.
pub struct PrivateInput {
    pub input: RefCell<LocalInput>,
    /// The watcher sends no further message until this is notified.
    pub was_read: Arc<Notifier>,
    stop: Arc<Notifier>,
}

impl PrivateInput {
    pub fn open(memory: &'static PrivateMemory, config: PrivateInputConfig) -> Result<Self> {
        let PrivateInputConfig { node, sealing, keyboard_layout } = config;
        let node = node.into_file()?;
        let input = LocalInput::in_window(memory, &keyboard_layout, node.as_fd(), sealing)?;
        let (was_read, stop) = (Notifier::new()?.into(), Notifier::new()?.into());
        Ok(Self { input: input.into(), was_read, stop })
    }

    /// The body of a thread, which calls `wake` whenever there is something to read.
    pub fn watcher<Wake: Fn() + Send>(
        &self,
        wake: Wake,
    ) -> Result<impl FnOnce() + Send + use<Wake>> {
        let source = self.input.borrow().as_fd().try_clone_to_owned()?;
        let (was_read, stop) = (self.was_read.clone(), self.stop.clone());
        Ok(move || {
            let wait =
                |it: &dyn AsFd| matches!(unless_cancelled(it, PollFlags::IN, &*stop), Ok(Some(_)));
            while wait(&source) {
                wake();
                wait(&*was_read);
                was_read.clear();
            }
        })
    }
}

impl Drop for PrivateInput {
    fn drop(&mut self) {
        self.stop.notify();
    }
}
