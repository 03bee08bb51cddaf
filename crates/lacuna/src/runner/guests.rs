//! The guests that come with Lacuna.

use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::Result;
use lacuna_images::recipe::{self, DESKTOP_IMAGE, Recipe};
use lacuna_protocol::guest::AGENT;

use crate::cli::options::Guest;
use crate::host::launcher;
use crate::ui::message;

impl Guest {
    fn recipe(self) -> &'static Recipe {
        match self {
            Self::Minimal => &recipe::STARTER,
            Self::Desktop => &recipe::DESKTOP,
            Self::Agent => &recipe::AGENT,
            Self::EmulatedHost => &recipe::EMULATED_HOST,
        }
    }

    /// Returns its folder, after building it if need be.
    pub fn get(self) -> Result<PathBuf> {
        if launcher::is_in_window() {
            launcher::build_with_progress(self)?;
        }
        self.recipe().get()
    }

    /// `lacuna image build`.
    pub fn build(self, refresh: bool) -> Result<()> {
        let folder = if refresh { self.recipe().refresh() } else { self.get() }?;
        let (path, news) = match self {
            Self::Minimal => (folder, "the starter guest is ready; start it with `lacuna run`"),
            Self::Agent => (
                folder.join(AGENT),
                "the agent is ready; copy it into your image, and run `lacuna-agent serve USER` there as root",
            ),
            Self::Desktop => (
                folder.join(DESKTOP_IMAGE),
                "the desktop guest is ready; start it with `lacuna run --desktop`",
            ),
            Self::EmulatedHost => (folder, "the emulated host is ready"),
        };
        if std::io::stdout().is_terminal() {
            message::say(news);
        }
        Ok(message::print(&format!("{}\n", path.display()))?)
    }
}
