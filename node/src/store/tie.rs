//! The file that says which store a data directory belongs to, and as which of its owners.

use std::path::Path;
use std::{fs, io};

use serde::{Deserialize, Serialize};
use strandlog_model::codec::Coding;
use strandlog_model::file::{Header, Kind};
use strandlog_model::{Error, ErrorKind, Result};
use strandlog_tier::{Bucket, Chain, Head, Store};

use crate::directory::{self, Directory, failed};
use crate::twin::{self, Twin};

pub(crate) const TIE: &str = "store";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tie {
    /// Where the store was at the last start.
    pub url: String,
    /// The claim by which this directory first took the store.
    pub owner: u64,
    /// Random names of its last starts, the newest last.
    /// A copy of the directory lacks those that came after it, and so cannot start in its place.
    pub starts: Vec<u64>,
    /// Some shards may still have to be filled from the store.
    pub is_restoring: bool,
}

impl Tie {
    pub fn decode(file: &[u8]) -> Result<Self> {
        serde_json::from_slice(&Header::unwrap(&Coding::PLAIN, file, Kind::Store)?)
            .map_err(|_| Error::damaged("its contents are malformed"))
    }

    /// `None` for a directory that has never had a store.
    pub fn read(directory: &Directory) -> Result<Option<Self>> {
        Self::read_at(&directory.file(TIE))
    }

    /// The same for a directory that may be in use.
    pub fn read_in(data: &Path) -> Result<Option<Self>> {
        Self::read_at(&data.join(TIE))
    }

    fn read_at(path: &Path) -> Result<Option<Self>> {
        match fs::read(path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                Err(failed("read", path)(error))
            }
            Err(_) if twin::path_of(path).exists() => {
                Err(Error::damaged(format!("{} is missing", path.display())))
            }
            Err(_) => Ok(None),
            Ok(file) => Self::decode(&file).map(Some).map_err(|error| error.at(path.display())),
        }
    }

    pub fn write(&self, directory: &Directory) -> Result<()> {
        let (path, json) = (directory.file(TIE), serde_json::to_vec(self));
        let json = json.expect("a string and numbers are JSON");
        let bytes = Header::plain(Kind::Store, directory::random()?).wrap(&Coding::PLAIN, &json);
        directory::replace(&path, &bytes)?;
        Twin::of(&path, &bytes);
        Ok(())
    }

    /// Checks that the store whose chain ends in `head` is still this directory's.
    pub fn admit(&self, bucket: &Bucket, head: Head) -> Result<()> {
        if head.number == 0 {
            let message = format!(
                "{} is empty, but this data directory has kept its files in {}; check --store",
                bucket.describe(""),
                self.url
            );
            return Err(Error::new(ErrorKind::Failed, message));
        }
        if self.starts.contains(&head.owner) { Ok(()) } else { Err(Chain::fenced(bucket)) }
    }
}
