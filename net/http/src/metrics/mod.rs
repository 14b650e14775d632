//! A survey of the server as metrics.
//!
//! Their number is bounded: no label names a key or a topic, and only some tenants and groups get
//! series of their own. Sums over all stand beside those. A node of a cluster gives only its own
//! part, so that figures add up over nodes.

mod cluster;
mod figures;
mod page;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use strandlog_model::report::{GroupStatus, Stats};
use strandlog_model::{Histogram, ShardId, TenantUsage};
use strandlog_server::{GroupSurvey, Survey};

pub(crate) use self::cluster::Standing;
use self::figures::{FIGURES, MEMORY};
use self::page::{Kind, Page};

/// The groups with series of their own: those with blocked keys, and then those furthest behind.
const GROUPS: usize = 500;
/// The tenants with series of their own: those that have moved the most bytes.
const TENANTS: usize = 200;

/// A metric's name, its kind, its help, and how it is found in a `T`.
type Column<T> = (&'static str, Kind, &'static str, fn(&T) -> u64);

const OF_GROUPS: [Column<GroupStatus>; 8] = [
    ("lag_records", Kind::Gauge, "Records that are unacknowledged, or yet to be examined.", lag),
    ("unacked_records", Kind::Gauge, "Records examined and not acknowledged.", |it| it.unacked),
    ("in_flight_records", Kind::Gauge, "Records that are out with consumers.", |it| it.in_flight),
    ("waiting_keys", Kind::Gauge, "Keys that wait for a retry.", |it| it.waiting_keys),
    ("blocked_keys", Kind::Gauge, "Keys that ran out of attempts.", |it| it.blocked_keys),
    ("consumers", Kind::Gauge, "Consumers that have joined.", |it| it.consumers),
    ("dropped_records", Kind::Counter, "Records given up without an ack.", |it| it.dropped),
    ("dead_letters", Kind::Counter, "Records that became dead letters.", |it| it.dead_lettered),
];

const OF_TENANTS: [Column<TenantUsage>; 7] = [
    ("in_bytes", Kind::Counter, "What it has appended.", |it| it.traffic.bytes_in),
    ("in_records", Kind::Counter, "Records that it has appended.", |it| it.traffic.records_in),
    ("out_bytes", Kind::Counter, "What it has read and consumed.", |it| it.traffic.bytes_out),
    ("out_records", Kind::Counter, "Records that it has received.", |it| it.traffic.records_out),
    ("requests", Kind::Counter, "Its batches and calls.", |it| it.traffic.requests),
    ("stored_bytes", Kind::Gauge, "What counts against its max-bytes.", |it| it.bytes_stored),
    ("connections", Kind::Gauge, "Its connections to its busiest shard.", |it| it.connections),
];

fn lag(group: &GroupStatus) -> u64 {
    group.unacked.saturating_add(group.unread)
}

pub(crate) fn render(survey: Survey, standing: Option<Standing>) -> String {
    let Survey { ids, shards, process, tenants, groups } = survey;
    // Every node has the catalog, and only one may count what is in it.
    let is_lead = standing.is_none() || ids.contains(&ShardId(0));
    let mut page = Page::default();
    page.family("build_info", Kind::Gauge, "The server's release.");
    page.sample("", &[("version", env!("CARGO_PKG_VERSION"))], 1);
    standing.iter().for_each(|standing| cluster::put(&mut page, standing, is_lead));
    put_figures(&mut page, (&ids, &shards), &process);
    put_latencies(&mut page, &shards);
    put_groups(&mut page, groups, is_lead);
    put_tenants(&mut page, tenants, is_lead);
    page.text
}

fn put_figures(
    page: &mut Page,
    (ids, shards): (&[ShardId], &[Stats]),
    process: &BTreeMap<String, u64>,
) {
    let of_shards = |name: &'static str| {
        let each = ids.iter().zip(shards);
        each.filter_map(move |(shard, stats)| Some((shard.0.to_string(), *stats.shard.get(name)?)))
    };
    for &(name, kind, help) in FIGURES {
        let (metric, unit) = figures::metric(name);
        for (shard, figure) in of_shards(name) {
            page.family(&metric, kind, help);
            page.sample("", &[("shard", &shard)], figure as f64 / unit);
        }
        if let Some(&figure) = process.get(name) {
            page.family(&metric, kind, help);
            page.sample("", &[], figure as f64 / unit);
        }
    }
    page.family("memory_bytes", Kind::Gauge, "Memory, by what it is used for.");
    for (name, label) in MEMORY {
        for (shard, bytes) in of_shards(name) {
            page.sample("", &[("shard", &shard), ("use", label)], bytes);
        }
    }
}

