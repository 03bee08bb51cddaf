//! The functions that programs call. Each may assume what PKCS#11 demands of its caller: a pointer is
//! null, or valid for its type and for the length that comes with it.
#![expect(unsafe_code, reason = "C's callers pass raw pointers")]

use std::ffi::c_void;
use std::slice;

use cryptoki_sys::*;
use lacuna_guest::token::Scheme;

use crate::Outcome;
use crate::library::{self, Session};
use crate::objects::{self, Slot};
use crate::operation::{self, Operation};

pub fn status(call: impl FnOnce() -> Outcome) -> CK_RV {
    call().err().unwrap_or(CKR_OK)
}

/// # Safety
/// `place` is the caller's, as above. So are the pointers of the next three.
pub unsafe fn put<T>(place: *mut T, value: T) -> Outcome {
    // SAFETY: it is valid unless it is null.
    (!place.is_null()).then(|| unsafe { place.write(value) }).ok_or(CKR_ARGUMENTS_BAD)
}

unsafe fn items<'a, T>(start: *const T, count: CK_ULONG) -> Outcome<&'a [T]> {
    match count.try_into() {
        Ok(0) => Ok(&[]),
        // SAFETY: it is valid for that many.
        Ok(count) if !start.is_null() => Ok(unsafe { slice::from_raw_parts(start, count) }),
        _ => Err(CKR_ARGUMENTS_BAD),
    }
}

/// Without a buffer, the caller only learns the count.
unsafe fn give<T: Copy>(items: &[T], buffer: *mut T, count: *mut CK_ULONG) -> Outcome {
    // SAFETY: the buffer has room for `count` items, which is checked to be enough.
    unsafe {
        let count = count.as_mut().ok_or(CKR_ARGUMENTS_BAD)?;
        let needed = items.len() as CK_ULONG;
        let fits = buffer.is_null() || *count >= needed;
        *count = needed;
        if fits && !buffer.is_null() {
            buffer.copy_from_nonoverlapping(items.as_ptr(), items.len());
        }
        fits.then_some(()).ok_or(CKR_BUFFER_TOO_SMALL)
    }
}

/// `T` is a structure of plain numbers and pointers.
unsafe fn parameters<T>(mechanism: &CK_MECHANISM) -> Option<T> {
    let is_whole = mechanism.ulParameterLen == size_of::<T>() as CK_ULONG;
    // SAFETY: it is valid for that length.
    (is_whole && !mechanism.pParameter.is_null())
        .then(|| unsafe { mechanism.pParameter.cast::<T>().read_unaligned() })
}

/// The module uses locks of its own, whatever the caller offers.
pub extern "C" fn initialize(_: *mut c_void) -> CK_RV {
    status(library::initialize)
}

pub extern "C" fn finalize(_: *mut c_void) -> CK_RV {
    status(library::finalize)
}

pub unsafe extern "C" fn info(place: *mut CK_INFO) -> CK_RV {
    // SAFETY: the caller's pointer.
    status(|| unsafe { put(place, objects::about()) })
}

pub unsafe extern "C" fn slots(_: CK_BBOOL, list: *mut CK_SLOT_ID, count: *mut CK_ULONG) -> CK_RV {
    // SAFETY: the caller's pointers.
    status(|| library::with(|it| unsafe { give(&it.slots(), list, count) }))
}

fn slot(id: CK_SLOT_ID) -> Outcome<Slot> {
    library::with(|it| it.slot(id))
}

pub unsafe extern "C" fn slot_info(id: CK_SLOT_ID, place: *mut CK_SLOT_INFO) -> CK_RV {
    // SAFETY: the caller's pointer.
    status(|| unsafe { put(place, slot(id)?.about()) })
}

pub unsafe extern "C" fn token_info(id: CK_SLOT_ID, place: *mut CK_TOKEN_INFO) -> CK_RV {
    // SAFETY: the caller's pointer.
    status(|| unsafe { put(place, slot(id)?.about_token()) })
}

pub unsafe extern "C" fn mechanism_list(
    id: CK_SLOT_ID,
    list: *mut CK_MECHANISM_TYPE,
    count: *mut CK_ULONG,
) -> CK_RV {
    // SAFETY: the caller's pointers.
    status(|| unsafe { give(&operation::mechanisms(&slot(id)?.token.key), list, count) })
}

