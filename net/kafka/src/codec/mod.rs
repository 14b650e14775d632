//! Requests from bytes, and answers to bytes. It does no I/O.

mod metered;
pub(crate) mod produce;

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::{ApiKey, RequestHeader};
use kafka_protocol::protocol::{Decodable, Encodable, StrBytes};
use strandlog_model::{Error, ErrorKind, Result};

pub(crate) use self::metered::{Counted, decode};

/// The bytes of a [`Head`].
pub(crate) const HEAD_BYTES: usize = 8;

/// How every request of every version starts.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Head {
    pub key: ApiKey,
    pub version: i16,
    correlation: i32,
}

/// A request whose header has been read.
pub(crate) struct Frame {
    pub head: Head,
    pub client_id: StrBytes,
    pub body: Bytes,
}

/// The error for a peer that has broken the protocol. It ends the connection.
pub(crate) fn broken(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Protocol, message)
}

impl Head {
    pub fn parse(bytes: [u8; HEAD_BYTES]) -> Result<Self> {
        let [k0, k1, v0, v1, correlation @ ..] = bytes;
        let (key, version) = (i16::from_be_bytes([k0, k1]), i16::from_be_bytes([v0, v1]));
        let key = ApiKey::try_from(key).map_err(|()| broken(format!("there is no API {key}")))?;
        Ok(Self { key, version, correlation: i32::from_be_bytes(correlation) })
    }

    /// The whole frame of `response`, in the request's version.
    pub fn answer(self, response: &impl Encodable) -> Result<Vec<u8>> {
        let Self { key, version, .. } = self;
        let failed = |error| {
            tracing::error!("cannot encode an answer to {key:?} v{version}: {error}");
            Error::new(ErrorKind::Failed, "an answer cannot be encoded")
        };
        let mut out = self.begin(response.compute_size(version).map_err(failed)?)?;
        response.encode(&mut out, version).map_err(failed)?;
        Ok(out)
    }

    /// The start of an answer whose body has `size` bytes.
    fn begin(self, size: usize) -> Result<Vec<u8>> {
        let tags = usize::from(self.key.response_header_version(self.version) >= 1);
        let whole = i32::try_from(4 + tags + size)
            .map_err(|_| Error::new(ErrorKind::Limit, "an answer is over 2 GiB"))?;
        let mut out = Vec::with_capacity(4 + whole as usize);
        out.put_i32(whole);
        out.put_i32(self.correlation);
        out.put_bytes(0, tags);
        Ok(out)
    }
}

impl Frame {
    /// Reads the header of `bytes`, which is all of a request after its size.
    pub fn parse(head: Head, mut bytes: Bytes) -> Result<Self> {
        let header: RequestHeader =
            decode(&mut bytes, head.key.request_header_version(head.version))?;
        Ok(Self { head, client_id: header.client_id.unwrap_or_default(), body: bytes })
    }

    /// Decodes its body. As a broker does, it passes over any bytes after that.
    pub fn request<T: Decodable>(&self) -> Result<Counted<T>> {
        let Head { key, version, .. } = self.head;
        metered::count(&mut self.body.clone(), version)
            .map_err(|error| error.at(format_args!("{key:?} v{version}")))
    }
}
