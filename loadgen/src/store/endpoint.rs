//! An S3 endpoint on loopback, with one bucket and a thread for each connection.
//!
//! It puts, creates, gets, lists and deletes, and holds each answer back for a fixed time. It
//! checks no signature or digest, since a real store's work is not done on the machine under test.

use std::io::{self, BufReader, Read};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use strandlog_model::{Error, Result};

use super::http::{Request, put_head};
use super::objects::{Object, Objects};

pub const BUCKET: &str = "bench";
const OK: &str = "200 OK";
/// How long a request or an answer may stand still.
const STALL: Duration = Duration::from_secs(30);

/// It serves until it is dropped. Its threads may run where the one that started it may.
pub struct Endpoint {
    address: SocketAddr,
    /// The threads hold them only while they answer.
    objects: Option<Arc<Objects>>,
}

impl Endpoint {
    pub fn start(objects: Objects, delay: Duration) -> Result<Self> {
        let start = || {
            let (listener, objects) =
                (TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?, Arc::new(objects));
            let (address, lent) = (listener.local_addr()?, Arc::downgrade(&objects));
            thread::Builder::new().spawn(move || accept(&listener, &lent, delay))?;
            Ok(Self { address, objects: Some(objects) })
        };
        start().map_err(|error| Error::io("start a store", &error))
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        // The last to let go removes the files, and the process must not end before that.
        if let Some(mut objects) = self.objects.take() {
            while let Err(shared) = Arc::try_unwrap(objects) {
                objects = shared;
                thread::sleep(Duration::from_millis(1));
            }
        }
        // This wakes the listener, which then finds the objects gone.
        _ = TcpStream::connect(self.address);
    }
}

fn accept(listener: &TcpListener, objects: &Weak<Objects>, delay: Duration) {
    for socket in listener.incoming().take_while(|_| objects.strong_count() > 0).flatten() {
        let objects = objects.clone();
        // A connection that fails is closed, which its client reports.
        _ = thread::Builder::new().spawn(move || converse(&socket, &objects, delay));
    }
}

fn converse(mut socket: &TcpStream, objects: &Weak<Objects>, delay: Duration) -> io::Result<()> {
    socket.set_nodelay(true)?;
    // So that a client that stalls cannot keep the objects for ever.
    socket.set_write_timeout(Some(STALL))?;
    let mut input = BufReader::new(socket);
    loop {
        socket.set_read_timeout(None)?;
        let request = Request::read(&mut input)?;
        socket.set_read_timeout(Some(STALL))?;
        let Some(objects) = objects.upgrade() else { return Ok(()) };
        let (status, body) = answer(&request, &mut input, &objects)?;
        thread::sleep(delay);
        put_head(&mut socket, status, body.bytes())?;
        body.send(&mut socket)?;
    }
}

/// Does what `request` asks. Gives the status and the body of its answer.
fn answer(
    request: &Request,
    input: &mut impl Read,
    objects: &Objects,
) -> io::Result<(&'static str, Arc<Object>)> {
    let text = |status, text: String| (status, Arc::new(Object::Memory(text.into())));
    let refusal = |status, code| text(status, format!("<Error><Code>{code}</Code></Error>"));
    let name = request.path.strip_prefix(&format!("/{BUCKET}/")).filter(|name| !name.is_empty());
    Ok(match (request.method.as_str(), name) {
        ("PUT", Some(name)) => {
            let object = Arc::new(objects.receive(input, request.len)?);
            let mut named = objects.named();
            if request.is_conditional && named.contains_key(name) {
                return Ok(refusal("412 Precondition Failed", "PreconditionFailed"));
            }
            named.insert(name.into(), object);
            text(OK, String::new())
        }
        ("GET", Some(name)) => match objects.named().get(name) {
            Some(object) => (OK, object.clone()),
            None => refusal("404 Not Found", "NoSuchKey"),
        },
        ("GET", None) => text(OK, list(objects, request)),
        ("POST", None) => text(OK, delete(objects, &io::read_to_string(input.take(request.len))?)),
        _ => return Err(io::ErrorKind::Unsupported.into()),
    })
}

/// All objects that `request` asks for, in one page.
fn list(objects: &Objects, request: &Request) -> String {
    let is_wanted = |name: &String| name.starts_with(&request.prefix) && *name > request.after;
    let mut page = String::new();
    for (name, object) in objects.named().iter().filter(|(name, _)| is_wanted(name)) {
        page += &format!(
            "<Contents><Key>{name}</Key><Size>{}</Size>\
             <LastModified>1970-01-01T00:00:00Z</LastModified></Contents>",
            object.bytes()
        );
    }
    format!("<ListBucketResult>{page}</ListBucketResult>")
}

/// Deletes each object that `order` names.
fn delete(objects: &Objects, order: &str) -> String {
    let mut deleted = String::new();
    for (name, _) in order.split("<Key>").filter_map(|rest| rest.split_once("</Key>")) {
        objects.named().remove(name);
        deleted += &format!("<Deleted><Key>{name}</Key></Deleted>");
    }
    format!("<DeleteResult>{deleted}</DeleteResult>")
}