pub unsafe extern "C" fn mechanism_info(
    id: CK_SLOT_ID,
    mechanism: CK_MECHANISM_TYPE,
    place: *mut CK_MECHANISM_INFO,
) -> CK_RV {
    // SAFETY: the caller's pointer.
    status(|| unsafe { put(place, operation::about(&slot(id)?.token.key, mechanism)?) })
}

pub unsafe extern "C" fn open_session(
    id: CK_SLOT_ID,
    flags: CK_FLAGS,
    _: *mut c_void,
    _: CK_NOTIFY,
    place: *mut CK_SESSION_HANDLE,
) -> CK_RV {
    // SAFETY: the caller's pointer.
    status(|| library::with(|it| unsafe { put(place, it.open_session(id, flags)?) }))
}

pub extern "C" fn close_session(handle: CK_SESSION_HANDLE) -> CK_RV {
    status(|| library::with(|it| it.close_session(handle)))
}

pub extern "C" fn close_sessions(id: CK_SLOT_ID) -> CK_RV {
    status(|| library::with(|it| it.close_sessions(id)))
}

fn with_session(handle: CK_SESSION_HANDLE, work: impl FnOnce(&mut Session) -> Outcome) -> CK_RV {
    status(|| library::in_session(handle, work))
}

pub unsafe extern "C" fn session_info(
    handle: CK_SESSION_HANDLE,
    place: *mut CK_SESSION_INFO,
) -> CK_RV {
    with_session(handle, |Session { slot, flags, .. }| {
        // As if the user had logged in, so that no program asks for a PIN.
        let is_read_only = *flags & CKF_RW_SESSION == 0;
        let state = if is_read_only { CKS_RO_USER_FUNCTIONS } else { CKS_RW_USER_FUNCTIONS };
        let info =
            CK_SESSION_INFO { slotID: slot.index.into(), state, flags: *flags, ulDeviceError: 0 };
        // SAFETY: the caller's pointer.
        unsafe { put(place, info) }
    })
}

/// Any PIN will do, for a program that insists on one.
pub extern "C" fn log_in(
    handle: CK_SESSION_HANDLE,
    _: CK_USER_TYPE,
    _: *mut CK_UTF8CHAR,
    _: CK_ULONG,
) -> CK_RV {
    log_out(handle)
}

pub extern "C" fn log_out(handle: CK_SESSION_HANDLE) -> CK_RV {
    with_session(handle, |_| Ok(()))
}

/// If one attribute fails, the others are still filled in.
pub unsafe extern "C" fn attributes(
    handle: CK_SESSION_HANDLE,
    object: CK_OBJECT_HANDLE,
    template: *mut CK_ATTRIBUTE,
    count: CK_ULONG,
) -> CK_RV {
    // SAFETY: the caller's pointers. The template is copied before it is written.
    with_session(handle, |session| unsafe {
        let mut outcome = session.slot.attribute(object, CKA_CLASS).map(drop);
        for (index, wanted) in items(template, count)?.to_vec().into_iter().enumerate() {
            let value = session.slot.attribute(object, wanted.type_);
            let len = &raw mut (*template.add(index)).ulValueLen;
            if let Err(failure) = value.and_then(|value| give(&value, wanted.pValue.cast(), len)) {
                (*len, outcome) = (CK_UNAVAILABLE_INFORMATION, Err(failure));
            }
        }
        outcome
    })
}

pub unsafe extern "C" fn start_search(
    handle: CK_SESSION_HANDLE,
    template: *mut CK_ATTRIBUTE,
    count: CK_ULONG,
) -> CK_RV {
    with_session(handle, |Session { slot, found, .. }| {
        let mut objects = slot.objects();
        // SAFETY: the caller's pointers.
        unsafe {
            for wanted in items(template, count)? {
                let value = items(wanted.pValue.cast::<u8>(), wanted.ulValueLen)?;
                objects.retain(|it| slot.attribute(*it, wanted.type_).is_ok_and(|it| it == value));
            }
        }
        *found = Some(objects);
        Ok(())
    })
}

