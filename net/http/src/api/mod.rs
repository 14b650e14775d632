//! The gateway's routes for records: appending, reading and consuming.
//!
//! Each acts through the client of its caller's token, and speaks the lines of the command line.

mod append;
mod groups;
mod intake;
mod keys;
mod lines;
mod read;
mod records;
mod room;
pub(crate) mod shapes;
pub(crate) mod stream;
mod wait;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde::de::DeserializeOwned;
use strandlog_gateway::{Clients, Lease};
use strandlog_model::translation::Translator;
use strandlog_model::{Result, Token};
use strandlog_server::Handle;
use strandlog_text::schema::Schemas;
use tokio::time::timeout;

use self::groups::{Desks, Errands};
use self::intake::Intake;
use self::room::{Hold, Kind, Room};
use crate::call::{self, Call, Shared};
use crate::listener::Link;
use crate::problem::Problem;
use crate::route::Route;

/// How long the requests that are under way may hold up a stop.
const GRACE: Duration = Duration::from_secs(5);
const JSON_BYTES: usize = 1 << 20;

pub(crate) fn routes() -> Vec<Route> {
    let mut routes = vec![read::route(), append::route(), records::route()];
    routes.extend(keys::routes());
    routes.extend(groups::routes());
    routes
}

/// What the gateway keeps between requests.
pub(crate) struct Gateway {
    pub schemas: Schemas,
    /// They outlast the phase of serving, for the requests that a stop lets finish.
    clients: OnceLock<Clients>,
    room: Room,
    desks: Desks,
    errands: Errands,
}

/// Has the gateway act through `server`. What other nodes ask of it runs on `runtime`.
pub(crate) fn attach(shared: &Arc<Shared>, server: &Handle, runtime: &tokio::runtime::Handle) {
    shared.gateway.clients.get_or_init(|| {
        let own = server.clone();
        let door = move |shard, tenant| own.connect(shard, tenant);
        let Some(cluster) = server.cluster().cloned() else { return Clients::new(door) };
        groups::offer(shared, server, runtime.clone());
        let peering = cluster.peering().clone();
        Clients::in_cluster(door, peering, move || cluster.check_lease().map(|()| cluster.status()))
    });
}

impl Gateway {
    /// The gateway of a port with so many `connections`.
    pub fn new(connections: usize, translator: Option<Arc<dyn Translator>>) -> Self {
        let (clients, desks, errands) = Default::default();
        let (schemas, room) = (Schemas::new(translator), Room::new(connections));
        Self { schemas, clients, room, desks, errands }
    }

    async fn client(&self, token: Option<Token>) -> Result<Lease> {
        self.clients.get().ok_or_else(call::stopping)?.for_token(token).await
    }

    /// Waits for the requests and the consumers to end, which they do once the server is stopping.
    pub async fn drain(&self) {
        _ = timeout(GRACE, self.room.emptied()).await;
    }
}

/// A request's place among those under way. Meanwhile its connection is not evicted.
pub(crate) struct Seat {
    link: Option<Arc<Link>>,
    _hold: Hold,
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.link.iter().for_each(|link| link.rest());
    }
}

impl Call {
    /// The client of its token.
    pub async fn client(&self) -> Result<Lease, Problem> {
        self.server()?;
        let lease = self.shared.gateway.client(self.token()).await;
        let lease = lease.map_err(|error| self.refusal(error))?;
        if self.seat.get().is_none() {
            let mut hold = self.hold(Kind::Requests);
            hold.try_set(1)?;
            // A stop that began meanwhile may have found nothing under way.
            self.server()?;
            self.link.iter().for_each(|link| link.work());
            self.seat.get_or_init(|| Seat { link: self.link.clone(), _hold: hold });
        }
        Ok(lease)
    }

    /// Its body, as one small value of JSON.
    pub async fn json<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        self.client().await?;
        let (bytes, _room) = Intake::new(self)?.whole(JSON_BYTES).await?;
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        serde_json::from_slice(bytes)
            .map_err(|error| Problem::bad_input(format!("the body is not as it must be: {error}")))
    }

    /// A hold of nothing yet. Its token must have been checked.
    fn hold(&self, kind: Kind) -> Hold {
        self.shared.gateway.room.hold(self.token().and_then(|token| token.id()), kind)
    }
}
