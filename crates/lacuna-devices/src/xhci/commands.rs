//! The command ring. Commands touch only guest memory, so the vCPU that rings runs them.

use vm_memory::{Bytes, GuestAddress};

use super::context::{self, Context};
use super::controller::{Controller, DeviceSlot, SLOTS, from_endpoint};
use super::endpoint::{State, XhciEndpoint};
use super::ring::{Broken, Code, Ring, Trb, kind};

const ENABLE_SLOT: u8 = 9;
const DISABLE_SLOT: u8 = 10;
const ADDRESS_DEVICE: u8 = 11;
const CONFIGURE_ENDPOINT: u8 = 12;
const EVALUATE_CONTEXT: u8 = 13;
const RESET_ENDPOINT: u8 = 14;
const STOP_ENDPOINT: u8 = 15;
const SET_DEQUEUE: u8 = 16;
const RESET_DEVICE: u8 = 17;
const NO_OP: u8 = 23;

/// The bit that is "block set address" in one command, and "deconfigure" in another.
const HOLDS_BACK: u32 = 9;
const CONTEXT_SIZE: u64 = 32;
/// An input context has its control context first, so its other indices are one higher than an output context's.
const INPUT_CONTROL: u8 = 0;
const SLOT: u8 = 0;
const CONTROL: u8 = 1;
const LAST_ENDPOINT: u8 = 31;
/// Twice what the largest event ring holds. A driver that keeps the ring empty gets the rest later.
const COMMANDS_IN_A_ROW: usize = 8192;

const DEFAULT: u32 = 1;
const ADDRESSED: u32 = 2;
const CONFIGURED: u32 = 3;

type Outcome = Result<(), Code>;

fn context_at(base: u64, index: u8) -> u64 {
    base.wrapping_add(CONTEXT_SIZE * u64::from(index))
}

impl Controller {
    pub fn serve_commands(&mut self) -> Result<(), Broken> {
        for _ in 0..COMMANDS_IN_A_ROW {
            if !self.settings.is_taking_commands || !self.settings.events.has_room() {
                break;
            }
            let Some((address, command)) = self.settings.commands.pop(&self.memory)? else { break };
            let [.., mut slot] = command.control.to_le_bytes();
            let code = self.execute(command, &mut slot).err().unwrap_or(Code::Success);
            self.post(Trb::event(kind::COMMAND_EVENT, address, code, slot));
        }
        Ok(())
    }

    pub fn stop_commands(&mut self) {
        if std::mem::take(&mut self.settings.is_taking_commands) && self.settings.events.has_room()
        {
            let next = self.settings.commands.dequeue;
            self.post(Trb::event(kind::COMMAND_EVENT, next, Code::CommandRingStopped, 0));
        }
    }

    fn post(&mut self, event: Trb) {
        self.settings.events.post(event, &self.memory);
    }

    fn execute(&mut self, command: Trb, slot: &mut u8) -> Outcome {
        let id = *slot;
        let input = command.parameter & !0xf;
        match command.kind() {
            NO_OP => Ok(()),
            ENABLE_SLOT => {
                *slot = (1..=SLOTS)
                    .find(|id| !self.settings.slots.contains_key(id))
                    .ok_or(Code::NoSlots)?;
                self.settings.slots.insert(*slot, DeviceSlot::default());
                Ok(())
            }
            DISABLE_SLOT => {
                self.drop_endpoints(id, |_| true);
                self.settings.slots.remove(&id).map(drop).ok_or(Code::SlotNotEnabled)
            }
            ADDRESS_DEVICE => self.address_device(id, input, command.has(HOLDS_BACK)),
            CONFIGURE_ENDPOINT if command.has(HOLDS_BACK) => self.unconfigure(id, ADDRESSED),
            CONFIGURE_ENDPOINT => self.configure(id, input),
            EVALUATE_CONTEXT => self.evaluate(id, input),
            RESET_DEVICE => self.unconfigure(id, DEFAULT),
            RESET_ENDPOINT | STOP_ENDPOINT | SET_DEQUEUE => self.command_endpoint(id, command),
            _ => Err(Code::TrbError),
        }
    }

    fn slot(&mut self, id: u8) -> Result<&mut DeviceSlot, Code> {
        self.settings.slots.get_mut(&id).ok_or(Code::SlotNotEnabled)
    }

    fn output_context(&mut self, id: u8) -> Result<u64, Code> {
        self.slot(id)?.output_context.ok_or(Code::ContextStateError)
    }

    fn context(&self, base: u64, index: u8) -> Result<Context, Code> {
        let address = GuestAddress(context_at(base, index));
        self.memory.read_obj(address).map(Context).or(Err(Code::ParameterError))
    }

    fn publish_slot(&mut self, id: u8, context: Context, state: u32) -> Outcome {
        let last = self.slot(id)?.endpoints.keys().last().copied().unwrap_or(CONTROL);
        let context = context
            .with(context::CONTEXT_ENTRIES, last.into())
            .with(context::USB_DEVICE_ADDRESS, if state == DEFAULT { 0 } else { id.into() })
            .with(context::SLOT_STATE, state);
        let output_context = GuestAddress(self.output_context(id)?);
        self.memory.write_obj(context.0, output_context).or(Err(Code::ParameterError))
    }

