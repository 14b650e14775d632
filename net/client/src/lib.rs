//! The async Rust client of Strandlog, for tokio.
//!
//! ```no_run
//! use strandlog_client::{Client, GroupChange};
//!
//! # async fn demo() -> strandlog_client::Result<()> {
//! let client = Client::connect("127.0.0.1:7420").await?;
//! client.append("orders/bid/42", "created").await?;
//!
//! let mut reader = client.read("orders/**").await?;
//! while let Some(record) = reader.next().await? {
//!     println!("{} is at version {}", record.key(), record.version());
//! }
//!
//! client.create_group("billing", "orders/**", GroupChange::new()).await?;
//! let mut consumer = client.consumer("billing").await?;
//! consumer.next().await?.ack();
//! consumer.close().await?;
//! # Ok(()) }
//! ```
//!
//! Everything starts at [`Client`]. It routes by shard, batches by itself, and
//! after a lost connection resends without storing a record twice. In a cluster it
//! takes any node's address, and follows the shards as they move.

mod admin;
mod append;
mod client;
mod consume;
mod entity;
mod hub;
mod link;
mod read;
mod record;

pub use admin::StuckKeys;
pub use append::{
    Appended, BatchTicket, IntoBytes, IntoKey, NewRecord, Placed, Producer, Progress, Relay,
    Replied, Reply, ShardBatch, Ticket,
};
pub use client::{Client, ClientBuilder, DEFAULT_SERVER};
pub use consume::{Consumer, ConsumerBuilder, Delivery, Flushed, Job};
pub use entity::{Entity, Fault, Sourced};
pub use link::Lobby;
pub use read::{
    Child, Children, Cursor, Event, KeyInfo, Keys, Page, ReadBuilder, Reader, Setback, ShardReader,
};
pub use record::Record;
pub use strandlog_model::batch::Origin;
pub use strandlog_model::cluster::{ClusterStatus, NodeInfo, NodeState};
pub use strandlog_model::extension::{ExtensionInfo, ModuleInfo, Point};
pub use strandlog_model::record::{Body, Stored};
pub use strandlog_model::report::{
    Deletion, Extent, GroupStatus, KeyStart, KeyState, KeyStatus, Stats, TopicUsage,
};
pub use strandlog_model::wait::{Miss, Unacknowledged};
pub use strandlog_model::{
    Action, Allow, Clock, Durability, Epoch, Error, ErrorKind, Gap, GapReason, GroupChange,
    GroupInfo, GroupSettings, Histogram, Key, NewToken, Offset, OnExhausted, Order, Pattern,
    Position, Quotas, Result, Role, SchemaFormat, SchemaInfo, SchemaSource, SchemaVersion,
    Selection, ShardId, Start, TableInfo, TableSettings, TableStatus, TenantChange, TenantInfo,
    TenantUsage, Timestamp, Token, TokenId, TokenInfo, TopicChange, TopicInfo, TopicSettings,
    Traffic, Version, limits,
};
pub use strandlog_wire::call::Request;
