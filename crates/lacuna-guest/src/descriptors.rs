//! The agent's commands that give `lacuna exec`'s program the descriptors above 2.

/// The agent, whatever the program's search path is.
pub const AGENT_PATH: &str = "/usr/local/bin/lacuna-agent";
/// `CARRY NUMBER MODE` is a job of its own, whose standard input or output becomes that descriptor.
pub const CARRY: &str = "carry-descriptor";
pub const READ: &str = "read";
/// Like [`READ`], and the job prints a byte once the program has read the first piece.
pub const PEEK: &str = "peek";
pub const WRITE: &str = "write";
/// The most that the first piece has, which is the smallest pipe's capacity.
pub const FIRST_PIECE: usize = 4096;
/// `WITH DESCRIPTOR… -- PROGRAM…` runs the program. A descriptor is `NUMBER` if a job carries it, and
/// `NUMBER:r:OFFSET:PATH`, or the same with `rw`, if the guest has the file.
pub const WITH: &str = "with-descriptors";
