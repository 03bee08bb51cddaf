//! The TPM's commands, by the host's libtpms. It is loaded only for a guest that may get standard hardware, since it
//! brings OpenSSL with it. It has one TPM for the process, in its static variables.
#![expect(unsafe_code, reason = "calls a C library")]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};

use anyhow::{Context, Result, ensure};
use lacuna_devices::{TPM_BUFFER_SIZE, TpmBackend};
use lacuna_erase::PrivateMemory;
use lacuna_erase::library::move_variables;
use libloading::Library;
use parking_lot::Mutex;
use zeroize::Zeroizing;

const VERSION_2: c_int = 1;
const SUCCESS: u32 = 0;
const FAIL: u32 = 9;
/// What the library expects for a blob that was never stored.
const RETRY: u32 = 0x800;
/// A response with `TPM_RC_FAILURE`.
const FAILURE: [u8; 10] = [0x80, 1, 0, 0, 0, 10, 0, 0, 1, 1];
const OPENSSL_INIT_NO_LOAD_CONFIG: u64 = 0x80;
const OPENSSL_INIT_NO_ATEXIT: u64 = 0x8_0000;

/// The TPM's non-volatile memory, as blobs with the library's names for them. It lasts over the guest's reboots.
static STORED: Mutex<Vec<(CString, Zeroizing<Vec<u8>>)>> = Mutex::new(Vec::new());

/// The start of `struct libtpms_callbacks`. Without these, the library would use files.
#[repr(C)]
struct Callbacks {
    size: c_int,
    init: extern "C" fn() -> u32,
    load: unsafe extern "C" fn(&mut *mut c_void, &mut u32, u32, *const c_char) -> u32,
    store: unsafe extern "C" fn(*const u8, u32, u32, *const c_char) -> u32,
    delete: unsafe extern "C" fn(u32, *const c_char, u8) -> u32,
}

extern "C" fn init() -> u32 {
    SUCCESS
}

unsafe extern "C" fn load(
    data: &mut *mut c_void,
    len: &mut u32,
    _: u32,
    name: *const c_char,
) -> u32 {
    // SAFETY: the library gives a string.
    let (name, stored) = (unsafe { CStr::from_ptr(name) }, STORED.lock());
    let Some((_, blob)) = stored.iter().find(|it| *it.0 == *name) else { return RETRY };
    // SAFETY: the new block has the blob's size. The library frees it.
    unsafe {
        *data = libc::malloc(blob.len());
        if data.is_null() {
            return FAIL;
        }
        data.copy_from_nonoverlapping(blob.as_ptr().cast(), blob.len());
    }
    blob.len().try_into().map(|size| *len = size).map_or(FAIL, |()| SUCCESS)
}

unsafe extern "C" fn store(data: *const u8, len: u32, _: u32, name: *const c_char) -> u32 {
    // SAFETY: the library gives a string, and that many bytes.
    unsafe {
        delete(0, name, 0);
        let blob = std::slice::from_raw_parts(data, len as usize);
        STORED.lock().push((CStr::from_ptr(name).into(), blob.to_vec().into()));
    }
    SUCCESS
}

unsafe extern "C" fn delete(_: u32, name: *const c_char, _: u8) -> u32 {
    // SAFETY: the library gives a string.
    STORED.lock().retain(|it| *it.0 != *unsafe { CStr::from_ptr(name) });
    SUCCESS
}

pub struct Libtpms {
    main_init: unsafe extern "C" fn() -> u32,
    terminate: unsafe extern "C" fn(),
    reseed: unsafe extern "C" fn(*const u8, c_int),
    process: unsafe extern "C" fn(&mut *mut u8, &mut u32, &mut u32, *mut u8, u32) -> u32,
    is_on: bool,
}

