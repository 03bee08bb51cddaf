//! The desktop process's system calls. None starts a program, connects a socket, or changes a file by its name.

use anyhow::Result;
use lacuna_protocol::{DesktopNeeds, DisplayServer};
use libc::*;
use seccompiler::SeccompAction;

use crate::policy::Policy;
use crate::roles::flag;

const F_SETOWN_EX: c_int = 15;
const SOCKET_TYPE: u64 = 0xf;
/// The families of ioctls that change file systems, and network interfaces.
const CLOSED_FAMILIES: [u8; 4] = [b'f', b'X', 0x94, 0x89];

pub fn restrict(needs: DesktopNeeds, has_landlock: bool) -> Result<()> {
    let error = |number: c_int| SeccompAction::Errno(number.unsigned_abs());
    exceptions().install_on_all_threads(error(EACCES), SeccompAction::Allow)?;
    // A library takes this error for an old kernel's, and falls back to an older call. clone3 and openat2 rely on
    // that, since a filter cannot read their flags.
    allowed(needs, has_landlock).install_on_all_threads(SeccompAction::Allow, error(ENOSYS))
}

fn allowed(needs: DesktopNeeds, has_landlock: bool) -> Policy {
    let calls = |calls| Policy::default().calls(calls);
    let own_id = std::process::id().into();
    let settings = [
        PR_CAPBSET_READ,
        PR_GET_DUMPABLE,
        PR_GET_NAME,
        PR_GET_NO_NEW_PRIVS,
        PR_SET_NAME,
        PR_SET_NO_NEW_PRIVS,
        PR_SET_THP_DISABLE,
        PR_SET_TIMERSLACK,
        PR_SET_VMA,
    ];
    let memory = calls(&[SYS_brk, SYS_mmap, SYS_mprotect, SYS_mremap, SYS_munmap, SYS_madvise])
        .calls(&[SYS_membarrier, SYS_mincore, SYS_mlock, SYS_mlock2, SYS_msync, SYS_munlock])
        .calls(&[SYS_memfd_create, SYS_memfd_secret, SYS_fallocate, SYS_ftruncate])
        .calls(&[SYS_get_mempolicy, SYS_mbind, SYS_set_mempolicy]);
    let threads = calls(&[SYS_exit, SYS_exit_group, SYS_futex, SYS_rseq, SYS_set_robust_list])
        .calls(&[SYS_getcpu, SYS_getpriority, SYS_setpriority, SYS_sched_yield, SYS_arch_prctl])
        .calls(&[SYS_sched_getaffinity, SYS_sched_getattr, SYS_sched_getparam])
        .calls(&[SYS_sched_getscheduler, SYS_sched_get_priority_max, SYS_sched_get_priority_min])
        .calls(&[SYS_sched_setaffinity, SYS_sched_setscheduler])
        .call_with_bits(SYS_clone, 0, flag(CLONE_THREAD), flag(CLONE_THREAD));
    let signals = calls(&[SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_sigaltstack])
        .calls(&[SYS_restart_syscall, SYS_rt_sigpending, SYS_rt_sigtimedwait, SYS_signalfd4])
        .call_with(SYS_kill, 0, own_id)
        .call_with(SYS_tgkill, 0, own_id);
    let waiting = calls(&[SYS_poll, SYS_ppoll, SYS_pselect6, SYS_select, SYS_eventfd2])
        .calls(&[SYS_epoll_create, SYS_epoll_create1, SYS_epoll_ctl])
        .calls(&[SYS_epoll_pwait, SYS_epoll_pwait2, SYS_epoll_wait])
        .calls(&[SYS_timerfd_create, SYS_timerfd_gettime, SYS_timerfd_settime])
        .calls(&[SYS_clock_getres, SYS_clock_gettime, SYS_gettimeofday, SYS_time])
        .calls(&[SYS_clock_nanosleep, SYS_nanosleep]);
    let descriptors = calls(&[SYS_close, SYS_dup, SYS_dup2, SYS_dup3, SYS_pipe, SYS_pipe2])
        .calls(&[SYS_read, SYS_readv, SYS_pread64, SYS_write, SYS_writev, SYS_pwrite64])
        .calls(&[SYS_fadvise64, SYS_fcntl, SYS_ioctl, SYS_lseek])
        // Mesa asks whether two descriptors are one opening of the GPU.
        .call_with(SYS_kcmp, 0, own_id);
    let files = calls(&[SYS_open, SYS_openat, SYS_getcwd, SYS_getdents, SYS_getdents64, SYS_umask])
        .calls(&[SYS_access, SYS_faccessat, SYS_faccessat2, SYS_readlink, SYS_readlinkat])
        .calls(&[SYS_fstat, SYS_lstat, SYS_newfstatat, SYS_stat, SYS_statx])
        .calls(&[SYS_fstatfs, SYS_statfs]);
    let sockets = calls(&[SYS_recvfrom, SYS_recvmsg, SYS_sendmsg, SYS_sendto, SYS_shutdown])
        .calls(&[SYS_getpeername, SYS_getsockname, SYS_getsockopt, SYS_setsockopt])
        .call_with(SYS_socket, 0, flag(AF_UNIX))
        .call_with(SYS_socketpair, 0, flag(AF_UNIX));
    let facts = calls(&[SYS_getpid, SYS_getppid, SYS_gettid, SYS_getrandom, SYS_sysinfo])
        .calls(&[SYS_getegid, SYS_geteuid, SYS_getgid, SYS_getgroups, SYS_getuid, SYS_capget])
        .calls(&[SYS_getresgid, SYS_getresuid, SYS_getrlimit, SYS_getrusage, SYS_times, SYS_uname])
        .call_with(SYS_prlimit64, 0, 0);
    // X11's MIT-SHM and ALSA's dmix use System V's.
    let shared_memory = calls(&[SYS_shmat, SYS_shmctl, SYS_shmdt, SYS_shmget]);
    let semaphores = calls(&[SYS_semctl, SYS_semget, SYS_semop, SYS_semtimedop]);
    let add_setting = |policy: Policy, setting| policy.call_with(SYS_prctl, 0, flag(setting));
    [memory, threads, signals, waiting, descriptors, files, sockets, facts]
        .into_iter()
        .fold(settings.into_iter().fold(Policy::default(), add_setting), Policy::and)
        .and_if(needs.sound || needs.display == Some(DisplayServer::X11), shared_memory)
        .and_if(needs.sound, semaphores)
        // libpulse gives up unless making its folder fails with EEXIST. Landlock refuses any new one.
        .and_if(needs.sound && has_landlock, calls(&[SYS_mkdir, SYS_mkdirat]))
}

