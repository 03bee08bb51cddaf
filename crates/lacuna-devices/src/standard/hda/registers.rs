//! The controller's registers, from chapter 3 of the HD Audio specification, and the two ways to its codec.

use std::time::Instant;

use lacuna_protocol::desktop::SoundDirection;
use serde::{Deserialize, Serialize};
use vm_memory::{Bytes, GuestAddress};

use super::codec::Codec;
use super::stream::Stream;
use crate::GuestMemory;
use crate::standard::{Registers, Request, Write, half};

// Where several registers share 32 bits, the name is the first one's.
const GCAP: u32 = 0x00;
const OUTPAY: u32 = 0x04;
const GCTL: u32 = 0x08;
const WAKEEN: u32 = 0x0c;
const INTCTL: u32 = 0x20;
const INTSTS: u32 = 0x24;
const WALCLK: u32 = 0x30;
const CORBLBASE: u32 = 0x40;
const CORBUBASE: u32 = 0x44;
const CORBWP: u32 = 0x48;
const CORBCTL: u32 = 0x4c;
const RIRBLBASE: u32 = 0x50;
const RIRBUBASE: u32 = 0x54;
const RIRBWP: u32 = 0x58;
const RIRBCTL: u32 = 0x5c;
const ICOI: u32 = 0x60;
const ICII: u32 = 0x64;
const ICIS: u32 = 0x68;
const DPLBASE: u32 = 0x70;
const DPUBASE: u32 = 0x74;
const FIRST_STREAM: u32 = 0x80;
const STREAM_SIZE: u32 = 0x20;
/// The wall clock and the streams' positions appear again from here.
const ALIASES: u32 = 0x2000;

/// Four streams in, four out, 64-bit addresses, and version 1.0.
const CAPABILITIES: u32 = 0x0100_4401;
const INPUT_STREAMS: usize = 4;
const CODEC_0_CHANGED: u32 = 1 << 16;
const GLOBAL_INTERRUPT: u32 = 1 << 31;
const CONTROLLER_INTERRUPT: u32 = 1 << 30;
const RESPONSE_INTERRUPT_ENABLE: u32 = 1 << 0;
const RING_RUNS: u32 = 1 << 1;
const RESPONSE_INTERRUPT: u32 = 1 << 8;
/// Each ring has 256 entries, and no other size.
const RING_SIZE: u32 = 0x42 << 16;
const CORB_READ_RESET: u32 = 1 << 31;
const RIRB_WRITE_RESET: u32 = 1 << 15;
const IMMEDIATE_BUSY: u32 = 1 << 0;
const IMMEDIATE_VALID: u32 = 1 << 1;

#[derive(Default, Serialize, Deserialize)]
struct CommandRing {
    base: u64,
    control: u32,
    /// The entry that the controller has used last.
    position: u8,
    /// The register that has the guest's own pointer, or its count of responses.
    pointers: u32,
}

#[derive(Default, Serialize, Deserialize)]
pub struct HdaRegisters {
    global_control: u32,
    codec_has_changed: bool,
    interrupt_control: u32,
    corb: CommandRing,
    rirb: CommandRing,
    has_responded: bool,
    immediate: [u32; 3],
    position_buffer: u64,
    pub streams: [Stream; 2 * INPUT_STREAMS],
    codec: Codec,
    #[serde(skip)]
    clock_start: Option<Instant>,
}

impl HdaRegisters {
    pub fn new(codec: Codec) -> Self {
        Self { codec, ..Self::default() }
    }

    /// The index of the stream that runs in this direction, if one does.
    pub fn running(&self, direction: SoundDirection) -> Option<usize> {
        let first = if direction == SoundDirection::Capture { 0 } else { INPUT_STREAMS };
        (first..first + INPUT_STREAMS)
            .find(|&it| self.streams[it].runs_as(self.codec.stream(direction)))
    }

    /// Whether the guest has yet to take an interrupt of this stream's.
    pub fn awaits_guest(&self, index: usize) -> bool {
        self.interrupt_causes() >> index & 1 != 0
    }

    pub fn publish_position(&self, index: usize, memory: &GuestMemory) {
        if self.position_buffer & 1 != 0 {
            let address = (self.position_buffer & !0x7f) + 8 * index as u64;
            let _ = memory.write_obj(self.streams[index].position, GuestAddress(address));
        }
    }

    fn interrupt_status(&self) -> u32 {
        let streams =
            (0..).zip(&self.streams).map(|(bit, it)| u32::from(it.is_interrupting()) << bit);
        let responds = self.has_responded && self.rirb.control & RESPONSE_INTERRUPT_ENABLE != 0;
        streams.sum::<u32>() | if responds { CONTROLLER_INTERRUPT } else { 0 }
    }

