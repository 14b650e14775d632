//! The reserve: a file that only takes up room, and gives it to upkeep when the disk is full.
//!
//! The log grows for appends only while the reserve is whole. Acks may use
//! half of it. The rest is kept for checkpoints and cleaning, which make room.

use std::cell::{Cell, RefCell};

use strandlog_model::{ErrorKind, Result};

use crate::files::{Files, Handle, Name};
use crate::host::{Mode, PAGE};
use crate::signal::{Gate, Signal};

/// What room is wanted for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    /// Nothing that has a right to the reserve.
    Ordinary,
    Acks,
    Cleaning,
}

pub(crate) struct Reserve {
    file: RefCell<Option<Handle>>,
    len: Cell<u64>,
    /// Its length before upkeep drew on it.
    whole: Cell<u64>,
    /// The disk had no room the last time that the log was to grow.
    refused: Cell<bool>,
    /// Counts the [`Licence`]s.
    licences: Cell<usize>,
    /// Held from giving room up until it is used, so that the shard does not take it back between.
    turn: Gate,
    /// Fires when it becomes short or room tight.
    pub changed: Signal,
}

/// While one exists, the files that upkeep writes may draw on the reserve.
pub(crate) struct Licence<'a>(&'a Reserve);

impl Drop for Licence<'_> {
    fn drop(&mut self) {
        self.0.licences.set(self.0.licences.get() - 1);
    }
}

impl Reserve {
    pub fn new() -> Self {
        let (file, len, whole, refused, licences, changed) = Default::default();
        Self { file, len, whole, refused, licences, turn: Gate::new(1), changed }
    }

    pub fn len(&self) -> u64 {
        self.len.get()
    }

    pub fn is_short(&self) -> bool {
        self.len.get() < self.whole.get()
    }

    /// Whether room is so scarce that every page counts.
    pub fn is_tight(&self) -> bool {
        self.refused.get() || self.is_short()
    }

    pub fn note_growth(&self, refused: bool) {
        self.refused.set(refused);
        self.changed.notify();
    }

    pub fn licence(&self) -> Licence<'_> {
        self.licences.set(self.licences.get() + 1);
        Licence(self)
    }

    /// The need of a file that is written now.
    pub fn need(&self) -> Need {
        if self.licences.get() > 0 { Need::Cleaning } else { Need::Ordinary }
    }
}

impl Files {
    async fn reserve_file(&self) -> Result<Handle> {
        if let Some(handle) = self.reserve.file.borrow().clone() {
            return Ok(handle);
        }
        let handle = self.open(Name::Reserve, Mode::Commit).await?;
        let len = self.size(&handle).await? / PAGE as u64 * PAGE as u64;
        self.reserve.len.set(len);
        self.reserve.whole.set(len);
        self.reserve.file.replace(Some(handle.clone()));
        Ok(handle)
    }

    /// Makes the reserve whole at `len` bytes, or leaves it as it is.
    pub async fn set_reserve(&self, len: u64) -> Result<()> {
        let (reserve, len) = (&self.reserve, len.next_multiple_of(PAGE as u64));
        let _turn = reserve.turn.enter().await;
        let handle = self.reserve_file().await?;
        if len < reserve.len() {
            self.shrink_reserve(&handle, len).await?;
        }
        // Also at the same length, since a copy from a backup may have holes.
        self.allocate(&handle, reserve.len(), len).await?;
        reserve.len.set(len);
        reserve.whole.set(len);
        Ok(())
    }

    /// Takes back as much as it can of what was drawn, up to a length of `most`.
    pub async fn refill_reserve(&self, most: u64) -> Result<()> {
        let reserve = &self.reserve;
        let _turn = reserve.turn.enter().await;
        let handle = self.reserve_file().await?;
        reserve.whole.set(reserve.whole.get().min(most.next_multiple_of(PAGE as u64)));
        let mut step = reserve.whole.get().saturating_sub(reserve.len());
        while reserve.is_short() && step >= PAGE as u64 {
            let len = (reserve.len() + step).next_multiple_of(PAGE as u64).min(reserve.whole.get());
            match self.allocate(&handle, reserve.len(), len).await {
                Ok(()) => reserve.len.set(len),
                Err(error) if error.kind() == ErrorKind::DiskFull => step /= 4,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    async fn shrink_reserve(&self, handle: &Handle, len: u64) -> Result<()> {
        self.reserve.len.set(len);
        // A journalling file system gives freed blocks out only once that is durable.
        let cut = async { handle.file.truncate(len).await.and(handle.file.sync().await) };
        cut.await.map_err(|error| self.failed("shorten", handle.name, &error))
    }

    /// Runs `write`, which takes about `bytes`. While it finds the disk full, gives it more of the reserve.
    pub async fn drawing<T>(
        &self,
        need: Need,
        mut bytes: u64,
        write: impl AsyncFn() -> Result<T>,
    ) -> Result<T> {
        let (reserve, mut turn) = (&self.reserve, None);
        loop {
            let full = match write().await {
                Err(error) if error.kind() == ErrorKind::DiskFull => error,
                outcome => return outcome,
            };
            let floor = match need {
                Need::Ordinary => return Err(full),
                Need::Acks => reserve.whole.get() / 2,
                Need::Cleaning => 0,
            };
            if turn.is_none() {
                turn = Some(reserve.turn.enter().await);
            }
            let len = reserve.len().saturating_sub(bytes.max(PAGE as u64)).max(floor);
            let len = len / PAGE as u64 * PAGE as u64;
            let Some(handle) = reserve.file.borrow().clone().filter(|_| len < reserve.len()) else {
                return Err(full);
            };
            reserve.changed.notify();
            self.shrink_reserve(&handle, len).await?;
            bytes = 2 * bytes.max(PAGE as u64);
        }
    }
}
