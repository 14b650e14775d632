//! Opening a shard of a cluster, whose directory may be empty, current, stale or damaged.

use std::rc::Rc;

use futures_util::future::join;
use futures_util::{Stream, StreamExt, stream};
use strandlog_model::{Error, ErrorKind, Result};
use strandlog_tier::{Chain, Head, Store};

use super::cold::CACHED;
use super::open::end_of;
use super::tenure::Tenure;
use super::{Tier, Tiering};
use crate::catalog::Catalog;
use crate::files::{Files, Name};
use crate::host::Neighbours;
use crate::{Options, Shard};

/// How the names start of the files of a damaged directory.
const ASIDE: &str = "damaged-";
/// Files that are removed or renamed at once.
const EDITS: usize = 16;

/// The error for an owner whose chain another node wants, or has claimed.
pub(super) fn deposed(store: &dyn Store) -> Error {
    Error::new(ErrorKind::Fenced, format!("another node has taken over {}", store.describe("")))
}

/// A shard whose chain has been claimed, and that is not open yet.
struct Takeover {
    options: Options,
    settings: Tiering,
    /// The directory itself, with no tier beneath it.
    plain: Files,
    chain: Rc<Chain>,
    neighbours: Rc<dyn Neighbours>,
}

impl Shard {
    /// Claims the chain, and recovers from the directory `plain` or else from the store.
    pub(crate) async fn take_over(
        (options, settings): (Options, Tiering),
        plain: Files,
        neighbours: Rc<dyn Neighbours>,
        catalog: &Catalog,
    ) -> Result<Rc<Self>> {
        let (tenure, damage) = match plain.list().await?.contains(&Name::Claim.to_string()) {
            false => (Tenure::default(), None),
            true => match Tenure::read(&plain).await {
                Err(error) if error.kind() == ErrorKind::Damaged => {
                    (Tenure::default(), Some(error))
                }
                read => (read?, None),
            },
        };
        let (chain, is_current) = claim(&plain, &settings, tenure).await?;
        let takeover = Takeover { options, settings, plain, chain: Rc::new(chain), neighbours };
        if let Some(damage) = damage {
            return takeover.start_over(&damage, catalog).await;
        }
        let tier = if is_current { takeover.resume().await? } else { takeover.refill().await? };
        match takeover.recover(&tier, catalog, false).await {
            Err(error) if error.kind() == ErrorKind::Damaged => {}
            recovered => return recovered,
        }
        // This reads the whole stored log, so nothing is given up for one that has a hole.
        tier.mend_for_recovery().await?;
        // And a bit that has flipped on its way from the device costs nothing.
        match takeover.recover(&tier, catalog, true).await {
            Err(damage) if damage.kind() == ErrorKind::Damaged && is_current => {
                tier.cold.until_idle().await;
                takeover.start_over(&damage, catalog).await
            }
            recovered => recovered,
        }
    }
}

/// Also says whether the directory is current, by the link that the claim has come to follow.
async fn claim(plain: &Files, settings: &Tiering, mut tenure: Tenure) -> Result<(Chain, bool)> {
    let (own, unnoted) = (plain.runtime.random(), plain.runtime.random());
    let mut is_noted = false;
    let nonce_after = async |head: Head| {
        if head.owner > settings.owner {
            let message = format!(
                "a newer cluster, or a server with --restore, has taken over {}; stop this node, \
                 or start it again to join that cluster",
                settings.store.describe("")
            );
            return Err(Error::new(ErrorKind::Fenced, message));
        }
        if head.number == 0 || !tenure.has(head.nonce()) {
            return Ok(unnoted);
        }
        if !std::mem::replace(&mut is_noted, true) {
            tenure.extend(head.nonce(), own);
            tenure.write(plain).await?;
        }
        Ok(own)
    };
    let chain = Chain::take_over(settings.store.clone(), settings.owner, nonce_after).await?;
    let is_current = chain.head().nonce() == own;
    Ok((chain, is_current))
}

