//! How much of the disk a directory takes.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use strandlog_model::{Error, Result};

/// The unit of a file's count of blocks, whatever its file system's is.
const STAT_BLOCK: u64 = 512;

/// The bytes that are allocated to the files under `directory`, whose owner may be removing some.
pub fn disk_usage(directory: &Path) -> Result<u64> {
    walk(directory).map_err(|error| Error::io(format!("measure {}", directory.display()), &error))
}

fn walk(directory: &Path) -> io::Result<u64> {
    let of_entry = |entry: io::Result<fs::DirEntry>| {
        let entry = entry?;
        match entry.metadata() {
            Ok(found) if found.is_dir() => walk(&entry.path()),
            Ok(found) => Ok(found.blocks() * STAT_BLOCK),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(0),
            Err(error) => Err(error),
        }
    };
    fs::read_dir(directory)?.map(of_entry).sum()
}
