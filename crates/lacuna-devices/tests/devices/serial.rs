use lacuna_devices::WriteEffect;

use crate::{asserted, guest};

const DATA: u16 = 0x3f8;
const INTERRUPT_ENABLE: u16 = 0x3f9;
const INTERRUPT_ID: u16 = 0x3fa;
const MODEM_CONTROL: u16 = 0x3fc;
const LINE_STATUS: u16 = 0x3fd;

#[test]
fn a_byte_is_transmitted_unless_it_sets_the_divisor() {
    let guest = guest();
    assert!(guest.board.write_port(DATA, b"a") == Some(WriteEffect::Transmit(b'a')));
    guest.output(0x3fb, &[0x80]);
    guest.output(DATA, &[12]);
    assert_eq!(guest.input(DATA), [12]);
}

#[test]
fn input_arrives_in_order_and_interrupts_until_it_is_read() {
    let guest = guest();
    guest.output(INTERRUPT_ENABLE, &[1]);
    guest.board.serial().receive(b"ab");
    guest.board.serial().receive(b"c");
    assert!(asserted(&guest, 4));
    assert_eq!([(); 3].map(|()| guest.input::<1>(DATA)[0]), *b"abc");
    assert!(!asserted(&guest, 4));
}

#[test]
fn the_transmit_interrupt_ends_when_it_is_identified() {
    let guest = guest();
    guest.output(INTERRUPT_ENABLE, &[2]);
    assert!(asserted(&guest, 4));
    assert_eq!([guest.input(INTERRUPT_ID), guest.input(INTERRUPT_ID)], [[2], [1]]);
    assert!(!asserted(&guest, 4));
}

#[test]
fn held_input_survives_a_drivers_start_up() {
    let guest = guest();
    guest.board.serial().hold_input_for_driver();
    guest.board.serial().receive(b"x");
    assert_eq!([guest.input(LINE_STATUS), guest.input(DATA)], [[0x60], [0]]);
    guest.output(INTERRUPT_ENABLE, &[5]);
    guest.output(MODEM_CONTROL, &[0x0b]);
    assert_eq!([guest.input(LINE_STATUS), guest.input(DATA)], [[0x61], *b"x"]);
}

#[test]
fn a_loopback_test_neither_prints_nor_eats_input() {
    let guest = guest();
    guest.board.serial().receive(b"x");
    guest.output(MODEM_CONTROL, &[0x1a]);
    guest.output(DATA, b"t");
    assert_eq!([guest.input(0x3fe), guest.input(DATA)], [[0x90], *b"t"]);
    guest.output(MODEM_CONTROL, &[0]);
    assert_eq!(guest.input(DATA), *b"x");
}

#[test]
fn the_backlog_is_bounded() {
    let guest = guest();
    guest.board.serial().receive(&vec![0; 1 << 20]);
    assert_eq!(guest.board.serial().room(), 0);
    guest.input::<1>(DATA);
    assert_eq!(guest.board.serial().room(), 1);
}
