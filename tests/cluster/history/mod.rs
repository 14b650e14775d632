//! What clients saw of a cluster: how it is recorded, and how it is judged.

mod check;
mod clients;
mod doctored;
mod load;

pub use load::Load;

use std::time::Duration;

/// The topic that the follower and the consumers take.
const WATCHED: &str = "watched";

/// The time since the load began.
type Moment = Duration;

/// A record as a client was given it.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Entry {
    key: String,
    version: u64,
    /// The number of the append that its value names.
    value: u64,
}

/// One record that a client tried to append.
#[derive(Clone, Debug)]
struct Append {
    key: String,
    /// A number of its own, which rises with the order of pushes.
    value: u64,
    /// The same for appends that one producer pushed between two flushes.
    pipeline: u64,
    expected: Option<u64>,
    /// Its client waits out any outage.
    is_patient: bool,
    began: Moment,
    ended: Moment,
    outcome: Outcome,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Outcome {
    /// Acknowledged at this version.
    Stored(u64),
    /// The key was at this version.
    Conflict(u64),
    /// An error that promises that nothing was stored.
    Refused(String),
    /// An error that promises nothing.
    Unknown(String),
}

/// One delivery, which its consumer acknowledged whole.
#[derive(Clone, Debug)]
struct Handout {
    records: Vec<Entry>,
    /// It was taken after this.
    asked: Moment,
    /// It was taken before this, and acknowledged after.
    taken: Moment,
    /// By when the ack was said to be durable, if it was.
    confirmed: Option<Moment>,
}

/// All that the clients of one run saw.
#[derive(Clone, Debug, Default)]
struct History {
    appends: Vec<Append>,
    handouts: Vec<Handout>,
    /// What the follower was given, in order.
    followed: Vec<Entry>,
    /// What a read of every topic gave at the end, in order.
    stored: Vec<Entry>,
}

fn is_watched(key: &str) -> bool {
    key.split('/').next() == Some(WATCHED)
}
