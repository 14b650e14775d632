//! The fold `merge-patch`, after RFC 7386.

mod node;

use strandlog_model::extension::{Extension, Fold, Point};
use strandlog_model::record::Stored;
use strandlog_model::{Error, ErrorKind, Result, limits};

use self::node::{MEMBERS, Node};

/// A fold that takes each value as a JSON merge patch to the result so far.
///
/// The result has its members sorted by name, and all else as it was written. A null value
/// makes it null.
#[derive(Clone, Copy, Debug, Default)]
pub struct MergePatch;

impl MergePatch {
    /// What users call it.
    pub const NAME: &str = "merge-patch";
}

impl Extension for MergePatch {
    fn points(&self) -> &[Point] {
        &[Point::Fold]
    }

    fn fold(&self) -> Result<Box<dyn Fold>> {
        Ok(Box::new(Document(None)))
    }
}

struct Document(Option<Node>);

impl Fold for Document {
    fn resume(&mut self, state: Option<&[u8]>) -> Result<()> {
        self.0 = state.map(|state| Node::parse(state, "the snapshot")).transpose()?;
        Ok(())
    }

    fn add(&mut self, record: &Stored<'_>) -> Result<()> {
        let Some(value) = record.body.value else {
            self.0 = None;
            return Ok(());
        };
        let patch = Node::parse(value, "the patch")?;
        let size = patch.size_on(self.0.as_ref());
        for (size, limit, unit) in
            [(size.bytes, limits::VALUE_BYTES, "bytes"), (size.members, MEMBERS, "members")]
        {
            if size > limit {
                let message = format!("the merged value has {size} {unit}; the limit is {limit}");
                return Err(Error::new(ErrorKind::Limit, message));
            }
        }
        self.0 = Some(patch.applied_to(self.0.take()));
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<Option<Vec<u8>>> {
        Ok(self.0.map(|document| document.to_text()))
    }
}
