//! Feeds, filters, builders and writers.

use crate::support::*;

fn feed(kind: &str, more: Value) -> Value {
    let mut feed = json!({"kind": kind, "enabled": true, "linkTemplates": {"rest": "/r/{uuid}"}});
    feed.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    feed
}

#[tokio::test]
async fn an_event_takes_its_kinds_feed_or_else_the_wildcard() {
    let feeds = json!([
        feed("Listed", json!({"title": "Replaced"})),
        feed("Listed", json!({"title": "T", "category": "listed", "enabled": "TRUE"})),
        feed("Off", json!({"enabled": false, "feedWriter": "absent"})),
        {"kind": "Silent"},
        feed("*", json!({})),
    ]);
    let mut site = Site::with_feeds("", feeds).await;
    site.db.insert(["Off", "Silent", "Listed", "Other"].map(|kind| Row::new("u").kind(kind))).await;
    let entries = site.entries(2).await;
    assert_eq!(each(&entries, "category"), ["listed", "Other"]);
    assert_eq!(each(&entries, "title"), ["T", "Other"]);
    site.wait_for("/routes/main/unrouted", |kinds| *kinds == json!({"Off": 1, "Silent": 1})).await;
    assert_has(site.ok(&["status"]), &["no enabled feed for Silent: 1"]);
}

#[tokio::test]
async fn filters_run_in_order_until_one_drops() {
    let mut site = Site::new(
        "feeds = 'feeds.json'\nfilters = ['second']
         [plugins.first]\nmodule = 'puppet'\nsettings = { tag = 'one', mended = true }
         [plugins.second]\nmodule = 'puppet'\nsettings = { tag = 'two' }",
    )
    .await;
    site.write(
        "feeds.json",
        json!({"feedFilters": ["first"], "feedConfigurations": [feed("*", json!({}))]}).to_string(),
    );
    site.start().await;
    site.db
        .insert([Row::new("dropped").with(json!({"drop": "no", "trick": "error"})), Row::new("kept")])
        .await;

    let entries = site.entries(1).await;
    assert_eq!((&entries[0]["uuid"], &entries[0]["tags"]), (&json!("kept"), &json!(["one", "two"])));
    site.wait_for("/routes/main", |route| route["dropped"] == 1 && route["parked"] == 0).await;
}

#[tokio::test]
async fn each_route_has_its_own_settings_and_sources() {
    let mut site = Site::new(
        "filters = ['ward']\nsettings.ward = { allow = [{ ward = 'A' }] }
         [plugins.ward]\nmodule = 'match'\nsettings = { allow = [{ ward = 'none' }], deny = [{ kind = 'Note' }] }
         [sources.lab]\ntype = 'sql'\nurl = 'sqlite://lab.db'
         [routes.b]\nsources = ['app', 'lab']\nfilters = ['ward']\nsettings.ward = { allow = [{ ward = 'B' }] }
         [sinks.b]\nroute = 'b'\ntype = 'file'\npath = 'b.jsonl'",
    )
    .await;
    site.ok(&["outbox", "install", "lab"]);
    let mut lab =
        Database::connect(Engine::Sqlite, &format!("sqlite://{}", site.path("lab.db").display())).await;
    let ward = |uuid, ward| Row::new(uuid).with(json!({"ward": ward}));
    lab.insert([ward("lab-a", "A"), ward("lab-b", "B")]).await;
    site.start().await;
    site.lines("b.jsonl", 1).await;
    site.db.insert([ward("note", "A").kind("Note"), ward("b", "B"), ward("a", "A")]).await;

    assert_eq!(uuids(&site.entries(1).await), ["a"]);
    assert_eq!(uuids(&site.lines("b.jsonl", 2).await), ["lab-b", "b"]);
}

