//! The keys of `--token`. Only this process reads their files and their passphrases.

use std::fs::File;
use std::io::Read;

use anyhow::{Context, Result, bail};
use lacuna_base::registers;
use lacuna_erase::{PAGE, PageBuffer, PrivateMemory};
use lacuna_protocol::token::{
    Certificates, KeyOperation, MAX_CERTIFICATE, TokenConfig, TokenRefusal, TokenReply, ssh,
};
use lacuna_protocol::{MonitorCommand, MonitorLink, ProcessEvent};
use lacuna_token::{KeyFile, KeyFileError, MAX_FILE, TokenKey};

use crate::agent_service::Pool;
use crate::sandbox::ThreadRole;
use crate::threads::{self, Thread};

const TRIES: usize = 3;

#[derive(Default)]
pub struct Keyring {
    keys: Vec<TokenKey>,
    certificates: Vec<Certificates>,
}

/// Reads the file in one call of whole pages, as `O_DIRECT` needs, so that the key stays out of the page cache.
fn read(file: &File) -> Result<Vec<u8>> {
    let len = lacuna_erase::to_usize(file.metadata()?.len()).min(MAX_FILE);
    let mut buffer = PageBuffer::new(len.next_multiple_of(PAGE) + PAGE);
    let len = rustix::io::pread(file, &mut *buffer, 0).context("cannot read it")?;
    Ok(buffer[..len].into())
}

pub fn passphrase(link: &MonitorLink) -> Result<Vec<u8>> {
    link.send(&ProcessEvent::NeedPassphrase)?;
    let Some(MonitorCommand::Passphrase(source)) = link.receive()? else {
        bail!("no passphrase came")
    };
    let mut line = vec![0; PAGE];
    let len = source.into_file()?.read(&mut line)?;
    Ok(line[..len].strip_suffix(b"\n").context("no passphrase was given")?.into())
}

fn unlock(file: &KeyFile, link: &MonitorLink) -> Result<TokenKey> {
    if !file.is_encrypted() {
        return Ok(file.unlock(b"")?);
    }
    for _ in 0..TRIES {
        match file.unlock(&passphrase(link)?) {
            Err(KeyFileError::WrongPassphrase) => {}
            key => return Ok(key?),
        }
    }
    bail!(KeyFileError::WrongPassphrase)
}

impl Keyring {
    pub fn open(
        &mut self,
        key: &File,
        certificate: Option<&File>,
        link: &MonitorLink,
    ) -> Result<()> {
        let key = read(key).and_then(|bytes| unlock(&KeyFile::parse(&bytes)?, link));
        registers::overwrite();
        let public = key.as_ref().map(|key| key.public().clone()).map_err(|it| format!("{it:#}"));
        if let Ok(key) = key {
            // As with `ssh-add`, a certificate for another key does not keep this one from working.
            let text = certificate.and_then(|file| read(file).ok()).unwrap_or_default();
            let ssh = ssh::certificate_in(&String::from_utf8_lossy(&text), key.public());
            let ssh = ssh.filter(|it| it.len() <= MAX_CERTIFICATE);
            self.certificates.push(Certificates { ssh, x509: key.chain().into() });
            self.keys.push(key);
        }
        Ok(link.send(&ProcessEvent::KeyOpened(public))?)
    }

    fn perform(&self, KeyOperation { token, scheme, input }: &KeyOperation) -> TokenReply {
        self.keys
            .get(*token)
            .map_or(TokenReply::Refused(TokenRefusal::Unfit), |key| key.perform(scheme, input))
    }

    /// Starts the threads that use the keys. They end when the pool is dropped.
    pub fn start(
        self,
        config: Option<&mut TokenConfig>,
        memory: &'static PrivateMemory,
        threads: &mut Vec<Thread>,
    ) -> Result<Pool> {
        let count = config.map_or(0, |config| {
            config.certificates.clone_from(&self.certificates);
            config.threads
        });
        let pool = Pool::new(move |work| self.perform(work))?;
        for index in 0..count {
            let name = format!("token{index}");
            threads.push(threads::start(memory, &name, ThreadRole::Token, pool.worker())?);
        }
        Ok(pool)
    }
}
