//! Processors: what they are given, what they may ask for and send, and what becomes of their failures.

use axum::response::IntoResponse;

use crate::support::brokers::Broker;
use crate::support::emr::*;
use crate::support::receiver::status;
use crate::support::*;

const PROCESSED: &str = "HOOK\nFETCH\nprocessor = 'puppet'\nauth.bearer = 'for-the-lab'";

fn row(uuid: &str, attributes: Value) -> Row {
    Row::new(uuid).subject("p").with(attributes)
}

#[tokio::test]
async fn it_makes_none_one_or_several_requests_of_an_entry_and_its_record() {
    let mut emr = Emr::running(&format!("{PROCESSED}\nsettings.tag = 'v1'\nerasures = true")).await;
    let own = json!({"method": "patch", "path": "orders/a b?x=1", "header": "Content-Type:text/xml"});
    let rows = [row("none", json!({"copies": 0})), row("two", json!({"copies": 2})), row("own", own)];
    emr.site.db.insert(rows.into_iter().chain([row("gone", json!({})).action("DELETED")])).await;
    emr.site.routed("main", 4).await;
    emr.site.db.insert([Row::new("q").action("ERASED")]).await;

    let [first, second, own, gone, tombstone] = &emr.receiver.accepted(5).await[..] else { panic!() };
    let seen = first.json();
    assert_eq!([&seen["record"], &seen["subject"], &seen["tag"]], [&*record_of("two"), "p", "v1"]);
    assert_eq!(
        [&first.headers["content-type"], &first.headers["authorization"]],
        ["application/json", "Bearer for-the-lab"]
    );
    assert!(seen["id"] == first.headers["webhook-id"] && seen["id"] != second.headers["webhook-id"]);
    assert_eq!(
        [&own.method, &own.path, &own.headers["content-type"]],
        ["PATCH", "/hook/orders/a%20b?x=1", "text/xml"]
    );
    assert!(gone.json()["record"].is_null() && tombstone.json()["action"] == "ERASED");
    let sink = emr.site.wait_for("/sinks/hook", |sink| sink["cursor"] == 5).await;
    assert_eq!([&sink["delivered"], &sink["skipped"], &sink["plugins"]["puppet"]["calls"]], [4, 1, 5]);
    assert_has(emr.site.ok(&["plugin", "list", "puppet"]), &["sink:hook"]);
}

#[tokio::test]
async fn it_reads_from_its_two_servers_and_reaches_nothing_else() {
    let mut emr = Emr::running(PROCESSED).await;
    emr.receiver.serve(|request| match request.method.as_str() {
        "GET" if request.path == "/hook/codes/1" => {
            request.headers["authorization"].len().to_string().into_response()
        }
        "GET" => status(404),
        _ => status(200),
    });
    let asks = json!({"ask-fetch": "/order/x?v=full", "ask-destination": format!("codes/1 codes/2 ../x {}", emr.records.url)});
    let sends = [
        ("path", "../admin"),
        ("path", &emr.records.url),
        ("method", "TRACE"),
        ("header", "Host:other.example"),
        ("header", "Authorization:x"),
        ("header", "X-A:1\r\nX-B: 2"),
        ("header", "a b:1"),
    ];
    emr.site.db.insert(sends.iter().map(|(name, value)| row("bad", json!({*name: value})))).await;
    emr.site
        .db
        .insert([
            row("asks", asks),
            row("greedy", json!({"ask-destination": vec!["codes/2"; 101].join(" ")})),
        ])
        .await;

    let posts = emr.receiver.accepted(2).await;
    let leaves = "the path leaves the URL of the destination server";
    assert_eq!(
        posts[0].json()["replies"],
        json!([format!("200 {}", record_of("x")), "200 18", "404 ", leaves, leaves])
    );
    assert_eq!(posts[1].json()["replies"][100], "an entry may need 100 lookups");
    emr.site.parked(sends.len()).await;
    assert!(
        emr.records.posts().iter().all(|get| get.method == "GET" && get.path.starts_with("/hook/order/"))
    );
    assert_eq!(emr.receiver.posts().len(), 104);
}

