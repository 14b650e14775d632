//! The routes of administration, which the console stands on.
//!
//! Each acts through the client of its caller's token, and answers with the fields that its
//! command prints with `--json`.

mod children;
mod cluster;
mod figures;
mod groups;
mod history;
mod listing;
mod settings;
mod stuck;
mod topics;

use crate::route::Route;

pub(crate) fn routes() -> Vec<Route> {
    let mut routes = vec![children::route(), cluster::route(), history::route()];
    routes.extend(figures::routes());
    routes.extend(topics::routes());
    routes.extend(groups::routes());
    routes.extend(stuck::routes());
    routes
}
