//! The body of each kind of frame. These layouts are frozen.

#![expect(missing_docs, reason = "rkyv generates a resolver for each type, without docs")]

use rkyv::with::InlineAsBox;
use rkyv::{Archive, Serialize};
use strandlog_model::{Error, ErrorKind};

use crate::{Kind, Message};

/// A request that is rare or opens a stream: a [`crate::call::Request`] as JSON.
#[derive(Archive, Serialize, Debug)]
pub struct Call<'a> {
    #[rkyv(with = InlineAsBox)]
    pub json: &'a [u8],
}

/// A [`Call`] whose request comes with a file.
#[derive(Archive, Serialize, Debug)]
pub struct Upload<'a> {
    #[rkyv(with = InlineAsBox)]
    pub json: &'a [u8],
    #[rkyv(with = InlineAsBox)]
    pub file: &'a [u8],
}

/// The answer to a [`Call`], of the type that its request names.
#[derive(Archive, Serialize, Debug)]
pub struct Reply<'a> {
    #[rkyv(with = InlineAsBox)]
    pub json: &'a [u8],
}

/// Ends a request or a stream with an error. With id 0 it ends the connection.
#[derive(Archive, Serialize, Debug)]
pub struct Failed<'a> {
    /// The append credit that comes back.
    pub credit: u32,
    /// A [`strandlog_model::Error`] as JSON.
    #[rkyv(with = InlineAsBox)]
    pub json: &'a [u8],
}

impl ArchivedFailed<'_> {
    /// The error that it carries.
    pub fn error(&self) -> Error {
        serde_json::from_slice(&self.json).unwrap_or_else(|error| {
            Error::new(ErrorKind::Protocol, format!("the server's error is malformed: {error}"))
        })
    }
}

/// A batch for one topic on this shard. It costs its frame's size in credit.
#[derive(Archive, Serialize, Debug, Default)]
pub struct Append<'a> {
    /// The producer's id, little-endian.
    pub producer: [u8; 16],
    /// The batch's number: above 0, and above the producer's earlier ones.
    pub number: u64,
    /// The producer has the answer to every batch up to this number.
    pub seen: u64,
    /// Rises with each connection of the producer, which fences its older ones.
    pub incarnation: u32,
    /// For a resend, the seconds since the batch was first sent.
    pub age_secs: u32,
    /// The topic's id.
    pub topic: u32,
    /// [`strandlog_model::batch::Item`]s, end to end.
    #[rkyv(with = InlineAsBox)]
    pub records: &'a [u8],
}

/// The answer to an [`Append`], once it is as durable as its topic asks.
#[derive(Archive, Serialize, Debug)]
pub struct Appended<'a> {
    /// The broker time of the stored records.
    pub time: i64,
    /// The offset of the first stored record; the others follow it.
    pub first_offset: u64,
    /// The append credit that comes back, which may be less than was spent.
    pub credit: u32,
    /// A [`strandlog_model::batch::Outcome`] for each record.
    #[rkyv(with = InlineAsBox)]
    pub outcomes: &'a [u8],
}

/// An [`Append`] whose records may wait for groups. It costs its frame's size in credit.
///
/// It is answered by [`Pending`], or by [`Appended`] if there is no group to wait for.
#[derive(Archive, Serialize, Debug, Default)]
pub struct AppendAndWait<'a> {
    pub append: Append<'a>,
    /// The id that its [`Verdicts`] are to have.
    pub wait: u64,
    /// The names of the groups, each followed by a `/`.
    #[rkyv(with = InlineAsBox)]
    pub groups: &'a [u8],
    /// It waits for the topic's commit group, if there is one, and not for those.
    pub commit_group: bool,
}

/// An [`AppendAndWait`] that its sender relays for another producer, and that may have no records.
///
/// The other fields are those of a [`strandlog_model::batch::Origin`].
#[derive(Archive, Serialize, Debug, Default)]
pub struct Relayed<'a> {
    pub batch: AppendAndWait<'a>,
    /// Little-endian.
    pub producer: [u8; 16],
    pub number: u64,
    pub digest: u64,
}

