//! Shows a record under the version of a schema that it remembers.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use strandlog_client::{Client, Record};
use strandlog_model::record::Body;
use strandlog_model::sync::lock;
use strandlog_model::translation::Printer;
use strandlog_model::{ErrorKind, Result, SchemaFormat, SchemaInfo, SchemaVersion};

use super::{Schemas, keep};
use crate::output::record::Shown;

/// The versions that a reader or a consumer has met.
pub struct Decoder {
    client: Client,
    schemas: Schemas,
    /// Values are to stay as they are.
    is_raw: bool,
    met: Mutex<Met>,
}

#[derive(Default)]
struct Met {
    /// By id. `None` is one that was deleted.
    known: BTreeMap<u32, Option<Known>>,
    json: Vec<u8>,
}

struct Known {
    info: SchemaInfo,
    /// Only if its values are binary.
    printer: Option<Arc<dyn Printer>>,
}

impl Schemas {
    /// A decoder that knows no version yet.
    pub fn decoder(&self, client: &Client, is_raw: bool) -> Decoder {
        let is_raw = is_raw || self.translator.is_none();
        Decoder { client: client.clone(), schemas: self.clone(), is_raw, met: Mutex::default() }
    }

    async fn printer(&self, version: &SchemaVersion) -> Result<Option<Arc<dyn Printer>>> {
        if version.info.format == SchemaFormat::Json {
            return Ok(None);
        }
        if let Some(kept) = lock(&self.printers).get(&version.info.id) {
            return Ok(Some(kept.clone()));
        }
        let source = version.source.clone();
        let printer = self.compile(move |translator| translator.printer(&source)).await?;
        keep(&self.printers, version.info.id, printer.clone());
        Ok(Some(printer))
    }
}

impl Decoder {
    /// Whether `records` can be shown with no call to [`Decoder::learn`].
    #[inline]
    pub fn knows(&self, records: &[Record]) -> bool {
        self.first_unknown(records).is_none()
    }

    #[inline]
    fn first_unknown(&self, records: &[Record]) -> Option<u32> {
        let mut ids = records.iter().filter(|_| !self.is_raw).filter_map(Record::schema);
        ids.find(|id| !lock(&self.met).known.contains_key(id))
    }

    /// Fetches the versions of `records`.
    pub async fn learn(&self, records: &[Record]) -> Result<()> {
        while let Some(id) = self.first_unknown(records) {
            let known = match self.client.schema_by_id(id).await {
                Err(error) if error.kind() == ErrorKind::NotFound => None,
                Err(error) => return Err(error.at("cannot get a record's schema")),
                Ok(version) => {
                    let printer = self.schemas.printer(&version).await?;
                    Some(Known { info: version.info, printer })
                }
            };
            lock(&self.met).known.insert(id, known);
        }
        Ok(())
    }

    /// Passes on `shown`, with its schema's version, and with JSON for a binary value.
    #[inline]
    pub fn show<T>(
        &self,
        record: &Record,
        shown: Shown<'_>,
        then: impl FnOnce(&Shown<'_>) -> T,
    ) -> T {
        let Some(id) = record.schema().filter(|_| !self.is_raw) else { return then(&shown) };
        let Met { known, json } = &mut *lock(&self.met);
        let Some(Some(Known { info, printer })) = known.get(&id) else { return then(&shown) };
        let value = match (printer, shown.body.value) {
            (Some(printer), Some(value)) if printer.to_json(value, json).is_ok() => Some(&json[..]),
            (_, value) => value,
        };
        let schema = Some((info.name.as_str(), info.version));
        then(&Shown { body: Body { value, ..shown.body }, schema, ..shown })
    }
}
