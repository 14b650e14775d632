//! Hooks, filters and folds, with toy extensions that go by a value's first byte.

mod filters;
mod folds;
mod hooks;

use std::sync::Arc;

use strandlog_engine::catalog::Source;
use strandlog_model::extension::{Accepted, AppendHook, Extension, Filter, Fold, Point};
use strandlog_model::record::{Body, Stored};
use strandlog_model::{Error, ErrorKind, Result};

/// At each point it fails on `x`, unless it is called `lenient`.
///
/// Its hook refuses `n`, and doubles `d`. Its filter leaves out `n`. Its fold joins all values.
#[derive(Clone)]
struct Toy {
    is_lenient: bool,
    /// As a schema, it only refuses values of over eight bytes.
    schema: Option<u32>,
    state: Vec<u8>,
}

pub fn toy(source: &Source) -> Arc<dyn Extension> {
    let is_lenient = *source == Source::Native("lenient".into());
    Arc::new(Toy { is_lenient, schema: source.id(), state: Vec::new() })
}

impl Toy {
    fn first<'a>(&self, body: &Body<'a>) -> Result<(u8, &'a [u8])> {
        let value = body.value.unwrap_or_default();
        match value.first().copied().unwrap_or(b'y') {
            b'x' if !self.is_lenient => Err(Error::new(ErrorKind::Unavailable, "it trapped")),
            first => Ok((first, value)),
        }
    }
}

impl Extension for Toy {
    fn points(&self) -> &[Point] {
        &[Point::Hook, Point::Filter, Point::Fold]
    }

    fn hook(&self) -> Result<Box<dyn AppendHook>> {
        Ok(Box::new(self.clone()))
    }

    fn filter(&self) -> Result<Box<dyn Filter>> {
        Ok(Box::new(self.clone()))
    }

    fn fold(&self) -> Result<Box<dyn Fold>> {
        Ok(Box::new(self.clone()))
    }
}

impl AppendHook for Toy {
    fn check(&mut self, record: &Body<'_>) -> Result<Accepted> {
        if let Some(id) = self.schema {
            let fits = record.value.unwrap_or_default().len() <= 8;
            return fits.then(|| Accepted::under_schema(id)).ok_or(Error::bad_input("too long"));
        }
        match self.first(record)? {
            (b'n', _) => Err(Error::bad_input("it says no")),
            (b'd', value) => Ok(Accepted::with_value(Some(value.repeat(2)))),
            // Only a schema's word counts for that.
            _ => Ok(Accepted::under_schema(77)),
        }
    }
}

impl Filter for Toy {
    fn keeps(&mut self, record: &Stored<'_>) -> Result<bool> {
        Ok(self.first(&record.body)?.0 != b'n')
    }
}

impl Fold for Toy {
    fn resume(&mut self, state: Option<&[u8]>) -> Result<()> {
        self.state = state.unwrap_or_default().to_vec();
        Ok(())
    }

    fn add(&mut self, record: &Stored<'_>) -> Result<()> {
        let (_, value) = self.first(&record.body)?;
        self.state.extend(value);
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<Option<Vec<u8>>> {
        Ok(Some(self.state))
    }
}

fn named(name: &str) -> Option<String> {
    Some(name.to_owned())
}
