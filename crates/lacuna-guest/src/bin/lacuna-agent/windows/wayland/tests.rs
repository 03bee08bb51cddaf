use std::io::Read;

use super::*;

/// The list of clients is the process's, so the tests take turns.
static TURN: Mutex<()> = Mutex::new(());

const WINDOW: u32 = 5;
const SURFACE: u32 = 90;
const KEYBOARD: u32 = 9;

fn bind(name: &[u8], id: u32) -> Vec<u8> {
    let words = name.as_chunks().0.iter().map(|it| u32::from_ne_bytes(*it));
    let start = [7, name.len().try_into().unwrap()];
    message(2, 0, &Vec::from_iter(start.into_iter().chain(words).chain([1, id])))
}

fn expect(mut socket: &UnixStream, messages: &[Vec<u8>]) {
    let mut bytes = vec![0; messages.concat().len()];
    socket.read_exact(&mut bytes).unwrap();
    assert_eq!(bytes, messages.concat());
}

fn pass(mut from: &UnixStream, to: &UnixStream, messages: &[Vec<u8>]) {
    messages.concat().chunks(5).for_each(|piece| from.write_all(piece).unwrap());
    expect(to, messages);
}

/// Gives the test the ends of a program and of the compositor. The program has a window, a dialog and a keyboard.
fn with_program(test: impl FnOnce(&UnixStream, &UnixStream)) {
    let _turn = lock(&TURN);
    let (program, near) = UnixStream::pair().unwrap();
    let (far, compositor) = UnixStream::pair().unwrap();
    program.set_read_timeout(Some(std::time::Duration::from_secs(10))).unwrap();
    let relaying = thread::spawn(move || relay(&near, &far));
    let requests = [
        message(1, 1, &[2]),
        bind(b"xdg_wm_base\0", 3),
        message(3, 2, &[4, SURFACE]),
        message(4, 1, &[WINDOW]),
        message(3, 2, &[6, 91]),
        message(6, 1, &[7]),
        message(7, 1, &[WINDOW]),
        bind(b"wl_seat\0", 8),
        message(8, 1, &[KEYBOARD]),
    ];
    pass(&program, &compositor, &requests);
    test(&program, &compositor);
    drop(program);
    relaying.join().unwrap().unwrap();
}

#[test]
fn the_main_window_is_closed_between_two_of_the_compositors_events_and_its_dialog_is_not() {
    with_program(|program, mut compositor| {
        let event = message(4, 0, &[1]);
        compositor.write_all(&event[..10]).unwrap();
        ask_to_close();
        compositor.write_all(&event[10..]).unwrap();
        expect(program, &[message(WINDOW, 1, &[]), event]);
        assert!(has_windows());
        pass(program, compositor, &[message(WINDOW, 0, &[])]);
        assert!(!has_windows());
    });
}

#[test]
fn a_window_loses_the_keyboard_and_gets_it_back_before_it_is_closed() {
    with_program(|program, compositor| {
        let enter = message(KEYBOARD, 1, &[70, SURFACE, 0]);
        let caps_lock = message(KEYBOARD, 4, &[71, 0, 0, 2, 0]);
        pass(compositor, program, &[enter.clone(), caps_lock.clone()]);
        ask_to_close();
        let leave = message(KEYBOARD, 2, &[70, SURFACE]);
        expect(program, &[leave, enter, caps_lock, message(WINDOW, 1, &[])]);
    });
}

#[test]
fn no_event_names_a_surface_that_has_lost_the_focus_or_an_object_that_is_gone() {
    let endings =
        [message(KEYBOARD, 2, &[71, 91]), message(1, 1, &[91]), message(1, 1, &[KEYBOARD])];
    for ending in endings {
        with_program(|program, compositor| {
            pass(compositor, program, &[message(KEYBOARD, 1, &[70, 91, 0]), ending]);
            ask_to_close();
            expect(program, &[message(WINDOW, 1, &[])]);
        });
    }
}
