//! `tenants`: each is made with a token, a topic and a record, and then left idle.
//!
//! The last tenth take turns with the first of an empty server, so that a slow spell of the disk
//! falls on both.

use std::time::Instant;

use strandlog_client::{Client, Role, TenantChange, Version};
use strandlog_model::Result;

use super::Run;
use crate::ledger::broken;
use crate::report::{Bound, Latencies, Side, Verdict};
use crate::server::{Server, rest};
use crate::spent::Spent;

const EACH_TURN: usize = 20;
/// What counts as just as quick.
const NOISE: f64 = 1.1;

/// A server, an admin of it, and the times that its tenants took.
struct Maker<'a> {
    server: &'a Server,
    admin: Client,
    latencies: Latencies,
    spent: Spent,
}

pub async fn run(run: &mut Run<'_>) -> Result<()> {
    let (all, timed) = (run.records, run.records / 10);
    let (twin, before) = (run.server.fitted_twin()?, run.figure("resident_bytes").await?);
    let (mut ours, mut empty) = (Maker::of(&run.server).await?, Maker::of(&twin).await?);
    run.progress.begin("making tenants", all + timed);
    let numbers: Vec<u64> = (0..all).collect();
    let (early, late) = numbers.split_at((all - timed) as usize);
    ours.make(run, early, &twin).await?;
    (ours.latencies, ours.spent) = Default::default();
    for turn in late.chunks(EACH_TURN) {
        ours.make(run, turn, &twin).await?;
        empty.make(run, turn, &run.server).await?;
    }
    rest(&run.client).await?;
    let each = run.figure("resident_bytes").await?.saturating_sub(before) as f64 / all as f64;
    let sides = [("the last tenants", ours), ("the first tenants", empty)];
    let p50s = sides.each_ref().map(|(_, maker)| maker.latencies.percentiles().p50_micros);
    let sides = sides.map(|(name, maker)| Side::timed(name, maker.spent, &maker.latencies));
    run.sides.extend(sides);
    run.verdicts.extend([
        Verdict::new("memory for each", each / 1024.0, " KiB", Bound::Under(10.0)),
        Verdict::ratio(
            "p50 of the last over that of the first",
            p50s.into(),
            "µs",
            Bound::AtMost(NOISE),
        ),
    ]);

    run.server.crash_and_restart()?;
    let usage = run.server.connect().await?.usage().await?;
    let whole = usage.iter().filter(|it| (it.topics, it.records_stored) == (1, 1)).count();
    if whole as u64 != all {
        return Err(broken(format!("{whole} tenants of {all} have their topic and their record")));
    }
    run.held.push("after a kill, each had its one topic and its one record".into());
    Ok(())
}

impl<'a> Maker<'a> {
    async fn of(server: &'a Server) -> Result<Self> {
        let (latencies, spent) = Default::default();
        Ok(Self { server, admin: server.connect().await?, latencies, spent })
    }

    /// Makes a tenant for each of `numbers`, while the `other` server keeps off the core.
    async fn make(&mut self, run: &Run<'_>, numbers: &[u64], other: &Server) -> Result<()> {
        let (_suspended, admin) = (other.suspend()?, &self.admin);
        let (key, value) = (format!("{}/key", run.options.topic), vec![b'v'; run.options.size]);
        let work = async {
            for name in numbers.iter().map(|number| format!("tenant-{number}")) {
                let start = Instant::now();
                admin.create_tenant(&name, TenantChange::new()).await?;
                let token = admin.create_token(&name, Role::Tenant).await?.token;
                let client =
                    self.server.client(Some(&token))?.connect(self.server.address()).await?;
                // Every tenant has the same key.
                if client.append(&*key, &value[..]).await?.version != Version(1) {
                    return Err(broken(format!("{name} has met another tenant's record")));
                }
                self.latencies.record(start.elapsed());
                run.progress.advance(1);
            }
            Ok(())
        };
        self.spent.add(Spent::on(admin, work).await?.0);
        Ok(())
    }
}
