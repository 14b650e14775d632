//! What can be learnt of a store's objects without any key: their schemes, and whether they are sound.

use std::collections::BTreeMap;

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::ObjectStoreExt;
use strandlog_model::codec::{Coding, Scheme};
use strandlog_model::file::{HEADER_BYTES, Header, Kind};
use strandlog_model::{Error, ErrorKind, Result};

use super::{Bucket, Client};
use crate::{Body, Head, ReplicaId, object};

/// The headers, and the whole objects, that are fetched at once.
const HEADERS: usize = 32;
const OBJECTS: usize = 4;

/// A link, or the chunks of one replica.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holding {
    /// The name of its first object.
    pub name: String,
    /// How many objects it has.
    pub objects: u64,
    /// Their stored length.
    pub bytes: u64,
    /// Their own scheme and, if it has another key, that of the file that they hold.
    pub schemes: Vec<Scheme>,
    /// Its header is damaged, so it may have any.
    pub is_unreadable: bool,
}

/// What the server's own objects are called: a link by its name, and a chunk by its replica's.
/// Others may share the prefix.
fn holding_of(name: &str) -> Option<&str> {
    let is_shard = |folder: &str| folder.strip_prefix("shard-").is_some_and(is_number);
    match name.split('/').collect::<Vec<_>>()[..] {
        ["chain", link] if is_number(link) => Some(name),
        [shard, "chain", link] if is_shard(shard) && is_number(link) => Some(name),
        [shard, ReplicaId::FOLDER, chunk] if is_shard(shard) => {
            ReplicaId::of(chunk).and_then(|_| Some(name.rsplit_once('-')?.0))
        }
        _ => None,
    }
}

fn is_number(text: &str) -> bool {
    text.parse::<u64>().is_ok()
}

impl Client {
    /// `None` if it has been deleted since it was listed.
    async fn stored(&self, name: &str, is_whole: bool) -> Result<Option<Vec<u8>>> {
        let path = self.path(name);
        let bytes = match is_whole {
            true => async { self.store.get(&path).await?.bytes().await }.await,
            false => self.store.get_range(&path, 0..HEADER_BYTES as u64).await,
        };
        match bytes {
            Ok(bytes) => Ok(Some(bytes.into())),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(self.failed("get", name, &error)),
        }
    }

    /// None for an object that is gone or is a claim, and no list for one whose header is damaged.
    async fn schemes(&self, name: &str) -> Result<Option<Vec<Scheme>>> {
        let Some(start) = self.stored(name, false).await? else { return Ok(Some(Vec::new())) };
        let Ok(Header { scheme, inner, .. }) = Header::decode(&start, Kind::Object) else {
            return Ok(None);
        };
        if scheme.is_plain() && holding_of(name) == Some(name) {
            let link = self.stored(name, true).await?.unwrap_or_default();
            let link = object::decode(&Coding::PLAIN, name, &link);
            if let Ok((_, Body::Claim(_) | Body::LaterClaim { .. })) =
                link.and_then(|it| Head::decode(u64::MAX / 2, &it))
            {
                return Ok(Some(Vec::new()));
            }
        }
        Ok(Some(
            [scheme]
                .into_iter()
                .chain((!inner.is_plain() && inner != scheme).then_some(inner))
                .collect(),
        ))
    }
}

impl Bucket {
    /// All that a server keeps in this store, but for its claims. It takes a request for each holding.
    pub async fn holdings(&self) -> Result<Vec<Holding>> {
        let mut holdings = BTreeMap::new();
        for (name, bytes) in self.inventory().await? {
            let Some(whole) = holding_of(&name).filter(|_| bytes >= HEADER_BYTES as u64) else {
                continue;
            };
            let new = || Holding {
                name: name.clone(),
                objects: 0,
                bytes: 0,
                schemes: Vec::new(),
                is_unreadable: false,
            };
            let holding: &mut Holding = holdings.entry(whole.to_owned()).or_insert_with(new);
            (holding.objects, holding.bytes) = (holding.objects + 1, holding.bytes + bytes);
            // Only chunk 0 has its file's header, and one life has put all the chunks.
            if name < holding.name {
                holding.name = name;
            }
        }
        let read = stream::iter(holdings.into_values()).map(async |holding| {
            let schemes =
                self.start(&holding.name, |it, name| async move { it.schemes(&name).await });
            let schemes = schemes.await?;
            let (is_unreadable, schemes) = (schemes.is_none(), schemes.unwrap_or_default());
            Ok::<_, Error>(Holding { schemes, is_unreadable, ..holding })
        });
        read.buffered(HEADERS).try_collect().await
    }

    /// Downloads all the server's objects, and gives those that fail their checksums.
    pub async fn damaged_objects(&self) -> Result<Vec<(String, Error)>> {
        let names = self.inventory().await?.into_iter().filter(|it| holding_of(&it.0).is_some());
        let checks = stream::iter(names).map(|(name, _)| {
            self.start(&name, |client, name| async move {
                let object = client.stored(&name, true).await?;
                match object.and_then(|object| object::check(&name, &object).err()) {
                    Some(error) if error.kind() != ErrorKind::Damaged => Err(error.at(name)),
                    error => Ok(error.map(|error| (name, error))),
                }
            })
        });
        checks.buffered(OBJECTS).try_filter_map(async |found| Ok(found)).try_collect().await
    }
}
