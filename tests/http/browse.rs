//! A level's children and a key's history, a page at a time.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::peer::{Web, column};

fn append(web: &Web, keys: impl IntoIterator<Item = impl AsRef<str>>) {
    let lines =
        keys.into_iter().map(|it| format!("{}\n", json!({"key": it.as_ref(), "value": "v"})));
    web.pipe(&["import", "-"], lines.collect::<String>().as_bytes()).ok();
}

fn encoded(text: &str) -> String {
    text.bytes().map(|byte| format!("%{byte:02x}")).collect()
}

/// The paths of all children, which are fetched `limit` at a time.
fn children(web: &Web, parent: &str, start: &str, limit: usize) -> Vec<String> {
    let (parent, start, mut all) = (encoded(parent), encoded(start), Vec::new());
    loop {
        let after = encoded(all.last().map_or("", String::as_str));
        let target =
            format!("/v1/children?key={parent}&starts-with={start}&after={after}&limit={limit}");
        let page = web.get(&target).send().lines();
        let path = |it: &Value| it["key"].as_str().or(it["prefix"].as_str()).unwrap().to_owned();
        all.extend(page.iter().map(path));
        if page.len() < limit {
            return all;
        }
    }
}

fn modelled(keys: &[String], parent: &str, start: &str) -> Vec<String> {
    let beneath = keys.iter().filter_map(|key| key.strip_prefix(&format!("{parent}/")));
    let names =
        beneath.filter(|it| it.starts_with(start)).filter_map(|it| it.split_inclusive('/').next());
    names.map(|name| format!("{parent}/{name}")).collect::<BTreeSet<_>>().into_iter().collect()
}

#[test]
fn children_agree_with_a_model() {
    let (web, mut random) = (Web::start(&["--shards", "3"]), fastrand::Rng::with_seed(7));
    // On both sides of the slash, and the last character that there is.
    let letters = ['!', '.', '0', 'b', char::MAX];
    let name = |random: &mut fastrand::Rng| -> String {
        (0..random.usize(1..=2)).map(|_| random.choice(letters).unwrap()).collect()
    };
    let mut keys: Vec<String> = (0..4000)
        .map(|_| {
            (0..random.usize(0..=3)).fold("t".to_owned(), |key, _| key + "/" + &name(&mut random))
        })
        .collect();
    // These leave no room for a pattern's wildcards.
    let (long, deep) = (format!("t/{}", "é".repeat(510)), format!("t{}", "/d".repeat(30)));
    for parent in [&long, &deep] {
        keys.extend(["", "!", "/a", "/b", "0"].map(|end| format!("{parent}{end}")));
    }
    append(&web, &keys);

    let mut cases = vec![(long, String::new()), (format!("{deep}/a"), String::new())];
    cases.extend([
        (deep.clone(), String::new()),
        (deep, "b".to_owned()),
        ("t".to_owned(), String::new()),
    ]);
    for _ in 0..25 {
        let parent =
            if random.bool() { "t".to_owned() } else { format!("t/{}", name(&mut random)) };
        cases.push((parent, name(&mut random).chars().take(random.usize(0..=2)).collect()));
    }
    for (parent, start) in cases {
        let found = children(&web, &parent, &start, random.usize(1..40));
        assert_eq!(found, modelled(&keys, &parent, &start), "{parent:?} {start:?}");
    }
    web.get("/v1/children?key=t/*").send().fails(400, "'*'");
    web.get("/v1/children?key=t&starts-with=a/b").send().fails(400, "'/'");
}

#[test]
fn a_page_costs_no_more_for_all_that_lies_beneath_or_before_it() {
    let web = Web::start(&[]);
    append(&web, (0..40_000).flat_map(|it| [format!("t/{}/{it}", it % 4), "t/hot".to_owned()]));
    let sent = || web.json(&["tenant", "usage", "default"])[0]["bytes_out"].as_u64().unwrap();
    assert_eq!(children(&web, "t", "", 100), ["t/0/", "t/1/", "t/2/", "t/3/", "t/hot"]);
    // All keys would take a megabyte.
    assert!((1..64 << 10).contains(&sent()), "{}", sent());

    let examined = web.figure("records_examined");
    for (query, newest) in [("", 40_000), ("&before=20001", 20_000)] {
        let page = web.get(&format!("/v1/history?key=t/hot&limit=2{query}")).send().ok();
        assert_eq!(
            column(page["records"].as_array().unwrap(), "version"),
            json!([newest, newest - 1])
        );
    }
    assert!((4..8000).contains(&(web.figure("records_examined") - examined)));
}

/// The pages of a key's history, and what the last says is removed.
fn history(web: &Web, key: &str, limit: usize) -> (Vec<Vec<Value>>, Value) {
    let (mut pages, mut before) = (Vec::new(), String::new());
    loop {
        let page = web.get(&format!("/v1/history?key={key}&limit={limit}{before}")).send().ok();
        assert_eq!(page["gaps"], json!([]));
        pages.push(page["records"].as_array().unwrap().clone());
        let Some(next) = page["next"].as_u64() else { return (pages, page["removed"].clone()) };
        before = format!("&before={next}");
    }
}

#[test]
fn history_is_a_read_backwards() {
    let web = Web::start(&[]);
    append(&web, ["t/plain", "t/folded", "t/deleted", "t/anew"].repeat(9));
    web.run(&["snapshot", "t/folded", "--through", "4", "sum"]).ok();
    ["t/deleted", "t/anew"].iter().for_each(|key| _ = web.run(&["delete", key]).ok());
    append(&web, ["t/anew"; 2]);
    for (key, gone) in [("t/plain", 0), ("t/folded", 3), ("t/deleted", 9), ("t/anew", 9), ("u", 0)]
    {
        let backwards: Vec<_> = web.json(&["read", key]).into_iter().rev().collect();
        for limit in [1, 4, 1000] {
            let (pages, removed) = history(&web, key, limit);
            assert_eq!(
                (pages.concat(), removed),
                (backwards.clone(), json!(gone)),
                "{key} by {limit}"
            );
        }
    }
    assert_eq!(web.get("/v1/history?key=t/plain&before=0").send().ok()["records"], json!([]));
    web.get("/v1/history?key=t/plain&limit=1001").send().fails(400, "1 to 1000");
}

#[test]
fn large_values_are_cut_and_shorten_their_page() {
    let web = Web::start(&[]);
    // The cut falls within a character, and JSON takes six bytes for each of the controls.
    let value = format!("{}é{}", "\u{1}".repeat((16 << 10) - 1), "x".repeat(5));
    let lines = format!("{}\n", json!({"key": "t/a", "value": value})).repeat(25);
    web.pipe(&["import", "-"], lines.as_bytes()).ok();
    let (pages, _) = history(&web, "t/a", 50);
    assert_eq!(pages.iter().map(Vec::len).collect::<Vec<_>>(), [10, 10, 5]);
    assert_eq!(column(&pages.concat(), "version"), json!((1..=25).rev().collect::<Vec<_>>()));
    assert_eq!(pages[0][0]["value_bytes"], value.len());
    assert!(pages[0][0]["value"] == value[..(16 << 10) - 1]);
}

#[test]
#[cfg(feature = "schemas")]
fn history_gives_a_binary_value_under_its_schema() {
    let web = Web::start(&[]);
    web.pipe(&["schema", "add", "s", "-", "--format", "avro"], br#""long""#).ok();
    web.run(&["topic", "create", "t", "--schema", "s"]).ok();
    web.post("/v1/keys/t/a?raw").body([6]).send().ok();
    assert_eq!(history(&web, "t/a", 1).0[0][0]["value"], "3");
}
