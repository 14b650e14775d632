//! A directory that keeps track of the changes to it that nobody waits for any more.
//!
//! Dropping a write does not undo it. If it landed after the shard had been opened again, it
//! would change a file that recovery has already judged. So it is driven to its end, and until
//! then no file is opened, renamed or removed: glommio panics if one vanishes during its open.

use std::cell::RefCell;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, Shared, join_all};
use strandlog_engine::host::{Buffer, Bytes, Disk, File, Io, Mode};
use strandlog_model::codec::Coding;

/// The changes that were begun and then dropped.
#[derive(Default)]
pub(super) struct Writes(RefCell<Vec<Shared<LocalBoxFuture<'static, ()>>>>);

impl Writes {
    fn watch<T: 'static>(
        self: &Rc<Self>,
        change: impl Future<Output = io::Result<T>> + 'static,
    ) -> Io<'static, T> {
        Box::pin(Watched { change: Some(Box::pin(change)), is_begun: false, writes: self.clone() })
    }

    /// Returns once those that have been dropped so far are over.
    pub fn finish(&self) -> impl Future<Output = ()> + use<> {
        let mut dropped = self.0.borrow_mut();
        dropped.retain(|change| change.peek().is_none());
        join_all(dropped.clone()).map(drop)
    }
}

struct Watched<T: 'static> {
    /// `None` once it is over.
    change: Option<Io<'static, T>>,
    is_begun: bool,
    writes: Rc<Writes>,
}

impl<T> Future for Watched<T> {
    type Output = io::Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.is_begun = true;
        let change = self.change.as_mut().expect("a future is not polled after its end");
        let outcome = ready!(change.as_mut().poll(context));
        self.change = None;
        Poll::Ready(outcome)
    }
}

impl<T> Drop for Watched<T> {
    fn drop(&mut self) {
        if let Some(change) = self.change.take().filter(|_| self.is_begun) {
            self.writes.0.borrow_mut().push(change.map(drop).boxed_local().shared());
        }
    }
}

pub(super) struct WatchedDisk {
    pub disk: Rc<dyn Disk>,
    pub writes: Rc<Writes>,
    /// Every part of a shard holds its disk, so the clones of this count the shards in memory.
    pub _count: Arc<()>,
}

struct WatchedFile(Rc<dyn File>, Rc<Writes>);

impl Disk for WatchedDisk {
    fn buffer(&self, len: usize) -> Rc<dyn Buffer> {
        self.disk.buffer(len)
    }

    fn open<'a>(&'a self, name: &'a str, mode: Mode) -> Io<'a, Rc<dyn File>> {
        Box::pin(async move {
            self.writes.finish().await;
            if mode == Mode::Read {
                return self.disk.open(name, mode).await;
            }
            let (disk, name) = (self.disk.clone(), name.to_owned());
            let file = self.writes.watch(async move { disk.open(&name, mode).await }).await?;
            Ok(Rc::new(WatchedFile(file, self.writes.clone())) as Rc<dyn File>)
        })
    }

    fn list(&self) -> Io<'_, Vec<String>> {
        self.disk.list()
    }

    fn rename<'a>(&'a self, from: &'a str, to: &'a str) -> Io<'a, ()> {
        let (disk, from, to) = (self.disk.clone(), from.to_owned(), to.to_owned());
        let rename = self.writes.watch(async move { disk.rename(&from, &to).await });
        Box::pin(self.writes.finish().then(|()| rename))
    }

    fn remove<'a>(&'a self, name: &'a str) -> Io<'a, ()> {
        let (disk, name) = (self.disk.clone(), name.to_owned());
        let remove = self.writes.watch(async move { disk.remove(&name).await });
        Box::pin(self.writes.finish().then(|()| remove))
    }

    fn sync_directory(&self) -> Io<'_, ()> {
        self.disk.sync_directory()
    }

    fn describe(&self, name: &str) -> String {
        self.disk.describe(name)
    }

    fn read_files(&self) -> usize {
        self.disk.read_files()
    }

    fn coding(&self) -> Coding {
        self.disk.coding()
    }
}

impl File for WatchedFile {
    fn read(&self, position: u64, len: usize) -> Io<'_, Bytes> {
        self.0.read(position, len)
    }

    fn write(&self, position: u64, buffer: Rc<dyn Buffer>) -> Io<'_, usize> {
        let file = self.0.clone();
        self.1.watch(async move { file.write(position, buffer).await })
    }

    fn allocate(&self, len: u64) -> Io<'_, ()> {
        let file = self.0.clone();
        self.1.watch(async move { file.allocate(len).await })
    }

    fn truncate(&self, len: u64) -> Io<'_, ()> {
        let file = self.0.clone();
        self.1.watch(async move { file.truncate(len).await })
    }

    fn sync(&self) -> Io<'_, ()> {
        self.0.sync()
    }

    fn size(&self) -> Io<'_, u64> {
        self.0.size()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::core::{executor, open_disk};

    #[test]
    fn a_change_that_was_begun_and_dropped_is_over_before_the_directory_counts_as_still() {
        let directory = tempfile::tempdir().unwrap();
        let size = |name: &str| directory.path().join(name).metadata().ok().map(|it| it.len());
        executor(crate::allowed_cores().unwrap()[0], None).unwrap().run(async {
            let (disk, writes) = (open_disk(directory.path()).await.unwrap(), Rc::default());
            let disk = WatchedDisk { disk, writes, _count: Arc::default() };
            let file = disk.open("log", Mode::Commit).await.unwrap();
            assert!(disk.open("begun", Mode::Create).now_or_never().is_none());
            assert!(file.write(0, disk.buffer(1 << 20)).now_or_never().is_none());
            drop((disk.open("unbegun", Mode::Create), file));
            disk.writes.finish().await;
            assert_eq!(["log", "begun", "unbegun"].map(size), [Some(1 << 20), Some(0), None]);

            // A removal does not overtake an open that was dropped.
            assert!(disk.open("log", Mode::Commit).now_or_never().is_none());
            disk.remove("log").await.unwrap();
            disk.writes.finish().await;
            assert_eq!(size("log"), None);
        });
    }
}
