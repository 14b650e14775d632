//! A directory and a thread in memory, with no delays and no faults: the input is the only fault.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::{poll_fn, ready};
use std::io::{self, ErrorKind};
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use strandlog_engine::host::{Buffer, Bytes, Disk, File, Io, Mode, Neighbours, Priority, Runtime};
use strandlog_model::{Result, TenantId, Timestamp};

/// More rounds of polls than any input can give work for.
const ROUNDS: usize = 100_000;

/// Every file of a directory, by name.
pub type Contents = BTreeMap<String, Arc<Vec<u8>>>;

#[derive(Default)]
struct Inode {
    /// Shared with the sample until it is written. Past its end the file holds zeros.
    bytes: RefCell<Arc<Vec<u8>>>,
    len: Cell<usize>,
}

#[derive(Default)]
struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

/// All that a shard needs.
#[derive(Default)]
pub struct Host {
    files: RefCell<BTreeMap<String, Rc<Inode>>>,
    tasks: RefCell<Vec<LocalBoxFuture<'static, ()>>>,
    woken: Arc<Flag>,
    uptime: Rc<Cell<Duration>>,
    salts: Cell<u64>,
}

impl Host {
    /// A host whose directory holds `contents`, and whose salts start after `salt`.
    pub fn new(contents: Contents, salt: u64) -> Rc<Self> {
        let inode = |bytes: Arc<Vec<u8>>| Inode { len: bytes.len().into(), bytes: bytes.into() };
        let files = contents.into_iter().map(|(name, bytes)| (name, Rc::new(inode(bytes))));
        Rc::new(Self {
            files: RefCell::new(files.collect()),
            salts: salt.into(),
            ..Self::default()
        })
    }

    /// What has been written to each file.
    pub fn contents(&self) -> Contents {
        let files = self.files.borrow();
        files.iter().map(|(name, inode)| (name.clone(), inode.bytes.borrow().clone())).collect()
    }

    /// Has a bit of the file `name` rot.
    pub fn flip(&self, name: &str, position: usize) {
        Arc::make_mut(&mut self.files.borrow()[name].bytes.borrow_mut())[position] ^= 1;
    }

    /// Runs `future` among the tasks. Gives `None` if it still waits when all have come to rest.
    pub fn run<T>(&self, future: impl Future<Output = T>) -> Option<T> {
        let (mut future, waker) = (pin!(future), Waker::from(self.woken.clone()));
        let context = &mut Context::from_waker(&waker);
        for _ in 0..ROUNDS {
            self.woken.0.store(false, Relaxed);
            if let Poll::Ready(value) = future.as_mut().poll(context) {
                return Some(value);
            }
            let mut tasks = self.tasks.take();
            tasks.retain_mut(|task| task.as_mut().poll(context).is_pending());
            self.tasks.borrow_mut().append(&mut tasks);
            if !self.woken.0.load(Relaxed) {
                return None;
            }
        }
        panic!("a task never comes to rest");
    }

    /// Lets `span` go by, and the tasks do what they then have to.
    pub fn wait(&self, span: Duration) {
        self.uptime.set(self.uptime.get() + span);
        self.run(std::future::pending::<()>());
    }

    /// Ends every task where it stands. Until then, they and the host keep each other alive.
    pub fn kill(&self) {
        drop(self.tasks.take());
    }

    fn take(&self, name: &str) -> io::Result<Rc<Inode>> {
        self.files.borrow_mut().remove(name).ok_or(ErrorKind::NotFound.into())
    }
}

fn now<T: 'static>(result: io::Result<T>) -> Io<'static, T> {
    Box::pin(ready(result))
}

struct Pages(Vec<u8>);

impl AsRef<[u8]> for Pages {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl AsMut<[u8]> for Pages {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

impl Buffer for Pages {
    fn truncate(&mut self, len: usize) {
        self.0.truncate(len);
    }
}

impl Disk for Host {
    fn buffer(&self, len: usize) -> Rc<dyn Buffer> {
        Rc::new(Pages(vec![0; len]))
    }

