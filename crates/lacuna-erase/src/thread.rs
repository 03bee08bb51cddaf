//! Threads whose stacks lie in private memory. glibc puts a thread's local storage on its stack, and
//! signal handlers run there too.
#![expect(unsafe_code, reason = "std cannot start a thread on a given stack")]

use std::ffi::c_void;
use std::io;
use std::mem::MaybeUninit;
use std::ptr::null_mut;

use crate::{Mapping, PrivateMemory};

type Body = Box<dyn FnOnce() + Send>;

/// Dropping it waits for the thread to end.
pub struct Thread {
    id: libc::pthread_t,
    _stack: Mapping,
}

/// Runs `body` on a new thread. A panic in it aborts the process.
pub fn spawn(
    memory: &PrivateMemory,
    stack_size: usize,
    body: impl FnOnce() + Send + 'static,
) -> io::Result<Thread> {
    let stack = memory.map(stack_size)?;
    let body: *mut Body = Box::into_raw(Box::new(Box::new(body)));
    let mut attributes = MaybeUninit::uninit();
    let mut id = 0;
    // SAFETY: the attributes are initialised before use. The stack outlives the thread, because
    // `Thread` joins before it unmaps. `body` goes to the new thread, or is freed here.
    unsafe {
        let attributes = attributes.as_mut_ptr();
        libc::pthread_attr_init(attributes);
        let mut error =
            libc::pthread_attr_setstack(attributes, stack.as_ptr().cast(), stack.size());
        if error == 0 {
            error = libc::pthread_create(&raw mut id, attributes, start, body.cast());
        }
        libc::pthread_attr_destroy(attributes);
        if error != 0 {
            drop(Box::from_raw(body));
            return Err(io::Error::from_raw_os_error(error));
        }
    }
    Ok(Thread { id, _stack: stack })
}

extern "C" fn start(body: *mut c_void) -> *mut c_void {
    // SAFETY: `spawn` passes a boxed body, and gives up its ownership.
    let body = unsafe { Box::from_raw(body.cast::<Body>()) };
    body();
    lacuna_base::registers::overwrite_saved_copy();
    null_mut()
}

impl Drop for Thread {
    fn drop(&mut self) {
        // SAFETY: the thread is joinable, and is joined only here.
        unsafe { libc::pthread_join(self.id, null_mut()) };
    }
}
