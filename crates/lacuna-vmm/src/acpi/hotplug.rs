//! The slots whose devices can come and go, and the event that tells the guest so.

use acpi_tables::aml::{
    And, Device, Field, FieldAccessType, FieldEntry, FieldLockRule, FieldUpdateRule, If, Local,
    Method, Name, Notify, OpRegion, OpRegionSpace, Path, Scope, Store, ZERO,
};
use acpi_tables::{Aml, AmlSink};
use lacuna_devices::layout::{ARRIVED_PORT, ASSIGNED_SLOTS, HOTPLUG_GPE};

const DEVICE_CHECK: u8 = 1;
const EJECT_REQUEST: u8 = 3;

/// Finished AML, as a child of more.
struct Raw(Vec<u8>);

impl Aml for Raw {
    fn to_aml_bytes(&self, sink: &mut dyn AmlSink) {
        sink.vec(&self.0);
    }
}

fn path_of(slot: u8) -> Path {
    Path::new(&format!("\\_SB_.PCI0.SL{slot:02X}"))
}

pub fn describe(sink: &mut dyn AmlSink) {
    let [arrived, leaving, ejected] = ["\\HPAR", "\\HPLE", "\\HPEJ"].map(Path::new);
    OpRegion::new("HPIO".into(), OpRegionSpace::SystemIO, &ARRIVED_PORT, &12_u8).to_aml_bytes(sink);
    let words = [*b"HPAR", *b"HPLE", *b"HPEJ"].map(|name| FieldEntry::Named(name, 32));
    let access = FieldAccessType::DWord;
    let lock = FieldLockRule::NoLock;
    let update = FieldUpdateRule::WriteAsZeroes;
    Field::new("HPIO".into(), access, lock, update, words.into()).to_aml_bytes(sink);

    for slot in ASSIGNED_SLOTS {
        Device::new(
            path_of(slot),
            vec![
                &Name::new("_ADR".into(), &(u32::from(slot) << 16)),
                &Name::new("_SUN".into(), &slot),
                &Method::new(
                    "_EJ0".into(),
                    1,
                    false,
                    vec![&Store::new(&ejected, &(1_u32 << slot))],
                ),
            ],
        )
        .to_aml_bytes(sink);
    }

    // A slot that was emptied and filled again while the guest was busy gets both, in that order.
    let mut body = Vec::new();
    for (register, notice) in [(leaving, EJECT_REQUEST), (arrived, DEVICE_CHECK)] {
        Store::new(&Local(0), &register).to_aml_bytes(&mut body);
        for slot in ASSIGNED_SLOTS {
            If::new(
                &And::new(&ZERO, &Local(0), &(1_u32 << slot)),
                vec![&Notify::new(&path_of(slot), &notice)],
            )
            .to_aml_bytes(&mut body);
        }
    }
    let name = Path::new(&format!("_E{HOTPLUG_GPE:02X}"));
    Scope::new("\\_GPE".into(), vec![&Method::new(name, 0, false, vec![&Raw(body)])])
        .to_aml_bytes(sink);
}