/// A group that records wait for.
#[derive(Archive, Serialize, Clone, Debug)]
pub struct AwaitedGroup {
    pub id: u32,
    pub name: String,
}

/// The answer to an [`AppendAndWait`] that is stored, and now waits.
#[derive(Archive, Serialize, Debug)]
pub struct Pending<'a> {
    pub appended: Appended<'a>,
    /// The shard's epoch.
    pub epoch: u32,
    /// [`Verdicts`] follow for the stored records. For those of a resend, and for
    /// duplicates, they come only through the call `wait`.
    pub watching: bool,
    pub groups: Vec<AwaitedGroup>,
}

/// What groups have done with the records of the wait with this frame's id.
///
/// The wait ends once each of its groups has given one for each record.
#[derive(Archive, Serialize, Debug)]
pub struct Verdicts<'a> {
    /// [`strandlog_model::wait::Told`]s, end to end.
    #[rkyv(with = InlineAsBox)]
    pub told: &'a [u8],
}

/// Replaces a key's versions up to one for new readers. It costs its frame's size in credit.
///
/// It is answered by [`Appended`] with one outcome: that version, or a refusal.
/// It is no batch of a producer, and sending it twice does no harm.
#[derive(Archive, Serialize, Debug)]
pub struct Snapshot<'a> {
    /// The last version that it stands for.
    pub through: u64,
    /// A [`strandlog_model::batch::Item`] with its key and its value, and nothing else.
    #[rkyv(with = InlineAsBox)]
    pub record: &'a [u8],
}

/// Gives up unspent append credit and, unless `need` is 0, asks for one [`Grant`].
#[derive(Archive, Serialize, Debug)]
pub struct Want {
    /// The size of the frame that is waiting to be sent.
    pub need: u32,
    /// The credit given up.
    pub spare: u32,
}

/// The answer to a [`Want`]: at least its `need`.
#[derive(Archive, Serialize, Debug)]
pub struct Grant {
    /// More append credit.
    pub credit: u32,
}

/// Lets the read with this frame's id send more.
#[derive(Archive, Serialize, Debug)]
pub struct Credit {
    /// More bytes of records. A read sends while it has any, so it may overdraw by a frame.
    pub bytes: u32,
}

/// Ends the read, consumer or wait with this frame's id. It has no answer.
///
/// A consumer's deliveries go back at no cost in attempts.
#[derive(Archive, Serialize, Debug)]
pub struct Cancel {}

/// The next part of a read.
#[derive(Archive, Serialize, Debug, Default)]
pub struct Records<'a> {
    /// The first offset that the read has not passed.
    pub next: u64,
    /// For a `last` read, where its history ends; otherwise 0.
    pub history_end: u64,
    /// The topic's id; 0 while it does not exist.
    pub topic: u32,
    /// The shard's epoch.
    pub epoch: u32,
    /// The topic's order is total, so an offset is the record's `seq`.
    pub total: bool,
    /// History ends with these records, or has ended before.
    pub caught_up: bool,
    /// The read ends with these records.
    pub end: bool,
    /// [`strandlog_model::record::Stored`] records, end to end.
    #[rkyv(with = InlineAsBox)]
    pub records: &'a [u8],
}

/// Tells a read or a consumer of records that it cannot have. The stream goes on.
///
/// In a read it costs [`Gap::CREDIT`], and the next [`Records`] frame gives the position after it.
#[derive(Archive, Serialize, Debug)]
pub struct Gap<'a> {
    /// A [`strandlog_model::Gap`] as JSON.
    #[rkyv(with = InlineAsBox)]
    pub json: &'a [u8],
}

impl Gap<'_> {
    /// The bytes of a read's credit that one takes.
    pub const CREDIT: u32 = 1024;
}

