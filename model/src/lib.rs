//! Strandlog's vocabulary: keys, patterns, records, settings, limits and errors.
//!
//! Nothing here does I/O. Every decoder takes its bytes to be the world's, and
//! answers bad ones with an [`Error`].

pub mod batch;
pub mod bytes;
pub mod cluster;
pub mod codec;
mod error;
pub mod extension;
pub mod file;
mod gap;
mod histogram;
mod key;
pub mod limits;
mod numbers;
mod pattern;
mod placement;
pub mod prefetch;
pub mod record;
pub mod report;
mod schema;
mod selection;
mod settings;
pub mod sink;
pub mod sync;
mod table;
mod tenant;
mod token;
pub mod translation;
pub mod wait;

pub use error::{Error, ErrorKind, Result};
pub use gap::{Gap, GapReason};
pub use histogram::Histogram;
pub use key::{Key, check_key, check_name, topic_of};
pub use numbers::{
    Epoch, GroupId, Offset, ProducerId, ShardId, TenantId, Timestamp, TopicId, Version,
};
pub use pattern::{Level, Pattern};
pub use placement::KeyHash;
pub use schema::{SchemaFormat, SchemaInfo, SchemaSource, SchemaVersion};
pub use selection::{Clock, Position, Selection, check_filters};
pub use settings::{
    Durability, GroupChange, GroupInfo, GroupSettings, OnExhausted, Order, Start, TopicChange,
    TopicInfo, TopicSettings, check_table,
};
pub use table::{TableInfo, TableSettings, TableStatus};
pub use tenant::{DEFAULT_TENANT, Quotas, TenantChange, TenantInfo, TenantUsage, Traffic};
pub use token::{Action, Allow, NewToken, Role, Token, TokenId, TokenInfo};
