//! This crate's parsers, for the fuzz target. It is no part of the API.

use bytes::Bytes;

use crate::api;
use crate::codec::{Frame, Head};

/// Decodes a request that comes after its size. It gives the number of its fields if it is valid.
pub fn request(bytes: &[u8]) -> Option<usize> {
    let head = Head::parse(*bytes.first_chunk()?).ok()?;
    api::manner(head).ok()?;
    api::count_fields(&Frame::parse(head, Bytes::copy_from_slice(bytes)).ok()?).ok()
}

/// The key and the version of each request that is decoded, and whether its header has tags.
pub fn versions() -> impl Iterator<Item = (i16, i16, bool)> {
    api::all().flat_map(|api| {
        let has_tags = |version| api.key.request_header_version(version) >= 2;
        api.versions.clone().map(move |version| (api.key as i16, version, has_tags(version)))
    })
}