/// The uses of those calls that would reach past the sandbox.
fn exceptions() -> Policy {
    let mut policy = Policy::default().ioctls([TIOCSTI, TIOCLINUX]);
    // Landlock before Linux 6.2 lets a reader truncate, and it checks nothing for an opening that is only for ioctls.
    for flags in [O_CREAT, O_TRUNC, O_TMPFILE, O_ACCMODE].map(flag) {
        policy = policy.call_with_bits(SYS_open, 1, flags, flags);
        policy = policy.call_with_bits(SYS_openat, 2, flags, flags);
    }
    // A datagram goes to any address, with no connection.
    for kind in [SOCK_DGRAM, SOCK_RAW].map(flag) {
        policy = policy.call_with_bits(SYS_socket, 1, SOCKET_TYPE, kind);
        policy = policy.call_with_bits(SYS_socketpair, 1, SOCKET_TYPE, kind);
    }
    // A descriptor's owner gets a signal, whichever process that is.
    for command in [F_SETOWN, F_SETOWN_EX, F_SETLEASE] {
        policy = policy.call_with(SYS_fcntl, 1, flag(command));
    }
    for family in CLOSED_FAMILIES {
        policy = policy.call_with_bits(SYS_ioctl, 1, 0xff00, u64::from(family) << 8);
    }
    policy
}