#[tokio::test]
async fn the_named_builder_wins_then_the_kinds_own_then_the_built_in_rule() {
    let mut site = Site::new("feeds = 'feeds.json'\nsettings.puppet = { tag = '/named' }").await;
    site.write("plugins/atomfeed.VisitFeedBuilder.wasm", PUPPET);
    let templates = json!({"z": "/%s/{uuid}", "a": "/{subject}?ward={ward}"});
    let feeds =
        [feed("a.Visit", json!({"feedBuilder": "puppet"})), feed("*", json!({"linkTemplates": templates}))];
    site.write("feeds.json", json!({"feedConfigurations": feeds}).to_string());
    site.start().await;
    let row = |kind| Row::new("u 1").kind(kind).subject("s/1").with(json!({"ward": "A&B"}));
    site.db.insert(["a.Visit", "b.Visit", "b.Obs"].map(row)).await;

    let links: Vec<String> = site.entries(3).await.iter().map(|entry| entry["links"].to_string()).collect();
    assert_eq!(links[0], r#"{"rest":"/r/u%201","puppet":"/named"}"#);
    assert_eq!(links[1], r#"{"z":"/u%201/u%201","a":"/s%2F1?ward=A%26B","puppet":"/built"}"#);
    assert_eq!(links[2], r#"{"z":"/u%201/u%201","a":"/s%2F1?ward=A%26B"}"#);
}

#[tokio::test]
async fn a_writer_gives_none_one_or_several_and_cannot_bypass_a_filter() {
    let feeds = json!([feed("*", json!({"feedWriter": "puppet"}))]);
    let mut site =
        Site::with_feeds("filters = ['match']\nsettings.match = { deny = [{ kind = 'Secret' }] }", feeds)
            .await;
    let copies = |uuid, copies| Row::new(uuid).with(json!({"copies": copies}));
    site.db
        .insert([copies("none", 0), copies("secret", 1).kind("Secret"), copies("two", 2), copies("one", 1)])
        .await;
    let entries = site.entries(3).await;
    assert_eq!(uuids(&entries), ["two", "two", "one"]);
    assert_ne!(entries[0]["id"], entries[1]["id"]);
}

#[tokio::test]
async fn a_plugin_sees_the_whole_event_and_feed() {
    let written = feed("Visit", json!({"title": "V", "feedWriter": "puppet", "site": {"code": 7}}));
    let mut site = Site::with_feeds("", json!([written])).await;
    site.db.insert([Row::new("v").kind("Visit").subject("p").with(json!({"echo": 1, "ward": "नमस्ते"}))]).await;

    let entry = &site.entries(1).await[0];
    let seen: Value = serde_json::from_str(entry["content"].as_str().unwrap()).unwrap();
    let feed =
        json!({"title": "V", "category": "Visit", "templates": [["rest", "/r/{uuid}"]], "config": written});
    let id: uuid::Uuid = seen["id"].as_str().unwrap().parse().unwrap();
    let attributes = [["echo", "1"], ["ward", "नमस्ते"]];
    assert_eq!(
        seen,
        json!({"id": id, "source": "app", "subject": "p", "time": entry["time"], "attributes": attributes, "feed": feed})
    );
    assert_eq!(entry.get("attributes"), None);
}

#[tokio::test]
async fn what_cannot_be_published_is_parked_and_the_rest_go_on() {
    let templates = json!({"linkTemplates": {"rest": "/p/{parent}/{uuid}"}});
    let feeds = json!([
        feed("Child", templates),
        feed("*", json!({"feedBuilder": "puppet", "feedWriter": "puppet"}))
    ]);
    let mut site = Site::with_feeds("", feeds).await;
    let with = |name: &str, value: Value| Row::new("u").with(json!({name: value}));
    let cases = [
        (Row::new("u").kind("Child"), "unfilled placeholder {parent}"),
        (with("parent", json!("..")).kind("Child"), "unfilled placeholder {parent}"),
        (with("href", json!("/x/{left}")), "link \"puppet\" has the unfilled placeholder {left}"),
        (with("content", json!("a\u{1}b")), "content holds U+0001"),
        (with("content", json!("ends in ]]>")), "CDATA"),
        (with("add-tag", json!(" ")), "tag is empty"),
        (Row::new("u").action("A\u{b}"), "action holds U+000B"),
        (Row::new("u").kind(".."), "cannot be part of a URL"),
        (with("copies", json!(1001)), "1001 entries"),
        (with("entry-bytes", json!(MIB + 1)), "1048577 bytes"),
    ];
    let at_the_limits = [with("copies", json!(1000)), with("entry-bytes", json!(MIB))];
    site.db.insert(cases.iter().map(|(row, _)| row.clone()).chain(at_the_limits)).await;

    site.entries(1001).await;
    for (item, (_, cause)) in site.parked(cases.len()).await.iter().zip(&cases) {
        assert_has(&item["error"], &["cannot be published", cause]);
    }
}

#[tokio::test]
async fn a_route_whose_filter_is_missing_or_broken_is_paused_and_the_others_run() {
    let route =
        |name: &str, filter: &str| format!("[routes.{name}]\nsources = ['app']\nfilters = ['{filter}']\n");
    let routes = [
        route("missing", "catchmnt"),
        route("shadowed", "match"),
        route("unset", "catchment"),
        route("miscast", "touch-parent"),
    ];
    let mut site = Site::new(&routes.concat()).await;
    site.write("plugins/match.wasm", "not a plugin");
    site.db.insert([Row::new("a")]).await;
    site.start().await;
    site.entries(1).await;

    for (name, cause) in [
        ("missing", "filter \"catchmnt\" not found in"),
        ("missing", "(did you mean \"catchment\"?)"),
        ("shadowed", "it is not WebAssembly"),
        ("unset", "refuses its settings: `pattern` is missing"),
        ("miscast", "is a feed-writer, not a filter"),
    ] {
        assert_has(site.wait_for_state(&format!("/routes/{name}"), "paused").await, &[cause]);
        site.wait_for(&format!("/routes/{name}"), |route| route["entries"] == 0 && route["lag"] == 1).await;
    }
    assert_has(site.fails(&["resume", "missing"]), &["still paused", "catchmnt"]);
}
