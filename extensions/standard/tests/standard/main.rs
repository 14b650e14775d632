//! The built-in filter and folds, against examples and against simple models.

mod compare;
mod folds;

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use strandlog_model::record::{Body, Stamp, Stored};

fn record(value: Option<&[u8]>) -> Stored<'_> {
    let body = Body { key: b"t/k", value, ..Body::default() };
    Stored { stamp: Stamp::default(), body, bytes: &[] }
}

fn seeded() -> ProptestConfig {
    ProptestConfig { cases: 1024, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() }
}

/// Small documents whose names often meet, and whose strings look like JSON's own signs.
fn document() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        (-2..3).prop_map(|number| json!(number)),
        r#"[]\[{}",:\\é ]{0,3}"#.prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 32, 4, |inner| {
        prop_oneof![
            1 => vec(inner.clone(), 0..3).prop_map(Value::from),
            4 => btree_map("[ab0\"]", inner, 0..4).prop_map(|members| json!(members)),
        ]
    })
}
