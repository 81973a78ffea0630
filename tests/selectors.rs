//! A filter's selector spares it the events that it would drop, and is given up if it lies.

use crate::support::*;

fn in_ward(uuid: &str, ward: &str) -> Row {
    let drop = (ward != "A").then_some("it is of another ward");
    Row::new(uuid).with(json!({"ward": ward, "drop": drop}))
}

#[tokio::test]
async fn a_selector_spares_calls_and_changes_no_answer() {
    let mut site = Site::new(
        "filters = ['puppet']\nsettings.puppet.selects = ['a']
         [routes.behind]\nsources = ['app']\nfilters = ['plain', 'puppet']\nsettings.puppet.selects = ['a']
         [plugins.plain]\nmodule = 'puppet'",
    )
    .await;
    let others = numbered("other", 0..500);
    site.db.insert(others.iter().map(|uuid| in_ward(uuid, "B")).chain([in_ward("own", "A")])).await;
    site.start().await;
    assert_eq!(uuids(&site.entries(1).await), ["own"]);

    let main = site.wait_for("/routes/main", |route| route["dropped"] == 500).await;
    assert!(main["plugins"]["puppet"]["calls"].as_u64().unwrap() < 50, "{main}");
    assert_eq!(main["warning"], Value::Null);
    // A filter with no selector sees every event, whatever the selectors after it say.
    let behind = site.wait_for("/routes/behind", |route| route["dropped"] == 500).await;
    assert!(behind["plugins"]["plain"]["calls"].as_u64().unwrap() >= 501, "{behind}");
    assert_has(site.ok(&["explain", "other7"]), &["filter \"puppet\" drops it: it is of another ward"]);
}

#[tokio::test]
async fn a_selector_that_lies_is_given_up_on_every_route_and_status_says_how_to_recover() {
    let routes = "filters = ['puppet']\nsettings.puppet.selects = ['A']
        [routes.other]\nsources = ['app']\nfilters = ['puppet']\nsettings.puppet.selects = ['A', 'C']";
    let mut site = Site::running(routes).await;
    site.db.insert([in_ward("honest", "B"), in_ward("own", "A")]).await;
    site.routed("main", 2).await;
    site.routed("other", 2).await;
    // The filter keeps all of these. Some are lost before one is sampled.
    let kept = numbered("kept", 0..300);
    site.db.insert(kept.iter().map(|uuid| Row::new(uuid).with(json!({"ward": "C"})))).await;
    site.db.insert([Row::new("last")]).await;
    for route in ["main", "other"] {
        site.wait_for(&format!("/routes/{route}/warning"), Value::is_string).await;
    }
    site.routed("main", 303).await;

    site.stop().await;
    site.start().await;
    let advice = [
        "the selector of filter \"puppet\" left out an event",
        "events 1 to ",
        "`feedweir seek route:main 0`",
    ];
    assert_has(site.ok(&["status"]), &advice);
    site.ok(&["seek", "route:main", "0"]);
    site.routed("main", 303).await;
    let route = site.get("/admin/status").await["routes"]["main"].clone();
    assert!(
        uuids(&site.entries(route["entries"].as_u64().unwrap() as usize).await)
            .ends_with(&[&["own".into()], &kept[..], &["last".into()]].concat())
    );
    assert_has(&route["warning"], &["no longer used"]);
    assert!(!route["warning"].to_string().contains("seek"), "{route}");

    let mended = wasm::padded(PUPPET.to_vec(), PUPPET.len() + 100);
    site.write("plugins/puppet.wasm", &mended);
    site.wait_for("/routes/main", |route| route["warning"].is_null()).await;
}

#[tokio::test]
async fn plugin_test_fails_a_case_that_the_selector_would_lose() {
    let site = Site::new("").await;
    let case = |name, ward| {
        let event = json!({"kind": "Visit", "action": "CREATED", "uuid": "v", "attributes": {"ward": ward}});
        json!({"name": name, "settings": {"selects": ["A"]}, "event": event, "expect": {"keep": []}})
    };
    site.write("cases.json", json!([case("own", "a"), case("lost", "B")]).to_string());
    let said = site.fails(&["plugin", "test", "--wasm", "plugins/puppet.wasm"]);
    assert_has(said, &["ok     own", "FAILED lost", "its selector leaves it out", "1 passed, 1 failed"]);
}

#[tokio::test]
async fn a_selector_past_the_limit_is_refused() {
    let site = Site::new("").await;
    site.configure(&format!("filters = ['puppet']\nsettings.puppet.selects = ['{}']", "x".repeat(MIB)));
    assert_has(
        site.fails(&["check"]),
        &["filter \"puppet\" has a selector that is larger than the limit of 1 MiB"],
    );
}
