//! `append-http`: batches of JSON Lines to `POST /v1/records`.
//!
//! Each connection has one request under way, and keys of its own, so that their order is known.

use std::cell::RefCell;
use std::io;
use std::time::Instant;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::future::try_join_all;
use strandlog_model::{Error, ErrorKind, Result};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::{Run, Spent};
use crate::data::random_keys;
use crate::ledger::Ledger;
use crate::report::{Latencies, Speed};
use crate::server::Server;

const CONNECTIONS: u32 = 4;
const BATCH: usize = 1000;

pub async fn run(run: &Run<'_>, server: &mut Server) -> Result<Speed> {
    let (client, address) = (server.connect().await?, server.gateway_address()?);
    let shared = RefCell::new((run.ledger(), Latencies::default()));
    run.progress.begin("appending", run.records);
    let senders = try_join_all((0..CONNECTIONS).map(|share| send(run, &address, share, &shared)));
    let (spent, _) = Spent::on(&client, senders).await?;

    run.progress.begin("reading back", run.records);
    let ((sent, latencies), mut received) = (shared.into_inner(), run.ledger());
    let reader = client.read(format!("{}/**", run.options.topic)).await?;
    received.receive_all(reader, run.progress).await?;
    received.check_complete(&sent, |_| false)?;
    Ok(run.report(sent.records(), spent, &latencies))
}

/// Sends the records of one `share` of the keys.
async fn send(
    run: &Run<'_>,
    address: &str,
    share: u32,
    shared: &RefCell<(Ledger, Latencies)>,
) -> Result<()> {
    let failed = |error| Error::io("POST /v1/records", &error);
    let socket = TcpStream::connect(address).await.map_err(failed)?;
    socket.set_nodelay(true).map_err(failed)?;
    let (mut socket, mut body) = (BufReader::new(socket), String::new());
    let all = random_keys(run.keys).take(run.records as usize);
    let mut keys = all.filter(|key| key % CONNECTIONS == share).peekable();
    while keys.peek().is_some() {
        body.clear();
        let batch = keys.by_ref().take(BATCH);
        let lines = batch.map(|key| put_line(&mut shared.borrow_mut().0, key, &mut body)).count();
        let start = Instant::now();
        let (status, answer) = post(&mut socket, address, &body).await.map_err(failed)?;
        if !status.starts_with("HTTP/1.1 2") {
            let message = format!("POST /v1/records gave {}: {answer}", status.trim());
            return Err(Error::new(ErrorKind::Failed, message));
        }
        shared.borrow_mut().1.record(start.elapsed());
        run.progress.advance(lines as u64);
    }
    Ok(())
}

fn put_line(sent: &mut Ledger, key: u32, body: &mut String) {
    let (key, value, _) = sent.issue(key);
    body.push_str(r#"{"key":""#);
    // A topic's name has no control character, so these are all that JSON would mistake.
    match key.contains(['"', '\\']) {
        true => body.push_str(&key.replace('\\', r"\\").replace('"', r#"\""#)),
        false => body.push_str(key),
    }
    body.push_str(r#"","value_base64":""#);
    BASE64_STANDARD.encode_string(value, body);
    body.push_str("\"}\n");
}

/// Gives the answer's first line, and its body.
async fn post(
    socket: &mut BufReader<TcpStream>,
    host: &str,
    body: &str,
) -> io::Result<(String, String)> {
    let len = body.len();
    let head =
        format!("POST /v1/records HTTP/1.1\r\nHost: {host}\r\nContent-Length: {len}\r\n\r\n");
    socket.write_all(head.as_bytes()).await?;
    socket.write_all(body.as_bytes()).await?;
    let (mut status, mut line, mut len) = (String::new(), String::new(), 0);
    socket.read_line(&mut status).await?;
    while socket.read_line(&mut line).await? > "\r\n".len() {
        if let Some(value) = line.to_ascii_lowercase().strip_prefix("content-length:") {
            len = value.trim().parse().map_err(|_| io::ErrorKind::InvalidData)?;
        }
        line.clear();
    }
    let mut answer = String::new();
    socket.take(len).read_to_string(&mut answer).await?;
    Ok((status, answer))
}