    fn serve_commands(&mut self, memory: &GuestMemory) -> Option<()> {
        let Self { corb, rirb, codec, .. } = self;
        let entry = |ring: &CommandRing, size: u64| {
            (ring.base & !0x7f).checked_add(size * u64::from(ring.position)).map(GuestAddress)
        };
        while corb.control & rirb.control & RING_RUNS != 0
            && corb.position != corb.pointers.to_le_bytes()[0]
        {
            corb.position = corb.position.wrapping_add(1);
            if let Some(response) = codec.answer(memory.read_obj(entry(corb, 4)?).ok()?) {
                rirb.position = rirb.position.wrapping_add(1);
                memory.write_obj(u64::from(response), entry(rirb, 8)?).ok()?;
                self.has_responded = true;
            }
        }
        Some(())
    }

    fn stream(&mut self, offset: u32) -> Option<&mut Stream> {
        self.streams.get_mut((offset.checked_sub(FIRST_STREAM)? / STREAM_SIZE) as usize)
    }
}

impl Registers for HdaRegisters {
    fn read(&mut self, _: usize, offset: u32) -> u32 {
        let flag = |is_set, bit| if is_set { bit } else { 0 };
        match offset % ALIASES {
            GCAP => CAPABILITIES,
            OUTPAY => 0x001d_003c,
            GCTL => self.global_control,
            WAKEEN => flag(self.codec_has_changed, CODEC_0_CHANGED),
            INTCTL => self.interrupt_control,
            INTSTS => {
                self.interrupt_status() | flag(self.interrupt_status() != 0, GLOBAL_INTERRUPT)
            }
            // It counts at 24 MHz.
            WALCLK => {
                ((self.clock_start.get_or_insert_with(Instant::now).elapsed().as_micros() * 24)
                    & 0xffff_ffff) as u32
            }
            CORBLBASE | CORBUBASE => half(self.corb.base, offset),
            CORBWP => self.corb.pointers | u32::from(self.corb.position) << 16,
            CORBCTL => self.corb.control | RING_SIZE,
            RIRBLBASE | RIRBUBASE => half(self.rirb.base, offset),
            RIRBWP => self.rirb.pointers | u32::from(self.rirb.position),
            RIRBCTL => self.rirb.control | flag(self.has_responded, RESPONSE_INTERRUPT) | RING_SIZE,
            ICOI => self.immediate[0],
            ICII => self.immediate[1],
            ICIS => self.immediate[2],
            DPLBASE | DPUBASE => half(self.position_buffer, offset),
            other => self.stream(other).map_or(0, |it| it.read(other % STREAM_SIZE)),
        }
    }

    fn write(&mut self, _: usize, access: Write, memory: &GuestMemory) -> Option<Request> {
        const OUT_OF_RESET: u32 = 1;
        const ACCEPTS_UNSOLICITED: u32 = 1 << 8;
        match access.offset {
            GCTL => {
                let control =
                    access.over(self.global_control) & (OUT_OF_RESET | ACCEPTS_UNSOLICITED);
                if control & OUT_OF_RESET == 0 {
                    self.codec.reset();
                    *self = Self::new(std::mem::take(&mut self.codec));
                    return Some(Request::Reset);
                }
                self.codec_has_changed |= std::mem::replace(&mut self.global_control, control) == 0;
            }
            WAKEEN => self.codec_has_changed &= access.value & CODEC_0_CHANGED == 0,
            INTCTL => self.interrupt_control = access.over(self.interrupt_control),
            CORBLBASE | CORBUBASE => access.set_half(&mut self.corb.base),
            CORBWP => {
                self.corb.pointers = access.over(self.corb.pointers) & (CORB_READ_RESET | 0xff);
                if self.corb.pointers & CORB_READ_RESET != 0 {
                    self.corb.position = 0;
                }
            }
            CORBCTL => self.corb.control = access.over(self.corb.control) & 3,
            RIRBLBASE | RIRBUBASE => access.set_half(&mut self.rirb.base),
            RIRBWP => {
                self.rirb.pointers = access.over(self.rirb.pointers) & 0xff_0000;
                if access.value & RIRB_WRITE_RESET != 0 {
                    self.rirb.position = 0;
                }
            }
            RIRBCTL => {
                self.rirb.control = access.over(self.rirb.control) & 7;
                self.has_responded &= access.value & RESPONSE_INTERRUPT == 0;
            }
            ICOI => self.immediate[0] = access.over(self.immediate[0]),
            ICIS if access.value & IMMEDIATE_BUSY != 0 => {
                let response = self.codec.answer(self.immediate[0]);
                self.immediate[1..]
                    .copy_from_slice(&response.map_or([0; 2], |it| [it, IMMEDIATE_VALID]));
            }
            ICIS => self.immediate[2] &= !access.value,
            DPLBASE | DPUBASE => access.set_half(&mut self.position_buffer),
            other => return self.stream(other)?.write(other % STREAM_SIZE, access),
        }
        self.serve_commands(memory);
        // A verb may have put a converter on a stream that runs.
        Some(Request::Serve)
    }

    fn interrupt_causes(&self) -> u64 {
        let is_on = self.interrupt_control & GLOBAL_INTERRUPT != 0;
        if is_on { (self.interrupt_status() & self.interrupt_control).into() } else { 0 }
    }
}
