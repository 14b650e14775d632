//! The file that makes a data directory that of a cluster's node.
//!
//! Beside it there is no identity and no catalog, and any shard's directory may be missing.

use std::path::Path;
use std::{fs, io};

use serde::{Deserialize, Serialize};
use strandlog_model::codec::Coding;
use strandlog_model::file::{Header, Kind};
use strandlog_model::{Error, Result};

use crate::directory::{Directory, Identity, failed};

pub(crate) const ENROLMENT: &str = "cluster";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Enrolment {
    /// The cluster's.
    pub identity: Identity,
    /// Where its store was at the last start.
    pub url: String,
    /// The era that the node last joined. A single server's directory has none until it has founded one.
    pub era: Option<u64>,
}

impl Enrolment {
    pub fn decode(file: &[u8]) -> Result<Self> {
        serde_json::from_slice(&Header::unwrap(&Coding::PLAIN, file, Kind::Identity)?)
            .map_err(|_| Error::damaged("its contents are malformed"))
    }

    /// Whether `directory` has one, sound or not.
    pub fn is_in(directory: &Directory) -> bool {
        directory.file(ENROLMENT).exists()
    }

    /// That of the directory `data`, which may be in use.
    pub fn read_in(data: &Path) -> Result<Option<Self>> {
        let path = data.join(ENROLMENT);
        match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(failed("read", &path)(error)),
            Ok(file) => Self::decode(&file).map(Some).map_err(|error| error.at(path.display())),
        }
    }

    #[cfg(feature = "cluster")]
    pub fn write(&self, directory: &Directory) -> Result<()> {
        let json = serde_json::to_vec(self).expect("strings and numbers are JSON");
        let header = Header::plain(Kind::Identity, crate::directory::random()?);
        crate::directory::replace(&directory.file(ENROLMENT), &header.wrap(&Coding::PLAIN, &json))
    }
}
