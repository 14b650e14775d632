//! A real store, through `object_store`. Requests, compression and checksums run on threads of its own.

mod connect;
mod raw;
mod survey;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures_channel::{mpsc, oneshot};
use futures_util::future::poll_fn;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::aws::AmazonS3Builder;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use strandlog_model::codec::Coding;
use strandlog_model::{Error, ErrorKind, Result};
use tokio::runtime::{Builder, Handle, Runtime};

pub use self::survey::Holding;
use crate::{Names, Request, Store, object};

/// The names that a store lists or deletes in one request.
const PAGE: usize = 1000;
const MOST_THREADS: usize = 8;

/// A folder of a store. Clones and subfolders share their connections and their counters.
#[derive(Clone)]
pub struct Bucket {
    client: Arc<Client>,
    threads: Arc<Threads>,
    /// Empty, or ending in a slash.
    folder: String,
    coding: Coding,
}

struct Client {
    url: String,
    store: Arc<dyn ObjectStore>,
    prefix: Path,
    puts: AtomicU64,
    gets: AtomicU64,
    lists: AtomicU64,
    deletes: AtomicU64,
    bytes_put: AtomicU64,
    bytes_got: AtomicU64,
    failures: AtomicU64,
}

struct Threads {
    handle: Handle,
    runtime: Option<Runtime>,
}

