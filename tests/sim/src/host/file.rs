//! A file in memory that keeps no more promises than [`File`] makes.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::{Error, ErrorKind, Result};
use std::rc::Rc;
use std::time::Duration;

use strandlog_engine::host::{Buffer, Bytes, File, Io, Mode, PAGE, Runtime};
use strandlog_model::file::checksum;

use super::image::Image;
use super::{Fault, Faults, Operation, Thread};
use crate::say;

/// The longest that a slow operation takes.
const SLOW: Duration = Duration::from_secs(4);

#[derive(Clone, Default)]
pub(super) struct Inode {
    /// What a read sees, but for rot.
    present: Image,
    /// What is sure to survive a loss of power.
    pub durable: Image,
    /// The flipped bits of each byte that has any.
    pub rot: BTreeMap<usize, u8>,
}

impl Inode {
    pub fn len(&self) -> usize {
        self.present.len
    }

    pub fn read(&self, position: usize, len: usize) -> Vec<u8> {
        let mut bytes = self.present.read(position, len);
        for (at, bits) in self.rot.range(position..position + bytes.len()) {
            bytes[at - position] ^= bits;
        }
        bytes
    }

    fn write(&mut self, position: usize, bytes: &[u8]) {
        self.present.write(position, bytes);
        self.rot.retain(|at, _| !(position..position + bytes.len()).contains(at));
    }

    pub fn truncate(&mut self, len: usize) {
        self.present.truncate(len);
        self.rot.split_off(&len);
    }

    /// Keeps any part of what was written since the last sync, and drops the rest.
    pub fn lose_unsynced(&mut self, dice: &Thread) {
        self.durable = self.durable.torn(&self.present, dice);
        self.present = self.durable.clone();
    }
}

/// What all operations on one disk go through.
#[derive(Clone)]
pub(super) struct Device {
    pub thread: Rc<Thread>,
    pub faults: Rc<Faults>,
}

impl Device {
    /// Does `work` at some moment between the call and its answer.
    pub fn sometime<'a, T: 'a>(&'a self, work: impl FnOnce() -> Result<T> + 'a) -> Io<'a, T> {
        Box::pin(async move {
            self.latency().await;
            let result = work();
            self.latency().await;
            result
        })
    }

    async fn latency(&self) {
        if self.strikes(Fault::Slow) {
            self.thread.sleep(self.thread.span(SLOW)).await;
        }
        self.thread.delay().await;
    }

    fn strikes(&self, fault: Fault) -> bool {
        self.faults.strikes(fault, &self.thread)
    }

    pub fn check(&self, fault: Fault) -> Result<()> {
        match fault {
            _ if !self.strikes(fault) => Ok(()),
            Fault::NoRoom => Err(ErrorKind::StorageFull.into()),
            _ => Err(broken()),
        }
    }

    /// `len`, or fewer whole pages if `fault` strikes.
    fn shorten(&self, len: usize, fault: Fault) -> usize {
        let is_short = len >= 2 * PAGE && self.strikes(fault);
        if is_short { PAGE * (1 + self.thread.below(len / PAGE - 1)) } else { len }
    }
}

fn broken() -> Error {
    Error::other("the device reports an error")
}

pub(super) struct OpenFile {
    pub inode: Rc<RefCell<Inode>>,
    pub mode: Mode,
    pub device: Device,
    /// Its name when it was opened.
    pub path: String,
}

impl OpenFile {
    fn check_room(&self, len: usize) -> Result<()> {
        assert_ne!(self.mode, Mode::Read, "a file that is open for reading is changed");
        let grows = len > self.inode.borrow().present.len;
        if grows { self.device.check(Fault::NoRoom) } else { Ok(()) }
    }

    fn write_to_cache(&self, position: usize, bytes: &[u8]) -> Result<()> {
        self.check_room(position + bytes.len())?;
        let (Device { thread, faults }, inode) = (&self.device, &mut *self.inode.borrow_mut());
        let (path, len) = (&self.path, bytes.len());
        say!(thread, "{path}: write {len} at {position}, checksum {:08x}", checksum(bytes));
        let before = self.device.strikes(Fault::FailedWrite).then(|| inode.present.clone());
        inode.write(position, bytes);
        faults.note(Operation::Write);
        let Some(before) = before else { return Ok(()) };
        inode.present = before.torn(&inode.present, thread);
        Err(broken())
    }
}

#[track_caller]
fn aligned(number: usize) -> usize {
    assert!(number.is_multiple_of(PAGE), "direct I/O needs whole pages, not {number}");
    number
}

impl File for OpenFile {
    fn read(&self, position: u64, len: usize) -> Io<'_, Bytes> {
        let (position, len, device) = (aligned(position as usize), aligned(len), &self.device);
        device.sometime(move || {
            say!(device.thread, "{}: read {len} at {position}", self.path);
            device.check(Fault::FailedRead)?;
            let mut bytes = self.inode.borrow().read(position, len);
            bytes.truncate(device.shorten(bytes.len(), Fault::ShortRead));
            if !bytes.is_empty() && device.strikes(Fault::FlippedRead) {
                let at = device.thread.telling_byte(&bytes);
                bytes[at] ^= 1 << device.thread.below(8);
            }
            Ok(Box::new(bytes) as Bytes)
        })
    }

    fn write(&self, position: u64, buffer: Rc<dyn Buffer>) -> Io<'_, usize> {
        Box::pin(async move {
            let (is_commit, faults) = (self.mode == Mode::Commit, &self.device.faults);
            if is_commit && faults.stalled.get() {
                std::future::pending::<()>().await;
            }
            let (start, bytes) = (aligned(position as usize), (*buffer).as_ref());
            let len = self.device.shorten(aligned(bytes.len()), Fault::ShortWrite);
            self.device.sometime(|| self.write_to_cache(start, &bytes[..len])).await?;
            if is_commit {
                if faults.failing_commit.take() {
                    return Err(broken());
                }
                let inode = &mut *self.inode.borrow_mut();
                inode.durable.adopt(&inode.present, start..start + len);
                say!(self.device.thread, "{}: durable {len} at {start}", self.path);
            }
            Ok(len)
        })
    }

    fn allocate(&self, len: u64) -> Io<'_, ()> {
        self.device.sometime(move || {
            self.device.check(Fault::FailedCall)?;
            self.check_room(len as usize)?;
            let present = &mut self.inode.borrow_mut().present;
            present.len = present.len.max(len as usize);
            Ok(())
        })
    }

    fn truncate(&self, len: u64) -> Io<'_, ()> {
        self.device.sometime(move || {
            say!(self.device.thread, "{}: cut to {len}", self.path);
            self.check_room(0).and(self.device.check(Fault::FailedCall))?;
            self.inode.borrow_mut().truncate(len as usize);
            self.device.faults.note(Operation::Sync);
            Ok(())
        })
    }

    fn sync(&self) -> Io<'_, ()> {
        self.device.sometime(|| {
            say!(self.device.thread, "{}: sync", self.path);
            let inode = &mut *self.inode.borrow_mut();
            let outcome = self.device.check(Fault::FailedSync);
            match outcome {
                Ok(()) => inode.durable = inode.present.clone(),
                // As on Linux, the next sync succeeds with nothing left to save.
                Err(_) => inode.lose_unsynced(&self.device.thread),
            }
            self.device.faults.note(Operation::Sync);
            outcome
        })
    }

    fn size(&self) -> Io<'_, u64> {
        let size = |()| self.inode.borrow().present.len as u64;
        self.device.sometime(move || self.device.check(Fault::FailedCall).map(size))
    }
}
