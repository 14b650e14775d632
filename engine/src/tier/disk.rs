//! The shard's directory as its users see it: the local files and those that are only in the
//! store, on a disk that is full at the local budget.

use std::io;
use std::rc::Rc;

use strandlog_model::codec::Coding;
use strandlog_model::{Error, ErrorKind};
use strandlog_tier::Replica;

use super::Tier;
use super::holdings::{Descriptor, Local};
use crate::files::{Handle, Name};
use crate::host::{Buffer, Bytes, Disk, File, Io, Mode};
use crate::signal::Turn;

/// In a cluster, a table of this size is uploaded as soon as it is whole.
const LARGE_TABLE: u64 = 8 << 20;

pub(super) struct TierDisk(pub Rc<Tier>);

/// A rename of a local file.
pub(super) struct Move {
    from: String,
    to: String,
    /// It puts a replica's own bytes in the place of that file.
    fetched: Option<Name>,
}

impl Tier {
    /// Waits until nobody else changes the directory, and the holdings say what it has.
    pub(super) async fn enter(&self) -> io::Result<Turn<'_>> {
        let turn = self.directory.enter().await;
        if self.doubt.borrow().is_some() {
            let names = self.local.list().await?;
            let moved = self.doubt.take().filter(|doubt| !names.contains(&doubt.from));
            moved.into_iter().for_each(|moved| self.note_moved(moved));
        }
        Ok(turn)
    }

    fn note_moved(&self, Move { from, to, fetched }: Move) {
        let mut holdings = self.holdings.borrow_mut();
        if fetched.is_some() {
            holdings.evict(&to);
        }
        holdings.rename(&from, &to);
        match fetched {
            Some(name) => holdings.confirm(name),
            None if Name::parse(&to).and_then(Name::segment).is_some() => self.stir(),
            None => {}
        }
    }

    /// Renames a local file. The caller has entered the directory.
    pub(super) async fn rename(
        &self,
        from: &str,
        to: &str,
        fetched: Option<Name>,
    ) -> io::Result<()> {
        if self.holdings.borrow().local(from).is_none() {
            return Err(io::ErrorKind::NotFound.into());
        }
        self.doubt.replace(Some(Move { from: from.to_owned(), to: to.to_owned(), fetched }));
        self.local.rename(from, to).await?;
        self.doubt.take().into_iter().for_each(|moved| self.note_moved(moved));
        Ok(())
    }

    /// Takes a file that counts as removed off the disk. The caller has entered the directory.
    pub(super) async fn sweep(&self, name: &str) -> io::Result<()> {
        match self.local.remove(name).await {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => self.holdings.borrow_mut().swept(name),
        }
        self.changed.notify();
        Ok(())
    }

    /// Evicts until the local files may grow by `bytes`.
    pub(super) async fn make_room(&self, bytes: u64) -> io::Result<()> {
        let limit = self.settings.local_bytes.unwrap_or(u64::MAX);
        let is_full = || self.holdings.borrow().used() + bytes > limit;
        let is_over = || self.holdings.borrow().evictable() > self.settings.cache_bytes;
        if !is_full() && !is_over() {
            return Ok(());
        }
        let evicted = async {
            let _turn = self.enter().await?;
            while is_full() || is_over() {
                let Some(name) = self.holdings.borrow_mut().victim() else { break };
                let is_file = Name::parse(&name).is_some_and(|name| self.has(name));
                self.counters.files_evicted.add(is_file.into());
                self.holdings.borrow_mut().evict(&name);
                self.sweep(&name).await?;
            }
            Ok(())
        };
        match evicted.await {
            _ if !is_full() => Ok(()),
            Ok(()) => Err(io::Error::other(self.full())),
            failed => failed,
        }
    }

    async fn open(self: &Rc<Self>, name: &str, mode: Mode) -> io::Result<Rc<dyn File>> {
        let _turn = self.enter().await?;
        self.open_entered(name, mode).await
    }

    /// Opens `local` for writing if it is still the file `name`, which it stays during the turn.
    pub(super) async fn open_if_still(
        self: &Rc<Self>,
        name: Name,
        local: &Rc<Local>,
    ) -> io::Result<Option<(Handle, Turn<'_>)>> {
        let turn = self.enter().await?;
        if !self.holdings.borrow().is(name, local) {
            return Ok(None);
        }
        let file = self.open_entered(&name.to_string(), Mode::Commit).await?;
        Ok(Some((Handle { name, file }, turn)))
    }

    async fn open_entered(self: &Rc<Self>, name: &str, mode: Mode) -> io::Result<Rc<dyn File>> {
        let (known, parsed) = (self.holdings.borrow().local(name), Name::parse(name));
        let replica = parsed.and_then(|name| self.holdings.borrow().replica(name));
        let cold = parsed.zip(replica).map(|(name, replica)| ColdFile(self.clone(), name, replica));
        let file = match (&known, cold, mode) {
            (None, Some(cold), Mode::Read) => return Ok(Rc::new(cold)),
            (None, None, Mode::Read) => return Err(io::ErrorKind::NotFound.into()),
            (None, Some(_), Mode::Commit) => return Err(immutable()),
            (_, cold, _) => {
                if self.holdings.borrow().is_debris(name) {
                    self.sweep(name).await?;
                }
                match (self.local.open(name, mode).await, cold) {
                    // Somebody has deleted it.
                    (Err(error), Some(cold)) if error.kind() == io::ErrorKind::NotFound => {
                        self.holdings.borrow_mut().evict(name);
                        return Ok(Rc::new(cold));
                    }
                    (file, _) => file?,
                }
            }
        };
        let known = known.filter(|_| mode != Mode::Create);
        let local = known.unwrap_or_else(|| self.holdings.borrow_mut().create(name, 0));
        let descriptor = Rc::new(Descriptor::new(Some(file)));
        local.track(&descriptor);
        Ok(Rc::new(LocalFile { tier: self.clone(), name: parsed, local, descriptor }))
    }
}