    fn drop_endpoints(&mut self, id: u8, is_dropped: impl Fn(u8) -> bool) {
        for index in (CONTROL..=LAST_ENDPOINT).filter(|&index| is_dropped(index)) {
            self.with_endpoint(id, index, |endpoint, memory| {
                endpoint.enter(State::Disabled, memory);
                endpoint.abandon()
            });
            let _dropped = self.slot(id).map(|slot| slot.endpoints.remove(&index));
        }
    }

    fn add_endpoint(&mut self, id: u8, index: u8, context: Context) -> Outcome {
        self.drop_endpoints(id, |other| other == index);
        let endpoint =
            XhciEndpoint::new(context_at(self.output_context(id)?, index), context, &self.memory);
        self.slot(id)?.endpoints.insert(index, endpoint);
        Ok(())
    }

    /// The host has given the real device its address long ago, so the device hears nothing of it.
    fn address_device(&mut self, id: u8, input: u64, holds_back: bool) -> Outcome {
        self.slot(id)?;
        let context = self.context(input, SLOT + 1)?;
        let control = self.context(input, CONTROL + 1)?;
        let [number, ..] = context.get(context::ROOT_HUB_PORT_NUMBER).to_le_bytes();
        if self.port(number).is_none_or(|port| port.device.is_none()) {
            return Err(Code::TransactionError);
        }
        if self.settings.slots.iter().any(|(&other, it)| other != id && it.port == Some(number)) {
            return Err(Code::ParameterError);
        }
        let entry = GuestAddress(self.settings.contexts.wrapping_add(8 * u64::from(id)));
        let output_context: u64 = self.memory.read_obj(entry).or(Err(Code::ParameterError))?;
        self.drop_endpoints(id, |_| true);
        *self.slot(id)? = DeviceSlot {
            output_context: Some(output_context & !0x3f),
            port: Some(number),
            ..DeviceSlot::default()
        };
        self.add_endpoint(id, CONTROL, control)?;
        self.publish_slot(id, context, if holds_back { DEFAULT } else { ADDRESSED })
    }

    fn unconfigure(&mut self, id: u8, state: u32) -> Outcome {
        let output_context = self.output_context(id)?;
        self.drop_endpoints(id, |index| index != CONTROL);
        self.publish_slot(id, self.context(output_context, SLOT)?, state)
    }

    fn configure(&mut self, id: u8, input: u64) -> Outcome {
        let output_context = self.output_context(id)?;
        let flags = self.context(input, INPUT_CONTROL)?;
        let dropped = flags.get(context::DROP_CONTEXT_FLAGS);
        let added = flags.get(context::ADD_CONTEXT_FLAGS);
        let names = |flags: u32, index: u8| index != CONTROL && flags >> index & 1 != 0;
        let mut contexts = Vec::new();
        for index in (CONTROL..=LAST_ENDPOINT).filter(|&index| names(added, index)) {
            contexts.push((index, self.context(input, index + 1)?));
        }
        if contexts.iter().any(|(_, context)| context.get(context::MAX_PSTREAMS) != 0) {
            return Err(Code::ParameterError);
        }
        self.drop_endpoints(id, |index| names(dropped, index));
        contexts.into_iter().try_for_each(|(index, it)| self.add_endpoint(id, index, it))?;
        let state = if self.slot(id)?.endpoints.len() > 1 { CONFIGURED } else { ADDRESSED };
        self.publish_slot(id, self.context(output_context, SLOT)?, state)
    }

    /// Only the control endpoint's packet size means anything here.
    fn evaluate(&mut self, id: u8, input: u64) -> Outcome {
        self.output_context(id)?;
        if self.context(input, INPUT_CONTROL)?.get(context::ADD_CONTEXT_FLAGS) >> CONTROL & 1 != 0 {
            let size = self.context(input, CONTROL + 1)?.get(context::MAX_PACKET_SIZE);
            self.with_endpoint(id, CONTROL, |endpoint, memory| {
                endpoint.context = endpoint.context.with(context::MAX_PACKET_SIZE, size);
                endpoint.enter(endpoint.state, memory);
                false
            });
        }
        Ok(())
    }

    fn command_endpoint(&mut self, id: u8, command: Trb) -> Outcome {
        let index = command.control.to_le_bytes()[2] & LAST_ENDPOINT;
        self.slot(id)?;
        let mut outcome = Err(Code::EndpointNotEnabled);
        let mut event = None;
        self.with_endpoint(id, index, |endpoint, memory| {
            outcome = Ok(());
            match (command.kind(), endpoint.state) {
                (RESET_ENDPOINT, State::Halted) => endpoint.enter(State::Stopped, memory),
                (STOP_ENDPOINT, State::Running) => event = endpoint.stop(memory),
                (SET_DEQUEUE, State::Stopped) => {
                    endpoint.ring = Ring::at(command.parameter);
                    endpoint.enter(State::Stopped, memory);
                    return endpoint.abandon();
                }
                _ => outcome = Err(Code::ContextStateError),
            }
            false
        });
        event.into_iter().for_each(|event| self.post(from_endpoint(event, id, index)));
        outcome
    }
}
