//! What runs inside a guest.

/// `src/bin/lacuna-agent.rs`, as a static program.
pub const AGENT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/lacuna-agent"));
