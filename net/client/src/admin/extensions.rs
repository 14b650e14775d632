//! Adding, listing and removing extensions.

use strandlog_model::extension::ExtensionInfo;
use strandlog_model::{Result, limits};
use strandlog_wire::call::Request;

use super::{checked, checked_file};
use crate::Client;

impl Client {
    /// Adds a WASM module, in binary or as text. It replaces one of that name wherever that is used.
    pub async fn add_extension(&self, name: &str, module: &[u8]) -> Result<ExtensionInfo> {
        let file = checked_file("module", module, limits::MODULE_BYTES)?;
        self.ask_catalog(Request::AddExtension { name: checked("extension", name)?, file }).await
    }

    /// The tenant's modules and the extensions that are part of the server, sorted by name.
    pub async fn extensions(&self) -> Result<Vec<ExtensionInfo>> {
        self.list(|after| Request::ListExtensions { after }, |it: &ExtensionInfo| &it.name).await
    }

    /// Removes a module that no topic or group has.
    pub async fn remove_extension(&self, name: &str) -> Result<()> {
        self.ask_catalog(Request::RemoveExtension { name: checked("extension", name)? }).await
    }
}
