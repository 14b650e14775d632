//! Apache Iceberg tables for Strandlog. `docs/tables.md` explains them.
//!
//! `rows` turns records into Parquet files, `table` commits those, and `catalog` decides
//! which of two commits has won.

mod catalog;
mod rows;
mod table;
mod warehouse;
mod writer;

use std::time::Duration;

use strandlog_model::sink::{Sink, Writer};
use strandlog_model::{Error, ErrorKind, Result, TableSettings};
use tokio::runtime::{Builder, Runtime};

use self::catalog::Catalog;
use self::table::Table;
use self::warehouse::Warehouse;
use self::writer::TableWriter;

/// How long a warehouse and a catalog have to prove themselves.
const CHECK_WITHIN: Duration = Duration::from_secs(20);
/// The largest block or count in a manifest. Its decoder reserves whatever a damaged one names.
const AVRO_BYTES: usize = 16 << 20;

/// The sink `iceberg`.
///
/// Its option `warehouse` is an absolute path, or a `file://` or `s3://` URL. Its option
/// `catalog` is the URL of a REST catalog; without it, the table needs no service.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Iceberg;

impl Iceberg {
    /// The name by which tables ask for it.
    pub const NAME: &str = "iceberg";
}

impl Sink for Iceberg {
    fn check(&self, name: &str, settings: &TableSettings) -> Result<Option<String>> {
        let (warehouse, catalog) = places(name, settings, true)?;
        let check = async {
            warehouse.probe(&catalog.location(&warehouse), catalog.is_in_warehouse()).await?;
            Ok(Table::open(warehouse, catalog).await?.progress().mark)
        };
        let late = |_| {
            let message = format!("the warehouse or the catalog is silent for {CHECK_WITHIN:?}");
            Error::new(ErrorKind::Failed, message)
        };
        let outcome =
            runtime()?.block_on(async { tokio::time::timeout(CHECK_WITHIN, check).await });
        outcome.map_err(late)?
    }

    fn open(&self, name: &str, settings: &TableSettings) -> Result<Box<dyn Writer>> {
        let ((warehouse, catalog), runtime) = (places(name, settings, false)?, runtime()?);
        let mut table = runtime.block_on(Table::open(warehouse, catalog))?;
        runtime.block_on(table.sweep())?;
        Ok(Box::new(TableWriter::new(table, runtime)))
    }
}

/// Only a new table makes its warehouse. Later, a missing one is more likely a missing mount.
fn places(name: &str, settings: &TableSettings, is_new: bool) -> Result<(Warehouse, Catalog)> {
    let options = &settings.options;
    if let Some(other) = options.keys().find(|it| !["warehouse", "catalog"].contains(&it.as_str()))
    {
        return Err(Error::bad_input(format!("an Iceberg table has no option {other:?}")));
    }
    let is_plain = |c: char| c.is_alphanumeric() || "_-.".contains(c);
    if !name.starts_with(char::is_alphanumeric) || !name.chars().all(is_plain) {
        return Err(Error::bad_input(format!(
            "the table name {name:?} must start with a letter or a digit, and have only those, \
             '_', '-' and '.'"
        )));
    }
    let warehouse = options.get("warehouse");
    let warehouse = warehouse.ok_or_else(|| Error::bad_input("a table needs a --warehouse"))?;
    // It fails only if a provider has been chosen, which will do.
    #[expect(deprecated, reason = "the provider that builds soonest")]
    let _chosen = rustls::crypto::ring::default_provider().install_default();
    apache_avro::util::max_allocation_bytes(AVRO_BYTES);
    let catalog = Catalog::new(name, options.get("catalog").map(String::as_str))?;
    Ok((Warehouse::open(warehouse, is_new)?, catalog))
}

fn runtime() -> Result<Runtime> {
    let mut builder = Builder::new_current_thread();
    builder.enable_all().thread_name("table-files");
    builder.build().map_err(|error| Error::io("start a table's runtime", &error))
}

/// For `map_err`. `doing` completes "cannot …".
fn cannot<E: std::error::Error>(doing: impl std::fmt::Display) -> impl FnOnce(E) -> Error {
    move |error| {
        let mut words = error.to_string();
        let root = std::iter::successors(error.source(), |cause| cause.source()).last();
        if let Some(root) = root.map(ToString::to_string).filter(|root| !words.contains(root)) {
            words = format!("{words}: {root}");
        }
        failed(format!("cannot {doing}: {}", brief(&words)))
    }
}

fn failed(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Failed, message)
}

/// The start of another program's `words`, on one line.
fn brief(words: &str) -> String {
    let start: String = words.chars().take(600).collect();
    start.split_whitespace().collect::<Vec<_>>().join(" ")
}
