//! The few operations on etcd's keys and leases that placement needs. Keys are given without
//! the cluster's prefix.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};
use strandlog_model::Result;

use super::Gateway;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
pub(crate) struct LeaseId(#[serde(deserialize_with = "number")] pub i64);

/// When a key was last written. One that is not there has the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub(crate) struct Revision(#[serde(deserialize_with = "number")] pub i64);

#[derive(Deserialize)]
pub(crate) struct Entry {
    #[serde(deserialize_with = "text")]
    pub key: String,
    #[serde(default, deserialize_with = "text")]
    pub value: String,
    #[serde(default)]
    pub lease: LeaseId,
    #[serde(rename = "mod_revision")]
    pub revision: Revision,
}

pub(crate) enum Write<'a> {
    /// The key goes when the lease ends, unless that is the default.
    Put(&'a str, String, LeaseId),
    Delete(&'a str),
}

/// Tells when any of the cluster's keys may have changed.
pub(crate) struct Watch(reqwest::Response);

#[derive(Deserialize)]
struct Reply {
    /// Never used, but what is not etcd lacks it.
    #[serde(rename = "header")]
    _header: Value,
    #[serde(default)]
    kvs: Vec<Entry>,
    #[serde(default)]
    succeeded: bool,
    #[serde(default, rename = "ID")]
    lease: LeaseId,
    #[serde(default, rename = "TTL", deserialize_with = "number")]
    seconds: i64,
}

/// The gateway writes 64-bit numbers as strings.
fn number<'de, D: Deserializer<'de>>(input: D) -> Result<i64, D::Error> {
    String::deserialize(input)?.parse().map_err(D::Error::custom)
}

fn text<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    let bytes = STANDARD.decode(String::deserialize(input)?).map_err(D::Error::custom)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

impl Gateway {
    fn key(&self, key: &str) -> String {
        STANDARD.encode(format!("{}{key}", self.address.prefix))
    }

    fn all_keys(&self) -> Value {
        // The prefix ends in a slash, and a zero is the next character.
        let end = format!("{}0", self.address.prefix.trim_end_matches('/'));
        json!({ "key": self.key(""), "range_end": STANDARD.encode(end) })
    }

    /// All of the cluster's keys, as of a moment after the call.
    pub async fn entries(&self) -> Result<Vec<Entry>> {
        let Reply { mut kvs, .. } = self.ask("kv/range", &self.all_keys()).await?;
        for entry in &mut kvs {
            entry.key = entry.key.strip_prefix(&self.address.prefix).unwrap_or_default().to_owned();
        }
        Ok(kvs)
    }

    pub async fn watch(&self) -> Result<Watch> {
        self.stream("watch", &json!({ "create_request": self.all_keys() })).await.map(Watch)
    }

    /// Makes `writes` if each of the `expected` keys is at its revision, and says whether it did.
    /// If it has had to ask twice, it may say no though it did.
    pub async fn write(&self, expected: &[(&str, Revision)], writes: &[Write<'_>]) -> Result<bool> {
        let tests = expected.iter().map(|(key, Revision(revision))| {
            let (key, revision) = (self.key(key), revision.to_string());
            json!({ "key": key, "target": "MOD", "result": "EQUAL", "mod_revision": revision })
        });
        let writes = writes.iter().map(|write| match write {
            Write::Put(key, value, LeaseId(lease)) => {
                let (key, value, lease) =
                    (self.key(key), STANDARD.encode(value), lease.to_string());
                json!({ "request_put": { "key": key, "value": value, "lease": lease } })
            }
            Write::Delete(key) => json!({ "request_delete_range": { "key": self.key(key) } }),
        });
        let (tests, writes): (Vec<_>, Vec<_>) = (tests.collect(), writes.collect());
        let reply: Reply =
            self.ask("kv/txn", &json!({ "compare": tests, "success": writes })).await?;
        Ok(reply.succeeded)
    }

    pub async fn grant(&self, span: Duration) -> Result<LeaseId> {
        let reply: Reply = self.ask("lease/grant", &json!({ "TTL": span.as_secs() })).await?;
        Ok(reply.lease)
    }

    /// Starts a lease's time afresh, and says whether it was still there.
    pub async fn renew(&self, LeaseId(lease): LeaseId) -> Result<bool> {
        #[derive(Deserialize)]
        struct Streamed {
            result: Reply,
        }
        let it: Streamed = self.ask("lease/keepalive", &json!({ "ID": lease.to_string() })).await?;
        Ok(it.result.seconds > 0)
    }

    /// Ends a lease now. After a failure it ends by itself.
    pub async fn revoke(&self, LeaseId(lease): LeaseId) {
        self.ask::<Reply>("lease/revoke", &json!({ "ID": lease.to_string() })).await.ok();
    }
}

impl Watch {
    /// Waits for news. `false` says that no more will come.
    pub async fn changed(&mut self) -> bool {
        matches!(self.0.chunk().await, Ok(Some(_)))
    }
}
