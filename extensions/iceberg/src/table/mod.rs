//! An Iceberg table that one writer appends to, and that others may maintain.
//!
//! Each commit is a snapshot with a number and a mark. Both are also properties of the table,
//! which outlast that snapshot. A commit lands only on top of the one with the number before.

mod commit;
mod expire;
mod manifests;
mod stamp;
mod sweep;

use std::collections::HashMap;

use iceberg::spec::{
    FormatVersion, PartitionSpec, Snapshot, SortOrder, TableMetadata, TableMetadataBuilder,
    Transform, UnboundPartitionSpec,
};
use strandlog_model::{Error, ErrorKind, Result};

pub(crate) use self::stamp::Stamp;
use crate::catalog::{Catalog, State};
use crate::rows::own;
use crate::warehouse::Warehouse;
use crate::{cannot, failed};

const FORMAT: (&str, &str) = ("strandlog.format", "1");
const NUMBER: &str = "strandlog.commit";
const MARK: &str = "strandlog.mark";
const PARTITION: &str = "strandlog_day";

pub(crate) struct Table {
    warehouse: Warehouse,
    catalog: Catalog,
    state: State,
}

/// How far a table has got.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Progress {
    /// The number of its last commit.
    pub number: u64,
    pub mark: Option<String>,
}

impl Table {
    pub async fn open(warehouse: Warehouse, mut catalog: Catalog) -> Result<Self> {
        let mut state = catalog.load(&warehouse).await?;
        if state.is_none() {
            let first = first_metadata(catalog.location(&warehouse));
            catalog.create(&warehouse, &first.map_err(cannot("lay out the table"))?).await?;
            state = catalog.load(&warehouse).await?;
        }
        let state = checked(state, &warehouse)?;
        Ok(Self { warehouse, catalog, state })
    }

    pub fn metadata(&self) -> &TableMetadata {
        &self.state.metadata
    }

    pub fn metadata_location(&self) -> &str {
        &self.state.location
    }

    /// By the snapshots if they still tell, so that what a rollback has taken is written again.
    pub fn progress(&self) -> Progress {
        let summaries = self.ancestors().map(|it| &it.summary().additional_properties);
        summaries.chain([self.metadata().properties()]).find_map(progress_of).unwrap_or_default()
    }

    /// Whether the file of metadata that it knows is surely still there.
    pub async fn is_in_place(&self) -> bool {
        self.warehouse.exists(&self.state.location).await.unwrap_or(false)
    }

    /// Takes in what others have done. It fails if that has moved the table's progress.
    pub async fn refresh(&mut self) -> Result<()> {
        let known = (self.metadata().uuid(), self.progress());
        self.reload().await?;
        if known == (self.metadata().uuid(), self.progress()) { Ok(()) } else { Err(overtaken()) }
    }

    async fn reload(&mut self) -> Result<()> {
        self.state = checked(self.catalog.load(&self.warehouse).await?, &self.warehouse)?;
        Ok(())
    }

    /// The current snapshot, and those before it.
    fn ancestors(&self) -> impl Iterator<Item = &Snapshot> {
        let metadata = self.metadata();
        let parent = |it: &&Snapshot| Some(&**metadata.snapshot_by_id(it.parent_snapshot_id()?)?);
        let current = metadata.current_snapshot().map(|it| &**it);
        std::iter::successors(current, parent).take(metadata.snapshots().len())
    }

    /// Files by day stay valid when somebody gives the table another partitioning.
    fn spec(&self) -> Result<&PartitionSpec> {
        let is_by_day = |spec: &&PartitionSpec| matches!(spec.fields(), [it] if it.source_id == own::TIME && it.transform == Transform::Day);
        let specs = self.metadata().partition_specs_iter().map(|spec| &**spec);
        let spec = specs.filter(is_by_day).min_by_key(|spec| spec.spec_id());
        spec.ok_or_else(|| failed("the table has lost its partitioning by day"))
    }

    fn metadata_file(&self, name: &str) -> String {
        format!("{}/metadata/{name}", self.metadata().location())
    }
}

fn progress_of(properties: &HashMap<String, String>) -> Option<Progress> {
    let number = properties.get(NUMBER)?.parse::<u32>().ok()?.into();
    Some(Progress { number, mark: properties.get(MARK).cloned() })
}

/// The number of the commit that has made `snapshot`, unless that was another program.
fn number_of(snapshot: &Snapshot) -> Option<u64> {
    progress_of(&snapshot.summary().additional_properties).map(|it| it.number)
}

fn overtaken() -> Error {
    failed("another writer, or a rollback, has moved the table on")
}

fn first_metadata(location: String) -> iceberg::Result<TableMetadata> {
    let spec = UnboundPartitionSpec::builder();
    let spec = spec.add_partition_field(own::TIME, PARTITION, Transform::Day)?.build();
    let properties = HashMap::from([(FORMAT.0.to_owned(), FORMAT.1.to_owned())]);
    let (order, format) = (SortOrder::unsorted_order(), FormatVersion::V2);
    let builder =
        TableMetadataBuilder::new(own::schema()?, spec, order, location, format, properties);
    Ok(builder?.build()?.metadata)
}

fn checked(state: Option<State>, warehouse: &Warehouse) -> Result<State> {
    let state = state.ok_or_else(|| failed("the table has been removed"))?;
    let (metadata, location) = (&state.metadata, state.metadata.location());
    let newer = |what: String| {
        let message = format!("{location} has {what}, which this server cannot write");
        Err(Error::new(ErrorKind::Unsupported, message))
    };
    match metadata.properties().get(FORMAT.0) {
        None => Err(Error::bad_input(format!(
            "{location} is a table that Strandlog did not make; pick another name or place"
        ))),
        Some(format) if format != FORMAT.1 => newer(format!("Strandlog's format {format}")),
        _ if metadata.format_version() != FormatVersion::V2 => {
            newer(format!("Iceberg's format {}", metadata.format_version()))
        }
        _ if !warehouse.has(location) => Err(Error::bad_input(format!(
            "the catalog has the table in {location}, which is outside --warehouse {}",
            warehouse.root
        ))),
        _ => own::check(metadata.current_schema()).map(|()| state),
    }
}