#[tokio::test]
async fn a_lookup_that_is_slow_or_fails_parks_nothing() {
    let mut emr = Emr::running(&format!("{PROCESSED}\n[plugins.puppet]\ntimeout = '300ms'")).await;
    emr.receiver.serve(|_| status(503));
    emr.site.db.insert([row("a", json!({"ask-destination": "codes/1"}))]).await;
    assert_has(
        emr.site.wait_for_state("/sinks/hook", "retrying").await,
        &["a lookup by processor \"puppet\"", "503"],
    );
    emr.receiver.hold(Some("codes/"));
    emr.receiver.holds(1).await;
    emr.receiver.serve(|_| status(200));
    // A call's time must not run while it waits.
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    emr.receiver.hold(None);
    assert_eq!(emr.receiver.accepted(1).await[0].json()["replies"], json!(["200 "]));
}

#[tokio::test]
async fn a_server_that_has_nothing_or_refuses_all_parks_nothing_and_gets_no_patients_entry_early() {
    for concurrency in [1, 4] {
        let mut emr = Emr::running(&format!("{PROCESSED}\nconcurrency = {concurrency}")).await;
        let order = |number: usize| {
            row(&format!("o{number}"), json!({"needs": format!("codes/{number}"), "path": "orders"}))
        };
        emr.receiver.serve(|_| status(404));
        emr.site.db.insert((0..6).map(order)).await;
        emr.site.wait_for("/sinks/hook/error", |error| error.to_string().contains("may be down")).await;
        emr.receiver.serve(|request| status(if request.method == "GET" { 200 } else { 403 }));
        emr.site.wait_for("/sinks/hook/error", |error| error.to_string().contains("403")).await;
        assert!(
            emr.receiver
                .posts()
                .iter()
                .all(|request| request.method != "GET" || request.path == "/hook/codes/0")
        );

        emr.receiver.serve(|request| status(if request.path == "/hook/codes/3" { 404 } else { 200 }));
        let sent = Vec::from_iter(emr.receiver.accepted(5).await.iter().map(receiver::Post::json));
        assert_eq!(uuids(&sent), ["o0", "o1", "o2", "o4", "o5"]);
        assert_has(&emr.parked(1).await["o3"], &["the server answered 404"]);
    }
}

#[tokio::test]
async fn a_failure_is_parked_and_what_it_says_stays_out_of_the_log_unless_that_is_asked_for() {
    let mut emr = Emr::running(PROCESSED).await;
    let tricks = ["error:Akinyi", "panic", "loop", "memory:100"].map(|trick| Row::new(trick).trick(trick));
    emr.site
        .db
        .insert(tricks.into_iter().chain([row("blurts", json!({"blurt": true})), Row::new("good")]))
        .await;
    emr.receiver.accepted(1).await;
    let parked = emr.parked(5).await;
    assert_has(&parked["error:Akinyi"], &["processor \"puppet\" failed: the puppet says Akinyi"]);
    assert_has(&parked["panic"], &["the puppet panicked"]);
    let item = emr.site.parked(5).await.into_iter().find(|item| item["uuid"] == "panic").unwrap();
    assert_eq!(
        [&item["version"], &item["stack"][0]],
        [&wasm::digest(PUPPET)[..12], "puppet_plugin::perform"]
    );
    assert_has(&parked["loop"], &["timed out"]);
    assert_has(&parked["blurts"], &["it cannot make sense of [the record]"]);
    emr.site.assert_journal_lacks(&["Akinyi Secret".into()]);
    let said = emr.site.log() + &emr.site.ok(&["status", "--json"]);
    assert!(said.contains("processor \"puppet\" failed") && !said.contains("Akinyi"), "{said}");

    emr.site
        .reload(|_| emr.configure(&format!("{PROCESSED}\nlog_patient_data = true\nsettings.mended = true")))
        .await;
    emr.site.cli(&["parked", "retry", "--all"]);
    emr.site.parked(1).await;
    emr.site.wait_for_log("Akinyi Secret").await;
}

