//! A request's body as it arrives: unzipped, in bounded memory, and not too slowly.

use std::io::{self, BufRead, Read};
use std::time::Duration;

use axum::body::{BodyDataStream, Bytes, HttpBody};
use axum::http::StatusCode;
use flate2::bufread::MultiGzDecoder;
use futures_util::StreamExt;
use tokio::time::{Instant, timeout};

use super::room::{Hold, Kind};
use crate::call::Call;
use crate::problem::Problem;

/// What a request may have in memory without asking for room.
pub(super) const FREE_BYTES: usize = 256 << 10;
/// How long a peer may keep the server waiting for a body. Each byte earns it some of that back.
const PATIENCE: Duration = Duration::from_secs(20);
const BYTES_PER_SECOND: u32 = 16 << 10;
/// The most that is unzipped in one turn.
const STEP_BYTES: usize = 64 << 10;
const GZIP_START: u8 = 0x1f;

pub(super) struct Intake {
    /// Its length as it is sent, if the request says that.
    pub declared: Option<usize>,
    pub room: Hold,
    body: BodyDataStream,
    gzip: Option<Box<MultiGzDecoder<Zipped>>>,
    /// Its first byte is to tell whether it is zipped.
    is_sniffing: bool,
    patience: Duration,
}

/// The bytes that have come. Without more, it has the decoder stop where it is.
#[derive(Default)]
struct Zipped {
    bytes: Bytes,
    has_ended: bool,
}

impl Intake {
    /// Takes the body of a `call` that has its client.
    pub fn new(call: &Call) -> Result<Self, Problem> {
        let coding = call.header("Content-Encoding")?.unwrap_or_default().to_ascii_lowercase();
        let gzip = match coding.as_str() {
            "" | "identity" => None,
            "gzip" | "x-gzip" => Some(Box::new(MultiGzDecoder::new(Zipped::default()))),
            _ => {
                let cause = format!("the Content-Encoding is {coding:?}; use gzip or none");
                return Err(Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, cause));
            }
        };
        let body = call.take_body();
        let declared = HttpBody::size_hint(&body).exact();
        Ok(Self {
            declared: declared.map(|len| usize::try_from(len).unwrap_or(usize::MAX)),
            room: call.hold(Kind::BodyBytes),
            body: body.into_data_stream(),
            gzip,
            is_sniffing: false,
            patience: PATIENCE,
        })
    }

    /// Has it unzip also what does not say that it is zipped. No text starts as gzip does.
    pub fn sniffing(self) -> Self {
        Self { is_sniffing: self.gzip.is_none(), ..self }
    }

    /// Its length once it is unzipped, if that is known.
    pub fn length(&self) -> Option<usize> {
        self.declared.filter(|_| self.gzip.is_none())
    }

    /// All of it, and the room that this takes.
    pub async fn whole(mut self, limit: usize) -> Result<(Vec<u8>, Hold), Problem> {
        let too_large = || {
            let cause = format!("the body is over the limit of {limit} bytes");
            Problem::new(StatusCode::PAYLOAD_TOO_LARGE, cause)
        };
        let (most, mut all) = (self.length().unwrap_or(limit), Vec::new());
        if most > limit {
            return Err(too_large());
        }
        while let Some(chunk) = self.next(false).await? {
            if all.len() + chunk.len() > limit {
                return Err(too_large());
            }
            // All at once, since bodies that each held a part could wait for each other.
            if all.len() + chunk.len() > FREE_BYTES && self.room.amount() == 0 {
                self.room.set(most).await?;
                all.reserve_exact(most.saturating_sub(all.len()));
            }
            all.extend_from_slice(&chunk);
        }
        Ok((all, self.room))
    }

    /// Its next bytes, for which one that `may_pause` has all the time. It is cancel-safe.
    pub async fn next(&mut self, may_pause: bool) -> Result<Option<Bytes>, Problem> {
        loop {
            if let Some(gzip) = &mut self.gzip {
                // A few bytes can stand for very many, and none of those would wait for a socket.
                tokio::task::yield_now().await;
                let mut plain = vec![0; STEP_BYTES];
                match gzip.read(&mut plain) {
                    Ok(0) => return Ok(None),
                    Ok(len) => return Ok(Some(Bytes::from(plain).slice(..len))),
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                    Err(error) => {
                        return Err(Problem::bad_input(format!("the gzip is damaged: {error}")));
                    }
                }
            }
            let chunk = self.receive(may_pause).await?;
            if let Some(&first) = chunk.as_ref().and_then(|chunk| chunk.first())
                && std::mem::take(&mut self.is_sniffing)
                && first == GZIP_START
            {
                self.gzip = Some(Box::new(MultiGzDecoder::new(Zipped::default())));
            }
            let Some(gzip) = &mut self.gzip else { return Ok(chunk) };
            *gzip.get_mut() =
                Zipped { has_ended: chunk.is_none(), bytes: chunk.unwrap_or_default() };
        }
    }

    async fn receive(&mut self, may_pause: bool) -> Result<Option<Bytes>, Problem> {
        let chunk = if may_pause {
            self.body.next().await
        } else {
            let began = Instant::now();
            let chunk = timeout(self.patience, self.body.next()).await.map_err(|_| {
                let cause = format!("the body comes slower than {BYTES_PER_SECOND} bytes a second");
                Problem::new(StatusCode::REQUEST_TIMEOUT, cause)
            })?;
            self.patience = self.patience.saturating_sub(began.elapsed());
            chunk
        };
        let broken = |error| Problem::bad_input(format!("the body is not whole: {error}"));
        let chunk = chunk.transpose().map_err(broken)?;
        let earned = Duration::from_secs(chunk.as_ref().map_or(0, Bytes::len) as u64);
        self.patience = PATIENCE.min(self.patience + earned / BYTES_PER_SECOND);
        Ok(chunk)
    }
}

impl BufRead for Zipped {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        match self.bytes.is_empty() && !self.has_ended {
            true => Err(io::ErrorKind::WouldBlock.into()),
            false => Ok(&self.bytes),
        }
    }

    fn consume(&mut self, len: usize) {
        self.bytes = self.bytes.slice(len..);
    }
}

impl Read for Zipped {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let len = self.fill_buf()?.read(out)?;
        self.consume(len);
        Ok(len)
    }
}
