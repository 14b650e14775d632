//! Appending: from a user's record to a batch, over the wire, and back as a result.
//!
//! `pipeline`, `lane`, `queue`, `credit` and `waiting` hold the rules, and do no I/O.

mod admit;
mod batch;
mod credit;
mod lane;
mod manner;
mod new_record;
mod pipeline;
mod producer;
mod queue;
mod relay;
mod send;
mod snapshot;
mod tally;
mod ticket;
mod waiting;
mod watch;

pub(crate) use admit::reroute;
pub(crate) use lane::{batch_number, wait_id};
pub use new_record::{IntoBytes, IntoKey, NewRecord};
pub(crate) use pipeline::Pipeline;
pub use producer::Producer;
pub use relay::{BatchTicket, Placed, Relay, ShardBatch};
pub use tally::Progress;
pub use ticket::{Appended, Replied, Reply, Ticket};
pub(crate) use watch::watch;
