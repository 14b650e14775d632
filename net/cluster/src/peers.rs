//! One connection to each other node's lobby, made when it is first needed.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use serde_json::Value;
use strandlog_client::{Client, Lobby};
use strandlog_model::sync::lock;
use strandlog_model::{Error, Result};
use strandlog_wire::call::Request;
use tokio::time::sleep;

use crate::etcd::LeaseId;
use crate::presence::{Presence, RETRY};
use crate::view::View;

type Slot = tokio::sync::Mutex<Option<Arc<Lobby>>>;

/// By the nodes' leases, since a connection to a node's former life may hang for ever.
#[derive(Default)]
pub(crate) struct Peers(Mutex<HashMap<LeaseId, Arc<Slot>>>);

impl Peers {
    /// Lets go of the nodes that `view` lacks.
    pub fn keep_to(&self, view: &View) {
        lock(&self.0).retain(|&lease, _| view.nodes.values().any(|node| node.lease == lease));
    }
}

impl Presence {
    pub async fn call(&self, node: &str, request: Request) -> Result<Value> {
        let gone = || Error::unavailable(format!("the node {node} has left"));
        let lease_of = |view: &View| view.nodes.get(node).map(|it| it.lease);
        let lease = match lease_of(&self.view()) {
            Some(lease) => lease,
            None => lease_of(&*self.look().await?).ok_or_else(gone)?,
        };
        let mut views = self.view.subscribe();
        let left = async { views.wait_for(|view| lease_of(view) != Some(lease)).await.is_ok() };
        // Without etcd, it would never hear of that.
        let cut_off = async {
            loop {
                sleep(RETRY).await;
                self.check_lease()?;
            }
        };
        tokio::select! {
            reply = async { self.lobby(node, lease).await?.call(request).await } => reply,
            _ = left => Err(gone()),
            error = cut_off => error,
        }
    }

    async fn lobby(&self, node: &str, lease: LeaseId) -> Result<Arc<Lobby>> {
        let slot = lock(&self.peers.0).entry(lease).or_default().clone();
        let mut slot = slot.lock().await;
        if let Some(lobby) = slot.clone().filter(|lobby| !lobby.is_closed()) {
            return Ok(lobby);
        }
        let peering = &self.settings.peering;
        let mut builder = Client::builder().peer(peering.secret.clone(), None);
        if let Some(pem) = &peering.tls_ca {
            builder = builder.tls_ca(pem.clone());
        }
        Ok(slot.insert(Arc::new(builder.lobby(node).await?)).clone())
    }
}
