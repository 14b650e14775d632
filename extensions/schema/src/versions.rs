//! The append hook: which version of a schema a record is of, if of any.
//!
//! JSON is held to the newest version. A binary value cannot say what it was written under, so
//! it is of the newest version that reads all of it. Avro's bytes do not even name their fields,
//! and two versions may read them differently. Such a value is refused until a header decides.

use std::sync::Arc;

use strandlog_model::extension::{Accepted, AppendHook, Extension, Point};
use strandlog_model::record::Body;
use strandlog_model::{Error, Result};

use crate::misfit::{Misfit, brief};
use crate::text::Buffers;
use crate::{Language, Schema};

/// The header in which a producer may give the version that a binary value was written under.
pub const VERSION_HEADER: &str = "schema-version";

/// All versions of one schema.
#[derive(Clone, Debug)]
pub struct Versions(Arc<[(u32, Arc<Schema>)]>);

impl Versions {
    /// Takes each version with its id in the catalog, from version 1 on.
    pub fn new(versions: Vec<(u32, Arc<Schema>)>) -> Self {
        Self(versions.into())
    }

    /// What the hook is, for one thread.
    pub fn judge(&self) -> Judge {
        Judge { versions: self.clone(), buffers: Buffers::default() }
    }
}

impl Extension for Versions {
    fn points(&self) -> &[Point] {
        &[Point::Hook]
    }

    fn hook(&self) -> Result<Box<dyn AppendHook>> {
        Ok(Box::new(self.judge()))
    }
}

/// Holds records to the [`Versions`] of a schema.
pub struct Judge {
    versions: Versions,
    buffers: Buffers,
}

impl AppendHook for Judge {
    fn check(&mut self, record: &Body<'_>) -> Result<Accepted> {
        // A null value is a mark, such as Kafka's tombstone, and has nothing to fit.
        let Some(value) = record.value else { return Ok(Accepted::default()) };
        let place = match self.declared(record)? {
            Some(place) => {
                self.fits(place, value).map(|()| place).map_err(|it| refusal(place, &it))?
            }
            None => self.place_of(value)?,
        };
        Ok(Accepted::under_schema(self.versions.0[place].0))
    }
}

impl Judge {
    /// The place of the version that the header of a binary `record` names, if it has one.
    #[inline]
    pub fn declared(&self, record: &Body<'_>) -> Result<Option<usize>> {
        let versions = &self.versions.0;
        if record.headers.is_empty() || !versions.last().is_some_and(|it| it.1.is_binary()) {
            return Ok(None);
        }
        let header = record.headers().find(|header| header.0 == VERSION_HEADER);
        let Some((_, text)) = header else { return Ok(None) };
        let text = String::from_utf8_lossy(text.unwrap_or_default());
        match text.parse::<usize>() {
            Ok(version) if (1..=versions.len()).contains(&version) => Ok(Some(version - 1)),
            _ => Err(Error::bad_input(format!(
                "the header {VERSION_HEADER} is {:?}, but the schema has the versions 1 to {}",
                brief(&text),
                versions.len()
            ))),
        }
    }

    #[inline]
    fn fits(&mut self, place: usize, value: &[u8]) -> Result<(), Misfit> {
        self.versions.0[place].1.judge(value, &mut self.buffers)
    }

    /// The place of the version that `value` is of, when no header says it.
    pub fn place_of(&mut self, value: &[u8]) -> Result<usize> {
        let newest = self.versions.0.len().checked_sub(1);
        let newest = newest.ok_or_else(|| Error::bad_input("the schema has no version"))?;
        let place = match self.fits(newest, value) {
            Ok(()) => newest,
            Err(misfit) => {
                let older = if self.versions.0[newest].1.is_binary() { newest } else { 0 };
                let place = (0..older).rev().find(|&place| self.fits(place, value).is_ok());
                place.ok_or_else(|| refusal(newest, &misfit))?
            }
        };
        self.refuse_second_reading(place, value).map(|()| place)
    }

    fn refuse_second_reading(&self, place: usize, value: &[u8]) -> Result<()> {
        let Language::Avro(types) = &self.versions.0[place].1.language else { return Ok(()) };
        let (mut reading, mut other) = (Vec::new(), Vec::new());
        for (older, (_, schema)) in self.versions.0[..place].iter().enumerate() {
            let Language::Avro(rival) = &schema.language else { continue };
            if types.never_differs_from(rival) || rival.decode(value, None).is_err() {
                continue;
            }
            if reading.is_empty() {
                types.decode(value, Some(&mut reading))?;
            }
            if schema.to_json(value, &mut other).is_err() || other != reading {
                return Err(Error::bad_input(format!(
                    "the value reads differently under versions {} and {} of the schema; \
                     say which it was written under in the header {VERSION_HEADER}",
                    older + 1,
                    place + 1
                )));
            }
        }
        Ok(())
    }
}

fn refusal(place: usize, misfit: &Misfit) -> Error {
    Error::bad_input(format!("{misfit} (schema version {})", place + 1))
}