#[tokio::test]
async fn one_that_fails_on_everything_or_is_removed_stops_its_sink_and_loses_nothing() {
    let mut emr = Emr::running("HOOK\nprocessor = 'puppet'\nsettings.always = 'error:no'").await;
    let all = numbered("o", 0..30);
    emr.site.db.insert(Row::many(&all)).await;
    emr.site.wait_for("/sinks/hook", |sink| sink["stuck_at"] == 11 && sink["state"] == "retrying").await;
    emr.site.parked(10).await;

    std::fs::remove_file(emr.site.path("plugins/puppet.wasm")).unwrap();
    assert_has(emr.site.wait_for_state("/sinks/hook", "paused").await, &["processor \"puppet\" not found"]);
    emr.configure("HOOK\nprocessor = 'puppet'");
    emr.site.write("plugins/puppet.wasm", PUPPET);
    let posts = emr.receiver.accepted(20).await;
    assert_eq!(uuids(&Vec::from_iter(posts.iter().map(receiver::Post::json))), all[10..]);
}

#[tokio::test]
#[ignore = "needs RabbitMQ and NATS, which tests/run installs"]
async fn brokers_get_its_keys_and_headers() {
    let (rabbit, nats) = tokio::join!(Broker::new("rabbitmq", false), Broker::new("nats", false));
    let mut emr = Emr::running(&format!(
        "type = 'nats'\nurl = '{}'\nprocessor = 'puppet'
         [sinks.rabbit]\nroute = 'main'\ntype = 'amqp'\nurl = '{}'\nexchange = 'e'\nqueues = [{{ name = 'q', binding = '#' }}]\nprocessor = 'puppet'",
        nats.url("nats"),
        rabbit.url("amqp")
    ))
    .await;
    let rows = [
        row("long", json!({"key": "k".repeat(300)})),
        row("own", json!({"key": "feedweir.own", "header": "X-Lab:é", "copies": 2})),
        row("steers", json!({"header": "Nats-Rollup:all"})),
    ];
    emr.site.db.insert(rows).await;
    emr.site.delivered("hook", 3).await;
    emr.site.delivered("rabbit", 3).await;
    emr.site.parked(3).await;

    let stream = nats.jetstream().await.get_stream("feedweir").await.unwrap();
    let info = stream.cached_info();
    assert_eq!(
        (info.state.messages, info.config.max_bytes, info.config.max_age.as_secs()),
        (2, 1 << 30, 7 * 86_400)
    );
    let stored = stream.get_raw_message(2).await.unwrap();
    assert_eq!(
        [stored.subject.as_str(), stored.headers.get("X-Lab").unwrap().as_str()],
        ["feedweir.own", "é"]
    );
    let (_connection, channel) = rabbit.channel().await;
    let got = channel.basic_get("q".into(), Default::default()).await.unwrap().unwrap();
    assert_eq!((got.routing_key.as_str(), got.message_count), ("feedweir.own", 2));
    assert!(got.properties.headers().as_ref().unwrap().contains_key("X-Lab"));
}

#[tokio::test]
async fn plugin_test_runs_it_on_recorded_replies() {
    let site = Site::new("").await;
    let entry =
        |attributes| json!({"kind": "Order", "action": "CREATED", "uuid": "o", "attributes": attributes});
    let replies =
        json!({"fetch": {"concept/1": {"body": {"a": 1}}}, "destination": {"codes/1": {"status": 404}}});
    let cases = json!([
        {"entry": entry(json!({"ask-fetch": "concept/1", "ask-destination": "codes/1", "copies": 0})), "replies": replies, "expect": {"messages": []}},
        {"entry": entry(json!({"key": "k", "header": "a:b"})), "record": "text", "expect": {"messages": [{"key": "k", "headers": {"a": "b"}}]}},
        {"entry": entry(json!({"path": "../x"})), "expect": {"error": "leaves the URL"}},
        {"entry": entry(json!({"ask-destination": "codes/2"})), "replies": replies, "expect": {"messages": []}},
        {"entry": entry(json!({"path": "a"})), "expect": {"messages": [{"path": "b"}]}},
    ]);
    site.write("cases.json", cases.to_string());
    assert_has(
        site.fails(&["plugin", "test", "--wasm", "plugins/puppet.wasm"]),
        &[
            "3 passed, 2 failed",
            "it asks for \"codes/2\", which `replies.destination` does not have (did you mean",
            "+      \"path\": \"a\"",
        ],
    );
}
