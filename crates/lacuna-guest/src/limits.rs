//! The limits of `ulimit -n` and `ulimit -s`, which `lacuna exec`'s program inherits.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The variable that carries them to the agent, which keeps it from the program.
pub const VARIABLE: &str = "LACUNA_LIMITS";
const RESOURCES: [Resource; 2] = [Resource::Nofile, Resource::Stack];

/// The soft limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits([u64; RESOURCES.len()]);

impl Limits {
    pub fn of_this_process() -> Self {
        Self(RESOURCES.map(|it| getrlimit(it).current.unwrap_or(u64::MAX)))
    }

    pub fn to_text(self) -> String {
        self.0.map(|it| it.to_string()).join(" ")
    }

    pub fn from_text(text: &str) -> Option<Self> {
        let values = text.split(' ').map(|it| it.parse().ok()).collect::<Option<Vec<_>>>()?;
        values.try_into().ok().map(Self)
    }

    /// Gives them to this process, as far as its hard limits allow. It only makes system calls.
    pub fn apply(self) -> std::io::Result<()> {
        for (resource, wanted) in RESOURCES.into_iter().zip(self.0) {
            let maximum = getrlimit(resource).maximum;
            let current = Some(wanted.min(maximum.unwrap_or(u64::MAX)));
            setrlimit(resource, Rlimit { current, maximum })?;
        }
        Ok(())
    }
}
