//! The extensions that a topic, a read or a group passes its records through, in their order.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use strandlog_model::extension::{AppendHook, Extension, Filter};
use strandlog_model::record::Stored;
use strandlog_model::{Error, ErrorKind, GroupInfo, Result, TenantId, TopicInfo};

use crate::Shard;
use crate::catalog::{Change, Source};
use crate::shard::Parts;

pub(crate) type Hooks = Stages<dyn AppendHook>;
pub(crate) type Filters = Stages<dyn Filter>;

/// They are made on first use, so that one that nobody uses costs nothing.
pub(crate) struct Stages<T: ?Sized> {
    sources: Vec<Source>,
    made: OnceCell<RefCell<Vec<Box<T>>>>,
}

impl<T: ?Sized> Stages<T> {
    /// Has `slot` hold the stages of `sources`, or none if there are none. Those that it has
    /// stay if they are the same.
    fn set(slot: &RefCell<Option<Rc<Self>>>, sources: Vec<Source>) {
        if slot.borrow().as_ref().is_none_or(|old| old.sources != sources) {
            slot.replace(Self::new(sources).map(Rc::new));
        }
    }

    pub fn new(sources: Vec<Source>) -> Option<Self> {
        (!sources.is_empty()).then(|| Self { sources, made: OnceCell::new() })
    }

    /// Makes them, unless that has been done. The other methods need it.
    pub async fn load(
        &self,
        parts: &Parts,
        make: impl Fn(&dyn Extension) -> Result<Box<T>>,
    ) -> Result<()> {
        if self.made.get().is_none() {
            let mut made = Vec::new();
            for source in &self.sources {
                let extension = parts.neighbours.extension(source.clone()).await?;
                made.push(make(&*extension).map_err(|error| error.at(source))?);
            }
            self.made.get_or_init(|| RefCell::new(made));
        }
        Ok(())
    }

    /// Lends them to `work`, each with its source.
    #[inline]
    pub fn with<R>(&self, work: impl FnOnce(&mut [Box<T>], &[Source]) -> R) -> R {
        work(&mut self.made.get().expect("they were loaded").borrow_mut(), &self.sources)
    }
}

impl Shard {
    /// Gives topics and groups the extensions that they have after `change`.
    pub(crate) fn equip(&self, change: &Change) {
        match change {
            Change::PutTopic { tenant, topic } => self.equip_topic(*tenant, topic),
            Change::PutGroup { tenant, group } => self.equip_group(*tenant, group),
            // A name that has lost its module may stand for an extension of the server's.
            Change::PutSchema { tenant, .. }
            | Change::PutModule { tenant, .. }
            | Change::DeleteModule { tenant, .. } => {
                let catalog = self.catalog();
                catalog.topics.after(*tenant, "").for_each(|it| self.equip_topic(*tenant, it));
                catalog.groups.after(*tenant, "").for_each(|it| self.equip_group(*tenant, it));
            }
            _ => {}
        }
    }

    fn equip_topic(&self, tenant: TenantId, TopicInfo { id, settings, .. }: &TopicInfo) {
        let (Some(topic), catalog) = (self.topics.borrow().get(id).cloned(), self.catalog()) else {
            return;
        };
        let named = |name: &String| catalog.sources.extension(tenant, name);
        let schema =
            settings.schema.as_ref().and_then(|it| catalog.sources.schemas.find(tenant, it));
        let hooks = settings.on_append.iter().map(named).chain(schema.cloned().map(Source::Schema));
        Hooks::set(&topic.hooks, hooks.collect());
        self.set_fold(&topic, settings.fold.as_ref().map(named));
    }

    fn equip_group(&self, tenant: TenantId, GroupInfo { id, settings, .. }: &GroupInfo) {
        let filters =
            self.catalog().sources.filters(tenant, &settings.tests, settings.filter.as_deref());
        self.groups.borrow().get(id).inspect(|group| Filters::set(&group.filters, filters));
    }
}

impl Filters {
    /// Whether all of them keep `record`.
    pub fn keep(&self, record: &Stored<'_>) -> Result<bool> {
        self.with(|filters, sources| {
            for (filter, source) in filters.iter_mut().zip(sources) {
                if !filter.keeps(record).map_err(|error| failure(source, record, &error))? {
                    return Ok(false);
                }
            }
            Ok(true)
        })
    }
}

/// The error of an extension that has failed on `record`. It is never of a kind that is retried.
pub(crate) fn failure(source: &Source, record: &Stored<'_>, error: &Error) -> Error {
    let (key, version) = (String::from_utf8_lossy(record.body.key), record.stamp.version);
    Error::new(ErrorKind::Failed, format!("{source} failed on version {version} of {key}: {error}"))
}

/// Counts calls of extensions, which may each take a while, and says when others should have a turn.
#[derive(Default)]
pub(crate) struct Stride(usize);

impl Stride {
    const BYTES: usize = 16 << 10;
    const CALLS: usize = 8;

    /// Notes a call on `bytes`. One that has `failed` may have used all the time that it is allowed.
    #[inline]
    pub fn is_over_after(&mut self, bytes: usize, failed: bool) -> bool {
        self.0 += bytes.max(Self::BYTES / Self::CALLS);
        let is_over = failed || self.0 >= Self::BYTES;
        if is_over {
            self.0 = 0;
        }
        is_over
    }
}
