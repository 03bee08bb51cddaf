//! Keeps count of a primary's children, and of which has the terminal.

use std::collections::BTreeSet;

use lacuna_protocol::agent_service::ToWarden;
use lacuna_protocol::guest::{AgentCommand, CHILD_SIGNALS, ForkError, MAX_CHILDREN};

#[derive(Default)]
pub struct Children {
    is_primary: bool,
    last: u32,
    running: BTreeSet<u32>,
    /// The child that does not have its copy of the machine yet.
    starting: Option<u32>,
    at_terminal: Option<u32>,
}

impl Children {
    pub fn new(is_primary: bool) -> Self {
        Self { is_primary, ..Self::default() }
    }

    pub fn have_terminal(&self) -> bool {
        self.at_terminal.is_some()
    }

    pub fn fork(&mut self, wants_terminal: bool) -> Result<ToWarden, ForkError> {
        if !self.is_primary {
            return Err(ForkError::NotPrimary);
        }
        let has_room = self.running.len() < MAX_CHILDREN && self.starting.is_none();
        let child = self.last.checked_add(1).filter(|_| has_room).ok_or(ForkError::TooMany)?;
        let takes_terminal = wants_terminal && !self.have_terminal();
        self.running.insert(child);
        (self.last, self.starting) = (child, Some(child));
        self.at_terminal = self.at_terminal.or(takes_terminal.then_some(child));
        Ok(ToWarden::Fork { child, takes_terminal })
    }

    pub fn signal(&self, child: u32, signal: u8) -> Option<ToWarden> {
        let is_allowed = CHILD_SIGNALS.iter().any(|(_, number)| *number == signal);
        (is_allowed && self.running.contains(&child))
            .then_some(ToWarden::SignalChild { child, signal })
    }

    pub fn note_started(&mut self) -> Option<AgentCommand> {
        self.starting.take().map(|child| AgentCommand::Forked(Ok(child)))
    }

    pub fn note_end(&mut self, child: u32, status: u8) -> AgentCommand {
        self.running.remove(&child);
        self.at_terminal.take_if(|it| *it == child);
        match self.starting.take_if(|it| *it == child) {
            Some(_) => AgentCommand::Forked(Err(ForkError::Failed)),
            None => AgentCommand::ChildEnded { child, status },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_private_session_cannot_fork_and_a_primary_only_so_often() {
        assert_eq!(Children::new(false).fork(false).err(), Some(ForkError::NotPrimary));
        let mut children = Children::new(true);
        let mut fork = || children.fork(false).map(|_| children.note_started()).err();
        assert!((0..MAX_CHILDREN).all(|_| fork().is_none()));
        assert_eq!(fork(), Some(ForkError::TooMany));
    }

    #[test]
    fn one_child_has_the_terminal_until_it_ends() {
        let mut children = Children::new(true);
        let takes = [(); 2].map(|()| {
            let command = children.fork(true);
            children.note_started();
            matches!(command, Ok(ToWarden::Fork { takes_terminal: true, .. }))
        });
        assert_eq!(takes, [true, false]);
        children.note_end(2, 0);
        assert!(children.have_terminal());
        children.note_end(1, 0);
        assert!(!children.have_terminal());
    }

    #[test]
    fn only_listed_signals_reach_only_living_children() {
        let mut children = Children::new(true);
        assert!(children.fork(false).is_ok());
        let reach =
            [(1, 15), (1, 19), (2, 15)].map(|(child, it)| children.signal(child, it).is_some());
        assert_eq!(reach, [true, false, false]);
    }
}
