//! The system calls of each kind of thread. None can run a program, and only VFIO's and the file
//! server's can open a file.

use std::collections::BTreeMap;

use anyhow::Result;
use lacuna_erase::{Pinner, module};
use lacuna_protocol::Needs;
use seccompiler::{SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompRule};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Until the guest starts. It has all that the others have.
    SetUp,
    Supervisor,
    Vcpu,
    Device,
    /// Wipes the pages that the guest has freed.
    Balloon,
    /// The network card's worker.
    Network,
    /// Either end of the stream to the desktop process.
    Desktop,
    /// Has the USB devices that are passed through.
    Usb,
    /// Opens and closes assigned devices.
    Vfio,
    /// The virtio-fs device's worker.
    Files,
    /// Talks to the guest's agent.
    AgentService,
    /// Signs and decrypts with the tokens' keys.
    Token,
    /// The first thread, which waits and then wipes.
    Wiper,
}

/// For locks, the private heap, reports, and an abort.
const EVERY_THREAD: &[i64] = &[
    libc::SYS_clock_gettime,
    libc::SYS_clock_nanosleep,
    libc::SYS_close,
    libc::SYS_exit,
    libc::SYS_exit_group,
    libc::SYS_fstat,
    libc::SYS_ftruncate,
    libc::SYS_futex,
    libc::SYS_getpid,
    libc::SYS_gettid,
    libc::SYS_madvise,
    libc::SYS_munmap,
    libc::SYS_restart_syscall,
    libc::SYS_rt_sigaction,
    libc::SYS_rt_sigprocmask,
    libc::SYS_rt_sigreturn,
    libc::SYS_sched_yield,
    libc::SYS_sendmsg,
    libc::SYS_write,
];

const WIPER: &[i64] = &[libc::SYS_fallocate, libc::SYS_lseek];
const DEVICE: &[i64] = &[
    libc::SYS_epoll_wait,
    libc::SYS_getrandom,
    libc::SYS_pread64,
    libc::SYS_pwrite64,
    libc::SYS_read,
];
const NETWORK: &[i64] = &[
    libc::SYS_connect,
    libc::SYS_epoll_ctl,
    libc::SYS_epoll_pwait,
    libc::SYS_epoll_wait,
    libc::SYS_getrandom,
    libc::SYS_getsockopt,
    libc::SYS_ppoll,
    libc::SYS_read,
    libc::SYS_recvfrom,
    libc::SYS_sendto,
    libc::SYS_setsockopt,
    libc::SYS_shutdown,
];
const DESKTOP: &[i64] = &[libc::SYS_getrandom, libc::SYS_ppoll, libc::SYS_read, libc::SYS_writev];
const USB: &[i64] = &[
    libc::SYS_lseek,
    libc::SYS_poll,
    libc::SYS_ppoll,
    libc::SYS_read,
    libc::SYS_statx,
    libc::SYS_timerfd_settime,
];
const AGENT_SERVICE: &[i64] =
    &[libc::SYS_getrandom, libc::SYS_ppoll, libc::SYS_pread64, libc::SYS_read, libc::SYS_recvmsg];
/// Only in a session that shares files.
const FILES: &[i64] = &[
    libc::SYS_faccessat,
    libc::SYS_fadvise64,
    libc::SYS_fstatfs,
    libc::SYS_getdents64,
    libc::SYS_readlinkat,
    libc::SYS_statx,
];
const VCPU: &[i64] = &[libc::SYS_ppoll, libc::SYS_timerfd_settime];
/// It loads the kernel or the firmware again at each reset.
const SUPERVISOR: &[i64] = &[
    libc::SYS_lseek,
    libc::SYS_ppoll,
    libc::SYS_pread64,
    libc::SYS_read,
    libc::SYS_recvmsg,
    libc::SYS_statx,
    libc::SYS_timerfd_settime,
];
const SET_UP: &[i64] = &[
    libc::SYS_clone3,
    libc::SYS_epoll_create1,
    libc::SYS_eventfd2,
    libc::SYS_rseq,
    libc::SYS_seccomp,
    libc::SYS_set_robust_list,
    libc::SYS_timerfd_create,
];

/// AWS-LC's generator looks for a device as it starts. Another filter makes these fail.
pub(super) const STATUS_BY_NAME: [i64; 2] = [libc::SYS_stat, libc::SYS_newfstatat];

