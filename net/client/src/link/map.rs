//! What a client knows of where its shards are. It does no I/O.
//!
//! All of it is a guess that only orders the dialling. A node that serves a shard says so itself.

use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use strandlog_model::cluster::{Membership, Redirect};
use strandlog_model::{Error, Result, ShardId, limits};
use tokio::time::Instant;

/// Stands for a door to the server in this process. No address has a space.
pub(super) const HERE: &str = "this server";
const DEFAULT_PORT: u16 = 7420;
/// The nodes that it keeps.
const NODES: usize = 1024;
/// The longest name that DNS has, and a port.
const ADDRESS_BYTES: usize = 260;

pub(super) type Address = Arc<str>;

#[derive(Debug, Default)]
pub(super) struct Map {
    /// The user's own, which are never forgotten.
    given: Vec<Address>,
    nodes: Vec<Address>,
    pub is_cluster: bool,
    pub lease: Option<Duration>,
    owners: HashMap<ShardId, Address>,
    /// The address that answered last.
    preferred: Option<Address>,
    /// Those that failed to answer, each with when the others were last asked about it.
    suspects: HashMap<Address, Option<Instant>>,
}

impl Map {
    /// Starts from the user's `host:port[,host:port…]`.
    pub fn from_list(list: &str) -> Result<Self> {
        let given = list.split(',').map(|address| with_port(address.trim()));
        Ok(Self { given: given.collect::<Result<_>>()?, ..Self::default() })
    }

    pub fn from_door() -> Self {
        Self { given: vec![HERE.into()], ..Self::default() }
    }

    pub fn nodes(&self) -> &[Address] {
        &self.nodes
    }

    pub fn owner(&self, shard: ShardId) -> Option<&Address> {
        self.owners.get(&shard)
    }

    /// Whom to ask for `shard`, best first and with repeats. Each `round` begins with another node.
    pub fn candidates(&self, shard: ShardId, round: usize, salt: usize) -> Vec<Address> {
        if !self.is_cluster {
            let first = self.given.iter().position(|it| Some(it) == self.preferred.as_ref());
            let (before, after) = self.given.split_at(first.unwrap_or(0));
            return [after, before].concat();
        }
        let (before, after) = self.nodes.split_at((salt + round) % self.nodes.len().max(1));
        let preferred = self.preferred.iter().filter(|_| round == 0);
        let mut rest: Vec<_> = preferred.chain(after).chain(before).chain(&self.given).collect();
        rest.sort_by_key(|address| self.is_suspect(address));
        let door = self.given.iter().filter(|address| &***address == HERE);
        // A former owner whose view lags behind must not always have the first and last word.
        let owner = self.owner(shard).filter(|_| round % 4 != 3);
        door.chain(owner).chain(rest).cloned().collect()
    }

    /// Takes in that `address` serves `shard`. It tells whether that is news of a suspect.
    pub fn welcomed(&mut self, shard: ShardId, address: &Address, to: Option<&Membership>) -> bool {
        let is_news = self.answered(address) | self.place(shard, Some(address.clone()));
        self.list(to);
        is_news
    }

    /// Takes the word of a node that is known to be of the right cluster.
    pub fn list(&mut self, cluster: Option<&Membership>) {
        (self.is_cluster, self.lease) = (cluster.is_some(), None);
        self.set_lease(cluster.map(|cluster| cluster.lease));
        self.set_nodes(valid(cluster.map_or(&[][..], |cluster| &cluster.nodes)));
    }

    /// Takes in that `from` does not serve `shard`. It tells whether that is news of a suspect.
    ///
    /// No node is forgotten for that, since a redirect does not say which cluster it is from.
    pub fn redirected(&mut self, shard: ShardId, from: &Address, redirect: &Redirect) -> bool {
        self.is_cluster = true;
        self.set_lease(redirect.lease);
        let (owner, known) = (named_owner(redirect), std::mem::take(&mut self.nodes));
        self.set_nodes(valid(&redirect.nodes).take(NODES - 1).chain(owner.clone()).chain(known));
        if redirect.is_stale {
            self.suspect(from);
            return false;
        }
        // A node names no owner while it opens the shard itself.
        let is_opening = owner.is_none() && self.owner(shard) == Some(from);
        self.answered(from) | (!is_opening && self.place(shard, owner))
    }

    pub fn suspect(&mut self, address: &Address) {
        self.suspects.entry(address.clone()).or_default();
    }

    pub fn is_suspect(&self, address: &str) -> bool {
        self.suspects.contains_key(address)
    }

    /// Whether nobody has asked about `suspect` within `period`. If so, the caller now does.
    pub fn take_turn(&mut self, suspect: &str, now: Instant, period: Duration) -> bool {
        let Some(asked) = self.suspects.get_mut(suspect) else { return true };
        let is_due = asked.is_none_or(|asked| now >= asked + period);
        if is_due {
            *asked = Some(now);
        }
        is_due
    }

    fn answered(&mut self, address: &Address) -> bool {
        self.preferred = Some(address.clone());
        self.suspects.remove(address).is_some()
    }

    /// Tells whether that takes `shard` from a suspect.
    fn place(&mut self, shard: ShardId, owner: Option<Address>) -> bool {
        let former = match owner.clone() {
            Some(owner) => self.owners.insert(shard, owner),
            None => self.owners.remove(&shard),
        };
        former != owner && former.is_some_and(|former| self.is_suspect(&former))
    }

