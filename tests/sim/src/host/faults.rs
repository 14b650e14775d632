//! What can go wrong with one disk, and what has.

use std::cell::Cell;

use super::Thread;

/// Something that befalls single operations, by chance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// A read gives an error.
    FailedRead,
    /// A read gives fewer pages than there are.
    ShortRead,
    /// A read gives one bit that is not what the disk holds.
    FlippedRead,
    /// A write gives an error, having changed any of its sectors.
    FailedWrite,
    /// A write takes only its first pages.
    ShortWrite,
    /// A sync gives an error. That of a file drops any of what it was to save, for good.
    FailedSync,
    /// Any other call gives an error. A rename or a removal may have happened all the same.
    FailedCall,
    /// There is no room, for this one call.
    NoRoom,
    /// An operation takes up to some seconds.
    Slow,
}

impl Fault {
    /// Each fault, and the name that it is counted under.
    pub const ALL: [(Self, &str); 9] = [
        (Self::FailedRead, "failed_reads"),
        (Self::ShortRead, "short_reads"),
        (Self::FlippedRead, "flipped_reads"),
        (Self::FailedWrite, "failed_writes"),
        (Self::ShortWrite, "short_writes"),
        (Self::FailedSync, "failed_syncs"),
        (Self::FailedCall, "failed_calls"),
        (Self::NoRoom, "full_disk_refusals"),
        (Self::Slow, "slow_operations"),
    ];
}

/// A kind of change to a disk, after which a crash is of most interest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// A write has reached the device's cache.
    Write,
    /// A file has been synced or cut.
    Sync,
    /// A file has been made.
    Create,
    /// A file has been renamed.
    Rename,
    /// A file has been removed.
    Remove,
}

impl Operation {
    /// Each kind.
    pub const ALL: [Self; 5] = [Self::Write, Self::Sync, Self::Create, Self::Rename, Self::Remove];
}

/// The faults of one disk.
#[derive(Default)]
pub struct Faults {
    /// No file can grow.
    pub full: Cell<bool>,
    /// The next write to a log fails, though it may reach the device.
    pub failing_commit: Cell<bool>,
    /// A write to a log that starts now never reaches the device.
    pub stalled: Cell<bool>,
    odds: [Cell<usize>; Fault::ALL.len()],
    struck: [Cell<bool>; Fault::ALL.len()],
    done: [Cell<u64>; Operation::ALL.len()],
}

impl Faults {
    /// Has `fault` befall one in `odds` of the operations that it can; none for 0.
    pub fn set(&self, fault: Fault, odds: usize) {
        self.odds[fault as usize].set(odds);
    }

    /// Whether `fault` has struck since [`Faults::forget`].
    pub fn has_struck(&self, fault: Fault) -> bool {
        self.struck[fault as usize].get()
    }

    /// Forgets which faults have struck.
    pub fn forget(&self) {
        self.struck.iter().for_each(|struck| struck.set(false));
    }

    /// How many operations of a kind there have been.
    pub fn done(&self, operation: Operation) -> u64 {
        self.done[operation as usize].get()
    }

    pub(super) fn note(&self, operation: Operation) {
        self.done[operation as usize].update(|done| done + 1);
    }

    /// Decides whether `fault` befalls the operation at hand.
    pub(super) fn strikes(&self, fault: Fault, thread: &Thread) -> bool {
        let is_certain = fault == Fault::NoRoom && self.full.get();
        let strikes = is_certain || thread.one_in(self.odds[fault as usize].get());
        if strikes {
            self.struck[fault as usize].set(true);
            thread.trace.count(Fault::ALL[fault as usize].1);
            crate::say!(thread, "fault: {fault:?}");
        }
        strikes
    }
}
