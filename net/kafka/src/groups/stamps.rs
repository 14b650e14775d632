//! Keeps a former coordinator from overwriting its successor's commits, however long it stalls.
//!
//! In a cluster each commit is conditional on its key's version. A gateway writes freely over
//! what it has written itself. To write over anything else, it must first learn that version, and
//! then find that it is still the coordinator:
//!
//! ```text
//! old   sends 10 over v3 . . . . . . . . . . . . . conflict, at v4; asks etcd; is told no
//! new                 is told yes; writes 20 over v3
//! ```

use std::collections::HashMap;
use std::sync::Mutex;

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use strandlog_model::sync::lock;
use strandlog_model::{TenantId, Version};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::Subject;
use super::commit::{Commit, Slot};
use super::ledger::Ledger;

/// The versions that it remembers. One that is forgotten costs a conflict and a question to etcd.
const SLOTS: usize = 262_144;
const ATTEMPTS: usize = 4;

type Outcome<T = ()> = Result<T, ResponseError>;

/// The version of each commit that this gateway has written, by a digest of its tenant and key.
#[derive(Default)]
pub(super) struct Stamps(Mutex<HashMap<u128, Version>>);

fn digest(tenant: TenantId, slot: &Slot) -> u128 {
    xxh3_128_with_seed(slot.key().as_bytes(), tenant.0.into())
}

impl Stamps {
    /// Stores `values` durably, each time after `fence` has passed, and gives an outcome for each.
    pub async fn store(
        &self,
        subject: &Subject<'_>,
        ledger: &Ledger,
        values: &[(&Slot, &Commit)],
        fence: impl Fn() -> Outcome,
    ) -> Outcome<Vec<Outcome>> {
        let tenant = subject.name.tenant;
        let digests: Vec<_> = values.iter().map(|(slot, _)| digest(tenant, slot)).collect();
        // Of a partition that is named twice, the last counts.
        let last: HashMap<u128, usize> = digests.iter().copied().zip(0..).collect();
        let mut left: Vec<_> = {
            let known = lock(&self.0);
            last.iter()
                .map(|(it, &at)| (at, known.get(it).copied().unwrap_or(Version(0))))
                .collect()
        };
        let mut outcomes = vec![Err(ResponseError::CoordinatorNotAvailable); values.len()];
        for attempt in 0..ATTEMPTS {
            if left.is_empty() {
                break;
            }
            if attempt > 0 {
                subject.confirm_mandate().await?;
            }
            let writes: Vec<_> = (left.iter())
                .map(|&(at, version)| (values[at].0, Some(values[at].1), Some(version)))
                .collect();
            let turn = subject.groups().turn(tenant).await;
            fence()?;
            let tickets = ledger.enqueue(writes).await.map_err(|error| subject.code(&error))?;
            drop(turn);
            let results = join_all(tickets).await;
            for ((at, _), result) in std::mem::take(&mut left).into_iter().zip(results) {
                match result {
                    Ok(stored) => {
                        self.note(digests[at], stored.version);
                        outcomes[at] = Ok(());
                    }
                    Err(error) => match error.current_version() {
                        Some(version) => left.push((at, version)),
                        None => outcomes[at] = Err(subject.code(&error)),
                    },
                }
            }
        }
        Ok(digests.iter().map(|it| outcomes[last[it]]).collect())
    }

    fn note(&self, digest: u128, version: Version) {
        let mut known = lock(&self.0);
        if known.len() == SLOTS {
            known.clear();
        }
        known.insert(digest, version);
    }
}
