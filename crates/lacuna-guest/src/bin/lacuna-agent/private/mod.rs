//! A primary's private children, as the agent knows them. Their commands never leave the guest: a child's
//! copy of the agent finds its own here.

pub mod command;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use lacuna_base::frame;
use lacuna_guest::messages::{
    AgentEvent, ExecEnvironment, ForkError, MAX_CHILDREN, MAX_COMMAND_FRAME,
};
use lacuna_guest::private::{ChildState, PrivateChild, PrivateReply, PrivateRequest};
use rustix::net::sockopt::socket_peercred;

use crate::account::Account;
use crate::monitor::Monitor;
use crate::{local, lock};

const SOCKET: &str = "lacuna-agent/private";
/// How many children are remembered. The oldest of those that have ended are forgotten.
const REMEMBERED: usize = 1024;
/// After a restore, a child takes its command at once. If none has within this time, the machine came from a
/// checkpoint.
const CLAIM: Duration = Duration::from_secs(10);

/// What a child is to run.
pub struct ChildCommand {
    pub arguments: Vec<OsString>,
    pub account: Account,
}

#[derive(Default)]
struct Table {
    children: BTreeMap<usize, PrivateChild>,
    /// It is set while a fork is under way.
    command: Option<ChildCommand>,
    outcome: Option<PrivateReply>,
    is_restored: bool,
}

pub struct PrivateChildren {
    monitor: Arc<Monitor>,
    account: Arc<Account>,
    table: Mutex<Table>,
    changed: Condvar,
    /// One fork is made at a time, under this lock.
    turn: Mutex<()>,
}

fn refusal(text: impl Into<String>) -> PrivateReply {
    PrivateReply::Refused(text.into())
}

impl PrivateChildren {
    /// Also listens for `lacuna-agent private`.
    pub fn start(monitor: Arc<Monitor>, account: Arc<Account>) -> io::Result<Arc<Self>> {
        let (table, changed, turn) = Default::default();
        let children = Arc::new(Self { monitor, account, table, changed, turn });
        let served = children.clone();
        // A client that has stopped waiting is no error.
        local::serve(local::bind(SOCKET)?, move |client| {
            frame::send(client, &served.answer(client)?).or(Ok(()))
        });
        Ok(children)
    }

    fn change<T>(&self, change: impl FnOnce(&mut Table) -> T) -> T {
        let result = change(&mut lock(&self.table));
        self.changed.notify_all();
        result
    }

    fn wait_while(&self, goes_on: impl FnMut(&mut Table) -> bool) -> MutexGuard<'_, Table> {
        self.changed.wait_while(lock(&self.table), goes_on).unwrap_or_else(PoisonError::into_inner)
    }

    fn answer(&self, client: &UnixStream) -> io::Result<PrivateReply> {
        let (ask, asker) =
            (frame::receive(client, MAX_COMMAND_FRAME)?, socket_peercred(client)?.uid);
        let account = match asker.as_raw() {
            user if user == self.account.0.user => self.account.0.clone(),
            0 => ExecEnvironment { umask: self.account.0.umask, ..ExecEnvironment::default() },
            _ => return Ok(refusal("only root and the user whom the agent serves may do that")),
        };
        let state_of = |table: &Table, child| table.children.get(&child).map(|it| it.state);
        let state = match ask {
            PrivateRequest::Start { arguments, context, takes_terminal } => {
                let ExecEnvironment { folder, environment, .. } = context;
                let account = Account(ExecEnvironment { folder, environment, ..account });
                return self.fork(ChildCommand { arguments, account }, takes_terminal);
            }
            PrivateRequest::List => {
                let children = lock(&self.table).children.clone();
                return Ok(PrivateReply::Listed(children.into_iter().collect()));
            }
            PrivateRequest::Signal { child, signal } => {
                let state = state_of(&lock(&self.table), child);
                if let Some(ChildState::Running(child)) = state {
                    self.monitor.tell(&AgentEvent::SignalChild { child, signal })?;
                }
                state
            }
            PrivateRequest::Wait(child) => {
                let is_running =
                    |it: &mut Table| matches!(state_of(it, child), Some(ChildState::Running(_)));
                state_of(&self.wait_while(is_running), child)
            }
        };
        let unknown = "there is no such child; see `lacuna-agent private list`";
        Ok(state.map_or(refusal(unknown), PrivateReply::Done))
    }

    fn fork(&self, command: ChildCommand, takes_terminal: bool) -> io::Result<PrivateReply> {
        let _turn = lock(&self.turn);
        self.change(|it| (it.command, it.outcome, it.is_restored) = (Some(command), None, false));
        self.monitor.tell(&AgentEvent::Fork { takes_terminal })?;
        let table = self.wait_while(|table| table.outcome.is_none() && !table.is_restored);
        let waited = self.changed.wait_timeout_while(table, CLAIM, |it| it.outcome.is_none());
        let mut table = waited.unwrap_or_else(PoisonError::into_inner).0;
        table.command = None;
        Ok(table.outcome.take().unwrap_or(refusal("the machine was restored meanwhile")))
    }

    pub fn note_fork(&self, outcome: Result<u32, ForkError>) {
        self.change(|Table { children, command, outcome: answer, .. }| {
            let Some(ChildCommand { arguments, .. }) = command.take() else { return };
            *answer = Some(match outcome {
                Ok(hosts_number) => {
                    let number = children.last_key_value().map_or(1, |(last, _)| last + 1);
                    children.retain(|old, it| {
                        number - old < REMEMBERED || matches!(it.state, ChildState::Running(_))
                    });
                    children.insert(
                        number,
                        PrivateChild { state: ChildState::Running(hosts_number), arguments },
                    );
                    PrivateReply::Started(number)
                }
                Err(ForkError::NotPrimary) => {
                    refusal("only a machine that `lacuna primary` runs can fork")
                }
                Err(ForkError::TooMany) => {
                    refusal(format!("{MAX_CHILDREN} children are running already"))
                }
                Err(ForkError::Failed) => {
                    refusal("the child did not start; the host's terminal says why")
                }
            });
        });
    }

    pub fn note_end(&self, hosts_number: u32, status: u8) {
        self.change(|table| {
            let ended = table
                .children
                .values_mut()
                .find(|it| it.state == ChildState::Running(hosts_number));
            ended.into_iter().for_each(|child| child.state = ChildState::Exited(status));
        });
    }

    /// This is a restored copy of the machine, and none of those children is its own.
    pub fn forget(&self) {
        self.change(|table| {
            let running =
                table.children.values_mut().filter(|it| matches!(it.state, ChildState::Running(_)));
            running.for_each(|child| child.state = ChildState::Ended);
            table.is_restored = true;
        });
    }

    /// This copy of the machine is the child.
    pub fn take_command(&self) -> io::Result<ChildCommand> {
        self.change(|table| {
            table.outcome = Some(PrivateReply::InChild);
            table.command.take().ok_or(io::Error::other("the child has no command"))
        })
    }
}
