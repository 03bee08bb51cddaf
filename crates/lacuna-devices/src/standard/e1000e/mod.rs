//! Intel's 82574L network card, with one queue each way, checksum and TCP segmentation offloads, and MSI.

mod phy;
mod receive;
mod registers;
mod ring;
mod transmit;

use std::os::fd::BorrowedFd;
use std::time::Instant;

use lacuna_net::{GuestOffloads, NetworkBackend};

use self::receive::Receiver;
use self::registers::{CardRegisters, PORT_BAR, RECEIVE_RING, TRANSMIT_RING};
use self::transmit::Packet;
use super::{Controller, Shared, add_power_management};
use crate::doorbell::WakeOn;
use crate::pci::{Bar, ConfigSpace, PciIdentity};
use crate::state::DeviceModel;

/// So many frames go each way for one interrupt.
const BATCH: usize = 64;

const ICR_TXDW_AND_TXQE: u32 = 3;
const ICR_RXT0: u32 = 1 << 7;
/// The counters of good packets and of their octets.
const GPRC_AND_GORC: [u32; 2] = [0x4074, 0x4088];
const GPTC_AND_GOTC: [u32; 2] = [0x4080, 0x4090];

/// Only the worker calls the back end, so no other thread needs its system calls.
pub struct E1000e {
    network: Box<dyn NetworkBackend>,
    mac: [u8; 6],
    /// The guest cannot change a frame here while it is being checked.
    frame: Vec<u8>,
    needs_restart: bool,
}

impl E1000e {
    pub fn new(network: Box<dyn NetworkBackend>, mac: [u8; 6]) -> Self {
        Self { network, mac, frame: Vec::new(), needs_restart: true }
    }

    /// Returns how many packets it took.
    fn transmit(&mut self, shared: &Shared<CardRegisters>) -> Option<usize> {
        let (before, mut contexts) =
            shared.change(|it| Some((it.ring(TRANSMIT_RING, 16)?, it.contexts)))?;
        let (mut ring, mut packets, mut sent) = (before, Vec::new(), [0; 2]);
        while packets.len() < BATCH
            && let Some(packet) = Packet::fetch(&mut ring, &shared.memory)
        {
            if let Some(offload) = packet.gather(&mut contexts, &mut self.frame, &shared.memory) {
                sent = [sent[0] + 1, sent[1] + self.frame.len()];
                self.network.transmit(&mut self.frame, offload, Instant::now());
            }
            packets.push(packet);
        }
        let count = Some(packets.len()).filter(|it| *it > 0)?;
        shared.change(|registers| {
            if registers.advance(TRANSMIT_RING, before, ring) {
                packets.into_iter().for_each(|packet| packet.complete(&shared.memory));
                registers.contexts = contexts;
                GPTC_AND_GOTC
                    .into_iter()
                    .zip(sent)
                    .for_each(|(it, more)| registers.count(it, more));
                registers.interrupt(ICR_TXDW_AND_TXQE);
            }
        });
        Some(count)
    }

    fn receive(&mut self, shared: &Shared<CardRegisters>, due: Option<Instant>) -> Option<WakeOn> {
        let Some(mut receiver) = shared.change(|it| Receiver::new(it)) else {
            return Some(WakeOn::Driver);
        };
        let (before, mut received) = (receiver.ring, [0; 2]);
        let wake_on = (0..BATCH).find_map(|_| {
            if !receiver.has_room() {
                return Some(WakeOn::Driver);
            }
            let Some((frame, _)) = self.network.receive() else {
                return Some(WakeOn::Anything(due));
            };
            if receiver.wants(frame) {
                frame.clone_into(&mut self.frame);
                receiver.deliver(&mut self.frame, &shared.memory);
                received = [received[0] + 1, received[1] + self.frame.len()];
            }
            None
        });
        shared.change(|registers| {
            if received[0] > 0 && registers.advance(RECEIVE_RING, before, receiver.ring) {
                GPRC_AND_GORC
                    .into_iter()
                    .zip(received)
                    .for_each(|(it, more)| registers.count(it, more));
                registers.interrupt(ICR_RXT0);
            }
        });
        wake_on
    }
}

impl Controller for E1000e {
    type Registers = CardRegisters;
    const MODEL: DeviceModel = DeviceModel { name: "e1000e", version: 1 };
    const THREAD_NAME: &'static str = "network";

    fn config_space() -> ConfigSpace {
        let mut config =
            ConfigSpace::new(PciIdentity { vendor: 0x8086, device: 0x10d3, class: 0x02_00_00 });
        config.add_bar(0, Bar::memory32(0x2_0000));
        config.add_bar(PORT_BAR, Bar::ports(32));
        add_power_management(&mut config);
        config.add_msi(1);
        config
    }

    fn power_on(&self) -> CardRegisters {
        CardRegisters::new(self.mac)
    }

    fn source(&self) -> Option<BorrowedFd<'_>> {
        Some(self.network.source())
    }

    fn serve(&mut self, shared: &Shared<CardRegisters>) -> Option<WakeOn> {
        if std::mem::take(&mut self.needs_restart) {
            self.network.restart(GuestOffloads::default());
        }
        let has_more = self.transmit(shared) == Some(BATCH);
        let due = self.network.service(Instant::now());
        self.receive(shared, due).filter(|_| !has_more)
    }

    /// The buffer is dropped and not just emptied, since the heap zeroes what is freed.
    fn reset(&mut self) {
        (self.frame, self.needs_restart) = (Vec::new(), true);
    }
}
