//! A running session's levels, for its window. They start as the plan's, and can only fall, since what the host has
//! seen stays with it.

use lacuna_protocol::{Exposure, SessionLevels};

use crate::config::{Channel, Level, SessionConfig};
use crate::plan::Plan;

pub struct CurrentLevels(Vec<(Channel, Level)>);

impl CurrentLevels {
    pub fn of(config: &SessionConfig, plan: &Plan) -> Self {
        Self::new(plan.levels.iter().map(|it| (it.channel, it.level)), config.role.is_public())
    }

    /// A public machine can be saved to a file, so none of its channels counts as better than exposed.
    fn new(planned: impl Iterator<Item = (Channel, Level)>, is_public: bool) -> Self {
        let best = if is_public { Level::Exposed } else { Level::Sealed };
        Self(planned.map(|(channel, level)| (channel, level.min(best))).collect())
    }

    pub fn expose(&mut self, exposure: Exposure) {
        let channel = match exposure {
            Exposure::Clipboard => Channel::Clipboard,
            Exposure::Input => Channel::Input,
            Exposure::Console => Channel::Console,
        };
        match self.0.iter_mut().find(|(known, _)| *known == channel) {
            Some((_, level)) => *level = Level::Exposed,
            None => self.0.push((channel, Level::Exposed)),
        }
    }

    pub fn shown(&self) -> SessionLevels {
        let at = |wanted| {
            let members = self.0.iter().filter(|(_, level)| *level == wanted);
            members.map(|(channel, _)| channel.to_string()).collect()
        };
        SessionLevels {
            is_private: !self.0.contains(&(Channel::Memory, Level::Exposed)),
            exposed: at(Level::Exposed),
            scrubbed: at(Level::Scrubbed),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn planned(memory: Level, is_public: bool) -> CurrentLevels {
        let levels = [(Channel::Memory, memory), (Channel::Input, Level::Scrubbed.min(memory))];
        CurrentLevels::new(levels.into_iter(), is_public)
    }

    #[test]
    fn a_channel_is_listed_once_at_the_lowest_level_that_it_has_had() {
        let mut levels = planned(Level::Sealed, false);
        assert!(levels.shown().exposed.is_empty() && levels.shown().scrubbed == ["input"]);
        for exposure in [Exposure::Clipboard, Exposure::Input, Exposure::Clipboard] {
            levels.expose(exposure);
        }
        let SessionLevels { is_private, exposed, scrubbed } = levels.shown();
        assert!(is_private && scrubbed.is_empty());
        assert_eq!(exposed, ["input", "clipboard"]);
    }

    #[test]
    fn neither_a_primary_nor_exposed_memory_is_private() {
        for levels in [planned(Level::Sealed, true), planned(Level::Exposed, false)] {
            assert!(!levels.shown().is_private && levels.shown().exposed == ["memory", "input"]);
        }
    }
}
