//! A window's review, split between two processes. The desktop process shows it, and can open none of the user's
//! files. The review broker does the file work, and trusts the desktop process no further than a dialog's answers go.
//! Both have private memory, and their stream is encrypted.

mod client;
mod messages;
mod server;

pub use self::client::{BrokerClient, BrokeredReview, TransferWatcher};
pub use self::messages::{ListedGroup, ListedItem};
pub use self::server::serve;
