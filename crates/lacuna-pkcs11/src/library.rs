//! The slots and the sessions of the program that has loaded the module.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cryptoki_sys::*;
use lacuna_guest::token::{self, TokenReply, TokenRequest};

use crate::Outcome;
use crate::objects::Slot;
use crate::operation::Operation;

static LIBRARY: Mutex<Option<Library>> = Mutex::new(None);

pub struct Library {
    /// The process that initialised it. A forked child has to do that again.
    process: u32,
    slots: Vec<Slot>,
    sessions: BTreeMap<CK_SESSION_HANDLE, (CK_SLOT_ID, Arc<Mutex<Session>>)>,
    last_session: CK_SESSION_HANDLE,
}

pub struct Session {
    pub slot: Slot,
    pub flags: CK_FLAGS,
    pub found: Option<Vec<CK_OBJECT_HANDLE>>,
    pub signing: Option<Operation>,
    decrypting: Option<Operation>,
}

impl Session {
    /// The slot, and the operation that is under way for `CKF_SIGN` or for `CKF_DECRYPT`.
    pub fn operation(&mut self, purpose: CK_FLAGS) -> (&Slot, &mut Option<Operation>) {
        (&self.slot, if purpose == CKF_SIGN { &mut self.signing } else { &mut self.decrypting })
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn initialize() -> Outcome {
    let (mut library, process) = (lock(&LIBRARY), std::process::id());
    if library.as_ref().is_some_and(|it| it.process == process) {
        return Err(CKR_CRYPTOKI_ALREADY_INITIALIZED);
    }
    let sessions = BTreeMap::new();
    library.insert(Library { process, slots: Vec::new(), sessions, last_session: 0 }).slots();
    Ok(())
}

pub fn finalize() -> Outcome {
    lock(&LIBRARY).take().map(drop).ok_or(CKR_CRYPTOKI_NOT_INITIALIZED)
}

pub fn with<T>(work: impl FnOnce(&mut Library) -> Outcome<T>) -> Outcome<T> {
    work(lock(&LIBRARY).as_mut().ok_or(CKR_CRYPTOKI_NOT_INITIALIZED)?)
}

/// Only this session is locked, so that others can work meanwhile.
pub fn in_session(
    handle: CK_SESSION_HANDLE,
    work: impl FnOnce(&mut Session) -> Outcome,
) -> Outcome {
    let (_, session) =
        with(|it| it.sessions.get(&handle).cloned().ok_or(CKR_SESSION_HANDLE_INVALID))?;
    work(&mut lock(&session))
}

impl Library {
    /// A program that was running when its machine was saved gets its tokens later.
    pub fn slots(&mut self) -> Vec<CK_SLOT_ID> {
        if self.slots.is_empty() {
            let tokens = token::ask(&TokenRequest::List).map(TokenReply::into_tokens);
            for (index, token) in (0_u8..).zip(tokens.unwrap_or_default()) {
                let reply = token::ask(&TokenRequest::Certificates(index.into()));
                let chain = reply.map(TokenReply::into_certificates).unwrap_or_default().x509;
                self.slots.push(Slot { index, token, chain });
            }
        }
        (0..).take(self.slots.len()).collect()
    }

    pub fn slot(&self, id: CK_SLOT_ID) -> Outcome<Slot> {
        let found = self.slots.iter().find(|slot| CK_SLOT_ID::from(slot.index) == id);
        found.cloned().ok_or(CKR_SLOT_ID_INVALID)
    }

    pub fn open_session(&mut self, id: CK_SLOT_ID, flags: CK_FLAGS) -> Outcome<CK_SESSION_HANDLE> {
        let slot = self.slot(id)?;
        if flags & CKF_SERIAL_SESSION == 0 {
            return Err(CKR_SESSION_PARALLEL_NOT_SUPPORTED);
        }
        let session = Session { slot, flags, found: None, signing: None, decrypting: None };
        self.last_session += 1;
        self.sessions.insert(self.last_session, (id, Arc::new(session.into())));
        Ok(self.last_session)
    }

    pub fn close_session(&mut self, handle: CK_SESSION_HANDLE) -> Outcome {
        self.sessions.remove(&handle).map(drop).ok_or(CKR_SESSION_HANDLE_INVALID)
    }

    pub fn close_sessions(&mut self, id: CK_SLOT_ID) -> Outcome {
        self.slot(id).map(|_| self.sessions.retain(|_, (slot, _)| *slot != id))
    }
}
