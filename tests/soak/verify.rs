//! `lacuna verify --all`.

#[test]
fn it_covers_every_ending_and_every_channel() {
    let rows = lacuna_lab::verify::rows(&["--all"]);
    let (endings, channels) = rows.split_at(40);
    let others: Vec<_> = endings.iter().filter(|row| !row.ends_with(" holds")).collect();
    assert!(others.iter().all(|row| row.ends_with("stock all killed: scrubbed left_as_stated")));
    assert!(others[0].starts_with("memory"), "{others:?}");
    assert_eq!(
        channels,
        [
            "console modules all killed: exposed not_claimed",
            "files modules all killed: exposed not_claimed",
            "token modules all killed: sealed holds",
            "network modules all killed: sealed holds",
            "network modules all killed: sealed holds",
            "audio modules all killed: sealed holds",
            "usb modules power-off: scrubbed holds",
            "input modules all killed: sealed holds",
            "input modules all killed: sealed holds",
            "input modules all killed: exposed not_claimed",
            "display modules all killed: exposed not_claimed",
            "display modules all killed: sealed holds",
            "clipboard modules all killed: exposed not_claimed",
        ]
    );
}
