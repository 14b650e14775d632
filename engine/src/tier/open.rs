//! Opening the tier: claim the shard's chain, load its manifest, and see what the local disk has of that.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use futures_util::{StreamExt, TryStreamExt, stream};
use strandlog_model::file::Header;
use strandlog_model::{Error, ErrorKind, Result};
use strandlog_tier::{Chain, Head, Listing, Manifest};

use super::cold::{CACHED, Cold};
use super::disk::TierDisk;
use super::holdings::Holdings;
use super::upload::Published;
use super::{Tier, Tiering};
use crate::Options;
use crate::checkpoint::Checkpoint;
use crate::files::{Files, Name};
use crate::host::{Disk, Mode, PAGE, Runtime};
use crate::log::{Place, SegmentId};
use crate::signal::Gate;

/// Local files that are looked at at once.
const SURVEYS: usize = 8;
/// A segment's chunks are as large as memory allows, within these.
const CHUNK_BYTES: std::ops::RangeInclusive<usize> = 16 << 10..=4 << 20;

/// Where the stored log ends as of `head`.
pub(super) fn end_of(head: Head) -> Place {
    Place { segment: SegmentId(head.mark.segment), position: head.mark.position }
}

/// The error for a directory that lacks what its store has.
pub(super) fn behind(disk: &dyn Disk, settings: &Tiering) -> Error {
    let (path, store) = (disk.describe(""), settings.store.describe(""));
    if settings.is_shared {
        return Error::damaged(format!("{path} has lost files: {store} has newer records"));
    }
    let message = format!(
        "{store} has newer records than {path}, which must be an old copy or have lost files; \
         use `serve --restore` with an empty --data, or look for lost files with `strandlog verify`"
    );
    Error::new(ErrorKind::Failed, message)
}

impl Tier {
    /// The tier of a shard that is about to serve. From here on, no former owner can add to the store.
    pub async fn claim(
        options: &Options,
        settings: Tiering,
        local: Rc<dyn Disk>,
        runtime: Rc<dyn Runtime>,
    ) -> Result<Rc<Self>> {
        let plain = Files::new(local.clone(), runtime.clone());
        let names = plain.list().await?;
        let restores = settings.is_restoring && !names.contains(&Name::Checkpoint.to_string());
        let last = names.iter().filter_map(|name| Name::parse(name)?.segment()).max();
        let admit = |head: Head| match () {
            () if head.owner > settings.owner => Err(Chain::fenced(&*settings.store)),
            () if !restores && end_of(head).segment > last.unwrap_or_default() => {
                Err(behind(&*local, &settings))
            }
            () => Ok(()),
        };
        let chain =
            Chain::claim(settings.store.clone(), (settings.owner, runtime.random()), admit).await?;
        let (head, mut kept) = (chain.head(), Vec::new());
        for name in names {
            // What an interrupted restore has left, and chunks that a crash may have torn.
            if name.starts_with(CACHED) || (restores && Name::parse(&name).is_some()) {
                let removed = local.remove(&name).await;
                let path = local.describe(&name);
                removed.map_err(|error| Error::io(format_args!("remove {path}"), &error))?;
            } else {
                kept.push(name);
            }
        }
        let tier = Self::new(options, settings, local, runtime, Some(Rc::new(chain)));
        tier.load(head, kept).await?;
        match restores {
            true => tier.restore(&Rc::new(tier.files()), head).await?,
            false => tier.check_checkpoint(&tier.files()).await?,
        }
        Ok(tier)
    }

    /// A checkpoint that is older than the manifest's may name tables that the store has let go.
    pub(super) async fn check_checkpoint(&self, files: &Files) -> Result<()> {
        let mut place = Place::default();
        if self.holdings.borrow().local(&Name::Checkpoint.to_string()).is_some() {
            // Recovery reports one that is damaged.
            let file = files.read_whole(Name::Checkpoint).await?;
            let Ok(checkpoint) = Checkpoint::decode(&file, &self.local.coding()) else {
                return Ok(());
            };
            place = checkpoint.moment.place;
        }
        match place < self.published.borrow().checkpoint.moment.place {
            true => Err(behind(&*self.local, &self.settings)),
            false => Ok(()),
        }
    }

    /// The tier of a stopped shard, which changes nothing in the store.
    pub(super) async fn inspect(
        options: &Options,
        settings: Tiering,
        local: Rc<dyn Disk>,
        runtime: Rc<dyn Runtime>,
    ) -> Result<(Rc<Self>, Head)> {
        let head = Chain::newest(&*settings.store).await?;
        if head.owner > settings.owner {
            return Err(Chain::fenced(&*settings.store));
        }
        let names = Files::new(local.clone(), runtime.clone()).list().await?;
        let settings = Tiering { local_bytes: None, ..settings };
        let tier = Self::new(options, settings, local, runtime, None);
        let names = names.into_iter().filter(|name| !name.starts_with(CACHED));
        tier.load(head, names.collect()).await.map(|()| (tier, head))
    }

