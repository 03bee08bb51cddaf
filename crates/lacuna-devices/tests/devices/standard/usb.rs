use lacuna_devices::DiskWait;
use lacuna_devices::usb::{UsbDevice, UsbStick};
use lacuna_devices::xhci::TransferStatus::{Done, Stalled};

use crate::disk;

fn begin(stick: &mut UsbStick, len: u32, flags: u8, cdb: &[u8]) {
    let mut wrapper = [b"USBCtag!", &len.to_le_bytes()[..], &[flags, 0, 10], cdb].concat();
    wrapper.resize(31, 0);
    assert_eq!(stick.transfer(2, &mut wrapper), Some(Done));
}

fn read(stick: &mut UsbStick, len: usize) -> Vec<u8> {
    let mut data = vec![0; len];
    assert_eq!(stick.transfer(0x81, &mut data), Some(Done));
    data
}

#[test]
fn a_stick_moves_data_in_any_pieces_and_reports_what_is_left() {
    let stick = &mut UsbStick::new(disk(), DiskWait::default());
    begin(stick, 1024, 0, &[0x2a, 0, 0, 0, 0, 3, 0, 0, 2]);
    [1000, 24]
        .into_iter()
        .for_each(|len| assert_eq!(stick.transfer(2, &mut vec![9; len]), Some(Done)));
    assert_eq!(read(stick, 13), b"USBStag!\0\0\0\0\0");
    begin(stick, 1024, 0x80, &[0x28, 0, 0, 0, 0, 4, 0, 0, 2]);
    assert_eq!([read(stick, 512), read(stick, 512)], [[9; 512], [5; 512]]);
    read(stick, 13);
    begin(stick, 64, 0x80, &[0x12, 0, 0, 0, 64]);
    assert_eq!(read(stick, 64)[..2], [0, 0x80], "it is removable");
    assert_eq!(read(stick, 13)[8..], [28, 0, 0, 0, 0]);
}

#[test]
fn a_failure_has_its_sense_and_a_transfer_out_of_turn_stalls() {
    let stick = &mut UsbStick::new(disk(), DiskWait::default());
    begin(stick, 512, 0x80, &[0x28, 0, 0, 0, 8, 0, 0, 0, 1]);
    assert_eq!((read(stick, 512).len(), read(stick, 13)[12]), (0, 1));
    begin(stick, 18, 0x80, &[3, 0, 0, 0, 18]);
    assert_eq!(read(stick, 18)[12], 0x21);
    read(stick, 13);
    assert_eq!([0x81, 2].map(|it| stick.transfer(it, &mut vec![0; 512])), [Some(Stalled); 2]);
}
