//! The log of the uses of a session's tokens. Under a flood it joins entries, so it stays small and still counts
//! every use.

use std::collections::VecDeque;
use std::time::{Duration, SystemTime};

use lacuna_protocol::token::{KeyUsage, TokenLogEntry};

const MAX_RECENT: usize = 1000;
/// Uses of one kind that follow each other within this time share an entry.
const GRAIN: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct TokenLog {
    /// The totals of the entries that have left `recent`, one for each kind of use.
    older: Vec<TokenLogEntry>,
    recent: VecDeque<TokenLogEntry>,
    uses: u64,
}

fn are_alike(first: &TokenLogEntry, second: &TokenLogEntry) -> bool {
    (&first.usage, first.was_allowed) == (&second.usage, second.was_allowed)
}

fn join(earlier: &mut TokenLogEntry, later: &TokenLogEntry) {
    (earlier.count, earlier.last) = (earlier.count + later.count, later.last);
}

impl TokenLog {
    pub fn record(&mut self, usage: KeyUsage, was_allowed: bool, now: SystemTime) {
        self.uses += u64::from(was_allowed);
        let new = TokenLogEntry { usage, was_allowed, count: 1, first: now, last: now };
        let is_close =
            |entry: &TokenLogEntry| now.duration_since(entry.first).is_ok_and(|it| it < GRAIN);
        match self.recent.back_mut().filter(|last| are_alike(last, &new) && is_close(last)) {
            Some(last) => join(last, &new),
            None => self.recent.push_back(new),
        }
        if self.recent.len() > MAX_RECENT
            && let Some(oldest) = self.recent.pop_front()
        {
            match self.older.iter_mut().find(|entry| are_alike(entry, &oldest)) {
                Some(total) => join(total, &oldest),
                None => self.older.push(oldest),
            }
        }
    }

    /// How many uses were allowed.
    pub fn uses(&self) -> u64 {
        self.uses
    }

    pub fn entries(&self) -> Vec<TokenLogEntry> {
        self.older.iter().chain(&self.recent).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use lacuna_protocol::token::OperationKind;

    use super::*;

    #[test]
    fn a_flood_neither_grows_it_nor_pushes_a_use_out() {
        let (mut log, usage) =
            (TokenLog::default(), |operation| KeyUsage { token: "key".into(), operation });
        let at = |millis| SystemTime::UNIX_EPOCH + Duration::from_millis(millis);
        log.record(usage(OperationKind::Oaep), true, at(7));
        for millis in 10..100_010 {
            log.record(
                usage(if millis % 2 == 0 { OperationKind::Pss } else { OperationKind::Pkcs1 }),
                true,
                at(millis),
            );
        }
        let entries = log.entries();
        let lone = TokenLogEntry {
            usage: usage(OperationKind::Oaep),
            was_allowed: true,
            count: 1,
            first: at(7),
            last: at(7),
        };
        assert_eq!((&entries[0], entries.len()), (&lone, MAX_RECENT + 3));
        assert_eq!([entries.iter().map(|it| it.count).sum(), log.uses()], [100_001; 2]);
    }

    #[test]
    fn only_uses_of_one_kind_within_a_second_share_an_entry() {
        let (mut log, usage) =
            (TokenLog::default(), KeyUsage { token: "key".into(), operation: OperationKind::Pss });
        for (millis, was_allowed) in [(0, true), (999, true), (1000, true), (1001, false)] {
            let now = SystemTime::UNIX_EPOCH + Duration::from_millis(millis);
            log.record(usage.clone(), was_allowed, now);
        }
        assert_eq!(Vec::from_iter(log.entries().iter().map(|it| it.count)), [2, 1, 1]);
        assert_eq!(log.uses(), 3);
    }
}
