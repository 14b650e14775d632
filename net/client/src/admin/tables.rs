//! Tables. They are the whole server's, so each of these calls needs an admin token.

use strandlog_model::{Result, TableInfo, TableSettings, TableStatus, check_table};
use strandlog_wire::call::Request;

use super::checked;
use crate::Client;

impl Client {
    /// Has the server keep a table of the records of `tenant`; by default, of this client's.
    ///
    /// If it exists, it must have the same settings.
    pub async fn create_table(
        &self,
        name: &str,
        tenant: Option<&str>,
        settings: TableSettings,
    ) -> Result<TableInfo> {
        check_table(&settings)?;
        let tenant = tenant.map(|name| checked("tenant", name)).transpose()?;
        let name = checked("table", name)?;
        self.ask_catalog(Request::CreateTable { name, tenant, settings }).await
    }

    /// A table's settings, and how far it has got.
    pub async fn table(&self, name: &str) -> Result<(TableInfo, TableStatus)> {
        self.ask_catalog(Request::GetTable { name: checked("table", name)? }).await
    }

    /// All tables, sorted by name.
    pub async fn tables(&self) -> Result<Vec<(TableInfo, TableStatus)>> {
        self.list(|after| Request::ListTables { after }, |it: &(TableInfo, _)| &it.0.name).await
    }

    /// Returns once the table has committed all that was acknowledged before.
    pub async fn sync_table(&self, name: &str) -> Result<TableStatus> {
        self.ask_catalog(Request::SyncTable { name: checked("table", name)? }).await
    }

    /// Stops keeping a table up to date. What it has written stays.
    pub async fn delete_table(&self, name: &str) -> Result<()> {
        self.ask_catalog(Request::DeleteTable { name: checked("table", name)? }).await
    }
}
