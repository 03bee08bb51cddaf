//! The system calls of each kind of thread and back end. None can run a program, and only VFIO's thread and the
//! file server can open a file.

use lacuna_erase::{Pinner, module};
use lacuna_protocol::SandboxNeeds;
use libc::*;

use crate::policy::Policy;

/// A job of one of the monitor's threads. A device's worker has [`ThreadRole::Device`], the policy that its device
/// states, and the role of its back end if that makes system calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ThreadRole {
    /// Builds the machine, and starts the other threads.
    SetUp,
    Supervisor,
    Vcpu,
    /// Raises a device's interrupts.
    Device,
    /// Wipes the pages that the guest has freed.
    Balloon,
    /// Plays and records through the kernel module.
    SoundCard,
    /// Runs the network's back end.
    Network,
    /// Serves either end of the stream to the desktop process.
    Desktop,
    /// Moves the transfers of the USB devices that are passed through.
    Usb,
    /// Opens and closes assigned devices.
    Vfio,
    /// Runs the file server.
    Files,
    /// Talks to the guest's agent, and uses the tokens' keys while they have one caller.
    AgentService,
    /// Signs and decrypts with the tokens' keys.
    Token,
    /// Runs libtpms.
    Tpm,
    /// The first thread, which waits and then wipes.
    Wiper,
}

/// AWS-LC's generator looks for a device as it starts. Another filter makes these calls fail.
pub const STATUS_BY_NAME: &[i64] = &[SYS_stat, SYS_newfstatat];

// An ioctl's family is in its second byte, and its number in the first.
const KVM: u64 = 0xae00;
const USBFS: u64 = 0x5500;
const VFIO: u64 = 0x3b00;

/// `IRQ_LINE`, `IOEVENTFD`, `SIGNAL_MSI`.
const KVM_WIRING: &[u64] = &[0x61, 0x79, 0xa5];
/// `SET_IRQCHIP`, `SET_PIT2`.
const KVM_CHIPS: &[u64] = &[0x63, 0xa0];
/// `RUN`, `KVMCLOCK_CTRL`, `GET_MP_STATE`, and setting `REGS`, `SREGS`, `MSRS`, `LAPIC`, `MP_STATE`, `VCPU_EVENTS`,
/// `DEBUGREGS`, `XSAVE` and `XCRS`.
const KVM_VCPU: &[u64] = &[0x80, 0xad, 0x98, 0x82, 0x84, 0x89, 0x8f, 0x99, 0xa0, 0xa2, 0xa5, 0xa7];
/// `SET_CLOCK`, `GET_CLOCK`, `KVMCLOCK_CTRL`, and `SET_` and `GET_DEVICE_ATTR`, which on a vCPU reach only its TSC offset.
const KVM_CLOCKS: &[u64] = &[0x7b, 0x7c, 0xad, 0xe1, 0xe2];
/// Getting what [`KVM_CHIPS`] and [`KVM_VCPU`] set. Only a public machine's state can be read.
const KVM_SAVING_CHIPS: &[u64] = &[0x62, 0x9f];
const KVM_SAVING_VCPU: &[u64] = &[0x81, 0x83, 0x88, 0x8e, 0x9f, 0xa1, 0xa4, 0xa6];
/// `SET_USER_MEMORY_REGION`, by which a BAR's memory follows it. It reaches only the monitor's own memory.
const KVM_SLOTS: u64 = 0x46;
/// With `SET_GSI_ROUTING` and `IRQFD`.
const KVM_ASSIGNMENT: &[u64] = &[KVM_SLOTS, 0x6a, 0x76];
const KVM_SET_DEVICE_ATTR: &[u64] = &[0xe1];
/// `DEVICE_SET_IRQS`, `DEVICE_RESET`.
const VFIO_RUNNING: &[u64] = &[0x6e, 0x6f];

fn calls(calls: &[i64]) -> Policy {
    Policy::default().calls(calls)
}