    fn set_lease(&mut self, lease: Option<Duration>) {
        self.lease = lease.map(|lease| lease.min(limits::DURATION)).or(self.lease);
    }

    fn set_nodes(&mut self, nodes: impl Iterator<Item = Address>) {
        let mut kept = HashSet::default();
        self.nodes = nodes.filter(|node| kept.insert(node.clone())).take(NODES).collect();
        kept.extend(self.given.iter().cloned());
        self.owners.retain(|_, owner| kept.contains(owner));
        self.suspects.retain(|suspect, _| kept.contains(suspect));
        self.preferred.take_if(|preferred| !kept.contains(preferred));
    }
}

/// The owner that `redirect` names, if that can be believed and dialled.
pub(super) fn named_owner(redirect: &Redirect) -> Option<Address> {
    valid(redirect.owner.as_slice()).next().filter(|_| !redirect.is_stale)
}

fn valid(addresses: &[String]) -> impl Iterator<Item = Address> {
    addresses.iter().filter(|it| it.len() <= ADDRESS_BYTES).filter_map(|it| with_port(it).ok())
}

fn with_port(address: &str) -> Result<Address> {
    let (host, port) = match address.rsplit_once(':') {
        Some((host, port)) if !address.ends_with(']') => (host, port.parse().ok()),
        _ => (address, Some(DEFAULT_PORT)),
    };
    let odd = |c: char| c == '/' || c.is_whitespace() || c.is_control();
    match port {
        Some(port) if !host.is_empty() && !host.contains(odd) => {
            Ok(format!("{host}:{port}").into())
        }
        _ => Err(Error::bad_input(format!(
            "{address:?} is not a server's address; write one like 127.0.0.1:{DEFAULT_PORT}"
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_gets_the_default_port_or_is_refused() {
        for (text, address) in [
            ("db:1", Some("db:1")),
            ("db", Some("db:7420")),
            ("[::1]", Some("[::1]:7420")),
            ("[::1]:9", Some("[::1]:9")),
            ("", None),
            (":1", None),
            ("db:70000", None),
            ("http://db:1", None),
        ] {
            assert_eq!(with_port(text).ok().as_deref(), address, "{text}");
        }
    }

    fn redirect(owner: Option<&str>, nodes: &[&str]) -> Redirect {
        let nodes = nodes.iter().map(|&node| node.to_owned()).collect();
        Redirect { owner: owner.map(str::to_owned), nodes, ..Redirect::default() }
    }

    fn order(map: &Map, shard: u16, round: usize) -> String {
        let mut seen = HashSet::default();
        let all = map.candidates(ShardId(shard), round, 0).into_iter();
        all.filter(|it| seen.insert(it.clone())).map(|it| it[..1].to_owned()).collect()
    }

    #[test]
    fn the_owner_is_asked_first_suspects_last_and_the_rest_in_turn() {
        let mut map = Map::from_list("x:1").unwrap();
        map.redirected(ShardId(1), &"x:1".into(), &redirect(Some("c:1"), &["a:1", "b:1", "c:1"]));
        assert_eq!([0, 1, 3].map(|round| order(&map, 1, round)), ["cxab", "cbax", "abcx"]);
        map.suspect(&"a:1".into());
        assert_eq!([0, 1, 2].map(|round| order(&map, 0, round)), ["xbca", "bcxa", "cbxa"]);
    }

    #[test]
    fn a_redirect_only_adds_nodes_and_a_welcome_replaces_all_but_the_users() {
        let (mut map, from) = (Map::from_list("x:1").unwrap(), Address::from("x:1"));
        map.redirected(ShardId(1), &from, &redirect(Some("a:1"), &["a:1", "not one", HERE]));
        map.redirected(ShardId(2), &from, &redirect(None, &["b:1"]));
        assert_eq!(order(&map, 1, 2), "abx");
        let (node, lease) = ("b:1".to_owned(), Duration::MAX);
        map.list(Some(&Membership { nodes: vec![node.clone()], node, lease }));
        assert_eq!((&*order(&map, 1, 2), map.lease), ("bx", Some(limits::DURATION)));
    }

    #[test]
    fn no_flood_of_names_makes_it_grow() {
        let (mut map, from) = (Map::from_list("x:1").unwrap(), Address::from("x:1"));
        for wave in 0..4 {
            let nodes = (0..2 * NODES).map(|node| format!("n{wave}-{node}:1")).collect();
            let owner = format!("o{wave}:1");
            map.suspect(&owner.as_str().into());
            let redirect = Redirect { owner: Some(owner.clone()), nodes, ..Redirect::default() };
            map.redirected(ShardId(wave), &from, &redirect);
            assert_eq!((map.nodes.len(), map.owners.len(), map.suspects.len()), (NODES, 1, 1));
            assert_eq!(map.owner(ShardId(wave)), Some(&owner.into()));
        }
    }

    #[test]
    fn a_node_that_has_lost_etcd_places_no_shard() {
        let mut map = Map::from_list("a:1").unwrap();
        let stale = Redirect { is_stale: true, ..redirect(Some("b:1"), &["a:1", "b:1"]) };
        map.redirected(ShardId(0), &"a:1".into(), &stale);
        assert_eq!((map.owner(ShardId(0)), &*order(&map, 0, 0)), (None, "ba"));
    }
}
