//! Frames in and out, each within a size and a time.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::ApiKey;
use strandlog_model::{Error, ErrorKind, Result};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::time::timeout;

use crate::api;
use crate::call::FREE_BYTES;
use crate::codec::{Frame, HEAD_BYTES, Head, broken};
use crate::room::{Held, Room};

/// A request has room for the largest value, and as much again.
const REQUEST_BYTES: usize = 16 << 20;
/// The same before a connection has shown a token.
const STRANGER_BYTES: usize = 4 << 10;
/// As a broker's `connections.max.idle.ms`, which clients expect.
const IDLE: Duration = Duration::from_secs(600);
/// How long one frame may take, either way. It holds memory that others may be waiting for.
const TRANSFER: Duration = Duration::from_secs(30);
/// How long the peer has to take the last answers, which a close with unread input would destroy.
const LINGER: Duration = Duration::from_millis(250);

pub(super) struct Reader(BufReader<Box<dyn AsyncRead + Send + Unpin>>);

pub(super) struct Writer(Box<dyn AsyncWrite + Send + Unpin>);

pub(super) fn split(stream: impl AsyncRead + AsyncWrite + Send + 'static) -> (Reader, Writer) {
    let (input, output) = tokio::io::split(stream);
    (Reader(BufReader::new(Box::new(input))), Writer(Box::new(output)))
}

/// The error for a connection that has ended through nobody's fault.
pub(super) fn gone(why: impl ToString) -> Error {
    Error::unavailable(why.to_string())
}

async fn transfer<T>(what: &str, work: impl Future<Output = io::Result<T>>) -> Result<T> {
    let late = |_| Error::new(ErrorKind::TimedOut, format!("{what} took over {TRANSFER:?}"));
    timeout(TRANSFER, work).await.map_err(late)?.map_err(gone)
}

impl Reader {
    /// The next request of a connection that has `room`, and what pays for it.
    pub async fn request(&mut self, room: &Room) -> Result<(Frame, Held)> {
        let (size, start) = self.start(REQUEST_BYTES).await?;
        let head = checked(start)?;
        let room = &room.intake(head).frames;
        let held = match head.key {
            // Many may be under way, so even the smallest counts.
            ApiKey::Produce => room.take(size + FREE_BYTES).await,
            _ if size > FREE_BYTES => room.take(size).await,
            _ => Held::default(),
        };
        Ok((Frame::parse(head, self.rest(&start, size).await?)?, held))
    }

    /// The next request of a connection that is signing in.
    pub async fn small_request(&mut self) -> Result<Frame> {
        let (size, start) = self.start(STRANGER_BYTES).await?;
        Frame::parse(checked(start)?, self.rest(&start, size).await?)
    }

    /// A frame without a header, as the first version of SASL has them.
    pub async fn bare(&mut self) -> Result<Bytes> {
        let size = self.size(STRANGER_BYTES).await?;
        self.rest(&[], size).await
    }

    /// Completes once the peer has sent more, or has closed.
    pub async fn stirred(&mut self) {
        self.0.fill_buf().await.ok();
    }

    async fn size(&mut self, most: usize) -> Result<usize> {
        let size = timeout(IDLE, self.0.read_u32()).await.map_err(|_| gone("it was idle"))?;
        let size = size.map_err(gone)?;
        Err(broken(match size.to_be_bytes() {
            _ if size as usize <= most => return Ok(size as usize),
            [0x16, 3, ..] => "the peer speaks TLS, and the server has no certificate".to_owned(),
            [b'A'..=b'Z', ..] => "the peer does not speak Kafka's protocol".to_owned(),
            _ => format!("a request has {size} bytes; the limit is {most} bytes"),
        }))
    }

    async fn start(&mut self, most: usize) -> Result<(usize, [u8; HEAD_BYTES])> {
        let (size, mut start) = (self.size(most).await?, [0; HEAD_BYTES]);
        if size < HEAD_BYTES {
            return Err(broken(format!("a request of {size} bytes is too short for its header")));
        }
        transfer("a request", self.0.read_exact(&mut start)).await?;
        Ok((size, start))
    }

    async fn rest(&mut self, start: &[u8], size: usize) -> Result<Bytes> {
        let mut bytes = Vec::with_capacity(size);
        bytes.extend_from_slice(start);
        let mut input = (&mut self.0).take((size - start.len()) as u64);
        let fill = async {
            while bytes.len() < size {
                if input.read_buf(&mut bytes).await? == 0 {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
            }
            Ok(())
        };
        transfer("a request", fill).await.map(|()| bytes.into())
    }
}

/// Refuses what is not served before its body is waited for.
fn checked(start: [u8; HEAD_BYTES]) -> Result<Head> {
    Head::parse(start).and_then(|head| api::manner(head).map(|_| head))
}

impl Writer {
    pub async fn send(&mut self, frame: &[u8]) -> Result<()> {
        let write = async {
            self.0.write_all(frame).await?;
            self.0.flush().await
        };
        transfer("the peer's reading of an answer", write).await
    }

    /// Ends the connection.
    pub async fn close(mut self, mut reader: Reader) {
        let close = async {
            self.0.shutdown().await?;
            tokio::io::copy_buf(&mut reader.0, &mut tokio::io::sink()).await
        };
        timeout(LINGER, close).await.ok();
    }
}
