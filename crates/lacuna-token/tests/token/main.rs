//! Keys as `openssl` and `ssh-keygen` write them, and those programs as clients.
#![expect(clippy::unwrap_used, reason = "test helpers")]

mod clients;
mod files;
mod hostile;

use std::process::Command;

use lacuna_token::{KeyFile, KeyFileError, TokenKey};

const PASSPHRASE: &str = "pass é 1";

struct Folder(tempfile::TempDir);

impl Folder {
    fn with(script: &str) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        folder.run(Command::new("sh"), script);
        folder
    }

    /// `shell` is a command that ends in `sh`.
    #[track_caller]
    fn run(&self, mut shell: Command, script: &str) -> String {
        shell.args(["-exc", script]).current_dir(&self.0).env("P", PASSPHRASE);
        let run = shell.env("HOME", self.0.path()).env_remove("SSH_AUTH_SOCK").output().unwrap();
        assert!(run.status.success(), "{}", String::from_utf8_lossy(&run.stderr));
        String::from_utf8(run.stdout).unwrap()
    }

    fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.0.path().join(name)).unwrap()
    }

    fn key(&self, name: &str) -> Result<TokenKey, KeyFileError> {
        open(&self.read(name))
    }
}

fn open(file: &[u8]) -> Result<TokenKey, KeyFileError> {
    KeyFile::parse(file)?.unlock(PASSPHRASE.as_bytes())
}

const MAKE_KEYS: &str =
    "openssl genrsa -out rsa 2048; openssl ecparam -genkey -name prime256v1 -out ec
    for bits in 384 521; do openssl ecparam -genkey -name secp${bits}r1 -out p$bits; done
    openssl genpkey -algorithm ed25519 -out ed";
