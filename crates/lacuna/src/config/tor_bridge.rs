//! The value of `--tor-bridge`.

use std::net::SocketAddr;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// One or more bridges, as they were pasted together.
#[derive(Clone, Serialize, Deserialize)]
pub struct TorBridges(pub Vec<TorBridge>);

#[derive(Clone, Serialize, Deserialize)]
pub struct TorBridge {
    pub address: SocketAddr,
    /// For tor's `Bridge` option. Each of its words has been checked.
    pub line: String,
}

const FORM: &str = "a bridge is `obfs4 ADDRESS:PORT FINGERPRINT cert=… iat-mode=0`; paste the whole line, in quotes";

fn parse(words: &[&str]) -> Result<TorBridge, &'static str> {
    let is_obfs4 = words.first().is_some_and(|it| it.eq_ignore_ascii_case("obfs4"));
    let [address, rest @ ..] = &words[is_obfs4.into()..] else { return Err(FORM) };
    let address: SocketAddr = address.parse().or(Err(FORM))?;
    let is_fingerprint = |it: &&str| it.len() == 40 && it.bytes().all(|it| it.is_ascii_hexdigit());
    let (fingerprint, settings) = rest.split_at(rest.first().is_some_and(is_fingerprint).into());
    let is_certificate = |it: &str| {
        it.len() == 70 && it.bytes().all(|it| it.is_ascii_alphanumeric() || b"+/".contains(&it))
    };
    let is_whole = match settings {
        [] => !is_obfs4,
        [certificate, "iat-mode=0" | "iat-mode=1" | "iat-mode=2"] => {
            is_obfs4 && certificate.strip_prefix("cert=").is_some_and(is_certificate)
        }
        _ => false,
    };
    let start = format!("{}{address}", if is_obfs4 { "obfs4 " } else { "" });
    let line = [&[&*start], fingerprint, settings].concat().join(" ");
    is_whole.then_some(TorBridge { address, line }).ok_or(FORM)
}

impl FromStr for TorBridges {
    type Err = &'static str;

    /// A mail wraps a bridge's line, a torrc has "Bridge" before it, and a QR code has a list in brackets.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let words = text.split(|it: char| it.is_whitespace() || "\u{feff}'\",".contains(it));
        let is_kept =
            |it: &&str| !["", "[", "]"].contains(it) && !it.eq_ignore_ascii_case("bridge");
        let words = Vec::from_iter(words.filter(is_kept));
        let is_other = |it: &&str| ["snowflake", "webtunnel", "meek_lite", "conjure"].contains(it);
        if words.iter().any(is_other) {
            return Err("Lacuna takes obfs4 bridges and plain ones, so ask for obfs4");
        }
        let is_obfs4 = |word: &str| word.eq_ignore_ascii_case("obfs4");
        let goes_on = |last: &&str, next: &&str| {
            is_obfs4(last) || !is_obfs4(next) && next.parse::<SocketAddr>().is_err()
        };
        let bridges = words.chunk_by(goes_on).map(parse).collect::<Result<Vec<_>, _>>()?;
        if bridges.is_empty() { Err(FORM) } else { Ok(Self(bridges)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn clean() -> String {
        format!("obfs4 192.0.2.1:443 {} cert={} iat-mode=0", "Ab".repeat(20), "a+/0Z".repeat(14))
    }

    fn lines(text: &str) -> Result<Vec<String>, &'static str> {
        Ok(text.parse::<TorBridges>()?.0.into_iter().map(|it| it.line).collect())
    }

    #[test]
    fn a_bridge_is_the_same_however_it_was_pasted() {
        let clean = clean();
        let forms = [
            format!("\u{feff}Bridge {clean}\r\n\r\n"),
            clean.replace(" cert", "\r\n  cert").replace("obfs4 ", "OBFS4\u{a0}"),
            format!("['{clean}']"),
        ];
        for text in forms {
            assert_eq!(lines(&text).unwrap(), [&*clean], "{text}");
        }
        let several = format!("{clean}\n[2001:db8::1]:9001\n{clean}");
        assert_eq!(lines(&several).unwrap(), [&clean, "[2001:db8::1]:9001", &clean]);
    }

    #[test]
    fn nothing_else_can_reach_tors_settings() {
        let clean = clean();
        let bad = [
            format!("{clean}\nControlPort 9051"),
            clean.replace("a+/0Za", "a+#0Za"),
            clean.replace(" iat-mode=0", ""),
            clean.replace("192.0.2.1", "bridge.example"),
            "obfs4".into(),
            " ".into(),
        ];
        assert!(bad.iter().all(|text| lines(text) == Err(FORM)));
        assert!(lines("snowflake 192.0.2.3:80").unwrap_err().contains("ask for obfs4"));
    }
}
