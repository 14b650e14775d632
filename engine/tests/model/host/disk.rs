//! A directory in memory that keeps no more promises than [`Disk`] and [`File`] make.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io::{Error, ErrorKind, Result};
use std::rc::Rc;

use strandlog_engine::host::{Buffer, Bytes, Disk, File, Io, Mode, PAGE};

use super::Thread;
use super::image::Image;

#[derive(Default)]
struct Inode {
    /// What a read sees.
    present: Image,
    /// What is sure to survive a loss of power.
    durable: Image,
}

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

/// What a test can have go wrong.
#[derive(Default)]
pub struct Faults {
    /// No file can grow.
    pub full: Cell<bool>,
    /// The next write to a log fails, though it may reach the device.
    pub failing_commit: Cell<bool>,
    /// A write to a log that starts now never reaches the device.
    pub stalled: Cell<bool>,
}

pub struct MemoryDisk {
    thread: Rc<Thread>,
    pub faults: Rc<Faults>,
    present: RefCell<Directory>,
    durable: RefCell<Directory>,
    unsynced: RefCell<Vec<Edit>>,
}

impl MemoryDisk {
    pub fn new(thread: Rc<Thread>) -> Rc<Self> {
        let (faults, present, durable, unsynced) = Default::default();
        Rc::new(Self { thread, faults, present, durable, unsynced })
    }

    /// Loses any part of what is not durable. The thread's tasks must have been killed.
    pub fn lose_power(&self) {
        let mut directory = self.durable.borrow_mut();
        for edit in self.unsynced.take().into_iter().filter(|_| self.thread.below(2) == 0) {
            edit.apply(&mut directory);
        }
        for file in directory.values_mut() {
            let left = file.borrow().durable.torn(&file.borrow().present, &self.thread);
            *file = Rc::new(RefCell::new(Inode { present: left.clone(), durable: left }));
        }
        self.present.replace(directory.clone());
    }

    /// The changes to the directory that a loss of power could undo, each without the others.
    pub fn unsynced_edits(&self) -> usize {
        self.unsynced.borrow().len()
    }

    pub fn has(&self, name: &str) -> bool {
        self.find(name).is_ok()
    }

    /// Every file and its bytes.
    pub fn contents(&self) -> BTreeMap<String, Vec<u8>> {
        let all = |file: &Shared| file.borrow().present.read(0, usize::MAX);
        self.present.borrow().iter().map(|(name, file)| (name.clone(), all(file))).collect()
    }

    /// Has one bit rot. Doing it again mends it.
    pub fn flip(&self, name: &str, position: usize) {
        let file = self.find(name).unwrap();
        let (inode, start) = (&mut *file.borrow_mut(), position / PAGE * PAGE);
        let mut page = inode.present.read(start, PAGE);
        page[position - start] ^= 0x10;
        inode.present.write(start, &page);
        inode.durable.adopt(&inode.present, start..start + PAGE);
    }

    fn find(&self, name: &str) -> Result<Shared> {
        self.present.borrow().get(name).cloned().ok_or(ErrorKind::NotFound.into())
    }

    fn edit(&self, unlink: Option<&str>, link: Option<(&str, Shared)>) {
        let link = link.map(|(name, file)| (name.to_owned(), file));
        let edit = Edit { unlink: unlink.map(str::to_owned), link };
        edit.clone().apply(&mut self.present.borrow_mut());
        self.unsynced.borrow_mut().push(edit);
    }
}