pub unsafe extern "C" fn search(
    handle: CK_SESSION_HANDLE,
    list: *mut CK_OBJECT_HANDLE,
    room: CK_ULONG,
    count: *mut CK_ULONG,
) -> CK_RV {
    with_session(handle, |session| {
        let found = session.found.as_mut().ok_or(CKR_OPERATION_NOT_INITIALIZED)?;
        let taken = found.len().min(room.try_into().unwrap_or(usize::MAX));
        // SAFETY: the caller's pointers.
        unsafe {
            put(count, room).and_then(|()| give(found.drain(..taken).as_slice(), list, count))
        }
    })
}

pub extern "C" fn end_search(handle: CK_SESSION_HANDLE) -> CK_RV {
    with_session(handle, |it| it.found.take().map(drop).ok_or(CKR_OPERATION_NOT_INITIALIZED))
}

/// `PURPOSE` is `CKF_SIGN` or `CKF_DECRYPT`. Without a mechanism, the operation is given up.
pub unsafe extern "C" fn start<const PURPOSE: CK_FLAGS>(
    handle: CK_SESSION_HANDLE,
    mechanism: *mut CK_MECHANISM,
    key: CK_OBJECT_HANDLE,
) -> CK_RV {
    // SAFETY: the caller's pointers, and each mechanism's own kind of parameters.
    with_session(handle, |session| unsafe {
        let (slot, active) = session.operation(PURPOSE);
        let Some(mechanism) = mechanism.as_ref() else {
            *active = None;
            return Ok(());
        };
        if key != slot.objects()[0] {
            return Err(CKR_KEY_HANDLE_INVALID);
        }
        if operation::about(&slot.token.key, mechanism.mechanism)?.flags & PURPOSE == 0 {
            return Err(CKR_MECHANISM_INVALID);
        }
        let (plain, hash) = operation::split(mechanism.mechanism);
        let scheme = match plain {
            CKM_RSA_PKCS => Some(Scheme::Pkcs1),
            CKM_RSA_PKCS_PSS => parameters(mechanism).and_then(operation::pss),
            CKM_RSA_PKCS_OAEP => parameters(mechanism).and_then(|it: CK_RSA_PKCS_OAEP_PARAMS| {
                operation::oaep(it, items(it.pSourceData.cast(), it.ulSourceDataLen).ok()?)
            }),
            CKM_ECDSA => Some(Scheme::Ecdsa),
            // With parameters it would be Ed25519ph or Ed25519ctx.
            _ => (mechanism.ulParameterLen == 0).then_some(Scheme::Eddsa),
        };
        let scheme = scheme.ok_or(CKR_MECHANISM_PARAM_INVALID)?;
        Operation::new(slot.index, &slot.token.key, scheme, hash).map(|new| *active = Some(new))
    })
}

/// The operation ends, unless the caller only asks for the length or has too little room.
pub unsafe extern "C" fn finish<const PURPOSE: CK_FLAGS>(
    handle: CK_SESSION_HANDLE,
    input: *mut u8,
    input_len: CK_ULONG,
    output: *mut u8,
    len: *mut CK_ULONG,
) -> CK_RV {
    // SAFETY: the caller's pointers. The input is copied, since the output may overwrite it.
    with_session(handle, |session| unsafe {
        let (slot, active) = session.operation(PURPOSE);
        let input = &items(input, input_len)?.to_vec();
        if active.is_some() && output.is_null() {
            return put(len, slot.token.key.output_len() as CK_ULONG);
        }
        let mut operation = active.take().ok_or(CKR_OPERATION_NOT_INITIALIZED)?;
        let result = operation.output.take().map_or_else(|| operation.finish(input), Ok)?;
        give(&result, output, len).inspect_err(|_| {
            operation.output = Some(result.clone());
            *active = Some(operation);
        })
    })
}

pub unsafe extern "C" fn add_to_sign(
    handle: CK_SESSION_HANDLE,
    part: *mut u8,
    len: CK_ULONG,
) -> CK_RV {
    with_session(handle, |session| {
        let mut operation = session.signing.take().ok_or(CKR_OPERATION_NOT_INITIALIZED)?;
        // SAFETY: the caller's pointer.
        operation.add(unsafe { items(part, len) }?).map(|()| session.signing = Some(operation))
    })
}

pub unsafe extern "C" fn end_signing(
    handle: CK_SESSION_HANDLE,
    output: *mut u8,
    len: *mut CK_ULONG,
) -> CK_RV {
    // SAFETY: the caller's pointers.
    unsafe { finish::<CKF_SIGN>(handle, std::ptr::null_mut(), 0, output, len) }
}
