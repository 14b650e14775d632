//! The fold `last-value`.

use strandlog_model::Result;
use strandlog_model::extension::{Extension, Fold, Point};
use strandlog_model::record::Stored;

/// A fold whose result is the value of the key's newest record, also if that is null.
#[derive(Clone, Copy, Debug, Default)]
pub struct LastValue;

impl LastValue {
    /// What users call it.
    pub const NAME: &str = "last-value";
}

impl Extension for LastValue {
    fn points(&self) -> &[Point] {
        &[Point::Fold]
    }

    fn fold(&self) -> Result<Box<dyn Fold>> {
        Ok(Box::new(Newest(None)))
    }
}

struct Newest(Option<Vec<u8>>);

impl Fold for Newest {
    fn resume(&mut self, state: Option<&[u8]>) -> Result<()> {
        match state {
            Some(state) => state.clone_into(self.0.get_or_insert_default()),
            None => self.0 = None,
        }
        Ok(())
    }

    fn add(&mut self, record: &Stored<'_>) -> Result<()> {
        self.resume(record.body.value)
    }

    fn finish(self: Box<Self>) -> Result<Option<Vec<u8>>> {
        Ok(self.0)
    }
}