/// These ioctls of a family, whatever size their structures have.
fn ioctls_of(family: u64, numbers: &[u64]) -> Policy {
    let add = |policy: Policy, number| policy.call_with_bits(SYS_ioctl, 1, 0xffff, family | number);
    numbers.iter().fold(Policy::default(), add)
}

fn all_ioctls_of(family: u64) -> Policy {
    Policy::default().call_with_bits(SYS_ioctl, 1, 0xff00, family)
}

pub fn flag(flag: c_int) -> u64 {
    flag.unsigned_abs().into()
}

/// What every thread needs for locks, the private heap, messages and an abort.
pub fn every_thread() -> Policy {
    calls(&[
        SYS_clock_gettime,
        SYS_clock_nanosleep,
        SYS_futex,
        SYS_restart_syscall,
        SYS_sched_yield,
    ])
    .calls(&[SYS_close, SYS_fstat, SYS_ftruncate, SYS_madvise, SYS_munmap])
    .calls(&[SYS_exit, SYS_exit_group, SYS_getpid, SYS_gettid, SYS_sendmsg, SYS_write])
    .calls(&[SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn])
    .call_with_bits(SYS_mmap, 2, flag(PROT_EXEC), 0)
    .call_with(SYS_tgkill, 0, std::process::id().into())
    .call_with(SYS_fcntl, 1, flag(F_GETFD))
    .ioctls([Pinner::IOCTL])
}

impl ThreadRole {
    pub(crate) const ALL: [Self; 15] = [
        Self::SetUp,
        Self::Supervisor,
        Self::Vcpu,
        Self::Device,
        Self::Balloon,
        Self::SoundCard,
        Self::Network,
        Self::Desktop,
        Self::Usb,
        Self::Vfio,
        Self::Files,
        Self::AgentService,
        Self::Token,
        Self::Tpm,
        Self::Wiper,
    ];

