//! A consumer's standing with one shard: its credit, and the answers it has yet to send.

use strandlog_model::limits;
use strandlog_wire::MAX_CONTROL_BODY;
use strandlog_wire::message::{Ack, AckWithReply, Acks, Nack, Settle};

/// What the lists of one `Settle` may take, and the most that an entry of each does.
const FRAME_ROOM: usize = MAX_CONTROL_BODY - 256;
const ACK_BYTES: usize = 16;
const REPLY_BYTES: usize = 40;
const NACK_BYTES: usize = 40;
const ID_BYTES: usize = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Phase {
    #[default]
    Vacant,
    Joining,
    Joined,
}

/// Deliveries, and the bytes of their records.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Amount {
    pub deliveries: i64,
    pub bytes: i64,
}

#[derive(Debug, Default)]
pub(super) struct Seat {
    /// Rises whenever it is vacated. A delivery's id holds only within one term.
    pub term: u64,
    pub phase: Phase,
    /// What the shard may still send, and what it sent that the user has not taken.
    asked: Amount,
    /// The shard has been told to hold back, or it would resend what was just handed back.
    pub paused: bool,
    acks: Vec<Ack>,
    /// The replies of some of those, each with its place among them.
    replies: Vec<(usize, Vec<u8>)>,
    nacks: Vec<Nack>,
    pub extends: Vec<u64>,
    pub releases: Vec<u64>,
}

impl Seat {
    /// Ends its term, and gives the number of acks and nacks that were never sent.
    pub fn vacate(&mut self) -> u64 {
        let unsent = self.acks.len() + self.nacks.len();
        *self = Self { term: self.term + 1, ..Self::default() };
        unsent as u64
    }

    /// Notes that a delivery of `bytes` has left the prefetched ones.
    #[inline]
    pub fn make_room(&mut self, bytes: u32) {
        self.asked.deliveries -= 1;
        self.asked.bytes -= i64::from(bytes);
    }

    /// Whether half of `window` is used up, so that more is worth a frame.
    #[inline]
    pub fn is_low(&self, window: Amount) -> bool {
        self.asked.deliveries <= window.deliveries / 2 || self.asked.bytes <= window.bytes / 2
    }

    #[inline]
    pub fn ack(&mut self, delivery: u64, records: u32) {
        let has_reply = self.replies.last().is_some_and(|last| last.0 + 1 == self.acks.len());
        match self.acks.last_mut() {
            Some(last) if last.delivery == delivery && !has_reply => {
                last.records = last.records.max(records)
            }
            _ => self.acks.push(Ack { delivery, records }),
        }
    }

    pub fn reply(&mut self, delivery: u64, records: u32, reply: &[u8]) {
        self.replies.push((self.acks.len(), reply.to_vec()));
        self.acks.push(Ack { delivery, records });
    }

    /// If any ack has a reply, takes all of them, so that they keep their order.
    /// These frames go before those of [`Seat::take_frames`].
    pub fn take_replies(&mut self, consumer: u64) -> Vec<Acks> {
        let (mut frames, mut room) = (Vec::<Acks>::new(), 0);
        if self.replies.is_empty() {
            return frames;
        }
        let mut replies = self.replies.drain(..).peekable();
        for (place, ack) in self.acks.drain(..).enumerate() {
            let reply = replies.next_if(|reply| reply.0 == place).map(|reply| reply.1);
            let bytes = REPLY_BYTES + reply.as_ref().map_or(0, Vec::len);
            if room < bytes {
                frames.push(Acks { consumer, acks: Vec::new() });
                room = FRAME_ROOM;
            }
            room -= bytes;
            let last = frames.len() - 1;
            frames[last].acks.push(AckWithReply { ack, reply });
        }
        frames
    }

    pub fn nack(&mut self, delivery: u64, reason: &str, delay_nanos: Option<u64>) {
        let reason = reason[..reason.floor_char_boundary(limits::REASON_BYTES)].to_owned();
        self.nacks.push(Nack { delivery, delay_nanos, reason });
    }