// KVM's ioctls, by their number alone.
const KVM: u64 = 0xae00;
/// `IRQ_LINE`, `IOEVENTFD`, `SIGNAL_MSI`.
const KVM_WIRING: &[u64] = &[0x61, 0x79, 0xa5];
/// `SET_IRQCHIP`, `SET_PIT2`.
const KVM_CHIPS: &[u64] = &[0x63, 0xa0];
/// `RUN`, `KVMCLOCK_CTRL`, `GET_MP_STATE`, and setting `REGS`, `SREGS`, `MSRS`, `LAPIC`, `MP_STATE`, `VCPU_EVENTS`,
/// `DEBUGREGS`, `XSAVE` and `XCRS`.
const KVM_VCPU: &[u64] = &[0x80, 0xad, 0x98, 0x82, 0x84, 0x89, 0x8f, 0x99, 0xa0, 0xa2, 0xa5, 0xa7];
/// `SET_CLOCK`, `GET_CLOCK`, `KVMCLOCK_CTRL`, and `SET_` and `GET_DEVICE_ATTR`, which on a vCPU reach only its TSC offset.
const KVM_CLOCKS: &[u64] = &[0x7b, 0x7c, 0xad, 0xe1, 0xe2];

/// Only a public machine's state can be read. Getting `IRQCHIP` and `PIT2`.
const KVM_SAVING_CHIPS: &[u64] = &[0x62, 0x9f];
/// Getting what [`KVM_VCPU`] sets.
const KVM_SAVING_VCPU: &[u64] = &[0x81, 0x83, 0x88, 0x8e, 0x9f, 0xa1, 0xa4, 0xa6];
const SAVING: &[i64] = &[libc::SYS_getrandom, libc::SYS_memfd_create];

/// `SET_USER_MEMORY_REGION`, `SET_GSI_ROUTING`, `IRQFD`.
const KVM_ASSIGNMENT: [u64; 3] = [0x46, 0x6a, 0x76];
const KVM_SET_DEVICE_ATTR: u64 = 0xe1;

const USBFS: u64 = 0x5500;
const VFIO: u64 = 0x3b00;
/// `DEVICE_SET_IRQS`, `DEVICE_RESET`.
const VFIO_RUNNING: [u64; 2] = [0x6e, 0x6f];

const TERMINAL: [u64; 4] = [libc::TCGETS, libc::TCGETS2, libc::TCSETS, libc::TCSETS2];

