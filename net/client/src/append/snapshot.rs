//! Snapshots. A value may be as large as a record's, so one travels as a batch of its own, on credit.

use strandlog_model::{Result, Version};

use super::batch::Unit;
use super::manner::Manner;
use super::{IntoBytes, IntoKey, NewRecord};
use crate::Client;

impl Client {
    /// Has `value` replace versions 1 to `through` of `key` for new readers, who get it as a
    /// record of that version with [`is_snapshot`](crate::Record::is_snapshot). Groups never get
    /// it, and still get the records that they are owed.
    ///
    /// It fails with `BadInput` if that version is beyond the key's last, is behind its present
    /// snapshot, or has been removed. Through the present snapshot's version, it replaces that.
    pub async fn snapshot<'a>(
        &self,
        key: impl IntoKey<'a>,
        through: impl Into<Version>,
        value: impl IntoBytes<'_>,
    ) -> Result<()> {
        let (key, value) = (key.into_key(), value.into_bytes());
        let record = NewRecord::new(&*key).value(&*value);
        let manner = Manner { snapshot: Some(through.into()), ..Manner::default() };
        self.enqueue(&Unit { manner: Some(&manner), ..record.unit()? }).await?.await.map(drop)
    }
}
