//! Looks up many keys that lie close together, by walking the runs in place of asking for each.
//!
//! Ids that were made together tend to come back together. A walk reads each
//! of their blocks once and asks no filter.

use strandlog_model::Result;

use super::{Run, RunCursor, Runs};
use crate::entry::{StoredKey, shared_len};
use crate::store::Pace;
use crate::table::{Decode, Found, Purpose};

/// The entries that a walk passes for one key before it seeks instead.
const STEPS: usize = 64;
/// A seek reads a block. Two in a row that each serve fewer keys than this end the walk.
const KEYS_A_SEEK: usize = 8;

impl Runs {
    /// The newest value of each of the ascending `keys`. The outer `None`
    /// is for those that were given up, because the keys lie too far apart.
    pub async fn walk<T>(
        &self,
        keys: &[StoredKey],
        decode: Decode<T>,
    ) -> Result<Vec<Option<Option<T>>>> {
        let mut answers: Vec<_> = keys.iter().map(|_| None).collect();
        let mut open: Vec<_> = (0..keys.len()).collect();
        for run in self.0.iter() {
            let asked: Vec<_> = open.iter().map(|&place| &keys[place][..]).collect();
            let found = run.walk(&asked, decode).await?;
            let still_open = open.iter().zip(found).filter_map(|(&place, found)| {
                answers[place] = match found {
                    Found::Nothing => return Some(place),
                    Found::Tombstone => Some(None),
                    Found::Value(value) => Some(Some(value)),
                };
                None
            });
            open = still_open.collect();
        }
        open.into_iter().for_each(|place| answers[place] = Some(None));
        Ok(answers)
    }
}

impl Run {
    /// What it says of each of the first `keys`.
    async fn walk<T>(&self, keys: &[&[u8]], decode: Decode<T>) -> Result<Vec<Found<T>>> {
        let (Some(first), Some(last)) = (keys.first(), keys.last()) else { return Ok(Vec::new()) };
        let prefix = &first[..shared_len(first, last)];
        let (mut found, mut pace) = (Vec::with_capacity(keys.len()), Pace::default());
        let (mut cursor, mut sought_at, mut poor_seeks) = (None::<RunCursor>, None, 0);
        let mut has_ended = false;
        for &key in keys {
            if let Some(at) = &mut cursor {
                has_ended = !at.approach(key).await?;
                cursor.take_if(|cursor| has_ended || cursor.at.key() < key);
            }
            if cursor.is_none() && !has_ended && self.covering(key).is_some() {
                let served = sought_at.replace(found.len()).map(|at| found.len() - at);
                poor_seeks =
                    if served.is_some_and(|n| n < KEYS_A_SEEK) { poor_seeks + 1 } else { 0 };
                if poor_seeks == 2 {
                    break;
                }
                cursor = RunCursor::seek(self, prefix, key, Purpose::Read).await?;
                has_ended = cursor.is_none();
            }
            let at = cursor.as_ref().map(|cursor| &cursor.at).filter(|at| at.key() == key);
            found.push(match at.map(|at| (at, at.value())) {
                None => Found::Nothing,
                Some((_, None)) => Found::Tombstone,
                Some((at, Some(value))) => {
                    Found::Value(decode(value).map_err(|error| at.table.blame(error))?)
                }
            });
            if pace.work(100) {
                self.tables[0].pause().await;
            }
        }
        Ok(found)
    }
}

impl RunCursor {
    /// Takes some steps towards the first entry from `key` on, and says whether it still has one.
    async fn approach(&mut self, key: &[u8]) -> Result<bool> {
        for _ in 0..STEPS {
            if self.at.key() >= key {
                break;
            }
            let has_entry = match self.try_advance()? {
                Some(has_entry) => has_entry,
                None => Box::pin(self.advance()).await?,
            };
            if !has_entry {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
