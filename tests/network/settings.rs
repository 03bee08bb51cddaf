use lacuna_net::tunnel::{MAX_FILE, TunnelConfig};

const KEY: &str = "AQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQE=";
pub const FILE: &str = "[Interface]
PrivateKey = AQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQE=
Address = 10.64.0.2/32, fc00:64::2/128
DNS = 10.64.0.1
[Peer]
PublicKey = AgICAgICAgICAgICAgICAgICAgICAgICAgICAgICAgI=
AllowedIPs = 0.0.0.0/0, ::/0
Endpoint = [2001:db8::1]:51820
PersistentKeepalive = 25
";

fn parse(file: impl AsRef<[u8]>) -> TunnelConfig {
    TunnelConfig::parse(file.as_ref()).unwrap()
}

fn error(file: impl AsRef<[u8]>) -> String {
    let error = TunnelConfig::parse(file.as_ref()).err().unwrap();
    assert!(!format!("{error} {error:?}").to_lowercase().contains("aqeb"), "it printed a key");
    error.to_string()
}

#[test]
fn an_ordinary_file_is_read() {
    let settings = parse(FILE);
    let peer = &settings.peers[0];
    assert_eq!((*settings.private_key, *peer.key), ([1; 32], [2; 32]));
    assert_eq!(format!("{:?}", settings.addresses), "[10.64.0.2, fc00:64::2]");
    assert_eq!(
        format!("{:?} {:?}", settings.name_servers, peer.allowed),
        "[10.64.0.1] [0.0.0.0/0, ::/0]"
    );
    assert_eq!((&peer.endpoint, settings.mtu), (&("2001:db8::1".into(), 51820), 1420));
    assert_eq!(peer.keep_alive_seconds.unwrap().get(), 25);
}

#[test]
fn it_reads_the_same_however_it_was_saved() {
    for file in [
        FILE.replace('\n', "\r\n"),
        FILE.replace('\n', "\r"),
        format!("\u{feff}{FILE}"),
        format!("# Home\n; and away\n{}", FILE.replace('\n', " # why = so\n\n\t")),
        FILE.replace("Interface", "INTERFACE")
            .replace("AllowedIPs", "allowedips")
            .replace(" = ", "="),
        FILE.replace(", fc00", "\nAddress = fc00").replace("/32", "").trim_end().into(),
    ] {
        assert!(parse(&file) == parse(FILE), "{file}");
    }
}

#[test]
fn a_comment_in_latin_1_and_settings_without_a_value_change_nothing() {
    let file = FILE.replace("[Peer]", "MTU =\n[Peer]\nPresharedKey = ");
    assert!(parse([b"# Z\xfcrich\n", file.as_bytes()].concat()) == parse(FILE));
}

#[test]
fn a_peer_that_could_never_be_reached_is_left_out_by_name() {
    let settings = parse(format!("{FILE}[Peer]\nPublicKey = {KEY}\nAllowedIPs = 10.9.0.0/16"));
    assert_eq!((settings.peers.len(), settings.ignored), (1, vec!["peers without an Endpoint"]));
}

#[test]
fn hooks_and_the_hosts_settings_are_only_named() {
    let extra = "postup = touch /x; a=b\nPostUp = again\nTable = off\nDNS = example.test\n[Peer]";
    assert_eq!(parse(FILE.replace("[Peer]", extra)).ignored, ["PostUp", "Table", "search domains"]);
}

#[test]
fn a_bad_line_is_named_and_never_quoted() {
    for (old, new, message) in [
        ("[Interface]", KEY, "line 1: expected [Interface] or [Peer]"),
        ("PrivateKey = ", "PrivateKey =\n", "line 2: a key is 44 characters"),
        ("PrivateKey = ", "", "line 2: [Interface] has no such setting"),
        ("AQE=", "AQEBAQ==", "line 2: a key is 44 characters"),
        ("10.64.0.2/32", KEY, "line 3: expected addresses"),
        ("10.64.0.1", "10.64.0.256", "line 4: DNS takes"),
        ("DNS = 10.64.0.1", "MTU = 20", "line 4: MTU takes"),
        ("DNS = 10.64.0.1", "DNS 10.64.0.1", "line 4: expected a setting"),
        ("[2001:db8::1]:", "2001:db8::1:", "line 8: Endpoint takes"),
        (":51820", ":0", "line 8: Endpoint takes"),
        ("PersistentKeepalive = 25", &"[Peer]\n".repeat(64), "line 72: a tunnel has at most 64"),
    ] {
        for line_end in ["\n", "\r\n"] {
            let error = error(FILE.replace(old, new).replace('\n', line_end));
            assert!(error.starts_with(message), "{error}");
        }
    }
}

#[test]
fn a_file_that_is_incomplete_or_no_such_file_gets_its_cause() {
    for setting in ["PrivateKey", "Address", "PublicKey", "AllowedIPs", "Endpoint"] {
        assert!(error(FILE.replace(setting, "#")).contains(setting));
    }
    assert!(error(FILE.replace("DNS = 10.64.0.1", "MTU = 1000")).contains("1280"));
    assert!(
        error(FILE.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).contains("UTF-8")
    );
    assert!(error(vec![b'\n'; MAX_FILE + 1]).contains("larger than"));
}
