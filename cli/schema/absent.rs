//! In a build without schemas, values are printed and appended as they are.

use strandlog_client::{Client, NewRecord, Record};
use strandlog_model::{Error, ErrorKind, Key, Result};

use super::{Command, Written};
use crate::args::Global;
use crate::exit::Done;
use crate::output::record::Shown;

/// Refuses the command.
pub async fn run(_: Command, _: &Global) -> Done {
    let message = "this build has no schemas; use one with the feature schemas";
    Err(Error::new(ErrorKind::Unsupported, message).into())
}

/// Gives `record` its value.
pub async fn encode_for<'a>(
    _: &Client,
    _: &Key,
    record: NewRecord<'a>,
    _: &[(String, String)],
    value: Vec<u8>,
    _: Written,
) -> Result<NewRecord<'a>> {
    Ok(record.value(value))
}

/// Decodes nothing.
pub struct Decoder;

impl Decoder {
    pub fn new(_: &Client, _: bool) -> Self {
        Self
    }

    pub fn knows(&self, _: &[Record]) -> bool {
        true
    }

    pub async fn learn(&self, _: &[Record]) -> Result<()> {
        Ok(())
    }

    pub fn show<T>(&self, _: &Record, shown: Shown<'_>, then: impl FnOnce(&Shown<'_>) -> T) -> T {
        then(&shown)
    }
}
