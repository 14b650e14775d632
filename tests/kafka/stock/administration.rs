//! The admin clients: topics, groups and lag.

use serde_json::{Value, json};

use super::driver::Library;
use super::side_by_side;
use crate::numbers::append;
use crate::scene::Scene;

#[test]
#[ignore = "needs Kafka clients"]
fn each_admin_client_manages_topics_and_groups_and_shows_lag() {
    let scene = Scene::start(&[]);
    side_by_side(Library::ALL, |library| {
        let (name, single) = (library.name(), format!("{library:?}-single"));
        let [mut admin, mut consumer] = [(); 2].map(|()| library.start(&[&scene.kafka]));
        admin.call(json!(["create_topic", name, 2, "86400000"]));
        admin.call(json!(["create_topic", single, 1, "-1"]));
        let topics = admin.call(json!(["topics"]));
        assert_eq!([&topics[&name], &topics[&single]], [2, 1]);
        assert_eq!(admin.call(json!(["retention", name])), "86400000");
        assert_eq!(scene.json(&["topic", "show", &single])[0]["order"], "total");

        append(&scene, &name, 0..100);
        consumer.begin(json!(["consume", name, name, {"earliest": true, "brisk": true}]));
        consumer.until(|it| it.records.len() == 100);
        let described = admin.call(json!(["describe_group", name]));
        assert_eq!(described, json!({"state": "Stable", "partitions": [[0, 1]]}));
        admin.fails(json!(["delete_group", name]), &["NON_EMPTY_GROUP", "NonEmptyGroup"]);
        consumer.close();
        assert_eq!(admin.lag(&name), Some(0));
        append(&scene, &name, 100..137);
        assert_eq!(admin.lag(&name), Some(37));

        let is_in = |groups: Value| groups.as_array().unwrap().contains(&json!(name));
        assert!(is_in(admin.call(json!(["groups"]))));
        admin.call(json!(["delete_group", name]));
        assert!(!is_in(admin.call(json!(["groups"]))));
        admin.call(json!(["delete_topic", name]));
        assert!(admin.call(json!(["topics"])).get(&name).is_none());
    });
}
