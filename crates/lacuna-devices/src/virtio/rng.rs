use rustix::rand::{GetRandomFlags, getrandom};
use zeroize::Zeroizing;

use super::{DriverFault, RequestOutcome, VirtioDescription, VirtioDevice, VirtioRequest};

/// Gives the guest the host's randomness.
pub struct Rng;

impl VirtioDevice for Rng {
    fn describe(&self) -> VirtioDescription {
        VirtioDescription {
            name: "rng",
            kind: 4,
            pci_class: 0xff_00_00,
            features: 0,
            queues: 1,
            config: None,
        }
    }

    fn serve(
        &mut self,
        _queue: usize,
        mut request: VirtioRequest,
    ) -> Result<RequestOutcome, DriverFault> {
        // A driver asks again when it gets less than it wanted.
        let mut bytes = Zeroizing::new([0; 256]);
        let filled = getrandom(&mut *bytes, GetRandomFlags::empty()).map_err(|_| DriverFault)?;
        Ok(RequestOutcome::Used(request.output.write(&bytes[..filled])))
    }
}
