//! What the user has asked a session to be, as plain data. Nothing here looks at the host.

mod boot;
mod checkpoint_name;
mod gateway;
mod hardware;
mod levels;
mod network;
pub mod paths;
mod publish;
mod session;
mod size;
mod tor_bridge;

pub use self::boot::{BootConfig, BuiltinGuest, DriveOptions, Hardware};
pub use self::checkpoint_name::CheckpointName;
pub use self::hardware::{HardwareOptions, HostPciAddress, Input, UsbId};
pub use self::levels::{Channel, Level, Requirement};
pub use self::network::{Net, NetworkOptions};
pub use self::publish::Publication;
pub use self::session::*;
pub use self::size::DataSize;
pub use self::tor_bridge::TorBridges;
