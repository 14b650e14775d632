//! The requests that a [`Call`] carries, and their replies.
//!
//! They are JSON so that they can gain fields. A server refuses a field that it
//! does not know, since ignoring it would change the meaning; a client ignores one.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use strandlog_model::cluster::Membership;
use strandlog_model::report::KeyStatus;
use strandlog_model::wait::Resumption;
use strandlog_model::{
    Epoch, Error, GroupChange, GroupId, Key, Offset, Pattern, Position, Result, Role, SchemaFormat,
    Selection, ShardId, Start, TableSettings, TenantChange, TenantId, Token, TokenId, TopicChange,
    Version,
};

use crate::frame::{MAX_CONTROL_BODY, broken};
use crate::message::{Call, Failed, Gap, Reply, Upload};

/// The most entries in one reply of a request that pages.
pub const PAGE: usize = 500;
/// The largest file that one node may send another.
pub const PEER_FILE_BYTES: usize = 10 << 20;

/// What a client may ask. Each variant names its reply.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "snake_case", deny_unknown_fields)]
#[expect(missing_docs, reason = "each variant's text covers its fields")]
pub enum Request {
    /// The first frame of every connection. Gives [`Welcome`].
    Hello {
        client: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        token: Option<Token>,
    },
    /// The same from another node of the cluster. To a shard, it vouches for a `tenant`.
    PeerHello { secret: Token, tenant: Option<TenantId> },
    /// Gives `null`.
    Ping {},
    /// Gives the `Membership` as it is now, or `null` from a server that is in no cluster.
    Nodes {},
    /// Gives this shard's `Stats`; to a tenant, only figures of its own.
    Stats {},
    /// Gives `null` once all that this shard has acknowledged is in the object store.
    Flush {},

    /// Gives the `TopicInfo`, and first makes the topic with default settings if need be.
    UseTopic { name: String },
    /// Gives the `TopicInfo`. An existing topic must have the settings named.
    CreateTopic { name: String, settings: TopicChange },
    /// Gives the changed `TopicInfo`.
    SetTopic { name: String, settings: TopicChange },
    /// Gives `null`. The topic's groups stay, and start afresh.
    DeleteTopic { name: String },
    /// Gives the `TopicInfo`.
    GetTopic { name: String },
    /// Gives up to [`PAGE`] `TopicInfo`s whose names sort after `after`.
    ListTopics { after: String },
    /// Gives this shard's `TopicUsage`.
    TopicUsage { name: String },
    /// Gives this shard's `Extent` of a topic. With an `epoch`, it ends where that did.
    Extent { topic: String, epoch: Option<Epoch> },
    /// Gives this shard's `Epoch`.
    Epoch {},
    /// Removes the key's records. Gives the `Deletion`. Ask the key's shard.
    DeleteKey { key: Key },
    /// Gives the `KeyStart`. Ask the key's shard.
    KeyStart { key: Key },

    /// Gives the `GroupInfo`. An existing group must have the same pattern and settings.
    CreateGroup { name: String, pattern: Pattern, settings: GroupChange },
    /// Gives the changed `GroupInfo`.
    SetGroup { name: String, settings: GroupChange },
    /// Gives `null`.
    DeleteGroup { name: String },
    /// Gives the `GroupInfo`.
    GetGroup { name: String },
    /// Gives up to [`PAGE`] `GroupInfo`s whose names sort after `after`.
    ListGroups { after: String },
    /// Gives this shard's `GroupStatus`.
    GroupStatus { name: String },
    /// Gives [`Stuck`]: this shard's waiting and blocked keys from the offset
    /// `from` on, and with `older_than` those in flight for that long.
    StuckKeys { name: String, from: Offset, older_than: Option<Duration> },
    /// Gives the `KeyStatus`. Ask the key's shard.
    WhyKey { name: String, key: Key },
    /// Makes this shard's waiting and blocked keys of `pattern` ready. Gives their number.
    RetryKeys { name: String, pattern: Pattern },
    /// Gives up the key's first owed record, which must be `version` if that
    /// is given. Gives its `Version`. Ask the key's shard.
    SkipRecord { name: String, key: Key, version: Option<Version> },
    /// Starts over on this shard, for all keys or those of `pattern`. Gives `null`.
    ResetGroup { name: String, pattern: Option<Pattern>, from: Start },

