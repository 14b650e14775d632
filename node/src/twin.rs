//! The second copy of a small file that nothing else could bring back.
//!
//! A server only writes it, and always after the first. Only a repair reads it.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use strandlog_model::Result;

use crate::directory::{self, failed};

/// Where the copy of the file at `path` lies.
pub(crate) fn path_of(path: &Path) -> PathBuf {
    path.with_extension("copy")
}

/// A copy that is up to date, or else is not there: a stale one would mislead a repair.
pub(crate) struct Twin {
    path: PathBuf,
    file: Option<File>,
}

impl Twin {
    /// Makes the copy of the file at `path`, which holds `bytes`, unless it is right already.
    pub fn of(path: &Path, bytes: &[u8]) -> Self {
        let mut twin = Self { path: path_of(path), file: None };
        let path = &twin.path;
        let made = match fs::read(path) {
            Ok(copy) if copy == bytes => Ok(()),
            _ => directory::replace(path, bytes),
        };
        let opened = made
            .and_then(|()| File::options().write(true).open(path).map_err(failed("open", path)));
        let synced =
            opened.and_then(|file| file.sync_data().map(|()| file).map_err(failed("sync", path)));
        twin.keep(synced);
        twin
    }

    /// Follows a write to the first copy.
    pub fn write(&mut self, bytes: &[u8], position: u64, sync: bool) {
        let Some(file) = self.file.take() else { return };
        let written = file
            .write_all_at(bytes, position)
            .and_then(|()| if sync { file.sync_data() } else { Ok(()) });
        self.keep(written.map(|()| file).map_err(failed("write", &self.path)));
    }

    fn keep(&mut self, file: Result<File>) {
        if let Err(error) = &file {
            tracing::warn!("{error}; there is no such second copy until the next start");
            fs::remove_file(&self.path).ok();
        }
        self.file = file.ok();
    }
}