/// A run of records that one consumer holds until it settles them.
#[derive(Archive, Serialize, Clone, Copy, Debug)]
pub struct Delivery {
    /// Names it in a [`Settle`]. A redelivery has another id.
    pub id: u64,
    /// The attempt at its first record, from 1. The others are on their first.
    pub attempt: u32,
    /// How many records it holds.
    pub records: u32,
}

/// Work for the consumer with this frame's id.
#[derive(Archive, Serialize, Debug)]
pub struct Deliveries<'a> {
    /// The group's ack wait in nanoseconds, which may have changed since the join.
    pub ack_wait_nanos: u64,
    /// The topic's order is total, so an offset is the record's `seq`.
    pub total: bool,
    /// Each costs one delivery of the consumer's credit.
    pub deliveries: Vec<Delivery>,
    /// Their [`strandlog_model::record::Stored`] records, in the same order.
    /// They cost their length in the consumer's bytes, which one frame may overdraw.
    #[rkyv(with = InlineAsBox)]
    pub records: &'a [u8],
}

/// Acknowledges the first `records` records of a delivery, and renews the rest's deadline.
#[derive(Archive, Serialize, Clone, Copy, Debug)]
pub struct Ack {
    pub delivery: u64,
    /// Counted from the start of the delivery, so a repeat acknowledges nothing more.
    pub records: u32,
}

/// Fails the first unacknowledged record of a delivery, and hands back the rest.
#[derive(Archive, Serialize, Clone, Debug)]
pub struct Nack {
    pub delivery: u64,
    /// The wait before the retry, in place of the group's backoff.
    pub delay_nanos: Option<u64>,
    pub reason: String,
}

/// A consumer's answers and credit, applied in the order of the fields.
///
/// It is answered by [`Settled`], unless its frame's id is 0. Even an empty
/// one renews an exclusive consumer's lease.
#[derive(Archive, Serialize, Debug, Default)]
pub struct Settle {
    /// The id of the call that joined.
    pub consumer: u64,
    pub acks: Vec<Ack>,
    /// Deliveries that get another ack wait.
    pub extends: Vec<u64>,
    pub nacks: Vec<Nack>,
    /// Deliveries whose unacknowledged records go back at no cost in attempts.
    pub releases: Vec<u64>,
    /// More deliveries that the consumer has room for.
    pub deliveries: u32,
    /// More bytes of records that it has room for.
    pub bytes: u32,
    /// It is busy: it keeps its credit, but gets nothing until a `Settle` without this.
    pub paused: bool,
}

/// An [`Ack`], with a reply for the appends that wait for the last of its records.
#[derive(Archive, Serialize, Clone, Debug)]
pub struct AckWithReply {
    pub ack: Ack,
    pub reply: Option<Vec<u8>>,
}

/// A consumer's acks of which some have a reply, applied in order. It is answered as a [`Settle`] is.
#[derive(Archive, Serialize, Debug, Default)]
pub struct Acks {
    /// The id of the call that joined.
    pub consumer: u64,
    pub acks: Vec<AckWithReply>,
}

/// The answer to a [`Settle`], once it is as durable as the topic asks.
#[derive(Archive, Serialize, Debug)]
pub struct Settled {
    /// The deliveries named that the consumer no longer held. Nothing was done to those.
    pub stale: Vec<u64>,
}

macro_rules! messages {
    ($($name:ident $(<$lifetime:lifetime>)?),*) => {
        $(impl Message for $name $(<$lifetime>)? {
            const KIND: Kind = Kind::$name;
        })*
    };
}

messages!(
    Call<'_>,
    Reply<'_>,
    Failed<'_>,
    Append<'_>,
    Appended<'_>,
    Want,
    Grant,
    Credit,
    Cancel,
    Records<'_>,
    Deliveries<'_>,
    Settle,
    Settled,
    Gap<'_>,
    AppendAndWait<'_>,
    Pending<'_>,
    Verdicts<'_>,
    Acks,
    Snapshot<'_>,
    Upload<'_>,
    Relayed<'_>
);
