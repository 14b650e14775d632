//! What the Kafka and HTTP gateways stand on: a client for each token, and threads beside the
//! cores.
//!
//! A gateway has no private way in. It acts through the client of its caller's token, so the
//! shards check scopes, quotas and schemas as they do for anybody.

mod clients;
mod home;
mod threads;

pub use self::clients::{Clients, Lease};
pub use self::home::home_of;
pub use self::threads::Threads;