fn immutable() -> io::Error {
    io::Error::other(Error::new(ErrorKind::Failed, "a file in the store cannot change"))
}

impl Disk for TierDisk {
    fn buffer(&self, len: usize) -> Rc<dyn Buffer> {
        self.0.local.buffer(len)
    }

    fn open<'a>(&'a self, name: &'a str, mode: Mode) -> Io<'a, Rc<dyn File>> {
        Box::pin(self.0.open(name, mode))
    }

    fn list(&self) -> Io<'_, Vec<String>> {
        Box::pin(async {
            let _turn = self.0.enter().await?;
            let holdings = self.0.holdings.borrow();
            let mut names = holdings.starting_with("");
            names.extend(holdings.cold().map(|name| name.to_string()));
            Ok(names)
        })
    }

    fn rename<'a>(&'a self, from: &'a str, to: &'a str) -> Io<'a, ()> {
        Box::pin(async {
            let _turn = self.0.enter().await?;
            self.0.rename(from, to, None).await
        })
    }

    fn remove<'a>(&'a self, name: &'a str) -> Io<'a, ()> {
        Box::pin(async {
            let _turn = self.0.enter().await?;
            if Name::parse(name).is_some_and(|name| self.0.has(name)) {
                self.0.stir();
            }
            self.0.holdings.borrow_mut().remove(name);
            self.0.sweep(name).await
        })
    }

    fn sync_directory(&self) -> Io<'_, ()> {
        self.0.local.sync_directory()
    }

    fn describe(&self, name: &str) -> String {
        self.0.local.describe(name)
    }

    fn read_files(&self) -> usize {
        self.0.local.read_files()
    }

    fn coding(&self) -> Coding {
        self.0.local.coding()
    }
}

/// A file that was local when it was opened.
struct LocalFile {
    tier: Rc<Tier>,
    name: Option<Name>,
    local: Rc<Local>,
    descriptor: Rc<Descriptor>,
}

impl LocalFile {
    fn file(&self) -> io::Result<Rc<dyn File>> {
        self.descriptor.borrow().clone().ok_or_else(immutable)
    }

    fn evicted(&self) -> Option<ColdFile> {
        Some(ColdFile(self.tier.clone(), self.name?, self.local.evicted_to.get()?))
    }

    async fn grow(&self, len: u64) -> io::Result<()> {
        if len > self.local.len() {
            self.tier.make_room(len - self.local.len()).await?;
            self.tier.holdings.borrow_mut().resize(&self.local, len.max(self.local.len()));
        }
        Ok(())
    }
}

impl File for LocalFile {
    fn read(&self, position: u64, len: usize) -> Io<'_, Bytes> {
        self.local.was_read.set(true);
        Box::pin(async move {
            match self.evicted() {
                Some(cold) => cold.read(position, len).await,
                None => self.file()?.read(position, len).await,
            }
        })
    }

    fn write(&self, position: u64, buffer: Rc<dyn Buffer>) -> Io<'_, usize> {
        Box::pin(async move {
            self.grow(position + (*buffer).as_ref().len() as u64).await?;
            self.file()?.write(position, buffer).await
        })
    }

    fn allocate(&self, len: u64) -> Io<'_, ()> {
        Box::pin(async move {
            self.grow(len).await?;
            self.file()?.allocate(len).await
        })
    }

    fn truncate(&self, len: u64) -> Io<'_, ()> {
        Box::pin(async move {
            self.file()?.truncate(len).await?;
            self.tier.holdings.borrow_mut().resize(&self.local, len);
            self.tier.changed.notify();
            Ok(())
        })
    }

    fn sync(&self) -> Io<'_, ()> {
        Box::pin(async {
            self.file()?.sync().await?;
            self.local.is_whole.set(true);
            let is_large = self.tier.settings.is_shared && self.local.len() >= LARGE_TABLE;
            if matches!(self.name, Some(Name::Table(_))) && (self.tier.is_crowded() || is_large) {
                // A merge may write more than the local disk holds before any checkpoint names it.
                // In a cluster, all of that at once would hold up a manifest while tails pile up.
                self.tier.stir();
            }
            Ok(())
        })
    }

    fn size(&self) -> Io<'_, u64> {
        Box::pin(async {
            match self.evicted() {
                Some(cold) => cold.size().await,
                None => self.file()?.size().await,
            }
        })
    }
}

/// A file that is only in the store.
struct ColdFile(Rc<Tier>, Name, Replica);

impl File for ColdFile {
    fn read(&self, position: u64, len: usize) -> Io<'_, Bytes> {
        let Self(tier, name, replica) = self;
        Box::pin(async move {
            let bytes = tier.read_cold(*name, *replica, position, len).await;
            Ok(Box::new(bytes.map_err(io::Error::other)?) as Bytes)
        })
    }

    fn write(&self, _: u64, _: Rc<dyn Buffer>) -> Io<'_, usize> {
        Box::pin(async { Err(immutable()) })
    }

    fn allocate(&self, _: u64) -> Io<'_, ()> {
        Box::pin(async { Err(immutable()) })
    }

    fn truncate(&self, _: u64) -> Io<'_, ()> {
        Box::pin(async { Err(immutable()) })
    }

    fn sync(&self) -> Io<'_, ()> {
        Box::pin(async { Ok(()) })
    }

    fn size(&self) -> Io<'_, u64> {
        Box::pin(async { Ok(self.2.len) })
    }
}