    pub(super) fn new(
        options: &Options,
        settings: Tiering,
        local: Rc<dyn Disk>,
        runtime: Rc<dyn Runtime>,
        chain: Option<Rc<Chain>>,
    ) -> Rc<Self> {
        let budget = options.budget;
        let chunk_bytes = (budget.uploads / 4).clamp(*CHUNK_BYTES.start(), *CHUNK_BYTES.end());
        let (doubt, suspects, checkpoint, published, garbage) = Default::default();
        let (is_due, is_uploading, is_hurried, puts, reliefs, refusing_until) = Default::default();
        let (trouble, failures, outage, ended, counters, changed) = Default::default();
        Rc::new(Self {
            holdings: RefCell::new(Holdings::new(settings.local_bytes.is_some())),
            settings,
            shard: options.id,
            local,
            runtime,
            chain,
            linking: Gate::new(1),
            directory: Gate::new(1),
            doubt,
            cold: Cold::new(budget.cold),
            suspects,
            fetching: Gate::new(1),
            chunk_bytes: 1 << chunk_bytes.ilog2(),
            upload_bytes: budget.uploads,
            checkpoint,
            published,
            outgrown: Cell::default(),
            garbage,
            is_due,
            is_uploading,
            is_hurried,
            puts,
            reliefs,
            refusing_until,
            trouble,
            failures,
            outage,
            ended,
            counters,
            changed,
        })
    }

    pub(super) fn disk(self: &Rc<Self>) -> Rc<dyn Disk> {
        Rc::new(TierDisk(self.clone()))
    }

    pub fn files(self: &Rc<Self>) -> Files {
        let mut files = Files::new(self.disk(), self.runtime.clone());
        files.tier = Some(self.clone());
        files
    }

    /// Takes in the manifest as of `head`, and then the local files called `names`.
    pub(super) async fn load(&self, head: Head, mut names: Vec<String>) -> Result<()> {
        let manifest = Chain::manifest(self.store(), head).await?;
        let at =
            |error: Error| error.at(format_args!("the manifest of {}", self.store().describe("")));
        let manifest = manifest.as_deref().map(Manifest::decode).transpose().map_err(at)?;
        let mut manifest = manifest.unwrap_or_default();
        let base = match manifest.base {
            Some(base) => self.download_at_start(base).try_concat().await?,
            None => Vec::new(),
        };
        let mut published = Published::default();
        let changes = std::mem::take(&mut manifest.changes);
        for (listing, is_change) in [(Listing::decode(&base).map_err(at)?, false), (changes, true)]
        {
            for (name, replica) in listing.0 {
                let unknown = || at(Error::damaged(format!("it names the unknown file {name:?}")));
                let name = Name::parse(&name).ok_or_else(unknown)?;
                self.holdings.borrow_mut().publish(name, replica, true);
                published.changed.extend(is_change.then_some(name));
            }
        }
        if head.manifest > 0 {
            published.checkpoint =
                Checkpoint::decode(&manifest.checkpoint, &self.local.coding()).map_err(at)?;
        }
        published.tails.push_back((manifest.first_tail, end_of(head)));
        published.manifest = manifest;
        self.published.replace(published);

        // In the order of their numbers, so that the oldest are evicted first.
        names.sort_unstable();
        let plain = Files::new(self.local.clone(), self.runtime.clone());
        let surveys = stream::iter(&names).map(async |name| {
            let failed =
                |error| Error::io(format_args!("open {}", plain.disk.describe(name)), &error);
            let file = self.local.open(name, Mode::Read).await.map_err(failed)?;
            Ok::<_, Error>((
                name,
                file.size().await.map_err(failed)?,
                self.is_replica(&plain, name).await?,
            ))
        });
        let mut surveys = surveys.buffered(SURVEYS);
        while let Some((name, len, same)) = surveys.try_next().await? {
            let mut holdings = self.holdings.borrow_mut();
            holdings.create(name, len).is_whole.set(true);
            same.into_iter().for_each(|name| holdings.confirm(name));
            // A crash has cut short the removal of a segment that was rewritten and then absorbed.
            // The map that is left is the store's, and describes only the store's file.
            if let Some(packed @ Name::Packed(segment)) = Name::parse(name)
                && same.is_none()
                && holdings.published().contains_key(&packed)
                && names.binary_search(&Name::Map(segment).to_string()).is_err()
            {
                holdings.confirm(packed);
                holdings.evict(name);
            }
        }
        Ok(())
    }

    /// The local file `name`, if it is the one that the manifest has, and not a later one.
    async fn is_replica(&self, plain: &Files, name: &str) -> Result<Option<Name>> {
        let Some(name) = Name::parse(name) else { return Ok(None) };
        let Some(replica) = self.holdings.borrow().replica(name) else { return Ok(None) };
        let handle = plain.open(name, Mode::Read).await?;
        let salt = Header::salt_of(&plain.read_surely(&handle, 0, PAGE).await?);
        // A damaged file must not cost the sound copy.
        Ok(salt.is_none_or(|salt| salt == replica.salt).then_some(name))
    }
}
