//! Boot menus, on the firmware's frame buffer and the PS/2 keyboard. Each is blue, and turns green
//! after the keys Down and Enter.

use std::fs;
use std::path::Path;

use lacuna_lab::desk::{Desk, ENTER, PANIC_KEY};
use lacuna_lab::x11::X11;
use lacuna_lab::{eventually, native_sh, native_spawn};

use crate::in_turn;

const DOWN: u16 = 108;

fn shows(desk: &X11, channel: usize) -> bool {
    let is_that_colour =
        |pixel: &&[u8; 3]| (0..3).all(|other| (pixel[other] > 100) == (other == channel));
    desk.screenshot().pixels.iter().filter(is_that_colour).count() > 2000
}

fn menu_shows_and_takes_keys(folder: &Path, firmware: &str) {
    let mut desk = X11::start(folder);
    let options =
        ["run", "menu", "--emulate", "--net=none", "--memory=256", "--firmware", firmware];
    let mut session = native_spawn(desk.lacuna().args(options));
    eventually("the menu shows", || shows(&desk, 2));
    desk.chord(&[DOWN]);
    desk.chord(&[ENTER]);
    eventually("it has taken the keys", || shows(&desk, 1));
    desk.chord(&PANIC_KEY);
    assert_eq!(session.wait(), 0);
}

/// SeaBIOS changes the processor's mode for each row of each letter. The emulator takes minutes over
/// a screen of GRUB's, so this menu is smaller.
#[test]
#[ignore = "`make soak` runs it"]
fn a_boot_sector_under_seabios() {
    const MENU: &str = r"
        .intel_syntax noprefix; .code16
        .macro bar colour; mov ax, 0x0920; mov bx, \colour; mov cx, 40; int 0x10; .endm
        .macro key code; 1: mov ah, 0; int 0x16; cmp ah, \code; jne 1b; .endm
        bar 0x10; key 0x50; key 0x1c; bar 0x20; cli; hlt
        .org 510; .word 0xaa55; .org 0x100000
    ";
    in_turn(|folder| {
        fs::write(folder.join("menu.s"), MENU).unwrap();
        native_sh(folder, "as menu.s; objcopy -O binary -j .text a.out menu");
        menu_shows_and_takes_keys(folder, "bios");
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn grub_under_ovmf() {
    const MENU: &str = "set menu_color_normal=white/blue
        menuentry first { halt; }
        submenu second { set menu_color_normal=white/green; menuentry third { halt; } }";
    in_turn(|folder| {
        fs::create_dir_all(folder.join("tree/boot/grub")).unwrap();
        fs::write(folder.join("tree/boot/grub/grub.cfg"), MENU).unwrap();
        native_sh(folder, "grub-mkrescue --fonts= --locales= --themes= -o menu tree");
        menu_shows_and_takes_keys(folder, "uefi");
    });
}
