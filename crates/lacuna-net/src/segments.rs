//! TCP segmentation, which a guest leaves to its network card.

use smoltcp::wire::{TcpOption, TcpPacket};

use crate::packet::Header;

/// Linux sends none smaller. Smaller ones would let one frame cost thousands of packets.
const MIN_SIZE: usize = 48;

/// Shows `send` segments with checksums, that have at most `size` bytes of data and fit `mtu`.
pub fn cut(
    header: &Header,
    payload: &[u8],
    size: usize,
    mtu: usize,
    mut send: impl FnMut(&Header, &[u8]),
) -> Option<()> {
    let whole = TcpPacket::new_checked(payload).ok()?;
    let (tcp_header, data) = payload.split_at(whole.header_len().into());
    let size = size.max(MIN_SIZE).min(mtu - header.len() - tcp_header.len());
    let (mut header, mut bytes) = (*header, Vec::new());
    for start in (0..data.len().max(1)).step_by(size) {
        let end = data.len().min(start + size);
        bytes.clear();
        bytes.extend(tcp_header.iter().chain(&data[start..end]));
        let mut segment = TcpPacket::new_unchecked(&mut bytes);
        segment.set_seq_number(whole.seq_number() + start);
        segment.set_cwr(whole.cwr() && start == 0);
        segment.set_fin(whole.fin() && end == data.len());
        segment.set_psh(whole.psh() && end == data.len());
        header.fill_checksum(&mut bytes);
        send(&header, &bytes);
        header.id = header.id.wrapping_add(1);
    }
    Some(())
}

/// Lowers the segment size that a SYN asks for. Many guests ignore the MTU that DHCP gives.
pub fn limit_size(payload: &mut [u8], most: usize) -> Option<()> {
    let mut segment = TcpPacket::new_checked(payload).ok().filter(TcpPacket::syn)?;
    let mut options = segment.options_mut();
    loop {
        match TcpOption::parse(options).ok()? {
            (_, TcpOption::EndOfList) => return None,
            (_, TcpOption::MaxSegmentSize(size)) => {
                TcpOption::MaxSegmentSize(size.min(most.try_into().ok()?)).emit(options);
                return Some(());
            }
            (rest, _) => {
                let used = options.len() - rest.len();
                options = &mut options[used..];
            }
        }
    }
}
