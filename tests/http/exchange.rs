//! A peer that shows all that comes over the socket.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use serde_json::Value;

use super::conform;
use crate::harness::PATIENCE;

/// An HTTP port.
pub trait Site: Sync {
    /// Like `127.0.0.1:PORT`.
    fn host(&self) -> String;
    /// Its OpenAPI document.
    fn document(&self) -> &Value;
}

/// A socket on which nothing has been said.
pub fn connect(host: &str) -> TcpStream {
    let socket = TcpStream::connect(host).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.set_nodelay(true).unwrap();
    socket
}

/// A request in the making. Each has a connection of its own.
#[must_use]
pub struct Request<'a> {
    site: &'a dyn Site,
    method: String,
    target: String,
    headers: Vec<(String, String)>,
    body: Vec<u8>,
}

impl<'a> Request<'a> {
    /// A request for `target`, which is sent as it is written.
    pub fn new(site: &'a dyn Site, method: &str, target: &str) -> Self {
        let (method, target) = (method.to_owned(), target.to_owned());
        Self { site, method, target, headers: Vec::new(), body: Vec::new() }
    }

    /// Adds a header. `Host` and `Content-Length` take the place of the usual ones.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Adds a bearer token.
    pub fn token(self, token: &str) -> Self {
        self.header("Authorization", &format!("Bearer {token}"))
    }

    /// Sets its body.
    pub fn body(self, body: impl AsRef<[u8]>) -> Self {
        Self { body: body.as_ref().to_vec(), ..self }
    }

    /// Sends it, takes the whole answer, and holds that against the OpenAPI document.
    #[track_caller]
    pub fn send(self) -> Reply {
        let (site, method, target) = (self.site, self.method.clone(), self.target.clone());
        let reply = self.open().rest();
        conform::check(site.document(), &method, &target, &reply);
        reply
    }

    /// Sends it, and takes the head of the answer.
    #[track_caller]
    pub fn open(self) -> Stream {
        self.begin().answer()
    }

    /// Sends it with a body in chunks, which are still to come.
    pub fn chunked(self) -> Sent {
        self.header("Transfer-Encoding", "chunked").begin()
    }

    /// Sends it, and waits for nothing.
    pub fn begin(mut self) -> Sent {
        let has = |name: &str| self.headers.iter().any(|header| header.0 == name);
        let (has_host, has_length) =
            (has("Host"), has("Content-Length") || has("Transfer-Encoding"));
        self.headers.extend((!has_host).then(|| ("Host".to_owned(), self.site.host())));
        let length = ("Content-Length".to_owned(), self.body.len().to_string());
        self.headers.extend((!has_length).then_some(length));
        let mut head = format!("{} {} HTTP/1.1\r\n", self.method, self.target);
        self.headers.iter().for_each(|(name, value)| head += &format!("{name}: {value}\r\n"));
        let mut socket = connect(&self.site.host());
        socket.write_all(&[head.as_bytes(), b"\r\n", &self.body].concat()).unwrap();
        Sent(socket)
    }
}

/// A request whose answer has not been looked at. Dropping it hangs up.
pub struct Sent(pub TcpStream);

impl Sent {
    /// Sends one chunk of its body. An empty one is the end.
    pub fn chunk(&mut self, bytes: impl AsRef<[u8]>) {
        let size = format!("{:x}\r\n", bytes.as_ref().len());
        self.0.write_all(&[size.as_bytes(), bytes.as_ref(), b"\r\n"].concat()).unwrap();
    }

    /// Takes the head of the answer.
    #[track_caller]
    pub fn answer(self) -> Stream {
        let mut socket = BufReader::new(self.0);
        let lines = (&mut socket).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        let lines: Vec<_> = lines.collect();
        let status = lines.first().expect("an answer")[9..12].parse().unwrap();
        let headers = lines[1..].iter().filter_map(|line| line.split_once(": "));
        let headers = headers.map(|(name, value)| (name.to_lowercase(), value.to_owned()));
        let head = Reply { status, headers: headers.collect(), body: Vec::new(), is_whole: false };
        Stream { head, socket, has_ended: false }
    }
}

/// An answer whose body is read as it comes. Dropping it hangs up.
pub struct Stream {
    /// Its status and its headers.
    pub head: Reply,
    socket: BufReader<TcpStream>,
    has_ended: bool,
}

impl Stream {
    /// Waits for its next line.
    #[track_caller]
    pub fn line(&mut self) -> String {
        loop {
            if let Some(end) = self.head.body.iter().position(|&byte| byte == b'\n') {
                let line: Vec<_> = self.head.body.drain(..=end).take(end).collect();
                return String::from_utf8(line).unwrap();
            }
            assert!(!self.has_ended, "it ends in {:?}", self.head.text());
            self.read_on();
        }
    }

    /// Waits for its next line, which must be JSON.
    #[track_caller]
    pub fn json(&mut self) -> Value {
        parse(&self.line())
    }

    /// Waits for its end, and gives what has not been taken.
    pub fn rest(mut self) -> Reply {
        while !self.has_ended {
            self.read_on();
        }
        self.head
    }

    fn read_on(&mut self) {
        let length = self.head.header("content-length").map(|length| length.parse().unwrap());
        let size = length.or_else(|| {
            let mut lines = (&mut self.socket).lines().map(Result::unwrap);
            Some(u64::from_str_radix(&lines.find(|line| !line.is_empty())?, 16).unwrap())
        });
        let wanted = size.unwrap_or(0);
        let read = (&mut self.socket).take(wanted).read_to_end(&mut self.head.body).unwrap() as u64;
        self.head.is_whole = size == Some(0) || length == Some(read);
        self.has_ended = self.head.is_whole || size != Some(read);
    }
}

/// A whole answer.
#[derive(Debug)]
pub struct Reply {
    /// Its status.
    pub status: u16,
    /// Each with its name in lower case.
    pub headers: Vec<(String, String)>,
    /// Its body.
    pub body: Vec<u8>,
    /// Whether the body had its proper end.
    pub is_whole: bool,
}

impl Reply {
    /// The value of a header.
    pub fn header(&self, name: &str) -> Option<&str> {
        let found = self.headers.iter().find(|header| header.0.eq_ignore_ascii_case(name));
        found.map(|header| header.1.as_str())
    }

    /// Its body as text.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    /// Checks that it is a success, and gives its JSON.
    #[track_caller]
    pub fn ok(&self) -> Value {
        assert!(self.status == 200 && self.is_whole, "{}: {}", self.status, self.text());
        parse(&self.text())
    }

    /// Checks that it is a success, and gives its lines of JSON.
    #[track_caller]
    pub fn lines(&self) -> Vec<Value> {
        assert!(self.status == 200 && self.is_whole, "{}: {}", self.status, self.text());
        self.text().lines().map(parse).collect()
    }

    /// Checks that it is a problem document with `status` that holds `cause`, and gives that.
    #[track_caller]
    pub fn fails(&self, status: u16, cause: &str) -> Value {
        let expected = (status, Some("application/problem+json"));
        assert_eq!((self.status, self.header("content-type")), expected, "{}", self.text());
        let problem = parse(&self.text());
        assert_eq!(problem["status"], status);
        assert!(problem["detail"].as_str().unwrap().contains(cause), "no {cause:?} in {problem}");
        problem
    }
}

#[track_caller]
fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|error| panic!("{text:?} is not JSON: {error}"))
}

/// The member `name` of each of `lines`, as one array.
pub fn column(lines: &[Value], name: &str) -> Value {
    lines.iter().map(|line| line[name].clone()).collect()
}
