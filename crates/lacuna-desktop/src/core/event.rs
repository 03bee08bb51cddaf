//! What the other threads tell the window's thread.

use lacuna_channel::KeyBytes;
use lacuna_files::review::broker::BrokeredReview;
use lacuna_protocol::hardware::InputHolder;
use lacuna_protocol::token::KeyUsage;
use lacuna_protocol::{Descriptor, MessageBox, SessionLevels};

use super::review_transfer::TransferOutcome;
use crate::canvas::EncryptedFrame;

pub enum SessionEvent {
    PixelKey(Box<KeyBytes>),
    Frame(EncryptedFrame),
    /// The USB keyboard has gone to the host or to the session.
    InputMoved(InputHolder),
    /// `lacuna_input` has something for the window.
    PrivateInput,
    Note(String),
    /// A few words for the bar.
    Confirm(String),
    Ask(MessageBox),
    Levels(SessionLevels),
    /// The program of `lacuna exec` wants the window.
    Open,
    CanReview(bool),
    Review(Box<BrokeredReview>),
    MayUse(KeyUsage),
    /// The agent service has told of new uses of keys.
    Used,
    /// How often keys were used before this process started.
    UsedBefore(u64),
    /// How many changes are saved, and of how many.
    Progress((usize, usize)),
    Transferred(Box<BrokeredReview>, TransferOutcome),
    /// The host waits to suspend until this is dropped.
    Sleep(Descriptor),
    Wake,
    End,
}
