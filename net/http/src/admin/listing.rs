//! Lists as JSON Lines, which are fetched no further than they are sent.

use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, TryStreamExt};
use serde_json::Value;
use strandlog_gateway::Lease;
use strandlog_model::{ErrorKind, Result};
use strandlog_text::output::{Facts, gap};

use crate::api::shapes;
use crate::api::stream::{CHUNK_BYTES, Source};
use crate::call::{Call, put_line};
use crate::problem::Problem;
use crate::route::{Answer, LINES, Route};
use crate::shape::{count, either, text};

/// The entries of the catalog whose figures are asked for at once.
const AT_ONCE: usize = 16;

/// Has `route` give lines of the shape `line`.
pub(super) fn declare(route: Route, line: Value) -> Route {
    route
        .query("limit", count(), "End after this many")
        .gives(LINES, either([line, shapes::error()]))
}

/// The same, for lines that are sorted by their `name`.
pub(super) fn declare_by_name(route: Route, line: Value) -> Route {
    declare(route.query("after", text(), "Go on after this name"), line)
}

/// Answers with `lines`, up to the call's `limit`. A gap among them is told, and does not count.
pub(super) async fn answer(
    call: Call,
    client: Lease,
    lines: impl Stream<Item = Result<Facts>> + Send + 'static,
) -> Answer {
    let left = call.query.count("limit")?.unwrap_or(u64::MAX);
    let listing = Listing { lines: lines.boxed(), left, _client: client };
    crate::api::stream::answer(call, LINES, listing).await
}

/// The entries of the catalog after the call's `after`. `page` gives those that follow a `name`.
pub(super) fn entries<T, Page: Future<Output = Result<Vec<T>>>, Ask: Fn(String) -> Page>(
    call: &Call,
    name: fn(&T) -> &String,
    page: Ask,
) -> impl Stream<Item = Result<T>> + use<T, Page, Ask> {
    let after = call.query.text("after").unwrap_or_default().to_owned();
    let pages = stream::try_unfold(after, move |after| {
        let page = page(after);
        async move {
            let page = page.await?;
            let last = page.last().map(name).cloned();
            Ok(last.map(|last| (stream::iter(page).map(Ok), last))) as Result<_>
        }
    });
    pages.try_flatten()
}

/// What `describe` says of each of `entries`, but for those that were deleted since they were listed.
pub(super) fn described<T, Described: Future<Output = Result<Facts>>>(
    entries: impl Stream<Item = Result<T>>,
    describe: impl FnMut(T) -> Described,
) -> impl Stream<Item = Result<Facts>> {
    let is_kept = |line: &Result<Facts>| {
        std::future::ready(!line.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound))
    };
    entries.map_ok(describe).try_buffered(AT_ONCE).filter(is_kept)
}

struct Listing {
    lines: BoxStream<'static, Result<Facts>>,
    left: u64,
    _client: Lease,
}

impl Source for Listing {
    async fn fill(&mut self, out: &mut Vec<u8>) -> Result<bool, Problem> {
        while self.left > 0 && out.len() < CHUNK_BYTES {
            match self.lines.next().await {
                None => return Ok(false),
                Some(Ok(line)) => {
                    put_line(out, &line);
                    self.left -= 1;
                }
                Some(Err(error)) => put_line(out, &gap::facts(error.gap().ok_or(error.clone())?)),
            }
        }
        Ok(self.left > 0)
    }
}
