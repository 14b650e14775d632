//! Walks the entries of a run that start with a prefix.

use strandlog_model::Result;

use super::Run;
use crate::table::{Purpose, TableCursor};

/// Stands on one entry of a run.
pub(crate) struct RunCursor {
    run: Run,
    place: usize,
    prefix: Vec<u8>,
    purpose: Purpose,
    pub at: TableCursor,
}

impl RunCursor {
    /// Stands on the first entry from `from` on, which must not be below `prefix`.
    pub async fn seek(
        run: &Run,
        prefix: &[u8],
        from: &[u8],
        purpose: Purpose,
    ) -> Result<Option<Self>> {
        let Some(table) = run.first_with(prefix, from) else { return Ok(None) };
        let at = TableCursor::seek(table.clone(), from, purpose).await?;
        let (run, place) = (run.clone(), run.place_of(from));
        Ok(Some(Self { run, place, prefix: prefix.to_vec(), purpose, at }).filter(Self::is_within))
    }

    /// Moves on within the block, and says whether there was an entry. `None` at its end.
    #[inline]
    pub fn try_advance(&mut self) -> Result<Option<bool>> {
        Ok(self.at.step()?.then(|| self.is_within()))
    }

    /// Moves on, and says whether there was an entry.
    pub async fn advance(&mut self) -> Result<bool> {
        if !self.at.step()? && !self.at.next_block(&self.prefix).await? {
            self.place += 1;
            let next = self.run.tables.get(self.place);
            let Some(table) = next.filter(|t| t.layout.first_key.starts_with(&self.prefix)) else {
                return Ok(false);
            };
            self.at = TableCursor::seek(table.clone(), &[], self.purpose).await?;
        }
        Ok(self.is_within())
    }

    #[inline]
    fn is_within(&self) -> bool {
        self.prefix.is_empty() || self.at.key().starts_with(&self.prefix)
    }
}
