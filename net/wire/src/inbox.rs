//! Cuts a stream of bytes into frames, without copying them.

use rkyv::util::AlignedVec;
use strandlog_model::Result;

use crate::frame::{FRAME_HEADER, Frame, Kind, header};

/// A frame of this size is worth a read of its own.
const LARGE: usize = 64 << 10;

/// A connection's receive buffer.
///
/// It grows with the bytes that arrive, never with what a header claims.
#[derive(Debug, Default)]
pub struct Inbox {
    buffer: AlignedVec<16>,
    start: usize,
    end: usize,
    is_peer: bool,
}

impl Inbox {
    /// An empty inbox, which holds no memory.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes the larger uploads of another node from now on.
    pub fn allow_peer_uploads(&mut self) {
        self.is_peer = true;
    }

    /// Room for more bytes. Report what was used to [`Inbox::filled`].
    ///
    /// It has at least `least`, except that during a large frame it ends with the next frame's
    /// header. So each such frame starts the buffer, which stays in the processor's cache,
    /// and none has to be moved.
    pub fn space(&mut self, least: usize) -> &mut [u8] {
        let waiting = self.end - self.start;
        let most = match self.announced() {
            Ok(Some((_, size))) if size >= LARGE && size > waiting => size - waiting + FRAME_HEADER,
            _ => usize::MAX,
        };
        let least = least.min(most);
        if self.start > 0 && (waiting <= FRAME_HEADER || self.buffer.len() - self.end < least) {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, waiting);
        }
        if self.buffer.len() - self.end < least {
            let len = self.end + least.max(self.end / 4);
            self.buffer.reserve_exact(len - self.buffer.len());
            self.buffer.resize(len, 0);
        }
        let room = &mut self.buffer[self.end..];
        let len = room.len().min(most);
        &mut room[..len]
    }

    /// Takes in the first `len` bytes of the last [`Inbox::space`].
    pub fn filled(&mut self, len: usize) {
        self.end += len;
        debug_assert!(self.end <= self.buffer.len());
    }

    /// The kind and size of the next frame, as soon as its header has come.
    pub fn announced(&self) -> Result<Option<(Kind, usize)>> {
        Ok(self.header()?.map(|(kind, _, len)| (kind, FRAME_HEADER + len.next_multiple_of(8))))
    }

    /// Takes the next frame, if all of it has come.
    pub fn next_frame(&mut self) -> Result<Option<Frame<'_>>> {
        let Some((kind, id, len)) = self.header()? else { return Ok(None) };
        let size = FRAME_HEADER + len.next_multiple_of(8);
        if self.end - self.start < size {
            return Ok(None);
        }
        let body = &self.buffer[self.start + FRAME_HEADER..][..len];
        self.start += size;
        Ok(Some(Frame { kind, id, size, body }))
    }

    /// Whether no part of a frame is waiting.
    pub fn is_empty(&self) -> bool {
        self.start == self.end
    }

    /// Gives back the memory beyond `keep` bytes, unless waiting bytes need it.
    pub fn shrink(&mut self, keep: usize) {
        let waiting = self.end - self.start;
        if self.buffer.len() > keep && waiting <= keep / 2 {
            let mut buffer = AlignedVec::new();
            buffer.extend_from_slice(&self.buffer[self.start..self.end]);
            (self.buffer, self.start, self.end) = (buffer, 0, waiting);
        }
    }

    fn header(&self) -> Result<Option<(Kind, u64, usize)>> {
        let bytes = self.buffer[self.start..self.end].first_chunk();
        bytes.map(|bytes| header(bytes, self.is_peer)).transpose()
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;
    use crate::encode;
    use crate::message::{Append, Nack, Settle};

    fn feed(inbox: &mut Inbox, bytes: &[u8]) {
        inbox.space(bytes.len())[..bytes.len()].copy_from_slice(bytes);
        inbox.filled(bytes.len());
    }

    proptest! {
        #[test]
        fn frames_come_out_whole_however_the_bytes_are_cut(
            bodies in vec(vec(any::<u8>(), 0..70), 1..8),
            step in 1..90_usize,
        ) {
            let mut bytes = Vec::new();
            for (id, records) in bodies.iter().enumerate() {
                encode(&mut bytes, id as u64, &Append { records, ..Append::default() });
            }
            let (mut inbox, mut seen) = (Inbox::new(), Vec::new());
            for piece in bytes.chunks(step) {
                feed(&mut inbox, piece);
                while let Some(frame) = inbox.next_frame().unwrap() {
                    prop_assert_eq!(frame.id, seen.len() as u64);
                    seen.push(frame.open::<Append>().unwrap().records.to_vec());
                }
                inbox.shrink(64);
            }
            prop_assert_eq!(seen, bodies);
        }
    }

    #[test]
    fn large_frames_each_start_the_buffer() {
        let (mut bytes, records) = (Vec::new(), vec![7; 3 * LARGE]);
        for id in 0..20 {
            encode(
                &mut bytes,
                id,
                &Append { records: &records[id as usize * 99..], ..Append::default() },
            );
        }
        let (mut inbox, mut rest, mut starts) = (Inbox::new(), &bytes[..], Vec::new());
        while !rest.is_empty() {
            let space = inbox.space(LARGE);
            let len = space.len().min(rest.len());
            space[..len].copy_from_slice(rest.split_off(..len).unwrap());
            inbox.filled(len);
            while let (start, Some(frame)) = (inbox.start, inbox.next_frame().unwrap()) {
                starts.push((frame.id, start));
            }
        }
        assert_eq!(starts, Vec::from_iter((0..20).map(|id| (id, 0))));
    }

    #[test]
    fn a_pointer_out_of_its_frame_is_refused() {
        let nacks = vec![Nack { delivery: 1, delay_nanos: None, reason: "r".repeat(20) }];
        let mut bytes = Vec::new();
        encode(&mut bytes, 1, &Settle { nacks, ..Settle::default() });
        bytes[FRAME_HEADER..].fill(0x7f);
        let mut inbox = Inbox::new();
        feed(&mut inbox, &bytes);
        assert!(inbox.next_frame().unwrap().unwrap().open::<Settle>().is_err());
    }

    #[test]
    fn only_a_peer_may_upload_more_than_a_module() {
        let mut inbox = Inbox::new();
        feed(&mut inbox, &(crate::call::PEER_FILE_BYTES as u128 | 10 << 32).to_le_bytes());
        assert!(inbox.announced().is_err());
        inbox.allow_peer_uploads();
        inbox.shrink(2 * FRAME_HEADER);
        assert_eq!(inbox.announced().unwrap().unwrap().0, Kind::Upload);
    }

    #[test]
    fn a_claimed_length_allocates_nothing() {
        for (len, refused) in [(9_u32 << 20, false), (u32::MAX, true)] {
            let mut inbox = Inbox::new();
            feed(&mut inbox, &(u128::from(len) | 2 << 32).to_le_bytes());
            assert_eq!(inbox.next_frame().is_err(), refused);
            assert!(inbox.space(64).len() < 1024);
        }
    }
}