    pub(crate) fn policy(self, needs: SandboxNeeds) -> Policy {
        let wiring = ioctls_of(KVM, KVM_WIRING);
        let terminal = [TCGETS, TCGETS2, TCSETS, TCSETS2];
        let uses_vfio = calls(&[SYS_pread64, SYS_pwrite64])
            .and(ioctls_of(KVM, KVM_ASSIGNMENT))
            .and(ioctls_of(VFIO, VFIO_RUNNING));
        match self {
            Self::SetUp => calls(&[SYS_clone3, SYS_rseq, SYS_seccomp, SYS_set_robust_list])
                .calls(&[SYS_epoll_create1, SYS_eventfd2, SYS_timerfd_create])
                .call_with_bits(SYS_clone, 0, flag(CLONE_THREAD), flag(CLONE_THREAD))
                .call_with(SYS_fcntl, 1, flag(F_DUPFD_CLOEXEC))
                .call_with(SYS_prctl, 0, flag(PR_SET_NAME))
                .call_with(SYS_prctl, 0, flag(PR_SET_NO_NEW_PRIVS))
                .call_with(SYS_prctl, 0, flag(PR_SET_THP_DISABLE))
                .ioctls([module::CREATE_CONTEXT, module::JOIN, module::ADOPT_VM])
                .and(all_ioctls_of(KVM))
                .and_if(needs.tokens, calls(STATUS_BY_NAME)),
            // It loads the kernel or the firmware again at each reset. A reset also stops the sound card. At the end it
            // helps to wipe.
            Self::Supervisor => {
                let saving = calls(&[SYS_getrandom, SYS_memfd_create])
                    .call_with(SYS_fcntl, 1, flag(F_DUPFD_CLOEXEC))
                    .ioctls([module::base::FREEZE])
                    .and(ioctls_of(KVM, KVM_SAVING_CHIPS));
                wiring
                    .and(Self::Wiper.policy(needs))
                    .calls(&[SYS_lseek, SYS_pread64, SYS_read, SYS_statx])
                    .calls(&[SYS_ppoll, SYS_recvmsg, SYS_timerfd_settime])
                    .ioctls(terminal)
                    .ioctls(module::sound::IOCTLS)
                    .and(ioctls_of(KVM, &[KVM_CHIPS, KVM_CLOCKS, &[KVM_SLOTS]].concat()))
                    .and_if(needs.saving, saving)
                    .and_if(needs.vfio, uses_vfio)
            }
            // A driver that resets virtio-snd stops the sound card from this thread.
            Self::Vcpu => wiring
                .calls(&[SYS_ppoll, SYS_timerfd_settime])
                .ioctls(module::sound::IOCTLS)
                .and(ioctls_of(KVM, &[KVM_VCPU, &[KVM_SLOTS]].concat()))
                .and_if(needs.saving, ioctls_of(KVM, KVM_SAVING_VCPU))
                .and_if(needs.vfio, uses_vfio),
            Self::Device => wiring,
            Self::Balloon => Self::Wiper.policy(needs).ioctls([module::base::DISCARD]),
            Self::SoundCard => calls(&[SYS_getrandom]).ioctls(module::sound::IOCTLS),
            Self::Network => calls(&[SYS_epoll_ctl, SYS_epoll_pwait, SYS_epoll_wait, SYS_ppoll])
                .calls(&[SYS_connect, SYS_getsockopt, SYS_setsockopt, SYS_shutdown])
                .calls(&[SYS_getrandom, SYS_read, SYS_recvfrom, SYS_sendto])
                .and_if(needs.nat, calls(&[SYS_accept4, SYS_bind, SYS_getsockname]))
                .call_with(SYS_socket, 0, flag(AF_INET))
                .call_with(SYS_socket, 0, flag(AF_INET6))
                .ioctls(module::network::IOCTLS),
            Self::Desktop => wiring.calls(&[SYS_getrandom, SYS_ppoll, SYS_read, SYS_writev]),
            Self::Usb => {
                let devices =
                    all_ioctls_of(USBFS).ioctls(module::usb::IOCTLS).calls(&[SYS_readlink]);
                wiring
                    .calls(&[SYS_lseek, SYS_poll, SYS_ppoll, SYS_read, SYS_statx])
                    .calls(&[SYS_timerfd_settime])
                    .and_if(needs.usb, devices)
            }
            Self::Vfio => {
                let opens = uses_vfio
                    .calls(&[SYS_readlink])
                    .call_with(SYS_openat, 2, flag(O_RDWR | O_CLOEXEC))
                    .and(all_ioctls_of(VFIO))
                    .and(ioctls_of(KVM, KVM_SET_DEVICE_ATTR));
                wiring.calls(&[SYS_eventfd2, SYS_getrandom]).and_if(needs.vfio, opens)
            }
            // With `--emulate`, both ends of the relay wait on a stream.
            Self::Files => {
                let opens = calls(&[SYS_faccessat, SYS_fadvise64, SYS_fstatfs, SYS_getdents64])
                    .calls(&[SYS_fgetxattr, SYS_flistxattr, SYS_lseek, SYS_readlinkat, SYS_statx])
                    .call_with_bits(SYS_openat, 2, flag(O_ACCMODE | O_CREAT | O_TRUNC), 0);
                calls(&[SYS_getrandom, SYS_ppoll, SYS_pread64, SYS_read]).and_if(needs.files, opens)
            }
            Self::AgentService => {
                calls(&[SYS_getrandom, SYS_ppoll, SYS_pread64, SYS_read, SYS_recvmsg])
                    .ioctls(terminal)
            }
            Self::Token => calls(&[SYS_getrandom]),
            // glibc's `qsort` asks how much RAM there is, and its `dprintf` seeks.
            Self::Tpm => Policy::default().and_if(
                needs.tpm,
                calls(&[SYS_getrandom, SYS_gettimeofday, SYS_lseek, SYS_sysinfo, SYS_time]),
            ),
            Self::Wiper => calls(&[SYS_fallocate, SYS_lseek]),
        }
    }
}
