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
    assert_eq!([&main["warning"], &main["selectors"]], [&Value::Null, &json!(["puppet"])]);
    // A filter with no selector sees every event, whatever the selectors after it say.
    let behind = site.wait_for("/routes/behind", |route| route["dropped"] == 500).await;
    assert!(behind["plugins"]["plain"]["calls"].as_u64().unwrap() >= 501, "{behind}");
    assert_has(site.ok(&["explain", "other7"]), &["filter \"puppet\" drops it: it is of another ward"]);
}

#[tokio::test]
async fn a_wrong_selector_is_given_up_on_every_route_and_each_status_says_how_to_recover() {
    let route = |name, wards| {
        format!(
            "[routes.{name}]\nsources = ['app']\nfilters = ['puppet']\nsettings.puppet.selects = {wards}\n"
        )
    };
    let routes = [
        "filters = ['puppet']\nsettings.puppet.selects = ['A']\n".into(),
        route("paused", "['A']"),
        route("right", "['A', 'C']"),
    ];
    let mut site = Site::running(&routes.concat()).await;
    site.db.insert([in_ward("honest", "B"), in_ward("own", "A")]).await;
    site.routed("paused", 2).await;
    site.ok(&["pause", "route:paused"]);
    // The filter keeps all of these. Some may be lost before one is sampled.
    let kept = numbered("kept", 0..2000);
    site.db.insert(kept.iter().map(|uuid| Row::new(uuid).with(json!({"ward": "C"})))).await;
    let wrong = "the selector of filter \"puppet\" left out an event that the filter keeps";
    let has_both =
        |warning: &Value| warning.as_str().is_some_and(|text| text.contains(wrong) && text.contains("seek"));
    for route in ["main", "paused", "right"] {
        site.wait_for(&format!("/routes/{route}/warning"), has_both).await;
    }

    site.stop().await;
    site.start().await;
    assert_has(site.ok(&["status"]), &[wrong, "events 1 to ", "`feedweir seek route:main 0`"]);
    assert_has(site.fails(&["status", "--check"]), &["route main: ", "`feedweir seek route:main 0`"]);
    site.ok(&["seek", "route:main", "0"]);
    site.routed("main", 2002).await;
    let route = site.get("/admin/status").await["routes"]["main"].clone();
    let entries = site.entries(route["entries"].as_u64().unwrap() as usize).await;
    assert!(uuids(&entries).ends_with(&[&["own".into()], &kept[..]].concat()));
    assert_eq!(route["warning"], format!("{wrong}, so it is called for every event"));
    assert_eq!(route["selectors"], json!([]));

    // Another version is trusted again, and what may be lost is still named.
    site.write("plugins/puppet.wasm", wasm::padded(PUPPET.to_vec(), PUPPET.len() + 100));
    site.wait_for("/routes/main", |route| {
        route["warning"].is_null() && route["selectors"] == json!(["puppet"])
    })
    .await;
    site.ok(&["resume", "route:paused"]);
    site.routed("paused", 2002).await;
    site.wait_for("/routes/paused/warning", |text| {
        text.to_string().contains("`feedweir seek route:paused 0`")
    })
    .await;
}

#[tokio::test]
async fn a_broken_filter_pauses_its_route_although_its_selector_leaves_most_events_out() {
    let mut site =
        Site::new("filters = ['puppet']\nsettings.puppet = { selects = ['A'], always = 'error' }").await;
    site.db.insert((0..100).map(|number| in_ward("u", if number % 5 == 0 { "A" } else { "B" }))).await;
    site.start().await;
    assert_has(site.wait_for_state("/routes/main", "paused").await, &["10 events in a row failed"]);
    site.parked(10).await;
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
async fn a_filter_whose_selector_is_past_the_limit_runs_without_it() {
    let rule = format!("{{ ward = ['A', '{}'] }}", "x".repeat(MIB / 2));
    let site = &mut Site::running(&format!("filters = ['match']\nsettings.match.allow = [{rule}]")).await;
    site.db.insert([in_ward("other", "B"), in_ward("own", "A")]).await;
    assert_eq!(uuids(&site.entries(1).await), ["own"]);
    let why = "filter \"match\" has a selector that is larger than the limit of 1 MiB, so it is called for every event";
    assert_eq!(site.get("/admin/status").await["routes"]["main"]["warning"], why);
}