impl Takeover {
    /// A tier with the manifest, and with the local files called `names`.
    async fn load(&self, names: Vec<String>) -> Result<Rc<Tier>> {
        let (local, runtime) = (self.plain.disk.clone(), self.plain.runtime.clone());
        let chain = Some(self.chain.clone());
        let tier = Tier::new(&self.options, self.settings.clone(), local, runtime, chain);
        tier.load(self.chain.head(), names).await.map(|()| tier)
    }

    /// Takes the directory as it is.
    async fn resume(&self) -> Result<Rc<Tier>> {
        let names = self.plain.list().await?.into_iter().filter(|name| !name.starts_with(ASIDE));
        // A crash may have torn them.
        let (cached, kept) = names.partition(|name| name.starts_with(CACHED));
        self.remove(cached).await?;
        self.load(kept).await
    }

    /// Empties the directory, and restores it.
    async fn refill(&self) -> Result<Rc<Tier>> {
        let mut names = self.plain.list().await?;
        names.retain(|name| is_disposable(name));
        let (tier, removed) = join(self.load(Vec::new()), self.remove(names)).await;
        let (tier, head) = (removed.and(tier)?, self.chain.head());
        tier.restore(&Rc::new(tier.files()), head).await?;
        Tenure::of(head.nonce()).write(&self.plain).await?;
        Ok(tier)
    }

    async fn remove(&self, names: Vec<String>) -> Result<()> {
        let disk = &self.plain.disk;
        let removals = stream::iter(names).map(async |name| {
            let removed = disk.remove(&name).await;
            removed.map_err(|it| Error::io(format_args!("remove {}", disk.describe(&name)), &it))
        });
        edit(removals).await
    }

    async fn recover(&self, tier: &Rc<Tier>, catalog: &Catalog, wary: bool) -> Result<Rc<Shard>> {
        let files = Rc::new(tier.files());
        files.is_wary.set(wary);
        tier.check_checkpoint(&files).await?;
        let shard = Shard::recover(self.options, files.clone(), self.neighbours.clone(), catalog);
        shard.await.inspect(|_| files.is_wary.set(false))
    }

    /// Goes on from the store in place of a directory with `damage`.
    async fn start_over(&self, damage: &Error, catalog: &Catalog) -> Result<Rc<Shard>> {
        tracing::error!(
            "{damage}; shard {} goes on from the store, without what that lacks of topics below \
             the durability store, and keeps its newest segments as {}*",
            self.options.id,
            self.plain.disk.describe(ASIDE)
        );
        let names = self.set_aside().await?;
        let shard = self.recover(&self.refill().await?, catalog, false).await?;
        // Only now is the store known to have the rest.
        let stored = end_of(self.chain.head()).segment;
        let is_stored = |name: &Name| !matches!(*name, Name::Segment(id) if id >= stored);
        let spent = names.into_iter().filter(is_stored).map(|name| format!("{ASIDE}{name}"));
        self.remove(spent.collect()).await.ok();
        Ok(shard)
    }

    /// Makes the directory stale, and renames its files in place of any that were set aside before.
    async fn set_aside(&self) -> Result<Vec<Name>> {
        Tenure::default().write(&self.plain).await?;
        let listed = self.plain.list().await?;
        let names: Vec<_> = listed.iter().filter_map(|name| Name::parse(name)).collect();
        self.remove(listed.into_iter().filter(|name| name.starts_with(ASIDE)).collect()).await?;
        let renames = stream::iter(names.clone()).map(async |name| {
            let (from, to) = (name.to_string(), format!("{ASIDE}{name}"));
            let renamed = self.plain.disk.rename(&from, &to).await;
            renamed.map_err(|error| self.plain.failed("rename", name, &error))
        });
        edit(renames).await.map(|()| names)
    }
}

/// Makes some changes to the directory at once. None is still under way when one has failed.
async fn edit(edits: impl Stream<Item = impl Future<Output = Result<()>>>) -> Result<()> {
    edits.buffer_unordered(EDITS).fold(Ok(()), async |all, one| all.and(one)).await
}

/// Whether a shard has made the file, and a stale directory has no use for it.
fn is_disposable(name: &str) -> bool {
    Name::parse(name).is_some()
        || [Name::Spare, Name::Reserve].iter().any(|own| own.to_string() == name)
        || name.starts_with(CACHED)
        || name.starts_with("next-")
        || name.ends_with(".torn")
}