impl Role {
    pub(super) fn rules(self, needs: Needs) -> Result<BTreeMap<i64, Vec<SeccompRule>>> {
        let (calls, kvm): (&[&[i64]], &[&[u64]]) = match self {
            Self::SetUp => (&[SET_UP, SUPERVISOR, VCPU, DEVICE, NETWORK, DESKTOP, USB, WIPER], &[]),
            Self::Supervisor => (&[SUPERVISOR], &[KVM_WIRING, KVM_CHIPS, KVM_CLOCKS]),
            Self::Vcpu => (&[VCPU], &[KVM_WIRING, KVM_VCPU]),
            Self::AgentService => (&[AGENT_SERVICE], &[]),
            Self::Token => (&[&[libc::SYS_getrandom]], &[]),
            Self::Device => (&[DEVICE], &[KVM_WIRING]),
            // With `--emulate` it waits on a stream.
            Self::Files => (&[DEVICE, &[libc::SYS_ppoll]], &[KVM_WIRING]),
            Self::Balloon => (&[DEVICE, WIPER], &[KVM_WIRING]),
            Self::Network => (&[NETWORK], &[KVM_WIRING]),
            Self::Desktop => (&[DESKTOP], &[KVM_WIRING]),
            Self::Usb => (&[USB], &[KVM_WIRING]),
            Self::Vfio => (&[&[libc::SYS_eventfd2, libc::SYS_getrandom]], &[KVM_WIRING]),
            Self::Wiper => (&[WIPER], &[]),
        };
        let serves_usb = needs.usb && matches!(self, Self::SetUp | Self::Usb);
        let opens_vfio = needs.vfio && matches!(self, Self::SetUp | Self::Vfio);
        let uses_vfio = opens_vfio || needs.vfio && matches!(self, Self::Supervisor | Self::Vcpu);
        let links: &[_] = if serves_usb || opens_vfio { &[libc::SYS_readlink] } else { &[] };
        let regions: &[_] = if uses_vfio { &[libc::SYS_pread64, libc::SYS_pwrite64] } else { &[] };
        let serves_files = needs.files && matches!(self, Self::SetUp | Self::Files);
        let files = if serves_files { FILES } else { &[] };
        let saves = needs.saving && matches!(self, Self::SetUp | Self::Supervisor);
        let saving = if saves { SAVING } else { &[] };
        let looks = if needs.tokens && self == Self::SetUp { &STATUS_BY_NAME[..] } else { &[] };
        let kvm_saving = match self {
            Self::Supervisor if needs.saving => KVM_SAVING_CHIPS,
            Self::Vcpu if needs.saving => KVM_SAVING_VCPU,
            _ => &[],
        };
        let mut rules: BTreeMap<_, _> =
            [EVERY_THREAD, &calls.concat(), links, regions, files, saving, looks]
                .concat()
                .into_iter()
                .map(|call| (call, Vec::new()))
                .collect();
        // Allows a call whose argument, under a mask, has a value.
        let mut allow = |call, argument, mask: u64, value: u64| -> Result<()> {
            let test = SeccompCondition::new(
                argument,
                SeccompCmpArgLen::Dword,
                SeccompCmpOp::MaskedEq(mask),
                value,
            )?;
            rules.entry(call).or_default().push(SeccompRule::new(vec![test])?);
            Ok(())
        };
        let (all, flag) = (u32::MAX.into(), |flag: libc::c_int| u64::from(flag.unsigned_abs()));

        allow(libc::SYS_mmap, 2, flag(libc::PROT_EXEC), 0)?;
        allow(libc::SYS_tgkill, 0, all, std::process::id().into())?;
        allow(libc::SYS_fcntl, 1, all, flag(libc::F_GETFD))?;
        allow(libc::SYS_ioctl, 1, all, Pinner::IOCTL)?;
        for number in kvm.concat().iter().chain(kvm_saving) {
            allow(libc::SYS_ioctl, 1, 0xffff, KVM | number)?;
        }
        if matches!(self, Self::SetUp | Self::Balloon) {
            allow(libc::SYS_ioctl, 1, all, module::base::DISCARD)?;
        }
        if saves {
            allow(libc::SYS_ioctl, 1, all, module::base::FREEZE)?;
            allow(libc::SYS_fcntl, 1, all, flag(libc::F_DUPFD_CLOEXEC))?;
        }
        if serves_files {
            allow(libc::SYS_openat, 2, flag(libc::O_ACCMODE | libc::O_CREAT | libc::O_TRUNC), 0)?;
        }
        if matches!(self, Self::SetUp | Self::Supervisor | Self::AgentService) {
            TERMINAL.into_iter().try_for_each(|request| allow(libc::SYS_ioctl, 1, all, request))?;
        }
        // A reset stops the sound, from whichever thread it comes.
        if matches!(self, Self::SetUp | Self::Supervisor | Self::Vcpu | Self::Device) {
            for request in module::sound::IOCTLS {
                allow(libc::SYS_ioctl, 1, all, request)?;
            }
        }
        if matches!(self, Self::SetUp | Self::Network) {
            for family in [libc::AF_INET, libc::AF_INET6] {
                allow(libc::SYS_socket, 0, all, flag(family))?;
            }
            for request in module::network::IOCTLS {
                allow(libc::SYS_ioctl, 1, all, request)?;
            }
        }
        if serves_usb {
            allow(libc::SYS_ioctl, 1, 0xff00, USBFS)?;
            for request in module::usb::IOCTLS {
                allow(libc::SYS_ioctl, 1, all, request)?;
            }
        }
        if uses_vfio {
            let requests = KVM_ASSIGNMENT
                .map(|it| KVM | it)
                .into_iter()
                .chain(VFIO_RUNNING.map(|it| VFIO | it));
            for request in requests {
                allow(libc::SYS_ioctl, 1, 0xffff, request)?;
            }
        }
        if opens_vfio {
            allow(libc::SYS_ioctl, 1, 0xff00, VFIO)?;
            allow(libc::SYS_ioctl, 1, 0xffff, KVM | KVM_SET_DEVICE_ATTR)?;
            allow(libc::SYS_openat, 2, all, flag(libc::O_RDWR | libc::O_CLOEXEC))?;
        }
        if self == Self::SetUp {
            allow(libc::SYS_ioctl, 1, all, module::CREATE_CONTEXT)?;
            allow(libc::SYS_ioctl, 1, 0xff00, KVM)?;
            allow(libc::SYS_ioctl, 1, all, module::JOIN)?;
            allow(libc::SYS_ioctl, 1, all, module::ADOPT_VM)?;
            allow(libc::SYS_clone, 0, flag(libc::CLONE_THREAD), flag(libc::CLONE_THREAD))?;
            allow(libc::SYS_fcntl, 1, all, flag(libc::F_DUPFD_CLOEXEC))?;
            for option in [libc::PR_SET_NAME, libc::PR_SET_NO_NEW_PRIVS, libc::PR_SET_THP_DISABLE] {
                allow(libc::SYS_prctl, 0, all, flag(option))?;
            }
        }
        Ok(rules)
    }
}
