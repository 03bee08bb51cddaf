//! The level of each network back end.

use lacuna_erase::module::network::ResidueRisk;

use super::{Channel, ChannelLevel, Level, as_safe_as_memory, finding};
use crate::config::Net;
use crate::host::network::bridge::BridgedCard;

/// `card` is the one that a bridge is attached to.
pub fn network(net: &Net, card: Option<&BridgedCard>, memory: Level) -> Option<ChannelLevel> {
    Some(match net {
        Net::None => return None,
        Net::Nat => finding(
            Channel::Network,
            Level::Exposed,
            &["With NAT the host's kernel makes the guest's connections. Its freed buffers keep \
               payloads, DNS names and addresses in RAM. `ip tcp_metrics`, closing sockets, \
               connection tracking and the cache of the host's resolver list the destinations, and a firewall can log them."],
            &[
                "Use --net tor, --net wireguard:FILE or --net none, or with the kernel modules --net bridge:INTERFACE.",
            ],
        ),
        Net::WireGuard(_) => as_safe_as_memory(
            Channel::Network,
            memory,
            "The tunnel ends in the session's memory, and its keys are no safer than that. The host \
             sees only ciphertext, and the names and addresses of its endpoints.",
        ),
        Net::Tor => as_safe_as_memory(
            Channel::Network,
            memory,
            "Tor runs in a second session, whose memory is as safe as this one's. The host sees only \
             ciphertext, and keeps that Tor was used, when, how much, and the addresses of its guards, \
             its bridges and the relays that gave it the directory.",
        ),
        Net::Gateway(_) => finding(
            Channel::Network,
            Level::Exposed,
            &[
                "The gateway is behind NAT, so the host keeps whatever it sends. Lacuna cannot tell whether that is encrypted.",
            ],
            &["Use --net tor or --net wireguard:FILE."],
        ),
        Net::Bridge(_) => bridge(card?, memory),
    })
}

fn bridge(
    BridgedCard { name, driver, doubts, copies_small_frames }: &BridgedCard,
    memory: Level,
) -> ChannelLevel {
    let explain = |doubt: &ResidueRisk| match doubt {
        ResidueRisk::Driver => (
            format!(
                "The driver of {name}, {driver}, gets frames in clear, and no residue test has covered it."
            ),
            "Bridge to a card that e1000e or igb drives, or use --net wireguard:FILE.".into(),
        ),
        ResidueRisk::Offloads => (
            format!(
                "The kernel joins or copies the frames of {name}, and frees the copies unwiped."
            ),
            format!(
                "Run `sudo ethtool -K {name} sg on`, and turn its private flag legacy-rx off if it has one."
            ),
        ),
        ResidueRisk::JumboFrames => (
            format!("With jumbo frames, the driver of {name} keeps copies."),
            format!("Run `sudo ip link set {name} mtu 1500`."),
        ),
        ResidueRisk::Tapped => (
            format!("A program sees every frame on {name}, or it is promiscuous."),
            "Stop that program: `sudo ss -0p` lists them, and tcpdump and dhclient are such."
                .into(),
        ),
        ResidueRisk::Hooked => (
            format!(
                "An XDP, tc or netfilter ingress hook, or packet steering (RPS), sees the frames of {name} first, and can copy them."
            ),
            "Remove that hook, or use --net wireguard:FILE.".into(),
        ),
        ResidueRisk::Bounced => (
            format!(
                "The frames of {name} pass through the kernel's bounce buffers, which keep them."
            ),
            "Use --net wireguard:FILE.".into(),
        ),
    };
    let small = copies_small_frames.then(|| {
        let fix = "Run `echo 0 | sudo tee /sys/module/e1000e/parameters/copybreak`.";
        ("e1000e copies small frames, and leaves the originals in its ring.".into(), fix.into())
    });
    let (reasons, fixes): (Vec<String>, Vec<String>) =
        doubts.iter().map(explain).chain(small).unzip();
    if !reasons.is_empty() {
        return finding(
            Channel::Network,
            Level::Exposed,
            &[&reasons.join(" ")],
            &[&fixes.join(" ")],
        );
    }
    let reason = format!(
        "The kernel module encrypts frames as far as the driver of {name}, and zeroes them once the card is done. Its keys are no safer than memory. Broadcasts and multicasts reach the host too: those of other machines, and the guest's own if the host has a second interface on that network."
    );
    as_safe_as_memory(Channel::Network, memory, &reason)
}

#[cfg(test)]
mod tests {
    use Level::{Exposed, Scrubbed, Sealed};

    use super::*;

    fn card(doubts: &[ResidueRisk], copies_small_frames: bool) -> BridgedCard {
        BridgedCard {
            name: "eth7".into(),
            driver: "r8169".into(),
            doubts: doubts.into(),
            copies_small_frames,
        }
    }

    #[test]
    fn a_tunnel_and_a_tested_card_are_as_safe_as_memory_and_nat_never_is() {
        let tested = card(&[], false);
        for memory in [Exposed, Scrubbed, Sealed] {
            let levels = [Net::Nat, Net::WireGuard("a".into()), Net::Bridge("eth7".into())]
                .map(|it| network(&it, Some(&tested), memory).unwrap().level);
            assert_eq!(levels, [Exposed, memory, memory]);
        }
    }

    #[test]
    fn each_doubt_exposes_a_bridge_and_is_named() {
        let both = bridge(&card(&[ResidueRisk::Driver, ResidueRisk::Tapped], false), Sealed);
        assert!(
            both.level == Exposed && both.reason.contains("r8169") && both.fix.contains("ss -0p")
        );
        assert_eq!(bridge(&card(&[], true), Sealed).level, Exposed);
    }
}