impl Libtpms {
    /// It opens files, so it comes before the sandbox. A process calls it once.
    pub fn load(memory: &PrivateMemory) -> Result<Self> {
        // SAFETY: the types are those of tpm_library.h and of OpenSSL's headers. The library is never unloaded, and no other
        // thread knows of it.
        unsafe {
            let library = Box::leak(Box::new(Library::new(lacuna_protocol::LIBTPMS)?));
            macro_rules! call {
                ($name:ident($($value:expr => $kind:ty),*) -> $result:ty) => {
                    library.get::<unsafe extern "C" fn($($kind),*) -> $result>(stringify!($name).as_bytes())?($($value),*)
                };
            }
            for name in ["TPMLIB_Process", "OPENSSL_init_crypto"] {
                move_variables(*library.get(name.as_bytes())?, memory)
                    .context("cannot move its variables into private memory")?;
            }
            let options = OPENSSL_INIT_NO_LOAD_CONFIG | OPENSSL_INIT_NO_ATEXIT;
            call!(OPENSSL_init_crypto(options => u64, null() => *const c_void) -> c_int);
            // Some distributions' OpenSSL reads files as it first seeds its generator.
            call!(RAND_status() -> c_int);
            // Whatever its debug level, it prints a command that makes it fail. No descriptor has this number.
            call!(TPMLIB_SetDebugFD(c_int::MAX => c_int) -> ());
            let chosen = call!(TPMLIB_ChooseTPMVersion(VERSION_2 => c_int) -> u32);
            ensure!(chosen == SUCCESS, "it was built without TPM 2.0");
            let size = size_of::<Callbacks>().try_into()?;
            let callbacks = Callbacks { size, init, load, store, delete };
            call!(TPMLIB_RegisterCallbacks(&callbacks => &Callbacks) -> u32);
            call!(TPMLIB_SetBufferSize(TPM_BUFFER_SIZE => u32, null_mut() => *mut u32, null_mut() => *mut u32) -> u32);
            Ok(Self {
                main_init: *library.get(b"TPMLIB_MainInit")?,
                terminate: *library.get(b"TPMLIB_Terminate")?,
                reseed: *library.get(b"RAND_seed")?,
                process: *library.get(b"TPMLIB_Process")?,
                is_on: false,
            })
        }
    }
}

impl TpmBackend for Libtpms {
    fn execute(&mut self, command: &[u8]) -> Zeroizing<Vec<u8>> {
        let size = command.len().try_into().unwrap_or(0);
        // Before its fix of CVE-2023-1017, the library could write past the command.
        let mut command = Zeroizing::new([command, &[0; 64]].concat());
        let (mut block, mut len, mut room) = (null_mut(), 0, 0);
        // SAFETY: only this value calls the library. It allocates the block, and says how much of it is the response.
        unsafe {
            if !self.is_on {
                // The first seed passed through the first thread's stack, which is ordinary memory. This fetches another.
                (self.reseed)([0].as_ptr(), 1);
                self.is_on = (self.main_init)() == SUCCESS;
            }
            let has_run = self.is_on
                && (self.process)(&mut block, &mut len, &mut room, command.as_mut_ptr(), size)
                    == SUCCESS;
            let response =
                if has_run { std::slice::from_raw_parts(block, len as usize) } else { &FAILURE };
            let response = Zeroizing::new(response.to_vec());
            libc::free(block.cast());
            response
        }
    }

    fn power_off(&mut self) {
        if std::mem::take(&mut self.is_on) {
            // SAFETY: it was started, and only this value calls it.
            unsafe { (self.terminate)() }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;

    use super::*;

    const PASSWORD: &str = "00000009 40000009 0000 00 0000";

    /// The response, from its code on. `body` is the command from its code on, in hexadecimal.
    fn run(tpm: &mut Libtpms, body: &str) -> String {
        let digits = body.replace(' ', "");
        let tag = if body.contains(PASSWORD) { 0x8002 } else { 0x8001 };
        let whole = format!("{tag:04x}{:08x}{digits}", 6 + digits.len() / 2);
        let bytes = (0..whole.len())
            .step_by(2)
            .map(|at| u8::from_str_radix(&whole[at..][..2], 16).unwrap());
        lacuna_base::text::hex(&tpm.execute(&Vec::from_iter(bytes))[6..])
    }

    #[test]
    fn what_is_stored_lasts_over_a_reboot_and_lies_in_private_memory() {
        let memory = Box::leak(Box::new(PrivateMemory::create().unwrap()));
        let tpm = &mut Libtpms::load(memory).unwrap();
        let secret = lacuna_base::text::hex(b"sixteen bytes ok");
        for command in [
            "00000144 0000".into(),
            format!("0000012a 40000001 {PASSWORD} 0000 000e 01000001 000b 00020002 0000 0010"),
            format!("00000137 40000001 01000001 {PASSWORD} 0010 {secret} 0000"),
        ] {
            assert!(run(tpm, &command).starts_with("00000000"), "{command}");
        }
        let mut private = vec![0; 1 << 20];
        rustix::io::pread(memory.as_fd(), &mut private, 0).unwrap();
        assert!(private.windows(16).any(|it| it == b"sixteen bytes ok"));

        tpm.power_off();
        let read = format!("0000014e 40000001 01000001 {PASSWORD} 0010 0000");
        assert_eq!(run(tpm, &read), "00000100", "it waits for TPM2_Startup again");
        run(tpm, "00000144 0000");
        assert!(run(tpm, &read).contains(&secret));
    }
}