impl Drop for Threads {
    fn drop(&mut self) {
        // The usual way waits, which panics inside another runtime.
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl Client {
    fn path(&self, name: &str) -> Path {
        self.prefix.parts().chain(name.split('/').map(Into::into)).collect()
    }

    fn failed(&self, verb: &str, name: &str, error: &object_store::Error) -> Error {
        self.failures.fetch_add(1, Relaxed);
        let message = format!("cannot {verb} {}/{name}: {}", self.url, connect::explain(error));
        Error::new(ErrorKind::Failed, message)
    }

    /// Says whether the object was put.
    async fn put(
        &self,
        coding: &Coding,
        name: &str,
        contents: Vec<u8>,
        mode: PutMode,
    ) -> Result<bool> {
        let object = object::encode(coding, name, &contents)?;
        drop(contents);
        self.puts.fetch_add(1, Relaxed);
        self.bytes_put.fetch_add(object.len() as u64, Relaxed);
        let is_conditional = mode == PutMode::Create;
        match self.store.put_opts(&self.path(name), object.into(), mode.into()).await {
            Ok(_) => Ok(true),
            Err(object_store::Error::AlreadyExists { .. }) if is_conditional => Ok(false),
            Err(error) => Err(self.failed("put", name, &error)),
        }
    }

    async fn get(&self, coding: &Coding, name: &str) -> Result<Option<Vec<u8>>> {
        self.gets.fetch_add(1, Relaxed);
        let object = match async { self.store.get(&self.path(name)).await?.bytes().await }.await {
            Ok(object) => object,
            Err(object_store::Error::NotFound { .. }) => return Ok(None),
            Err(error) => return Err(self.failed("get", name, &error)),
        };
        self.bytes_got.fetch_add(object.len() as u64, Relaxed);
        let contents = object::decode(coding, name, &object);
        contents.map(Some).map_err(|error| error.at(format_args!("{}/{name}", self.url)))
    }

    async fn list(
        &self,
        folder: &str,
        after: Option<&str>,
        mut out: mpsc::Sender<Result<Vec<String>>>,
    ) {
        let prefix = self.path(folder);
        let mut objects = match after.map(|name| self.path(&format!("{folder}/{name}"))) {
            Some(after) => self.store.list_with_offset(Some(&prefix), &after),
            None => self.store.list(Some(&prefix)),
        };
        loop {
            self.lists.fetch_add(1, Relaxed);
            let names = objects.by_ref().take(PAGE);
            let names = names.map_ok(|it| it.location.filename().unwrap_or_default().to_owned());
            let page: Result<Vec<_>, _> = names.try_collect().await;
            let is_last = !page.as_ref().is_ok_and(|page| page.len() == PAGE);
            let page = page.map_err(|error| self.failed("list", folder, &error));
            let has_room = poll_fn(|context| out.poll_ready(context)).await;
            if has_room.and_then(|()| out.start_send(page)).is_err() || is_last {
                return;
            }
        }
    }

    async fn delete(&self, names: &[String]) -> Result<()> {
        self.deletes.fetch_add(names.len() as u64, Relaxed);
        let paths: Vec<_> = names.iter().map(|name| Ok(self.path(name))).collect();
        let mut outcomes = self.store.delete_stream(stream::iter(paths).boxed());
        while let Some(outcome) = outcomes.next().await {
            match outcome {
                Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(self.failed("delete from", "", &error)),
            }
        }
        Ok(())
    }
}

impl Bucket {
    /// The store at `url`, with the credentials of the environment. It makes no request yet.
    pub fn open(url: &str) -> Result<Self> {
        Self::connect(url, AmazonS3Builder::from_env())
    }

    /// The same for an S3 store, with `variables` in place of the environment.
    pub fn open_s3(url: &str, variables: &[(&str, String)]) -> Result<Self> {
        Self::connect(url, connect::s3_of(variables)?)
    }

    fn connect(url: &str, s3: AmazonS3Builder) -> Result<Self> {
        let (store, prefix) = connect::connect(url, s3)?;
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let mut builder = Builder::new_multi_thread();
        builder.worker_threads(cores.min(MOST_THREADS)).thread_name("store").enable_all();
        let runtime = builder.build().map_err(|error| Error::io("start a thread", &error))?;
        let [puts, gets, lists, deletes, bytes_put, bytes_got, failures] = Default::default();
        let url = url.trim_end_matches('/').to_owned();
        let client = Client {
            url,
            store,
            prefix,
            puts,
            gets,
            lists,
            deletes,
            bytes_put,
            bytes_got,
            failures,
        };
        let threads = Threads { handle: runtime.handle().clone(), runtime: Some(runtime) };
        Ok(Self {
            client: Arc::new(client),
            threads: Arc::new(threads),
            folder: String::new(),
            coding: Coding::PLAIN,
        })
    }

    /// The same, with every object passing through `coding`.
    #[must_use]
    pub fn with_coding(self, coding: Coding) -> Self {
        Self { coding, ..self }
    }

    /// The folder `name` within this one.
    #[must_use]
    pub fn folder(&self, name: &str) -> Self {
        Self { folder: format!("{}{name}/", self.folder), ..self.clone() }
    }

    /// The requests and the stored bytes so far, under the names that `stats` shows.
    pub fn figures(&self) -> [(&'static str, u64); 7] {
        let client = &*self.client;
        [
            ("store_puts", &client.puts),
            ("store_gets", &client.gets),
            ("store_lists", &client.lists),
            ("store_deletes", &client.deletes),
            ("store_bytes_put", &client.bytes_put),
            ("store_bytes_got", &client.bytes_got),
            ("store_failures", &client.failures),
        ]
        .map(|(name, count)| (name, count.load(Relaxed)))
    }

    fn names(&self, folder: &str, after: Option<String>) -> Names {
        let (out, pages) = mpsc::channel(0);
        let ended = self.start(folder, |client, folder| async move {
            client.list(&folder, after.as_deref(), out).await;
            Ok(Vec::new())
        });
        // So that a listing that is cut short cannot pass for a whole one.
        pages.chain(stream::once(ended)).boxed_local()
    }

    /// Starts the request that `make` gives for the whole name of an object.
    fn start<T, F>(&self, name: &str, make: impl FnOnce(Arc<Client>, String) -> F) -> Request<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        // Not tokio's own handle, which stalls when it is awaited by blocking inside a runtime.
        let (done, outcome) = oneshot::channel();
        let request = make(self.client.clone(), format!("{}{name}", self.folder));
        self.threads.handle.spawn(async move { done.send(request.await).ok() });
        Box::pin(async {
            let stopped = |_| Error::unavailable("the server is stopping");
            outcome.await.map_err(stopped)?
        })
    }
}

impl Store for Bucket {
    fn put(&self, name: &str, contents: Vec<u8>) -> Request<()> {
        let coding = self.coding.clone();
        self.start(name, |client, name| async move {
            client.put(&coding, &name, contents, PutMode::Overwrite).await.map(drop)
        })
    }

    fn create(&self, name: &str, contents: Vec<u8>) -> Request<bool> {
        let coding = self.coding.clone();
        self.start(name, |client, name| async move {
            client.put(&coding, &name, contents, PutMode::Create).await
        })
    }

    fn create_plain(&self, name: &str, contents: Vec<u8>) -> Request<bool> {
        self.clone().with_coding(Coding::PLAIN).create(name, contents)
    }

    fn get(&self, name: &str) -> Request<Option<Vec<u8>>> {
        let coding = self.coding.clone();
        self.start(name, |client, name| async move { client.get(&coding, &name).await })
    }

    fn list(&self, folder: &str) -> Names {
        self.names(folder, None)
    }

    fn list_after(&self, folder: &str, name: &str) -> Names {
        self.names(folder, Some(name.to_owned()))
    }

    fn delete(&self, names: Vec<String>) -> Request<()> {
        self.start("", |client, folder| async move {
            let names: Vec<_> = names.iter().map(|name| format!("{folder}{name}")).collect();
            client.delete(&names).await
        })
    }

    fn describe(&self, name: &str) -> String {
        format!("{}/{}{name}", self.client.url, self.folder)
    }
}
