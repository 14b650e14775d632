//! Refuses a data directory that a newer build has written to, before any part of it is changed.
//!
//! Shards open side by side and read most files only on demand. Left to them, one
//! would write while another refuses, and a newer table would go unnoticed.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use strandlog_model::file::{HEADER_BYTES, Header, Kind};
use strandlog_model::{ErrorKind, Result};

/// Reads the header of every file in `data` and its shards. Any other fault is left to the file's user.
pub(crate) fn refuse_newer(data: &Path) -> Result<()> {
    let is_shard = |path: &PathBuf| {
        path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"shard-"))
    };
    let in_shards = entries(data).filter(is_shard).flat_map(|shard| entries(&shard));
    for path in entries(data).chain(in_shards).filter(|path| path.is_file()) {
        let mut header = [0; HEADER_BYTES];
        // The format is checked before the kind, so any kind will do.
        if File::open(&path).and_then(|mut file| file.read_exact(&mut header)).is_ok()
            && let Err(error) = Header::decode(&header, Kind::Identity)
            && error.kind() == ErrorKind::Unsupported
        {
            return Err(error.at(path.display()));
        }
    }
    Ok(())
}

fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    directory.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}
