//! Bringing whole files back from the store: those that appends need, and those that are damaged here.

use std::rc::Rc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use strandlog_model::file::Kind;
use strandlog_model::{ErrorKind, Result};
use strandlog_tier::Replica;

use super::Tier;
use super::holdings::Local;
use crate::files::{Files, Name, Sink};

const NEXT: Name = Name::Next(Kind::Object);
/// A file is fetched at most this often, since its replica may have the same damage.
const REFETCH: Duration = Duration::from_secs(60);
/// The most that a takeover fetches of the index in advance.
const END_TABLES: usize = 64;
const END_BYTES: u64 = 8 << 20;

impl Tier {
    /// The chunks of `replica`, in order, with as many on their way as memory allows.
    pub(super) fn download(
        &self,
        replica: Replica,
    ) -> impl stream::Stream<Item = Result<Vec<u8>>> + Unpin {
        self.chunks(replica, (self.upload_bytes / replica.chunk_bytes as usize).clamp(1, 8))
    }

    /// The same for a start. In a cluster clients wait for that, and the caches are still empty.
    pub(super) fn download_at_start(
        &self,
        replica: Replica,
    ) -> impl stream::Stream<Item = Result<Vec<u8>>> + Unpin {
        let times = if self.settings.is_shared { 4 } else { 1 };
        let depth = times * self.upload_bytes / replica.chunk_bytes as usize;
        self.chunks(replica, depth.clamp(1, 8 * times))
    }

    fn chunks(
        &self,
        replica: Replica,
        depth: usize,
    ) -> impl stream::Stream<Item = Result<Vec<u8>>> + Unpin {
        stream::iter(replica.chunks_from(0)).map(|chunk| chunk.fetch(self.store())).buffered(depth)
    }

    /// Brings the last chunks of the smallest tables that appends need into the cache, all at once.
    /// They have the roots, for which a recovery and the first appends would ask one by one.
    pub async fn fetch_table_ends(self: &Rc<Self>) {
        let mut tables: Vec<_> = {
            let holdings = self.holdings.borrow();
            let wanted = holdings.cold_tables().filter(|&name| holdings.must_be_local(name));
            wanted.filter_map(|name| Some((name, holdings.replica(name)?))).collect()
        };
        tables.sort_by_key(|(_, replica)| replica.len);
        let mut bytes = 0;
        let within = tables.into_iter().take(END_TABLES).take_while(|(_, replica)| {
            bytes += replica.len.min(replica.chunk_bytes.into());
            bytes <= END_BYTES
        });
        // Whoever needs a chunk that fails will meet the same error, and report it.
        let fetch = async |(name, replica): (Name, Replica)| {
            let last = replica.chunks_from(replica.len.saturating_sub(1)).next();
            self.read_cold(name, replica, last.map_or(0, |chunk| chunk.start), 1).await.ok();
        };
        stream::iter(within).for_each_concurrent(None, fetch).await;
    }

    /// Notes that the file `name` has failed a check, for [`Files::heal`].
    pub fn suspect(&self, name: Name) {
        let may_be_in_tails = matches!(name, Name::Segment(_));
        self.suspects.borrow_mut().extend((may_be_in_tails || self.has(name)).then_some(name));
    }
}

impl Files {
    /// Takes the files that have failed a check from the store. Says whether there is one to try.
    ///
    /// It fails if the store is out of reach, since the damage need not last then.
    pub async fn heal(self: &Rc<Self>) -> Result<bool> {
        let Some(tier) = self.tier.as_ref().filter(|tier| tier.chain.is_some()) else {
            return Ok(false);
        };
        let _turn = tier.fetching.enter().await;
        loop {
            let Some(name) = tier.suspects.borrow_mut().pop_first() else { return Ok(true) };
            let path = self.describe(name);
            match self.heal_file(tier, name).await {
                Ok(()) => {}
                Err(error) if error.kind() == ErrorKind::Damaged => {
                    tracing::error!("{path} fails a check, and the store cannot mend it: {error}");
                }
                Err(error) => {
                    tier.suspect(name);
                    return Err(
                        error.at(format_args!("{path} fails a check, and is not healed yet"))
                    );
                }
            }
        }
    }

    async fn heal_file(self: &Rc<Self>, tier: &Rc<Tier>, name: Name) -> Result<()> {
        let replica = tier.holdings.borrow().replica(name);
        if let Some(replica) = replica {
            tier.uncache(replica).await;
        }
        let (local, now) = (tier.holdings.borrow().local(&name.to_string()), self.runtime.uptime());
        let is_due = |local: &Rc<Local>| local.fetched.get().is_none_or(|it| now >= it + REFETCH);
        let Some(local) = local.filter(is_due) else { return Ok(()) };
        let head = tier.chain().head();
        match name {
            _ if replica.is_some() => {
                self.fetch(tier, name).await?;
                tier.counters.files_healed.add(1);
                let path = self.describe(name);
                tracing::warn!("{path} failed a check, and has been replaced from the store");
            }
            Name::Segment(segment) if tier.has_log(head, segment, 1) => {
                tier.mend_log(self, head, false).await?;
                local.fetched.set(Some(now));
            }
            _ => {}
        }
        Ok(())
    }

    /// Fetches the tables that appends need and that are not here, as after a restore.
    pub(super) async fn fetch_tables(self: &Rc<Self>, tier: &Tier) -> Result<()> {
        let wanted: Vec<_> = {
            let holdings = tier.holdings.borrow();
            holdings.cold_tables().filter(|&name| holdings.must_be_local(name)).collect()
        };
        for name in wanted {
            let _turn = tier.fetching.enter().await;
            // A merge may have removed it meanwhile, and then its replica too.
            self.fetch(tier, name)
                .await
                .or_else(|it| if tier.has(name) { Err(it) } else { Ok(()) })?;
        }
        Ok(())
    }

    /// Puts the replica of `name` on the local disk. A local file stays until that is whole.
    pub(super) async fn fetch(self: &Rc<Self>, tier: &Tier, name: Name) -> Result<()> {
        let Some(replica) = tier.holdings.borrow().replica(name) else { return Ok(()) };
        let fetched = async {
            let (mut sink, mut chunks) =
                (Sink::create(self.clone(), NEXT).await?, tier.download(replica));
            while let Some(chunk) = chunks.try_next().await? {
                sink.write(&chunk).await?;
            }
            sink.finish().await?;
            let installed = async {
                let _turn = tier.enter().await?;
                if tier.holdings.borrow().replica(name) == Some(replica) {
                    let local = tier.holdings.borrow().local(&NEXT.to_string());
                    local.inspect(|local| local.fetched.set(Some(self.runtime.uptime())));
                    tier.rename(&NEXT.to_string(), &name.to_string(), Some(name)).await?;
                }
                Ok(())
            };
            installed.await.map_err(|error| self.failed("replace", name, &error))
        };
        let fetched = fetched.await;
        self.forget(name);
        fetched.and(self.remove(NEXT).await)
    }
}
