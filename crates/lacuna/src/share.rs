//! Opens what `--share` or `lacuna exec` lets the guest read.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use lacuna_protocol::{Descriptor, Share};

use crate::image::access_time::{self, Namespace};

const NEVER_SHOWN: [&str; 4] = ["/proc", "/sys", "/dev", "/run"];

/// It must outlive the session.
pub struct Shared {
    root: File,
    hidden: Vec<PathBuf>,
    is_system: bool,
    /// Whose mounts are read-only, and so update no access time.
    namespace: Option<Namespace>,
}

impl Shared {
    pub fn system(hidden: &[PathBuf]) -> Result<Self> {
        let working = std::env::current_dir().context("the current folder is gone")?;
        if let Some(top) = NEVER_SHOWN.iter().find(|top| working.starts_with(top)) {
            bail!(
                "the session has nothing of the host's {top}, where the current folder is; start elsewhere, and use --import for a file there"
            );
        }
        Self::open("/".as_ref(), hidden, true)
    }

    pub fn folder(folder: &Path, hidden: &[PathBuf]) -> Result<Self> {
        let real =
            folder.canonicalize().with_context(|| format!("--share {}", folder.display()))?;
        ensure!(
            real.is_dir(),
            "--share needs a folder, and {} is none; --import takes a file",
            folder.display()
        );
        let is_the_kernels = real.starts_with("/proc") || real.starts_with("/sys");
        ensure!(!is_the_kernels, "--share shows nothing of /proc or /sys");
        Self::open(&real, hidden, false)
    }

    fn open(root: &Path, named: &[PathBuf], is_system: bool) -> Result<Self> {
        let within = |path: &Path| path.strip_prefix(root).ok().map(Path::to_owned);
        let never_shown = NEVER_SHOWN.map(Path::new).into_iter().filter(|path| *path != root);
        let mut hidden: Vec<_> = never_shown.filter_map(within).collect();
        for path in named {
            let real =
                path.canonicalize().with_context(|| format!("cannot hide {}", path.display()))?;
            ensure!(real != root, "cannot hide {}: nothing would be left", path.display());
            // One that lies outside can have a hard link or a bind mount inside.
            hidden.push(within(&real).unwrap_or(real));
        }
        let plain = File::open(root).with_context(|| format!("cannot open {}", root.display()))?;
        let status = plain.metadata()?;
        let (read_only, namespace) =
            access_time::reopen_read_only(root, (status.dev(), status.ino())).unzip();
        Ok(Self { root: read_only.unwrap_or(plain), hidden, is_system, namespace })
    }

    pub fn keeps_access_times(&self) -> bool {
        self.namespace.is_some()
    }

    pub fn order(&self) -> Result<Share> {
        let hidden = self.hidden.iter().map(Into::into).collect();
        Ok(Share { root: Descriptor::copy_of(&self.root)?, hidden, is_system: self.is_system })
    }
}
