//! Which codecs and keys the objects of a store may need.
//!
//! A single server lists them in its manifest. Only one node of a cluster may add to that, so each
//! node leaves a *mark*, an empty object, before it first writes under a scheme.

use std::collections::BTreeSet;

use futures_util::TryStreamExt;
use strandlog_model::Result;
use strandlog_model::codec::{Coding, KeyId, Scheme};
use strandlog_tier::{Bucket, Store};

const FOLDER: &str = "schemes";

/// What the mark of `scheme` is called.
#[cfg(feature = "cluster")]
pub(crate) fn mark(Scheme { codec, key }: Scheme) -> String {
    format!("{FOLDER}/{codec}-{key}")
}

/// The schemes that have a mark.
pub(crate) async fn marked(store: &dyn Store) -> Result<BTreeSet<Scheme>> {
    let parse = |name: &String| {
        let (codec, key) = name.split_once('-')?;
        Some(Scheme { codec: codec.parse().ok()?, key: KeyId(u64::from_str_radix(key, 16).ok()?) })
    };
    Ok(store.list(FOLDER).try_concat().await?.iter().filter_map(parse).collect())
}

/// Fails unless `coding` can read every object. It takes a request for each file in the store.
pub(crate) async fn check_objects(bucket: &Bucket, coding: &Coding) -> Result<()> {
    tracing::info!("a key has gone from the key file; checking that no object needs it");
    for holding in bucket.holdings().await? {
        let checked = holding.schemes.iter().try_for_each(|&scheme| coding.check(scheme));
        checked.map_err(|error| error.at(bucket.describe(&holding.name)))?;
    }
    Ok(())
}
