//! This crate's parsers, for the fuzz targets. It is no part of the API.

use strandlog_engine::catalog::Catalog;
use strandlog_model::Result;
use strandlog_model::codec::Coding;

use crate::directory::Identity;

/// What the file `catalog` holds.
pub fn catalog(file: &[u8]) -> Result<Catalog> {
    crate::catalog::decode(file, &Coding::PLAIN).map(|(_, catalog, _)| catalog)
}

/// The number of shards that the file `identity` gives.
pub fn shards(file: &[u8]) -> Result<u16> {
    Identity::decode(file).map(|identity| identity.shards)
}