fn put_latencies(page: &mut Page, shards: &[Stats]) {
    let mut all = Stats::default();
    shards.iter().for_each(|stats| all.add(stats));
    let help = "From a batch's or a call's arrival to its answer.";
    page.family("request_duration_seconds", Kind::Histogram, help);
    for (request, histogram) in &all.latencies {
        let bounds = Histogram::BOUNDS_MICROS.map(|micros| (micros as f64 / 1e6).to_string());
        let (request, mut count) = (("request", &**request), 0);
        for (bound, more) in bounds.iter().map(String::as_str).chain(["+Inf"]).zip(histogram.counts)
        {
            count += more;
            page.sample("_bucket", &[request, ("le", bound)], count);
        }
        page.sample("_sum", &[request], histogram.nanos as f64 / 1e9);
        page.sample("_count", &[request], count);
    }
}

fn put_groups(page: &mut Page, mut groups: Vec<GroupSurvey>, is_lead: bool) {
    let sum = |figure: fn(&GroupStatus) -> u64| groups.iter().map(|it| figure(&it.status)).sum();
    for (name, help, figure) in [
        ("groups", "Groups of all tenants.", if is_lead { groups.len() as u64 } else { 0 }),
        ("lag_records", "The lag of all groups.", sum(lag)),
        ("blocked_keys", "The blocked keys of all groups.", sum(|it| it.blocked_keys)),
    ] {
        page.family(name, Kind::Gauge, help);
        page.sample("", &[], figure);
    }
    groups.sort_by(|a, b| rank(a).cmp(&rank(b)));
    for (name, kind, help, figure) in OF_GROUPS {
        for GroupSurvey { tenant, name: group, status } in groups.iter().take(GROUPS) {
            page.family(&format!("group_{name}"), kind, help);
            page.sample("", &[("tenant", tenant), ("group", group)], figure(status));
        }
    }
}

fn rank(group: &GroupSurvey) -> impl Ord {
    (Reverse((group.status.blocked_keys > 0, lag(&group.status))), &group.tenant, &group.name)
}

fn put_tenants(page: &mut Page, mut tenants: Vec<TenantUsage>, is_lead: bool) {
    let counted = if is_lead { &tenants[..] } else { &[] };
    for (name, help, figure) in [
        ("tenants", "Tenants.", counted.len() as u64),
        ("topics", "Topics of all tenants.", counted.iter().map(|it| it.topics).sum()),
        ("stored_bytes", "What all tenants store.", tenants.iter().map(|it| it.bytes_stored).sum()),
    ] {
        page.family(name, Kind::Gauge, help);
        page.sample("", &[], figure);
    }
    tenants.sort_by_key(|it| Reverse(it.traffic.bytes_in.saturating_add(it.traffic.bytes_out)));
    for (name, kind, help, figure) in OF_TENANTS {
        page.family(&format!("tenant_{name}"), kind, help);
        for tenant in tenants.iter().take(TENANTS) {
            page.sample("", &[("tenant", &tenant.name)], figure(tenant));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn crowd(size: u64) -> String {
        let groups = (0..size).map(|number| {
            let mut status = GroupStatus::default();
            (status.unread, status.blocked_keys) = (number, (number == 3).into());
            GroupSurvey { tenant: "a\"\\b".to_owned(), name: number.to_string(), status }
        });
        let tenants = vec![TenantUsage::default(); size as usize];
        render(Survey { tenants, groups: groups.collect(), ..Survey::default() }, None)
    }

    #[test]
    fn a_larger_crowd_adds_no_series_and_hides_no_blocked_key() {
        let page = crowd(5000);
        assert_eq!(page.lines().count(), crowd(1000).lines().count());
        for line in [
            r#"strandlog_group_blocked_keys{tenant="a\"\\b",group="3"} 1"#,
            r#"strandlog_group_lag_records{tenant="a\"\\b",group="4999"} 4999"#,
            "strandlog_lag_records 12497500",
        ] {
            assert!(page.lines().any(|found| found == line), "{line}");
        }
    }
}