    /// Opens a stream of `Records` frames with this shard's part of `selection`,
    /// in offset order, with `credit` bytes to begin with. There is no `Reply`.
    Read { selection: Selection, resume: Option<Position>, credit: u32 },
    /// Like `Read`, with a record for each matching key that sorts after `after`,
    /// in the order of their bytes: its newest version and time, and no value.
    Keys { pattern: Pattern, after: String, credit: u32 },
    /// Gives the number of this shard's matching keys.
    CountKeys { pattern: Pattern },
    /// Gives up to [`PAGE`] of the `Gap`s that repairs have left in this shard's
    /// part of a topic, from the offset `from` on.
    ListGaps { topic: String, from: Offset },
    /// Joins a group on this shard. Gives [`Joined`], and then a stream of
    /// `Deliveries` frames as `Settle` frames grant credit.
    ///
    /// For an exclusive group, join its home shard with no `epoch`. The reply
    /// comes when this consumer takes over; then join the others with its epoch.
    Join { group: GroupId, epoch: Option<u64> },
    /// Opens a stream of `Verdicts` frames for records that a `Pending` frame has told of.
    /// There is no `Reply`.
    Wait { wait: Resumption },

    /// Gives the `SchemaInfo` of the new version, or of the newest if that says the same.
    AddSchema {
        name: String,
        format: SchemaFormat,
        message: Option<String>,
        #[serde(skip)]
        file: Arc<[u8]>,
    },
    /// Gives the `SchemaVersion`; by default the newest.
    GetSchema { name: String, version: Option<u32> },
    /// Gives the `SchemaVersion` that a record remembers.
    GetSchemaById { id: u32 },
    /// Gives the newest `SchemaInfo` of up to [`PAGE`] schemas whose names sort after `after`.
    ListSchemas { after: String },
    /// Gives `null`. No topic may have it.
    DeleteSchema { name: String },
    /// Gives the `ExtensionInfo`. It replaces a module of that name.
    AddExtension {
        name: String,
        #[serde(skip)]
        file: Arc<[u8]>,
    },
    /// Gives up to [`PAGE`] `ExtensionInfo`s whose names sort after `after`.
    ListExtensions { after: String },
    /// Gives `null`. No topic or group may have it.
    RemoveExtension { name: String },

    /// Gives the `TableInfo`. An existing table must have the same tenant and settings.
    CreateTable { name: String, tenant: Option<String>, settings: TableSettings },
    /// Gives the `TableInfo` and the `TableStatus`, as a pair.
    GetTable { name: String },
    /// Gives up to [`PAGE`] such pairs whose names sort after `after`.
    ListTables { after: String },
    /// Gives the `TableStatus` once all that was acknowledged before is committed.
    SyncTable { name: String },
    /// Gives `null`. What it has written stays.
    DeleteTable { name: String },

    /// Gives the `TenantInfo`. An existing tenant must have the quotas named.
    CreateTenant { name: String, quotas: TenantChange },
    /// Gives the changed `TenantInfo`.
    SetTenant { name: String, quotas: TenantChange },
    /// Gives its last `TenantUsage`. Its tokens, topics and groups go with it.
    DeleteTenant { name: String },
    /// Gives the `TenantInfo`.
    GetTenant { name: String },
    /// Gives up to [`PAGE`] `TenantInfo`s whose names sort after `after`.
    ListTenants { after: String },
    /// Gives the `TenantUsage`, over all shards.
    TenantUsage { name: String },
    /// Gives up to [`PAGE`] `TenantUsage`s whose names sort after `after`.
    ListUsage { after: String },
    /// Gives the `NewToken`.
    CreateToken { tenant: String, role: Role },
    /// Gives up to [`PAGE`] `TokenInfo`s, of one tenant or of all, whose ids are above `after`.
    ListTokens { tenant: Option<String>, after: Option<TokenId> },
    /// Gives `null` once every connection that has the token is closed.
    RevokeToken { id: TokenId },

    /// Gives the `ClusterStatus`. Ask a node's lobby.
    ClusterStatus {},
    /// Gives `null` once other nodes have the shards of `node`; without `drain`, once it may take
    /// shards again. Ask a node's lobby.
    DrainNode { node: String, drain: bool },
    /// What one node asks another's lobby. Question and reply are the `service`'s own.
    Peer {
        service: String,
        question: Value,
        #[serde(skip)]
        file: Arc<[u8]>,
    },
}

