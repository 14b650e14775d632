//! An object store in memory that keeps no more promises than [`Store`] makes.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use strandlog_engine::host::Runtime;
use strandlog_model::{Error, ErrorKind};
use strandlog_tier::{Names, Request, Store};

use super::Thread;
use crate::say;

type Objects = BTreeMap<String, Vec<u8>>;
/// What a request does to the objects, and what it answers.
type Effect<T> = Box<dyn FnOnce(&mut Objects) -> T>;

/// The longest that a request stalls.
const STALL: Duration = Duration::from_secs(30);

/// One shard's folder of a store. A clone is another handle to it.
#[derive(Clone)]
pub struct MemoryStore(Rc<Shared>);

/// The store itself. A field that is called odds is for [`Thread::one_in`].
pub struct Shared {
    thread: Rc<Thread>,
    /// Every object.
    pub objects: RefCell<Objects>,
    /// Changes that nobody waits for any more. Each may yet be made, however late.
    strays: RefCell<Vec<Effect<()>>>,
    /// That a request fails: before its effect, after it, or with that still to come.
    pub failure_odds: Cell<usize>,
    /// That a request takes many seconds.
    pub stall_odds: Cell<usize>,
    /// Every request fails.
    pub is_down: Cell<bool>,
    /// Every request for a name that starts like this fails.
    pub refuses: Cell<Option<&'static str>>,
    /// Some request has failed or stalled since this was last reset.
    pub has_failed: Cell<bool>,
    /// Counts the puts, conditional or not.
    pub puts: Cell<u64>,
    /// Counts the gets.
    pub gets: Cell<u64>,
    /// Counts the listings.
    pub lists: Cell<u64>,
    /// Counts the bytes of the objects and names that those have given.
    pub bytes_got: Cell<u64>,
    /// What each request takes by the clock, beyond any stall.
    pub latency: Cell<Duration>,
}

impl std::ops::Deref for MemoryStore {
    type Target = Shared;
    fn deref(&self) -> &Shared {
        &self.0
    }
}

/// A request on its way. If its sender dies or gives up, it becomes a stray.
struct Travelling<T: 'static>(MemoryStore, Option<Effect<T>>);

impl<T> Drop for Travelling<T> {
    fn drop(&mut self) {
        let stray = |effect: Effect<T>| Box::new(move |all: &mut Objects| drop(effect(all))) as _;
        self.0.strays.borrow_mut().extend(self.1.take().map(stray));
    }
}

impl MemoryStore {
    /// An empty one, with no faults.
    pub fn new(thread: Rc<Thread>) -> Self {
        let (objects, strays, failure_odds, stall_odds, is_down) = Default::default();
        let (refuses, has_failed, puts, gets, lists, bytes_got, latency) = Default::default();
        Self(Rc::new(Shared {
            thread,
            objects,
            strays,
            failure_odds,
            stall_odds,
            is_down,
            refuses,
            has_failed,
            puts,
            gets,
            lists,
            bytes_got,
            latency,
        }))
    }

    /// The bytes of all objects.
    pub fn bytes(&self) -> usize {
        self.objects.borrow().values().map(Vec::len).sum()
    }

    fn request<T: 'static>(&self, verb: &'static str, name: &str, effect: Effect<T>) -> Request<T> {
        let (mut request, store, name) =
            (Travelling(self.clone(), Some(effect)), self.clone(), name.to_owned());
        Box::pin(async move {
            let thread = &store.thread;
            let fail = |fault| {
                say!(thread, "store: {verb} {name}: {fault}");
                thread.trace.count(fault);
                store.has_failed.set(true);
                Err(Error::new(ErrorKind::Failed, format!("cannot {verb} {name}: the store fails")))
            };
            store.travel().await;
            store.land_a_stray();
            let is_refused = store.refuses.get().is_some_and(|stem| name.starts_with(stem));
            let fault = match () {
                () if store.is_down.get() || is_refused => Some(0),
                () => thread.one_in(store.failure_odds.get()).then(|| thread.below(3)),
            };
            if fault == Some(1) {
                return fail("store_timeouts");
            }
            let effect = request.1.take().expect("it is taken once");
            if fault == Some(0) {
                return fail("store_errors");
            }
            let answer = effect(&mut store.objects.borrow_mut());
            say!(thread, "store: {verb} {name}");
            store.travel().await;
            if fault.is_some() { fail("store_lost_replies") } else { Ok(answer) }
        })
    }

    async fn travel(&self) {
        if self.thread.one_in(self.stall_odds.get()) {
            self.thread.trace.count("store_stalls");
            self.has_failed.set(true);
            self.thread.sleep(self.thread.span(STALL)).await;
        }
        if !self.latency.get().is_zero() {
            self.thread.sleep(self.latency.get() / 2).await;
        }
        self.thread.delay().await;
    }

    /// Counts the bytes of what `request` gives, by their `len`.
    fn count<T: 'static>(&self, request: Request<T>, len: fn(&T) -> usize) -> Request<T> {
        let store = self.clone();
        let count = move |got: &T| store.bytes_got.update(|bytes| bytes + len(got) as u64);
        Box::pin(async { request.await.inspect(count) })
    }

    fn land_a_stray(&self) {
        let count = self.strays.borrow().len();
        if count > 0 && self.failure_odds.get() > 0 && self.thread.one_in(6) {
            let stray = self.strays.borrow_mut().swap_remove(self.thread.below(count));
            self.thread.trace.count("store_late_requests");
            stray(&mut self.objects.borrow_mut());
        }
    }
}

impl Store for MemoryStore {
    fn put(&self, name: &str, contents: Vec<u8>) -> Request<()> {
        self.puts.update(|puts| puts + 1);
        let own = name.to_owned();
        self.request("put", name, Box::new(|all| _ = all.insert(own, contents)))
    }

    fn create(&self, name: &str, contents: Vec<u8>) -> Request<bool> {
        self.puts.update(|puts| puts + 1);
        let own = name.to_owned();
        let create =
            |all: &mut Objects| !all.contains_key(&own) && all.insert(own, contents).is_none();
        self.request("create", name, Box::new(create))
    }

    fn get(&self, name: &str) -> Request<Option<Vec<u8>>> {
        self.gets.update(|gets| gets + 1);
        let own = name.to_owned();
        let get = self.request("get", name, Box::new(move |all| all.get(&own).cloned()));
        self.count(get, |object: &Option<Vec<u8>>| object.as_ref().map_or(0, Vec::len))
    }

    fn list(&self, folder: &str) -> Names {
        self.list_after(folder, "")
    }

    fn list_after(&self, folder: &str, name: &str) -> Names {
        self.lists.update(|lists| lists + 1);
        let (stem, after) = (format!("{folder}/"), name.to_owned());
        let list = move |all: &mut Objects| {
            all.keys()
                .rev()
                .filter_map(|name| name.strip_prefix(&stem))
                .filter(|name| **name > *after)
                .map(str::to_owned)
                .collect()
        };
        let names = self.request("list", folder, Box::new(list));
        let names = self.count(names, |names: &Vec<String>| names.iter().map(String::len).sum());
        stream::once(names).boxed_local()
    }

    fn delete(&self, names: Vec<String>) -> Request<()> {
        let (thread, label) = (self.thread.clone(), names.join(" "));
        let delete = move |all: &mut Objects| {
            let deleted = names.iter().filter(|&name| all.remove(name).is_some()).count();
            thread.trace.add("objects_deleted", deleted as u64);
        };
        self.request("delete", &label, Box::new(delete))
    }

    fn describe(&self, name: &str) -> String {
        format!("store/{name}")
    }
}
