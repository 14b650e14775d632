//! Making extensions from what the catalog keeps, on a thread of its own so that no shard waits.

use std::collections::{HashMap, HashSet};
use std::fmt::Debug;
use std::sync::{Arc, Mutex, MutexGuard, mpsc};

use futures_channel::oneshot;
use strandlog_engine::catalog::{Catalog, Source, Wish};
use strandlog_model::extension::{Extension, Point};
use strandlog_model::sync::lock;
use strandlog_model::{Error, ErrorKind, Result, SchemaSource, SchemaVersion, TenantId};

use crate::stopping;

/// Compilers recurse over what users have written.
pub(crate) const STACK_BYTES: usize = 64 << 20;

/// The extensions that a server has, and the means to make more.
///
/// A method that takes a module or a schema may be slow. The others must not be.
pub trait Loader: Debug + Send + Sync {
    /// Those that are part of the server, which every tenant can name.
    fn natives(&self) -> Vec<(String, Arc<dyn Extension>)>;
    /// A filter from tests of fields.
    fn tests(&self, tests: &[String]) -> Result<Arc<dyn Extension>>;
    /// A hook that lets through so many bytes a second, over all cores.
    fn rate(&self, bytes: u64) -> Result<Arc<dyn Extension>>;
    /// What a module's file defines.
    fn module(&self, code: &[u8]) -> Result<Arc<dyn Extension>>;
    /// A hook that holds records to a schema. Its versions come oldest first.
    fn schema(&self, versions: &[Arc<SchemaVersion>]) -> Result<Arc<dyn Extension>>;
    /// Checks that `new` is a schema, and that it would break no reader of the `earlier` versions.
    fn check_schema(&self, new: &SchemaSource, earlier: &[Arc<SchemaVersion>]) -> Result<()>;
}

/// Work for the library's thread; `None` ends it.
pub(crate) type Chore = Option<Box<dyn FnOnce(&Library) + Send>>;

pub(crate) struct Library {
    loader: Arc<dyn Loader>,
    pub natives: HashMap<String, Arc<dyn Extension>>,
    /// By [`Source::id`].
    made: Mutex<HashMap<u32, Arc<dyn Extension>>>,
    chores: mpsc::Sender<Chore>,
}

impl Library {
    pub fn new(loader: Arc<dyn Loader>) -> (Self, mpsc::Receiver<Chore>) {
        let (natives, (chores, inbox)) = (loader.natives().into_iter().collect(), mpsc::channel());
        (Self { loader, natives, made: Mutex::default(), chores }, inbox)
    }

    /// Does chores until it is closed.
    pub fn run(&self, chores: mpsc::Receiver<Chore>) {
        // Where it has to share a core, the shards go first. It works without that too.
        rustix::process::setpriority_process(Some(rustix::thread::gettid()), 10).ok();
        chores.into_iter().map_while(|chore| chore).for_each(|chore| chore(self));
        self.lock().clear();
    }

    pub fn close(&self) {
        self.chores.send(None).ok();
    }

    /// Has its thread do `work`.
    pub async fn compile<T: Send + 'static>(
        &self,
        work: impl FnOnce(&dyn Loader) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.aside(|library| work(&*library.loader)).await
    }

    async fn aside<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (done, outcome) = oneshot::channel();
        self.chores.send(Some(Box::new(|library| _ = done.send(work(library))))).ok();
        outcome.await.map_err(|_| stopping())?
    }

    pub async fn extension(&self, source: Source) -> Result<Arc<dyn Extension>> {
        match source.id().map(|id| self.lock().get(&id).cloned()) {
            None => self.make(&source),
            Some(Some(made)) => Ok(made),
            Some(None) => self.aside(move |library| library.make(&source)).await,
        }
    }

    fn make(&self, source: &Source) -> Result<Arc<dyn Extension>> {
        // Several shards may have asked for it at once.
        if let Some(made) = source.id().and_then(|id| self.lock().get(&id).cloned()) {
            return Ok(made);
        }
        let made = match source {
            Source::Native(name) => return self.native(name).cloned(),
            Source::Tests(tests) => return self.loader.tests(tests),
            Source::Schema(versions) => self.loader.schema(versions),
            Source::Module(module) => self.loader.module(&module.code),
        };
        let made = made.map_err(|error| error.at(source))?;
        source.id().into_iter().for_each(|id| self.keep(id, made.clone()));
        Ok(made)
    }

    fn native(&self, name: &str) -> Result<&Arc<dyn Extension>> {
        self.natives.get(name).ok_or_else(|| {
            let message =
                format!("there is no extension {name:?}; `strandlog extension list` shows them");
            Error::new(ErrorKind::NotFound, message)
        })
    }

    /// Has `made` stand for the source with `id`.
    pub fn keep(&self, id: u32, made: Arc<dyn Extension>) {
        self.lock().insert(id, made);
    }

    /// Lets go of what `catalog` no longer has.
    pub fn tidy(&self, catalog: &Catalog) {
        let ids: HashSet<_> = catalog.sources.ids().collect();
        // They are dropped once the lock is free, since shards take it.
        let _gone: Vec<_> = self.lock().extract_if(|id, _| !ids.contains(id)).collect();
    }

    /// Checks that this server has the extensions that `wish` names, each for its use.
    pub fn check(&self, catalog: &Catalog, tenant: TenantId, wish: &Wish) -> Result<()> {
        let check = |point: Point, name: &Option<Option<String>>| {
            let Some(Some(name)) = name else { return Ok(()) };
            let fits = match catalog.sources.extension(tenant, name) {
                Source::Module(module) => module.points.contains(&point),
                _ => self.native(name)?.points().contains(&point),
            };
            let unfit = || Error::bad_input(format!("the extension {name:?} is no {point}"));
            fits.then_some(()).ok_or_else(unfit)
        };
        match wish {
            Wish::CreateTopic { settings } | Wish::SetTopic { settings } => {
                check(Point::Hook, &settings.on_append).and(check(Point::Fold, &settings.fold))
            }
            Wish::CreateGroup { settings, .. } | Wish::SetGroup { settings } => {
                let mut tests = settings.tests.iter().filter(|tests| !tests.is_empty());
                tests.try_for_each(|tests| self.loader.tests(tests).map(drop))?;
                check(Point::Filter, &settings.filter)
            }
            Wish::CreateTenant { quotas } | Wish::SetTenant { quotas } => {
                let mut rates =
                    [quotas.append_rate, quotas.read_rate].into_iter().flatten().flatten();
                rates.try_for_each(|bytes| self.loader.rate(bytes).map(drop))
            }
            _ => Ok(()),
        }
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<u32, Arc<dyn Extension>>> {
        lock(&self.made)
    }
}