    /// Takes all that it has to say, as frames in the order that they must be sent.
    ///
    /// Acks and nacks have frames to themselves, so that an answer's stale ids are all theirs.
    pub fn take_frames(&mut self, refill: Option<Amount>) -> Vec<Settle> {
        let mut frames = Frames::default();
        for acks in self.acks.chunks(FRAME_ROOM / ACK_BYTES) {
            frames.with_room(acks.len() * ACK_BYTES).acks.extend_from_slice(acks);
        }
        self.acks.clear();
        for nack in self.nacks.drain(..) {
            frames.with_room(NACK_BYTES + nack.reason.len()).nacks.push(nack);
        }
        frames.room = 0;
        for id in self.extends.drain(..) {
            frames.with_room(ID_BYTES).extends.push(id);
        }
        let hands_back = !self.releases.is_empty();
        for id in self.releases.drain(..) {
            frames.with_room(ID_BYTES).releases.push(id);
        }
        // Credit rides along with any frame, but gets one of its own only when it is low.
        let is_due =
            |&window: &Amount| !frames.all.is_empty() || self.paused || self.is_low(window);
        if let Some(window) = refill.filter(is_due) {
            let more = |window: i64, asked: i64| u32::try_from(window - asked).unwrap_or(0);
            let last = frames.with_room(0);
            last.deliveries = more(window.deliveries, self.asked.deliveries);
            last.bytes = more(window.bytes, self.asked.bytes);
            self.asked.deliveries += i64::from(last.deliveries);
            self.asked.bytes += i64::from(last.bytes);
        }
        self.paused = refill.is_none() && (self.paused || hands_back);
        frames.all
    }
}

#[derive(Default)]
struct Frames {
    all: Vec<Settle>,
    /// What the last one can still take.
    room: usize,
}

impl Frames {
    fn with_room(&mut self, bytes: usize) -> &mut Settle {
        if self.all.is_empty() || self.room < bytes {
            self.all.push(Settle::default());
            self.room = FRAME_ROOM;
        }
        self.room -= bytes;
        let last = self.all.len() - 1;
        &mut self.all[last]
    }
}

#[cfg(test)]
mod tests {
    use strandlog_wire::{FRAME_HEADER, encode};

    use super::*;

    #[test]
    fn handing_back_while_busy_pauses_until_the_user_pulls() {
        let (mut seat, window) = (Seat::default(), Amount { deliveries: 100, bytes: 100 });
        seat.take_frames(Some(window));
        seat.make_room(1);
        seat.releases.push(1);
        assert_eq!((seat.take_frames(None).len(), seat.paused), (1, true));
        assert_eq!((seat.take_frames(None).len(), seat.paused), (0, true));
        assert_eq!((seat.take_frames(Some(window)).len(), seat.paused), (1, false));
    }

    #[test]
    fn replies_stay_with_their_acks_in_frames_that_fit() {
        let (mut seat, mut expected) = (Seat::default(), Vec::new());
        for id in 0..3000 {
            let reply = vec![7; if id < 20 { limits::REPLY_BYTES } else { id as usize % 9 }];
            seat.ack(id, 1);
            seat.reply(id, 2, &reply);
            seat.ack(id, 3);
            seat.ack(id, 4);
            expected.extend([(id, 1, None), (id, 2, Some(reply)), (id, 4, None)]);
        }
        let frames = seat.take_replies(1);
        for frame in &frames {
            assert!(encode(&mut Vec::new(), 1, frame) <= FRAME_HEADER + MAX_CONTROL_BODY);
        }
        let acks = frames.into_iter().flat_map(|frame| frame.acks);
        assert!(acks.map(|it| (it.ack.delivery, it.ack.records, it.reply)).eq(expected));
        assert!(seat.take_frames(None).is_empty());
    }

    #[test]
    fn answers_are_split_into_frames_that_fit_with_acks_first() {
        let mut seat = Seat::default();
        for id in 0..10_000 {
            seat.ack(id, 1);
            seat.ack(id, 2);
            seat.nack(id, &"é".repeat(id as usize % 700), Some(1));
            seat.extends.push(id);
            seat.releases.push(id);
        }
        let frames = seat.take_frames(Some(Amount { deliveries: 7, bytes: 9 }));
        for frame in &frames {
            assert!(encode(&mut Vec::new(), 1, frame) <= FRAME_HEADER + MAX_CONTROL_BODY);
        }
        let lists = |frame: &Settle| {
            [frame.acks.len(), frame.nacks.len(), frame.extends.len(), frame.releases.len()]
        };
        let order: Vec<_> = (frames.iter().flat_map(|frame| lists(frame).into_iter().enumerate()))
            .flat_map(|(list, len)| std::iter::repeat_n(list, len))
            .collect();
        assert!(order.is_sorted());
        assert_eq!(order.len(), 40_000);
        assert_eq!(frames.iter().map(|frame| frame.deliveries).sum::<u32>(), 7);
        assert!(seat.take_frames(Some(Amount { deliveries: 7, bytes: 9 })).is_empty());
    }
}
