//! A directory in memory that keeps no more promises than [`Disk`] makes.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::{ErrorKind, Result};
use std::rc::Rc;

use strandlog_engine::host::{Buffer, Disk, File, Io, Mode};
use strandlog_model::codec::Coding;

use super::file::{Device, Inode, OpenFile};
use super::{Fault, Faults, Operation, Thread};
use crate::say;

type Shared = Rc<RefCell<Inode>>;
type Directory = BTreeMap<String, Shared>;

/// A change to the directory, which happens whole or not at all.
#[derive(Clone)]
struct Edit {
    unlink: Option<String>,
    link: Option<(String, Shared)>,
}

impl Edit {
    fn apply(self, directory: &mut Directory) {
        self.unlink.and_then(|name| directory.remove(&name));
        directory.extend(self.link);
    }
}

/// One shard's directory.
pub struct MemoryDisk {
    /// What goes wrong with it.
    pub faults: Rc<Faults>,
    /// The codec of the shards that open it from now on.
    pub coding: RefCell<Coding>,
    device: Device,
    path: String,
    present: RefCell<Directory>,
    durable: RefCell<Directory>,
    unsynced: RefCell<Vec<Edit>>,
}

impl MemoryDisk {
    /// An empty directory called `shard`.
    pub fn new(thread: Rc<Thread>) -> Rc<Self> {
        Self::at("shard", thread)
    }

    /// An empty directory called `path`. Its only fault so far is a short write now and then.
    pub fn at(path: &str, thread: Rc<Thread>) -> Rc<Self> {
        let (faults, present, durable, unsynced): (Rc<Faults>, _, _, _) = Default::default();
        faults.set(Fault::ShortWrite, 16);
        let device = Device { thread, faults: faults.clone() };
        let coding = RefCell::default();
        Rc::new(Self { faults, coding, device, path: path.to_owned(), present, durable, unsynced })
    }

    /// Loses any part of what is not durable. The thread's tasks must have been killed.
    pub fn lose_power(&self) {
        let (thread, mut directory) = (&self.device.thread, self.durable.borrow_mut());
        for edit in self.unsynced.take() {
            if thread.one_in(2) {
                edit.apply(&mut directory);
            } else {
                thread.trace.count("lost_directory_edits");
            }
        }
        for file in directory.values_mut() {
            // Lost edits can leave one file under two names, which are then two files.
            let mut inode = file.borrow().clone();
            inode.lose_unsynced(thread);
            *file = Rc::new(RefCell::new(inode));
        }
        say!(thread, "{} is left with {:?}", self.path, directory.keys());
        self.present.replace(directory.clone());
    }

    /// Moves all its files to another disk, and is empty.
    pub fn take_away(&self) -> Rc<Self> {
        let other = Self::at(&format!("former-{}", self.path), self.device.thread.clone());
        other.coding.replace(self.coding());
        self.swap(&other);
        other
    }

    /// Exchanges all its files for those of `other`.
    pub fn swap(&self, other: &Self) {
        other.present.swap(&self.present);
        other.durable.swap(&self.durable);
        other.unsynced.swap(&self.unsynced);
    }

    /// The length of all its files.
    pub fn bytes(&self) -> u64 {
        self.present.borrow().values().map(|file| file.borrow().len() as u64).sum()
    }

    /// The changes to the directory that a loss of power could undo, each without the others.
    pub fn unsynced_edits(&self) -> usize {
        self.unsynced.borrow().len()
    }

    /// Whether there is a file called `name`.
    pub fn has(&self, name: &str) -> bool {
        self.find(name).is_ok()
    }

    /// The names of its files, in order.
    pub fn names(&self) -> Vec<String> {
        self.present.borrow().keys().cloned().collect()
    }

    /// Every file and its bytes.
    pub fn contents(&self) -> BTreeMap<String, Vec<u8>> {
        let all = |file: &Shared| file.borrow().read(0, usize::MAX);
        self.present.borrow().iter().map(|(name, file)| (name.clone(), all(file))).collect()
    }

    /// The bytes of a file that are sure to survive a loss of power, as they were before any rot.
    pub fn durable_bytes(&self, name: &str) -> Vec<u8> {
        self.find(name).unwrap().borrow().durable.read(0, usize::MAX)
    }

