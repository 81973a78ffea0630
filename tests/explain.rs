use crate::support::receiver::{Receiver, status};
use crate::support::*;

fn outcomes(explanation: &Value, route: usize) -> Vec<String> {
    let events = explanation["events"].as_array().unwrap().iter().rev();
    events
        .map(|event| format!("{} {}", event["uuid"], event["routes"][route]["outcome"]).replace('"', ""))
        .collect()
}

#[tokio::test]
async fn each_event_has_its_fate_on_each_route() {
    let routes = "filters = ['puppet']\n[routes.asleep]\nsources = ['app']\n[readers.reader]\nroute = 'main'";
    let mut site = Site::with_feeds(routes, json!([{"kind": "Patient", "enabled": true}])).await;
    site.ok(&["pause", "asleep"]);
    let rows = [
        Row::new("out").trick("say:hello from the plugin"),
        Row::new("drop").with(json!({"drop": "not today"})),
        Row::new("unlisted").kind("Obs"),
        Row::new("bad").trick("error:no"),
        Row::new("unreadable").raw("{"),
    ];
    site.db
        .insert(
            rows.map(|row| row.subject("p1")).into_iter().chain([Row::new("p10").with(json!({"x": "p1"}))]),
        )
        .await;
    let entries = site.entries(2).await;
    site.delivered("archive", 2).await;
    site.routed("main", 6).await;

    let explanation = site.json(&["explain", "p1"]);
    assert_eq!(
        outcomes(&explanation, 0),
        ["out published", "drop dropped", "unlisted no_feed", "bad parked"]
    );
    assert!(outcomes(&explanation, 1).iter().all(|outcome| outcome.ends_with("waiting")));
    let published = &explanation["events"][3]["routes"][0];
    let deliveries = json!({"reader:reader": "waiting", "sink:archive": "delivered"});
    assert_eq!(
        published["entries"],
        json!([{"seq": 1, "id": entries[0]["id"], "category": "Patient", "page": 1, "deliveries": deliveries}])
    );
    assert_eq!(
        published["steps"],
        json!([{"plugin": "puppet", "role": "filter", "verdict": "keep", "log": ["warn: hello from the plugin"], "version": wasm::digest(PUPPET)[..12]}])
    );
    assert_eq!(each(explanation["parked"].as_array().unwrap(), "stage"), ["source", "route"]);
    assert_eq!(site.log().matches("hello from the plugin").count(), 1);

    let text = site.ok(&["explain", " p1 "]);
    assert_has(
        &text,
        &[
            "filter \"puppet\" drops it: not today",
            "and is paused",
            "the puppet says no",
            "sink archive delivered",
        ],
    );
    assert!(!text.contains("changed since"));
    assert_eq!(outcomes(&site.json(&["explain", "drop", "--route", "asleep"]), 0), ["drop waiting"]);
    assert_has(site.ok(&["explain", "nobody"]), &["No kept event", "The oldest kept event is from"]);
    assert_has(site.fails(&["explain", "p1", "--route", "mian"]), &["did you mean \"main\""]);
}

#[tokio::test]
async fn a_rerun_with_other_plugins_says_so_even_after_a_restart() {
    let denying = |kind: &str| format!("filters = ['match']\nsettings.match.deny = [{{ kind = '{kind}' }}]");
    let mut site = Site::running(&denying("Patient")).await;
    site.db.insert([Row::new("early").subject("p")]).await;
    site.routed("main", 1).await;
    site.reconfigure(&denying("Obs")).await;
    site.db.insert([Row::new("late").subject("p").kind("Obs")]).await;
    site.routed("main", 2).await;
    site.stop().await;
    site.start().await;
    let explanation = site.json(&["explain", "p"]);
    assert_eq!(outcomes(&explanation, 0), ["early not_published", "late dropped"]);
    assert_eq!(
        [0, 1].map(|index| explanation["events"][index]["routes"][0]["changed_since"].clone()),
        [false, true]
    );
    assert_has(site.ok(&["explain", "early"]), &["it would go out now", "have changed since"]);

    site.ok(&["seek", "main", "0"]);
    site.entries(1).await;
    let fate = &site.json(&["explain", "early"])["events"][0]["routes"][0];
    assert!(fate["outcome"] == "published" && fate["changed_since"] == false, "{fate}");
}

