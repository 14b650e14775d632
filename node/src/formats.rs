//! Refuses a data directory that a newer build has written to, or that needs a key which is
//! missing, before any part of it is changed.
//!
//! Shards open side by side and read most files only on demand. Left to them, one
//! would write while another refuses, and a newer table would go unnoticed.

use std::fs::File;
use std::io::ErrorKind::{NotFound, UnexpectedEof};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use strandlog_model::codec::{Coding, Scheme};
use strandlog_model::file::{HEADER_BYTES, Header, Kind};
use strandlog_model::{ErrorKind, Result};

use crate::directory::failed;

/// Each file in `data` and its shards that can hold users' data, with the scheme in its header.
///
/// It fails for one of a newer format, or one that it may not read. Damage is left to the file's user.
pub(crate) fn schemes(data: &Path) -> Result<Vec<(PathBuf, Scheme)>> {
    Ok(headers(data)?.into_iter().filter_map(|(path, scheme)| Some((path, scheme?))).collect())
}

/// The same, and with no scheme those whose header cannot be read.
pub(crate) fn headers(data: &Path) -> Result<Vec<(PathBuf, Option<Scheme>)>> {
    // One with an ending has been set aside.
    let is_shard = |it: &PathBuf| name(it).starts_with("shard-") && it.extension().is_none();
    let in_shards = entries(data)?.into_iter().filter(|it| is_shard(it) && it.is_dir());
    // A running node removes the directory of a shard that it has handed over.
    let in_shards = in_shards.map(|shard| match entries(&shard) {
        Err(_) if !shard.exists() => Ok(Vec::new()),
        listed => listed,
    });
    let in_shards = in_shards.collect::<Result<Vec<_>>>()?;
    let mut found = Vec::new();
    for path in entries(data)?.into_iter().chain(in_shards.concat()).filter(|path| path.is_file()) {
        let mut header = [0; HEADER_BYTES];
        match File::open(&path).and_then(|mut file| file.read_exact(&mut header)) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied && is_state(&path) => {
                return Err(failed("read", &path)(error));
            }
            Err(error) if matches!(error.kind(), NotFound | UnexpectedEof) => continue,
            // After any other error, the zeros pass for no header.
            _ => {}
        }
        match Header::decode_any(&header) {
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                return Err(error.at(path.display()));
            }
            Ok(Header { kind: Kind::Identity | Kind::Store, .. }) => {}
            header => {
                found.extend(is_state(&path).then_some((path, header.ok().map(|it| it.scheme))))
            }
        }
    }
    Ok(found)
}

/// Fails unless `coding` can read all of `files`.
pub(crate) fn check_keys(files: &[(PathBuf, Scheme)], coding: &Coding) -> Result<()> {
    files
        .iter()
        .try_for_each(|(path, it)| coding.check(*it).map_err(|error| error.at(path.display())))
}

/// Whether a server ever reads the file. Those that are set aside or wait for reuse need no key.
fn is_state(path: &Path) -> bool {
    let ending = path.extension().and_then(|ending| ending.to_str());
    matches!(name(path), "catalog" | "catalog.copy" | "checkpoint")
        || matches!(ending, Some("log" | "packed" | "repacked" | "map" | "table"))
}

fn name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// In order, so that the same file is named each time.
fn entries(directory: &Path) -> Result<Vec<PathBuf>> {
    let listed = directory.read_dir().map_err(failed("list", directory))?;
    let mut paths: Vec<_> = listed.flatten().map(|entry| entry.path()).collect();
    paths.sort_unstable();
    Ok(paths)
}
