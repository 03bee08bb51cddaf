//! The changes that `lacuna setup` can make.

use serde::{Deserialize, Serialize};

use super::apt::name_of;
use super::files::SetupFile;

/// The group whose members may bridge.
pub const NET_GROUP: &str = "lacuna-net";

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    InstallPackages(Vec<String>),
    JoinKvmGroup {
        user: String,
    },
    MakeNetGroup,
    Write(SetupFile),
    AddModules,
    /// Those of `lacuna modules install`, which stay the user's.
    UpdateModules,
    /// Those of the package lacuna-dkms.
    RebuildModules,
    LoadModules,
    EnrolKey,
}

impl Change {
    pub fn describe(&self) -> String {
        match self {
            Self::InstallPackages(requests) => {
                let names: Vec<_> = requests.iter().map(|it| name_of(it)).collect();
                format!("Install these packages with apt, and what they need: {}.", names.join(", "))
            }
            Self::JoinKvmGroup { user } => {
                format!("Add {user} to the group kvm, which may start sessions without being at the screen.")
            }
            Self::MakeNetGroup => {
                format!("Create the empty group {NET_GROUP}, whose members may bridge a session to the local network.")
            }
            Self::Write(file) => format!("{} ({}).", file.purpose(), file.path().display()),
            Self::AddModules => "Build and install Lacuna's kernel modules, which seal sessions, with DKMS.".into(),
            Self::UpdateModules => "Update the kernel modules that `lacuna modules install` has installed.".into(),
            Self::RebuildModules => "Build the kernel modules of the package lacuna-dkms.".into(),
            Self::LoadModules => "Load the kernel modules now.".into(),
            Self::EnrolKey => "Ask Secure Boot to trust the key that DKMS signs modules with, which you confirm at \
                the next start. Root can then load any module that it signs with that key."
                .into(),
        }
    }
}