    fn open<'a>(&'a self, name: &'a str, mode: Mode) -> Io<'a, Rc<dyn File>> {
        let mut files = self.files.borrow_mut();
        if mode == Mode::Create || (mode == Mode::Commit && !files.contains_key(name)) {
            files.insert(name.to_owned(), Rc::default());
        }
        now(files.get(name).map(|inode| inode.clone() as _).ok_or(ErrorKind::NotFound.into()))
    }

    fn list(&self) -> Io<'_, Vec<String>> {
        now(Ok(self.files.borrow().keys().cloned().collect()))
    }

    fn rename<'a>(&'a self, from: &'a str, to: &'a str) -> Io<'a, ()> {
        now(self.take(from).map(|inode| _ = self.files.borrow_mut().insert(to.to_owned(), inode)))
    }

    fn remove<'a>(&'a self, name: &'a str) -> Io<'a, ()> {
        now(self.take(name).map(drop))
    }

    fn sync_directory(&self) -> Io<'_, ()> {
        now(Ok(()))
    }

    fn describe(&self, name: &str) -> String {
        name.to_owned()
    }
}

impl File for Inode {
    fn read(&self, position: u64, len: usize) -> Io<'_, Bytes> {
        let (start, bytes) = ((position as usize).min(self.len.get()), self.bytes.borrow());
        let mut out = vec![0; len.min(self.len.get() - start)];
        let written = bytes.get(start..).unwrap_or_default();
        let shared = written.len().min(out.len());
        out[..shared].copy_from_slice(&written[..shared]);
        now(Ok(Box::new(out) as Bytes))
    }

    fn write(&self, position: u64, buffer: Rc<dyn Buffer>) -> Io<'_, usize> {
        let (new, mut bytes) = ((*buffer).as_ref(), self.bytes.borrow_mut());
        let (range, bytes) =
            (position as usize..position as usize + new.len(), Arc::make_mut(&mut bytes));
        bytes.extend_from_slice(&vec![0; range.end.saturating_sub(bytes.len())]);
        self.len.set(self.len.get().max(range.end));
        bytes[range].copy_from_slice(new);
        now(Ok(new.len()))
    }

    fn allocate(&self, len: u64) -> Io<'_, ()> {
        self.len.set(self.len.get().max(len as usize));
        now(Ok(()))
    }

    fn truncate(&self, len: u64) -> Io<'_, ()> {
        self.len.set(len as usize);
        let mut bytes = self.bytes.borrow_mut();
        if bytes.len() > len as usize {
            Arc::make_mut(&mut bytes).truncate(len as usize);
        }
        now(Ok(()))
    }

    fn sync(&self) -> Io<'_, ()> {
        now(Ok(()))
    }

    fn size(&self) -> Io<'_, u64> {
        now(Ok(self.len.get() as u64))
    }
}

impl Runtime for Host {
    fn now(&self) -> Timestamp {
        Timestamp(1_700_000_000_000_000_000).after(self.uptime())
    }

    fn uptime(&self) -> Duration {
        self.uptime.get()
    }

    fn random(&self) -> u64 {
        self.salts.set(self.salts.get() + 1);
        self.salts.get().wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }

    fn sleep(&self, span: Duration) -> LocalBoxFuture<'static, ()> {
        // Every round polls every task, so it needs no waker.
        let (uptime, due) = (self.uptime.clone(), self.uptime().saturating_add(span));
        Box::pin(poll_fn(move |_| if uptime.get() < due { Poll::Pending } else { Poll::Ready(()) }))
    }

    fn pause(&self) -> LocalBoxFuture<'static, ()> {
        Box::pin(futures_lite::future::yield_now())
    }

    fn spawn(&self, _: Priority, task: LocalBoxFuture<'static, ()>) {
        self.woken.0.store(true, Relaxed);
        self.tasks.borrow_mut().push(task);
    }
}

impl Neighbours for Host {
    fn append(&self, _: TenantId, _: Vec<u8>) -> LocalBoxFuture<'static, Result<()>> {
        Box::pin(ready(Ok(())))
    }
}
