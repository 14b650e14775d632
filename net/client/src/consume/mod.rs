//! Consuming: a seat on each shard, deliveries in, and acks out in batches.
//!
//! `state` and `seat` hold the rules and do no I/O. A task in `membership`
//! joins, sends and keeps time, so that none of it waits for the user.

mod consumer;
mod delivery;
mod handler;
mod listeners;
mod membership;
mod seat;
mod state;

pub use consumer::{Consumer, ConsumerBuilder, Flushed};
pub use delivery::Delivery;
pub use handler::Job;
