//! Shows a record under the version of a schema that it remembers.

use std::cell::RefCell;
use std::collections::BTreeMap;

use strandlog_client::{Client, Record};
use strandlog_model::record::Body;
use strandlog_model::{ErrorKind, Result, SchemaFormat, SchemaInfo};
use strandlog_schema::Schema;

use crate::output::record::Shown;

/// The versions that a command has met.
pub struct Decoder {
    client: Client,
    /// Values are to stay as they are.
    is_raw: bool,
    /// By id. `None` is one that was deleted.
    known: RefCell<BTreeMap<u32, Option<Known>>>,
    json: RefCell<Vec<u8>>,
}

struct Known {
    info: SchemaInfo,
    /// Only if its values are binary.
    schema: Option<Schema>,
}

impl Decoder {
    /// One that knows no version yet.
    pub fn new(client: &Client, is_raw: bool) -> Self {
        Self { client: client.clone(), is_raw, known: RefCell::default(), json: RefCell::default() }
    }

    /// Whether `records` can be shown with no call to [`Decoder::learn`].
    #[inline]
    pub fn knows(&self, records: &[Record]) -> bool {
        self.first_unknown(records).is_none()
    }

    #[inline]
    fn first_unknown(&self, records: &[Record]) -> Option<u32> {
        let mut ids = records.iter().filter(|_| !self.is_raw).filter_map(Record::schema);
        ids.find(|id| !self.known.borrow().contains_key(id))
    }

    /// Fetches the versions of `records`.
    pub async fn learn(&self, records: &[Record]) -> Result<()> {
        while let Some(id) = self.first_unknown(records) {
            let known = match self.client.schema_by_id(id).await {
                Err(error) if error.kind() == ErrorKind::NotFound => None,
                Err(error) => return Err(error.at("cannot get a record's schema")),
                Ok(version) => {
                    let is_binary = version.info.format != SchemaFormat::Json;
                    let schema = is_binary.then(|| Schema::compile(&version.source)).transpose()?;
                    Some(Known { info: version.info, schema })
                }
            };
            self.known.borrow_mut().insert(id, known);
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
        let Some(id) = record.schema() else { return then(&shown) };
        let (known, mut json) = (self.known.borrow(), self.json.borrow_mut());
        let Some(Some(Known { info, schema })) = known.get(&id) else { return then(&shown) };
        let value = match (schema, shown.body.value) {
            (Some(schema), Some(value)) if schema.to_json(value, &mut json).is_ok() => {
                Some(&json[..])
            }
            (_, value) => value,
        };
        let schema = Some((info.name.as_str(), info.version));
        then(&Shown { body: Body { value, ..shown.body }, schema, ..shown })
    }
}
