//! A USB device's descriptors, and a keyboard's reports.
#![no_main]

use lacuna_fuzz::Payload;
use lacuna_usb::descriptors::Descriptors;
use lacuna_usb::hid::Layout;

libfuzzer_sys::fuzz_target!(|input: (u16, [u8; 8], Payload, &[u8])| {
    let (vendor, setup, Payload(report), descriptor) = input;
    if let Ok(device) = Descriptors::read(descriptor) {
        let _kind =
            [device.is_hub(), device.is_isochronous(), device.is_input(), device.is_keyboard()];
        device.has_recipient(vendor.to_le_bytes()[0], setup);
    }
    let layout = Layout::parse(descriptor).unwrap_or_else(Layout::boot).made_by(vendor);
    let _read = (layout.has_keys(), layout.longest_report(), layout.decode(&report));
});
