//! virtio-rng, which gives the guest the host's randomness.

use lacuna_sandbox::Policy;
use rustix::rand::{GetRandomFlags, getrandom};
use zeroize::Zeroizing;

use super::{
    DriverFault, RequestOutcome, ServeResult, VirtioDescription, VirtioDevice, VirtioRequest,
};
use crate::state::DeviceModel;

pub struct VirtioRng;

impl VirtioDevice for VirtioRng {
    fn describe(&self) -> VirtioDescription {
        VirtioDescription {
            model: DeviceModel { name: "virtio-rng", version: 1 },
            thread_name: "rng",
            device_id: 4,
            pci_class: 0xff_00_00,
            features: 0,
            queues: 1,
            config: None,
        }
    }

    fn policy() -> Policy {
        Policy::default().calls(&[libc::SYS_getrandom])
    }

    fn serve(&mut self, _queue: usize, mut request: VirtioRequest) -> ServeResult {
        // A driver asks again when it gets less than it wanted.
        let mut bytes = Zeroizing::new([0; 256]);
        let filled = getrandom(&mut *bytes, GetRandomFlags::empty())
            .or(Err(DriverFault("the host gave no randomness")))?;
        Ok(RequestOutcome::Used(request.output.write(&bytes[..filled])))
    }
}