#[tokio::test]
async fn a_mark_hides_the_details_and_an_erasure_the_events() {
    let mut site = Site::running("").await;
    site.db.insert([Row::new("record").subject("p").with(json!({"ward": "private"}))]).await;
    site.delivered("archive", 1).await;
    assert_has(site.ok(&["explain", "p"]), &["ward = private"]);
    site.ok(&["mark", "set", "p", "restriction"]);
    let text = site.ok(&["explain", "p"]);
    assert_has(
        &text,
        &["the mark \"restriction\"", "not recorded", "\"main\": withheld", "sink archive passed"],
    );
    assert!(!text.contains("private"));
    site.db.insert([Row::new("p").action("ERASED")]).await;
    site.entries(2).await;
    assert_eq!(outcomes(&site.json(&["explain", "p"]), 0), ["p published"]);
}

#[tokio::test]
async fn a_writers_entries_and_a_sinks_refusal_are_found() {
    let hook = Receiver::start().await;
    hook.answer(|body| status(if body.contains("\"uuid\":\"parent\"") { 409 } else { 204 }));
    let sink = format!("[sinks.hook]\nroute = 'main'\ntype = 'webhook'\nurl = '{}'", hook.url);
    let mut site =
        Site::with_feeds(&sink, json!([{"kind": "Name", "enabled": true, "feedWriter": "touch-parent"}]))
            .await;
    site.db.insert([Row::new("name").kind("Name").with(json!({"parent-uuid": "parent"}))]).await;
    site.parked(1).await;
    let entries = &site.json(&["explain", "name"])["events"][0]["routes"][0]["entries"];
    assert_eq!(
        [0, 1].map(|index| entries[index]["deliveries"]["sink:hook"].clone()),
        ["delivered", "parked"]
    );
}

#[tokio::test]
async fn a_long_history_is_paged_with_nothing_missed() {
    let (mut site, id) = (Site::running("").await, "\"qu\\ote\"/रोगी");
    for (batch, size) in [1, 45, 19, 1, 1].into_iter().enumerate() {
        let own = numbered(&format!("{batch}-"), 0..size).into_iter().map(|uuid| Row::new(&uuid).subject(id));
        site.db.insert(own.flat_map(|row| [row, Row::new("other")])).await;
        site.db.wait_for_rows_left(0).await;
    }
    let (mut seqs, mut before) = (Vec::new(), json!(1000));
    while !before.is_null() {
        let page = site.json(&["explain", id, "--before", &before.to_string()]);
        seqs.extend(page["events"].as_array().unwrap().iter().map(|event| event["seq"].as_i64().unwrap()));
        before = page["next"].clone();
    }
    assert_eq!(seqs, Vec::from_iter((1..=133).rev().step_by(2)));
}

#[tokio::test]
async fn what_was_skipped_discarded_or_withheld_is_not_called_delivered() {
    let hook = Receiver::start().await;
    hook.answer(|body| status(if body.contains("discarded") { 409 } else { 204 }));
    let outputs = format!(
        "[sinks.hook]\nroute = 'main'\ntype = 'webhook'\nurl = '{}'\n[readers.r]\nroute = 'main'",
        hook.url
    );
    let mut site = Site::running(&outputs).await;
    site.ok(&["pause", "hook"]);
    site.db.insert(["skipped", "withheld", "discarded", "delivered"].map(Row::new)).await;
    site.entries(4).await;
    for command in ["seek hook 1", "seek r 1", "mark set withheld access", "resume hook"] {
        site.ok(&Vec::from_iter(command.split(' ')));
    }
    site.delivered("hook", 4).await;
    site.ok(&["mark", "lift", "withheld", "access"]);
    site.ok(&["parked", "discard", "--all"]);
    let deliveries = |site: &Site, id: &str| {
        site.json(&["explain", id])["events"][0]["routes"][0]["entries"][0]["deliveries"].clone()
    };
    for id in ["skipped", "withheld", "discarded", "delivered"] {
        assert_eq!(
            [&deliveries(&site, id)["sink:hook"], &deliveries(&site, id)["sink:archive"]],
            [id, "delivered"]
        );
    }
    assert_eq!(deliveries(&site, "skipped")["reader:r"], "skipped");
    site.ok(&["seek", "hook", "0"]);
    site.delivered("hook", 4).await;
    assert_eq!(deliveries(&site, "skipped")["sink:hook"], "delivered");

    site.ok(&["pause", "main"]);
    site.db.insert([Row::new("unrouted")]).await;
    site.wait_for("/journal/events", |events| events == 5).await;
    site.ok(&["seek", "main", "5"]);
    assert_has(site.ok(&["explain", "unrouted"]), &["it was skipped by `seek`"]);
}
