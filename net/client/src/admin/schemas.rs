//! Adding, showing and deleting schemas.

use strandlog_model::{Result, SchemaInfo, SchemaSource, SchemaVersion, check_name, limits};
use strandlog_wire::call::Request;

use super::{checked, checked_file};
use crate::Client;

impl Client {
    /// Adds a version to the schema `name`, unless its newest says the same.
    ///
    /// One that would break the readers of an earlier version is `BadInput`.
    pub async fn add_schema(&self, name: &str, source: SchemaSource) -> Result<SchemaInfo> {
        let SchemaSource { format, text, message, .. } = source;
        message.iter().try_for_each(|name| check_name("message", name))?;
        let file = checked_file("schema", text.as_bytes(), limits::SCHEMA_BYTES)?;
        let name = checked("schema", name)?;
        self.ask_catalog(Request::AddSchema { name, format, message, file }).await
    }

    /// A version of a schema; by default the newest.
    pub async fn schema(&self, name: &str, version: Option<u32>) -> Result<SchemaVersion> {
        self.ask_catalog(Request::GetSchema { name: checked("schema", name)?, version }).await
    }

    /// The version that [`Record::schema`](crate::Record::schema) names, or `NotFound` once
    /// its schema has been deleted. An id never comes to mean another.
    pub async fn schema_by_id(&self, id: u32) -> Result<SchemaVersion> {
        self.ask_catalog(Request::GetSchemaById { id }).await
    }

    /// The newest version of each schema, sorted by name.
    pub async fn schemas(&self) -> Result<Vec<SchemaInfo>> {
        self.list(|after| Request::ListSchemas { after }, |schema: &SchemaInfo| &schema.name).await
    }

    /// Deletes all versions of a schema that no topic has. Records that fit it stay, as bytes.
    pub async fn delete_schema(&self, name: &str) -> Result<()> {
        self.ask_catalog(Request::DeleteSchema { name: checked("schema", name)? }).await
    }
}
