//! Where a table's present metadata is found, and where one of two commits wins.

mod directory;
mod rest;

use iceberg::spec::{TableMetadata, TableMetadataBuildResult};
use strandlog_model::Result;

use self::{directory::Directory, rest::Rest};
use crate::warehouse::Warehouse;

/// One table's entry.
pub(crate) enum Catalog {
    Directory(Directory),
    Rest(Box<Rest>),
}

/// A table's metadata at one time.
pub(crate) struct State {
    pub metadata: TableMetadata,
    /// The file that has it.
    pub location: String,
}

impl Catalog {
    /// It makes no request.
    pub fn new(name: &str, url: Option<&str>) -> Result<Self> {
        Ok(match url {
            None => Self::Directory(Directory::new(name)),
            Some(url) => Self::Rest(Box::new(Rest::new(name, url)?)),
        })
    }

    /// Whether the warehouse itself decides between commits.
    pub fn is_in_warehouse(&self) -> bool {
        matches!(self, Self::Directory(_))
    }

    /// Where the table goes if it is new.
    pub fn location(&self, warehouse: &Warehouse) -> String {
        match self {
            Self::Directory(directory) => directory.location(warehouse),
            Self::Rest(rest) => rest.location(warehouse),
        }
    }

    pub async fn load(&mut self, warehouse: &Warehouse) -> Result<Option<State>> {
        match self {
            Self::Directory(directory) => directory.load(warehouse).await,
            Self::Rest(rest) => rest.load(warehouse).await,
        }
    }

    /// Makes the table, unless another has just done so.
    pub async fn create(&mut self, warehouse: &Warehouse, first: &TableMetadata) -> Result<()> {
        match self {
            Self::Directory(directory) => directory.create(warehouse, first).await,
            Self::Rest(rest) => rest.create(first).await,
        }
    }

    /// Replaces `base`, which it gave last. `None` means that the table had changed, perhaps by
    /// an earlier try of this same commit. After an error, the commit may yet land.
    pub async fn commit(
        &mut self,
        warehouse: &Warehouse,
        base: &State,
        next: TableMetadataBuildResult,
    ) -> Result<Option<State>> {
        match self {
            Self::Directory(directory) => directory.commit(warehouse, next.metadata).await,
            Self::Rest(rest) => rest.commit(&base.metadata, &next.changes).await,
        }
    }
}
