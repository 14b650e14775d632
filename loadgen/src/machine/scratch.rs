//! A directory that lasts for one run.

use std::path::Path;

use strandlog_model::{Error, Result};
use tempfile::TempDir;

const TMPFS_MAGIC: rustix::fs::FsWord = 0x0102_1994;

/// A new, empty directory. Dropping it removes it with all that it holds.
#[derive(Debug)]
pub struct Scratch(TempDir);

impl Scratch {
    /// Makes one inside `parent`.
    pub fn inside(parent: &Path) -> Result<Self> {
        let made = tempfile::Builder::new().prefix("strandlog-bench-").tempdir_in(parent);
        made.map(Self)
            .map_err(|error| Error::io(format!("make a directory in {}", parent.display()), &error))
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Whether `directory` is kept in memory, where a durable write measures no disk.
    pub fn is_in_memory(directory: &Path) -> bool {
        rustix::fs::statfs(directory).is_ok_and(|found| found.f_type == TMPFS_MAGIC)
    }
}
