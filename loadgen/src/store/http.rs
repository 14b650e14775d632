//! As much of HTTP/1.1 as an S3 client needs.

use std::io::{self, BufRead, Read, Write};

/// The most that a request may have before its body.
const HEAD_BYTES: u64 = 16 << 10;

/// A request, up to its body.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Request {
    pub method: String,
    pub path: String,
    /// The parameter `prefix` of its query.
    pub prefix: String,
    /// The parameter `start-after`.
    pub after: String,
    /// The length of its body.
    pub len: u64,
    /// Whether it has `If-None-Match`.
    pub is_conditional: bool,
}

impl Request {
    /// Reads the next one of a connection. It fails at the connection's end too.
    pub fn read(input: &mut impl BufRead) -> io::Result<Self> {
        let malformed = || io::Error::from(io::ErrorKind::InvalidData);
        let mut lines = input.take(HEAD_BYTES).lines();
        let mut next = || lines.next().unwrap_or(Err(io::ErrorKind::UnexpectedEof.into()));
        let first = next()?;
        let [method, target, _] = first.split(' ').collect::<Vec<_>>()[..] else {
            return Err(malformed());
        };
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let parameter = |name| query.split('&').find_map(|pair| pair.strip_prefix(name));
        // Of all that is in the names of a server's objects, only the slash is ever escaped.
        let [prefix, after] = ["prefix=", "start-after="]
            .map(|name| parameter(name).unwrap_or_default().replace("%2F", "/"));
        let mut request =
            Self { method: method.into(), path: path.into(), prefix, after, ..Self::default() };
        while let Some((name, value)) = next()?.split_once(':') {
            match name.to_ascii_lowercase().as_str() {
                "content-length" => request.len = value.trim().parse().map_err(|_| malformed())?,
                "if-none-match" => request.is_conditional = true,
                _ => {}
            }
        }
        Ok(request)
    }
}

/// Starts an answer whose body has `len` bytes.
pub fn put_head(out: &mut impl Write, status: &str, len: u64) -> io::Result<()> {
    let head = format!("HTTP/1.1 {status}\r\nETag: \"0\"\r\nContent-Length: {len}\r\n\r\n");
    out.write_all(head.as_bytes())
}
