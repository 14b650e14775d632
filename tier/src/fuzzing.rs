//! This crate's parsers, for the fuzz targets. It is no part of the API.

use strandlog_model::Result;
use strandlog_model::codec::Coding;
use strandlog_model::file::{Header, Kind};

use crate::{Body, Head, object};

/// The object `name` with `contents`.
pub fn encode_object(name: &str, contents: &[u8]) -> Result<Vec<u8>> {
    object::encode(&Coding::PLAIN, name, contents)
}

/// The object `name` with `frame` as its compressed contents, whatever that is.
pub fn seal_object(name: &str, frame: &[u8]) -> Vec<u8> {
    object::seal(&Coding::PLAIN, Header::plain(Kind::Object, 1), name, frame)
}

/// The contents of the object `name`.
pub fn decode_object(name: &str, object: &[u8]) -> Result<Vec<u8>> {
    object::decode(&Coding::PLAIN, name, object)
}

/// The bytes of a link.
pub fn encode_link(head: Head, body: &Body) -> Vec<u8> {
    head.encode(body)
}

/// What the link with `number` says.
pub fn decode_link(number: u64, link: &[u8]) -> Result<(Head, Body)> {
    Head::decode(number, link)
}
