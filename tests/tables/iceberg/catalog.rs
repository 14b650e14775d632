//! A REST catalog of the tests' own, which can lose a commit or its answer.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use iceberg::spec::{
    FormatVersion, SortOrder, TableMetadata, TableMetadataBuilder, UnboundPartitionSpec,
};
use iceberg::{TableRequirement, TableUpdate};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{append, create, names, reader, rows, show, sync};
use crate::harness::Server;

#[derive(Clone, Copy, Debug)]
enum Fault {
    /// The commit lands, and the connection closes.
    Silent,
    /// It lands, and a proxy's second try of it is what is answered.
    Repeated,
    Refused,
    /// It fails, and lands after all just before the next.
    Late,
}

#[derive(Default)]
struct Entry {
    table: Option<(String, TableMetadata)>,
    faults: VecDeque<Fault>,
    late: Option<Value>,
}

fn start() -> (String, Arc<Mutex<Entry>>) {
    let (listener, entry) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<Entry>>::default());
    let (url, shared) = (format!("http://{}", listener.local_addr().unwrap()), entry.clone());
    std::thread::spawn(move || {
        listener.incoming().flatten().for_each(|it| _ = serve(&it, &shared))
    });
    (url, entry)
}

fn serve(mut socket: &TcpStream, entry: &Mutex<Entry>) -> Option<()> {
    let mut input = BufReader::new(socket);
    let head: Vec<_> =
        input.by_ref().lines().map_while(Result::ok).take_while(|it| !it.is_empty()).collect();
    let header = |name| head.iter().find_map(|line| line.strip_prefix(name));
    let mut body = vec![0; header("content-length: ").map_or(0, |it| it.parse().unwrap())];
    input.read_exact(&mut body).ok()?;
    let request = head.first()?.rsplit_once(' ')?.0;
    let (status, answer) = match header("authorization: ") {
        _ if request.contains("/page/") => (200, "a web page".into()),
        Some("Bearer sesame") => entry
            .lock()
            .unwrap()
            .answer(request, serde_json::from_slice(&body).unwrap_or_default())?,
        _ => (401, json!({"error": {"message": "who are you?"}})),
    };
    write!(socket, "HTTP/1.1 {status} X\r\nconnection: close\r\n\r\n{answer}").ok()
}

fn part<T: DeserializeOwned>(body: &Value, name: &str) -> T {
    serde_json::from_value(body[name].clone()).unwrap()
}

impl Entry {
    fn answer(&mut self, request: &str, body: Value) -> Option<(u16, Value)> {
        let status = match request {
            _ if request.starts_with("GET /api/v1/config?warehouse=file") => {
                return Some((200, json!({"defaults": {}, "overrides": {"prefix": "a%7Cb/c"}})));
            }
            "POST /api/v1/a%7Cb/c/namespaces" => 409,
            "POST /api/v1/a%7Cb/c/namespaces/strandlog/tables" => {
                let spec: UnboundPartitionSpec = part(&body, "partition-spec");
                let (order, format) = (SortOrder::unsorted_order(), FormatVersion::V2);
                let (schema, place) = (part(&body, "schema"), part(&body, "location"));
                let table = TableMetadataBuilder::new(
                    schema,
                    spec,
                    order,
                    place,
                    format,
                    part(&body, "properties"),
                );
                self.store(table.unwrap())
            }
            "GET /api/v1/a%7Cb/c/namespaces/strandlog/tables/t" => {
                self.table.as_ref().map_or(404, |_| 200)
            }
            "POST /api/v1/a%7Cb/c/namespaces/strandlog/tables/t" => {
                self.late.take().map(|late| self.commit(&late));
                match self.faults.pop_front() {
                    None => self.commit(&body),
                    Some(Fault::Silent) => return Some(self.commit(&body)).and(None),
                    Some(Fault::Repeated) => self.commit(&body).max(self.commit(&body)),
                    Some(Fault::Refused) => 503,
                    Some(Fault::Late) => self.late.replace(body).map_or(504, |_| 504),
                }
            }
            _ => 404,
        };
        let table = self.table.as_ref().filter(|_| status == 200);
        Some((status, json!(table.map(|it| json!({"metadata-location": it.0, "metadata": it.1})))))
    }

    fn commit(&mut self, body: &Value) -> u16 {
        let (location, metadata) = self.table.clone().unwrap();
        let requirements: Vec<TableRequirement> = part(body, "requirements");
        if requirements.iter().any(|it| it.check(Some(&metadata)).is_err()) {
            return 409;
        }
        let updates = part::<Vec<TableUpdate>>(body, "updates").into_iter();
        self.store(
            updates.fold(metadata.into_builder(Some(location)), |all, it| it.apply(all).unwrap()),
        )
    }

    fn store(&mut self, builder: TableMetadataBuilder) -> u16 {
        let metadata = builder.build().unwrap().metadata;
        let (folder, number) = (metadata.location(), metadata.last_sequence_number());
        let location = format!("{folder}/metadata/{number:05}-a.metadata.json");
        std::fs::create_dir_all(reader::local(folder).join("metadata")).unwrap();
        std::fs::write(reader::local(&location), json!(metadata).to_string()).unwrap();
        self.table = Some((location, metadata));
        200
    }
}

#[test]
fn each_record_lands_once_whatever_becomes_of_a_commit() {
    let ((url, entry), mut server) = (start(), Server::start());
    server.set_variable("ICEBERG_CATALOG_TOKEN", "sesame");
    server.restart();
    create(&server, "t/**", &["--catalog", &format!("{url}/api/"), "--commit-after", "1h"]);
    sync(&server);
    let faults = [Fault::Silent, Fault::Repeated, Fault::Refused, Fault::Late];
    let pairs = faults.into_iter().flat_map(|first| faults.map(|second| [first, second]));
    for (records, pair) in (1..).zip(pairs) {
        entry.lock().unwrap().faults = pair.into();
        append(&server, &["t/a"]);
        assert!((0..4).any(|_| server.run(&["table", "sync", "t"]).code == Some(0)), "{pair:?}");
        let expected: Vec<_> = (1..=records).map(|it| format!("t/a@{it}")).collect();
        assert_eq!(names(&rows(&server)), expected, "{pair:?}");
    }
    assert!(!show(&server).to_string().contains("sesame"));
}

#[test]
fn a_bad_catalog_is_refused_at_once() {
    let ((url, _), server) = (start(), Server::start());
    for (catalog, code, cause) in [
        (format!("{url}/api"), 1, "who are you?; check the server's ICEBERG_CATALOG_TOKEN"),
        (format!("{url}/page"), 1, "for an Iceberg REST catalog"),
        (url.replace("//", "//me:secret@"), 2, "no credentials"),
        (format!("{url}?token=secret"), 2, "no credentials"),
    ] {
        let refused = server.run(&[
            "table",
            "create",
            "t",
            "t/**",
            "--warehouse",
            "lake",
            "--catalog",
            &catalog,
        ]);
        refused.fails(code, cause);
        assert!(!refused.stderr.contains("secret"));
    }
    assert_eq!(server.run(&["table", "list"]).ok(), "");
}