    /// Has one bit rot, until its page is written again. Doing it again mends it.
    pub fn flip(&self, name: &str, position: usize) {
        self.flip_bit(name, position, 4);
    }

    /// As [`MemoryDisk::flip`], for any bit of the byte.
    pub fn flip_bit(&self, name: &str, position: usize, bit: usize) {
        *self.find(name).unwrap().borrow_mut().rot.entry(position).or_default() ^= 1 << bit;
    }

    /// Undoes all rot, as a backup would.
    pub fn mend(&self) {
        let (present, durable) = (self.present.borrow(), self.durable.borrow());
        let unsynced = self.unsynced.borrow();
        let linked = unsynced.iter().filter_map(|edit| Some(&edit.link.as_ref()?.1));
        for file in present.values().chain(durable.values()).chain(linked) {
            file.borrow_mut().rot.clear();
        }
    }

    fn find(&self, name: &str) -> Result<Shared> {
        self.present.borrow().get(name).cloned().ok_or(ErrorKind::NotFound.into())
    }

    fn edit(&self, operation: Operation, unlink: Option<&str>, link: Option<(&str, Shared)>) {
        let link = link.map(|(name, file)| (name.to_owned(), file));
        let edit = Edit { unlink: unlink.map(str::to_owned), link };
        let names = (&edit.unlink, edit.link.as_ref().map(|link| &link.0));
        say!(self.device.thread, "{}: {operation:?} {names:?}", self.path);
        edit.clone().apply(&mut self.present.borrow_mut());
        self.unsynced.borrow_mut().push(edit);
        self.faults.note(operation);
    }

    /// Does `work`. If the call fails, that may be before or after.
    fn doubtfully<'a>(&'a self, work: impl FnOnce() -> Result<()> + 'a) -> Io<'a, ()> {
        self.device.sometime(|| {
            self.device.check(Fault::FailedCall)?;
            work()?;
            self.device.check(Fault::FailedCall)
        })
    }
}

struct Memory(Vec<u8>);

impl AsRef<[u8]> for Memory {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl AsMut<[u8]> for Memory {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

impl Buffer for Memory {
    fn truncate(&mut self, len: usize) {
        self.0.truncate(len);
    }
}

impl Disk for MemoryDisk {
    fn buffer(&self, len: usize) -> Rc<dyn Buffer> {
        // Not zeros, which would hide a reliance on them.
        Rc::new(Memory(vec![0xa5; len]))
    }

    fn open<'a>(&'a self, name: &'a str, mode: Mode) -> Io<'a, Rc<dyn File>> {
        self.device.sometime(move || {
            self.device.check(Fault::FailedCall)?;
            if mode != Mode::Read && !self.has(name) {
                self.edit(Operation::Create, None, Some((name, Shared::default())));
            }
            let (inode, device, path) =
                (self.find(name)?, self.device.clone(), self.describe(name));
            if mode == Mode::Create {
                inode.borrow_mut().truncate(0);
            }
            Ok(Rc::new(OpenFile { inode, mode, device, path }) as Rc<dyn File>)
        })
    }

    fn list(&self) -> Io<'_, Vec<String>> {
        self.device.sometime(|| self.device.check(Fault::FailedCall).map(|()| self.names()))
    }

    fn rename<'a>(&'a self, from: &'a str, to: &'a str) -> Io<'a, ()> {
        let rename = move |file| self.edit(Operation::Rename, Some(from), Some((to, file)));
        self.doubtfully(move || self.find(from).map(rename))
    }

    fn remove<'a>(&'a self, name: &'a str) -> Io<'a, ()> {
        let remove = move |_| self.edit(Operation::Remove, Some(name), None);
        self.doubtfully(move || self.find(name).map(remove))
    }

    fn sync_directory(&self) -> Io<'_, ()> {
        self.device.sometime(|| {
            self.device.check(Fault::FailedSync)?;
            say!(self.device.thread, "{}: sync", self.path);
            let mut durable = self.durable.borrow_mut();
            self.unsynced.take().into_iter().for_each(|edit| edit.apply(&mut durable));
            Ok(())
        })
    }

    fn describe(&self, name: &str) -> String {
        [&self.path, name].join("/")
    }

    fn coding(&self) -> Coding {
        self.coding.borrow().clone()
    }
}