/// Does `work` at some moment between the call and its answer.
fn sometime<'a, T: 'a>(thread: &'a Thread, work: impl FnOnce() -> Result<T> + 'a) -> Io<'a, T> {
    Box::pin(async move {
        thread.delay().await;
        let result = work();
        thread.delay().await;
        result
    })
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
        sometime(&self.thread, move || {
            if mode != Mode::Read && self.find(name).is_err() {
                self.edit(None, Some((name, Shared::default())));
            }
            let (inode, thread, faults) =
                (self.find(name)?, self.thread.clone(), self.faults.clone());
            if mode == Mode::Create {
                inode.borrow_mut().present.truncate(0);
            }
            Ok(Rc::new(OpenFile { inode, mode, thread, faults }) as Rc<dyn File>)
        })
    }

    fn list(&self) -> Io<'_, Vec<String>> {
        sometime(&self.thread, || Ok(self.present.borrow().keys().cloned().collect()))
    }

    fn rename<'a>(&'a self, from: &'a str, to: &'a str) -> Io<'a, ()> {
        let rename = move |file| self.edit(Some(from), Some((to, file)));
        sometime(&self.thread, move || self.find(from).map(rename))
    }

    fn remove<'a>(&'a self, name: &'a str) -> Io<'a, ()> {
        sometime(&self.thread, move || self.find(name).map(|_| self.edit(Some(name), None)))
    }

    fn sync_directory(&self) -> Io<'_, ()> {
        sometime(&self.thread, || {
            self.durable.replace(self.present.borrow().clone());
            self.unsynced.take();
            Ok(())
        })
    }

    fn describe(&self, name: &str) -> String {
        format!("shard/{name}")
    }
}

struct OpenFile {
    inode: Shared,
    mode: Mode,
    thread: Rc<Thread>,
    faults: Rc<Faults>,
}

impl OpenFile {
    fn check_room(&self, len: usize) -> Result<()> {
        assert_ne!(self.mode, Mode::Read, "a file that is open for reading is changed");
        let lacks = self.faults.full.get() && len > self.inode.borrow().present.len;
        if lacks { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
    }
}

#[track_caller]
fn aligned(number: usize) -> usize {
    assert!(number.is_multiple_of(PAGE), "direct I/O needs whole pages, not {number}");
    number
}

impl File for OpenFile {
    fn read(&self, position: u64, len: usize) -> Io<'_, Bytes> {
        let (position, len) = (aligned(position as usize), aligned(len));
        sometime(&self.thread, move || {
            Ok(Box::new(self.inode.borrow().present.read(position, len)) as Bytes)
        })
    }

    fn write(&self, position: u64, buffer: Rc<dyn Buffer>) -> Io<'_, usize> {
        Box::pin(async move {
            if self.mode == Mode::Commit && self.faults.stalled.get() {
                std::future::pending::<()>().await;
            }
            let (start, mut bytes) = (aligned(position as usize), (*buffer).as_ref());
            if self.thread.below(16) == 0 {
                bytes = &bytes[..PAGE * (1 + self.thread.below(bytes.len() / PAGE))];
            }
            let end = start + aligned(bytes.len());
            let write = |()| self.inode.borrow_mut().present.write(start, bytes);
            sometime(&self.thread, || self.check_room(end).map(write)).await?;
            if self.mode == Mode::Commit {
                if self.faults.failing_commit.take() {
                    return Err(Error::other("the device reports an error"));
                }
                let inode = &mut *self.inode.borrow_mut();
                inode.durable.adopt(&inode.present, start..end);
            }
            Ok(bytes.len())
        })
    }

    fn allocate(&self, len: u64) -> Io<'_, ()> {
        sometime(&self.thread, move || {
            self.check_room(len as usize)?;
            let present = &mut self.inode.borrow_mut().present;
            present.len = present.len.max(len as usize);
            Ok(())
        })
    }

    fn truncate(&self, len: u64) -> Io<'_, ()> {
        let cut = move |()| self.inode.borrow_mut().present.truncate(len as usize);
        sometime(&self.thread, move || self.check_room(0).map(cut))
    }

    fn sync(&self) -> Io<'_, ()> {
        sometime(&self.thread, || {
            let inode = &mut *self.inode.borrow_mut();
            inode.durable = inode.present.clone();
            Ok(())
        })
    }

    fn size(&self) -> Io<'_, u64> {
        sometime(&self.thread, || Ok(self.inode.borrow().present.len as u64))
    }
}