impl Request {
    /// The file that comes with it, which makes its frame an `Upload`.
    pub fn file(&self) -> Option<&Arc<[u8]>> {
        match self {
            Self::AddSchema { file, .. } | Self::AddExtension { file, .. } => Some(file),
            Self::Peer { file, .. } if !file.is_empty() => Some(file),
            _ => None,
        }
    }

    /// Whether it manages tenants or tokens, or asks about them.
    pub fn is_about_tenants(&self) -> bool {
        matches!(
            self,
            Self::CreateTenant { .. }
                | Self::SetTenant { .. }
                | Self::DeleteTenant { .. }
                | Self::GetTenant { .. }
                | Self::ListTenants { .. }
                | Self::TenantUsage { .. }
                | Self::ListUsage { .. }
                | Self::CreateToken { .. }
                | Self::ListTokens { .. }
                | Self::RevokeToken { .. }
        )
    }
}

/// The reply to [`Request::Hello`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Welcome {
    /// The server's release.
    pub server: String,
    /// Names the data directory, so that a client notices another one at the same address.
    pub identity: String,
    /// How many equal ranges the key hashes are cut into.
    pub shards: u16,
    /// The shard that this connection reaches.
    pub shard: ShardId,
    /// The append credit that the connection starts with, and may always keep.
    pub credit: u32,
    /// The credit beyond which asking is useless, except for one larger frame.
    pub window: u32,
    /// The size that batches should keep to, if the tenant's rate calls for small ones.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub batch_bytes: Option<u32>,
    /// The tenant that the connection acts for. An older server does not say.
    #[serde(default)]
    pub tenant: Option<TenantId>,
    /// What it may do. A role that only a newer server knows counts as not said.
    #[serde(default, deserialize_with = "if_known")]
    pub role: Option<Role>,
    /// The cluster, if the server is a node of one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<Membership>,
}

fn if_known<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Option<Role>, D::Error> {
    serde_json::Value::deserialize(input).map(|role| serde_json::from_value(role).ok())
}

/// The reply to [`Request::Join`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Joined {
    /// For an exclusive group, the number of this takeover.
    pub epoch: Option<u64>,
}

/// The reply to [`Request::StuckKeys`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stuck {
    /// Up to [`PAGE`] keys, oldest first.
    pub keys: Vec<KeyStatus>,
    /// Where the next page starts, if there may be one.
    pub next: Option<Offset>,
}

/// Appends a `Call` frame, or an `Upload`.
pub fn put_call(out: &mut Vec<u8>, id: u64, request: &Request) {
    match request.file() {
        Some(file) => crate::encode(out, id, &Upload { json: &json(request), file }),
        None => crate::encode(out, id, &Call { json: &json(request) }),
    };
}

/// Appends a `Reply` frame.
pub fn put_reply(out: &mut Vec<u8>, id: u64, reply: &impl Serialize) {
    crate::encode(out, id, &Reply { json: &json(reply) });
}

/// Appends a `Failed` frame, which returns `credit`.
pub fn put_failed(out: &mut Vec<u8>, id: u64, credit: u32, error: &Error) {
    crate::encode(out, id, &Failed { credit, json: &json(error) });
}

/// Appends a `Gap` frame.
pub fn put_gap(out: &mut Vec<u8>, id: u64, gap: &strandlog_model::Gap) {
    crate::encode(out, id, &Gap { json: &json(gap) });
}

/// Reads the JSON of a `Call`.
pub fn parse_request(json: &[u8]) -> Result<Request> {
    serde_json::from_slice(json)
        .map_err(|error| Error::bad_input(format!("the server cannot read this request: {error}")))
}

/// Reads the parts of an `Upload`.
pub fn parse_upload(json: &[u8], bytes: &[u8]) -> Result<Request> {
    if json.len() > MAX_CONTROL_BODY {
        return Err(Error::bad_input(format!("a request has over {MAX_CONTROL_BODY} bytes")));
    }
    let mut request = parse_request(json)?;
    match &mut request {
        Request::AddSchema { file, .. }
        | Request::AddExtension { file, .. }
        | Request::Peer { file, .. } => *file = bytes.into(),
        _ => return Err(Error::bad_input("this request takes no file")),
    }
    Ok(request)
}

/// Reads the JSON of a `Reply` or a `Gap`.
pub fn parse_reply<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    serde_json::from_slice(json)
        .map_err(|error| broken(format!("the server's reply is malformed: {error}")))
}

fn json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("requests and replies hold only what JSON can")
}
