//! `append-tls`: appends over TLS, with a token that allows only those.

use strandlog_client::{Client, ErrorKind, Role};
use strandlog_model::Result;

use super::Run;
use super::plain::Plain;
use crate::feed::Feed;
use crate::ledger::broken;
use crate::report::{Bound, Verdict};

pub async fn run(run: &mut Run<'_>) -> Result<()> {
    let role = Role::Scoped(vec![format!("append:{}", run.pattern()).parse()?]);
    let client = run.tenant("sender", role).await?.connect(run.server.address()).await?;
    let mut feed = Feed::new(&client, run.ledger(run.keys), run.progress);
    let names = ["appends over TLS with a token", "plain appends"];
    let sides = Plain::beside(run).await?.race(run, &mut feed, names).await?;
    let (figure, speeds) =
        ("speed over that of plain appends", (sides[0].speed(), sides[1].speed()));
    run.verdicts.push(Verdict::ratio(figure, speeds, "records/s", Bound::AtLeast(0.7)));
    run.sides.extend(sides);

    // A server that checked nothing would be the fastest.
    let in_the_clear = Client::connect(run.server.address()).await.err();
    let refusals = [in_the_clear, client.count_keys(run.pattern()).await.err()];
    if !refusals.iter().all(|it| it.as_ref().is_some_and(|it| it.kind() == ErrorKind::Denied)) {
        return Err(broken("the server let in a plain client, or let the token read".into()));
    }
    run.held.push("a client without TLS, and a read with that token, were denied".into());
    Ok(())
}
