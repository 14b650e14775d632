"""Answers each line of SQL on stdin, about the table `t`, with a line of JSON.

files GLOB                  DuckDB reads the Parquet files
static LOCATION [FILTER]    PyIceberg reads the table, with no catalog
catalog URL                 PyIceberg reads strandlog.t of a REST catalog
compact URL                 the same, once it has rewritten that and expired its snapshots
"""

import json
import os
import sys

import duckdb
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.table import StaticTable, Table

S3 = {
    name: os.environ[variable]
    for name, variable in [
        ("s3.endpoint", "AWS_ENDPOINT_URL_S3"),
        ("s3.region", "AWS_REGION"),
        ("s3.access-key-id", "AWS_ACCESS_KEY_ID"),
        ("s3.secret-access-key", "AWS_SECRET_ACCESS_KEY"),
    ]
    if variable in os.environ
}


def load(how: str, place: str) -> Table:
    if how == "static":
        return StaticTable.from_metadata(place, S3)
    table: Table = RestCatalog("rest", uri=place, **S3).load_table("strandlog.t")
    if how == "compact":
        table.overwrite(table.scan().to_arrow())
        old = [it.snapshot_id for it in table.snapshots() if it != table.current_snapshot()]
        table.maintenance.expire_snapshots().by_ids(old).commit()
        kept = {"history.expire.min-snapshots-to-keep": "2"}
        table.transaction().set_properties(kept).commit_transaction()
    return table


def main(how: str, place: str, row_filter: str = "true") -> None:
    sql = duckdb.connect(config={"autoinstall_known_extensions": False})
    if how == "files":
        sql.read_parquet(place).create_view("t")
    else:
        sql.register("t", load(how, place).scan(row_filter).to_arrow())
    for query in sys.stdin:
        print(json.dumps(sql.sql(query).fetchall(), default=str))


if __name__ == "__main__":
    main(*sys.argv[1:])
