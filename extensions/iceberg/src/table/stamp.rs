//! The part of a file's name that says which commit has written it.
//!
//! It looks like a UUID, since some stores take only the names that Iceberg gives.

use std::fmt;

use iceberg::spec::TableMetadata;
use strandlog_model::Result;
use uuid::Uuid;

use crate::warehouse::random;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Stamp {
    /// The end of the table's UUID, since a renamed table and a new one may share a folder.
    table: u32,
    pub number: u32,
    pub snapshot: i64,
}

impl Stamp {
    pub fn draw(table: &TableMetadata, number: u32) -> Result<Self> {
        // Within 53 bits, for catalogs that take JSON's numbers for floats.
        let snapshot = (random()? >> 11).max(1) as i64;
        Ok(Self { table: table.uuid().as_u128() as u32, number, snapshot })
    }

    /// The stamp of the manifest or manifest list at `location`, if a commit of ours wrote it.
    pub fn of(table: &TableMetadata, location: &str) -> Option<Self> {
        let name = location.rsplit('/').next()?.strip_suffix(".avro")?;
        let text = match name.strip_prefix("snap-") {
            Some(rest) => rest.splitn(3, '-').nth(2)?,
            None => name.rsplit_once("-m")?.0,
        };
        let (high, low) = Uuid::try_parse(text).ok()?.as_u64_pair();
        let stamp = Self { table: (high >> 32) as u32, number: high as u32, snapshot: low as i64 };
        (stamp.table == table.uuid().as_u128() as u32 && low >> 53 == 0).then_some(stamp)
    }

    /// The first one has the commit's own data files.
    pub fn manifest(self, index: usize) -> String {
        format!("{self}-m{index}.avro")
    }

    pub fn manifest_list(self, attempt: usize) -> String {
        format!("snap-{}-{attempt}-{self}.avro", self.snapshot)
    }
}

impl fmt::Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let high = u64::from(self.table) << 32 | u64::from(self.number);
        Uuid::from_u64_pair(high, self.snapshot as u64).fmt(f)
    }
}
