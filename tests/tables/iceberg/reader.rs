//! Reads a local table with the scan of the `iceberg` crate, which the server does not use.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use arrow_cast::display::array_value_to_string;
use futures_util::TryStreamExt;
use iceberg::TableIdent;
use iceberg::io::FileIO;
use iceberg::table::StaticTable;
use serde_json::Value;

/// A row's cells that are not null, as text. Bytes are in hex.
pub type Row = BTreeMap<String, String>;

/// The rows of the table with that metadata, sorted by key and version.
///
/// It checks that the table's folder has no other Parquet file than those of the table.
#[track_caller]
pub fn read(location: &str) -> Vec<Row> {
    let (mut rows, files) =
        tokio::runtime::Runtime::new().unwrap().block_on(scan(location)).unwrap();
    let data = local(location).parent().unwrap().with_file_name("data");
    let days = files_in(&data);
    let all = days.iter().flat_map(|day| files_in(day));
    assert_eq!(files, all.filter(|it| is_parquet(it)).collect());
    rows.sort_by_cached_key(|row| {
        let own = |name| row.get(&format!("_{name}")).or(row.get(name)).cloned().unwrap();
        (own("key"), own("version").parse::<u64>().unwrap())
    });
    rows
}

async fn scan(location: &str) -> iceberg::Result<(Vec<Row>, BTreeSet<PathBuf>)> {
    let name = TableIdent::from_strs(["any", "table"])?;
    let table = StaticTable::from_metadata_file(location, name, FileIO::new_with_fs()).await?;
    let scan = table.scan().select_all().build()?;
    let files = scan.plan_files().await?.map_ok(|task| local(task.data_file_path()));
    let (files, mut rows) = (files.try_collect().await?, Vec::new());
    for batch in scan.to_arrow().await?.try_collect::<Vec<_>>().await? {
        let columns = || batch.schema_ref().fields().iter().zip(batch.columns());
        rows.extend((0..batch.num_rows()).map(|at| {
            let cells = columns().filter(|(_, cells)| !cells.is_null(at));
            cells
                .map(|(it, cells)| (it.name().clone(), array_value_to_string(cells, at).unwrap()))
                .collect()
        }));
    }
    Ok((rows, files))
}

fn is_parquet(file: &Path) -> bool {
    file.extension().is_some_and(|it| it == "parquet")
}

pub fn files_in(folder: &Path) -> Vec<PathBuf> {
    folder.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path()).collect()
}

pub fn local(location: &str) -> PathBuf {
    location.strip_prefix("file://").unwrap().into()
}

pub fn metadata(location: &str) -> Value {
    serde_json::from_slice(&std::fs::read(local(location)).unwrap()).unwrap()
}

/// The types of the table's columns, by their names.
pub fn columns(location: &str) -> BTreeMap<String, Value> {
    let metadata = metadata(location);
    let mut schemas = metadata["schemas"].as_array().unwrap().iter();
    let schema = schemas.find(|it| it["schema-id"] == metadata["current-schema-id"]).unwrap();
    let fields = schema["fields"].as_array().unwrap().iter();
    fields.map(|it| (it["name"].as_str().unwrap().to_owned(), it["type"].clone())).collect()
}

pub fn hex(bytes: impl AsRef<[u8]>) -> String {
    bytes.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Checks some cells of `row`, where an empty one stands for null.
#[track_caller]
pub fn check(row: &Row, cells: &[(&str, &str)]) {
    for (name, cell) in cells {
        assert_eq!(row.get(*name).map_or("", String::as_str), *cell, "{name} of {row:?}");
    }
}
