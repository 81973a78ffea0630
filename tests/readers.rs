//! The cursor feed's additions, and `seek`.

use reqwest::Method;

use crate::support::ferroehr::reader_path;
use crate::support::*;

const READER: &str = "[readers.r]\nroute = 'main'";

#[tokio::test]
async fn bad_input_is_a_problem_that_names_the_cause() {
    let site = Site::running(READER).await;
    let read = |query: &str| site.admin(Method::GET, &reader_path("r", query));
    let ack = |media: &str, body: &str| {
        site.admin(Method::POST, &reader_path("r", "/ack"))
            .header("content-type", media)
            .body(body.to_owned())
    };
    let mut cases = Vec::from(
        ["0", "1001", "-1", "ten", ""].map(|limit| (read(&format!("?limit={limit}")), 400, "`limit`")),
    );
    cases.extend([(read("?domain=Clinical"), 400, "`domain`"), (read("?wait=301"), 400, "`wait`")]);
    let bodies =
        [r#"{"last_seq": "0"}"#, "{}", r#"{"last_seq": 0, "more": 1}"#, r#"{"last_seq": 0.5}"#, "[0]", ""];
    cases.extend(bodies.map(|body| (ack("application/json; charset=utf-8", body), 400, "last_seq")));
    cases.extend([
        (ack("text/plain", r#"{"last_seq": 0}"#), 415, "application/json"),
        (read("/ack"), 405, "405"),
    ]);
    for (request, status, cause) in cases {
        let reply = request.send().await.unwrap();
        assert_eq!(
            (reply.status().as_u16(), reply.headers()["content-type"].to_str().unwrap()),
            (status, "application/problem+json")
        );
        assert_has(&reply.json::<Value>().await.unwrap()["detail"], &[cause]);
    }
}

#[tokio::test]
async fn a_long_poll_ends_on_an_entry_a_lifted_mark_its_time_or_a_stop() {
    let mut site = Site::running(READER).await;
    assert!(site.events("r", "?wait=1").await.is_empty());
    let mut db = site.db.session().await;
    let (events, ()) = tokio::join!(site.events("r", "?wait=300"), db.insert([Row::new("a")]));
    assert_eq!(events, site.entries(1).await);

    site.ok(&["mark", "set", "a", "access"]);
    let lift = async {
        site.events("r", "?wait=1").await;
        site.admin(Method::DELETE, "/admin/marks/a/access").send().await.unwrap();
    };
    assert_eq!(uuids(&tokio::join!(site.events("r", "?wait=300"), lift).0), ["a"]);

    site.ack("r", "", &json!(1)).await;
    let waiting = tokio::spawn(site.admin(Method::GET, &reader_path("r", "?wait=300")).send());
    site.events("r", "?wait=1").await;
    site.stop().await;
    assert_eq!(waiting.await.unwrap().unwrap().status(), 200);
}

#[tokio::test]
async fn seek_moves_a_reader_or_a_sink_to_a_seq_or_a_time() {
    let mut site = Site::running(READER).await;
    site.db.insert([Row::new("a"), Row::new("b")]).await;
    site.entries(2).await;
    let between = jiff::Timestamp::now().to_string();
    site.db.insert([Row::new("c")]).await;
    site.wait_for("/sinks/archive/cursor", |cursor| cursor == 3).await;

    for (target, expected) in [
        ("1", &["b", "c"][..]),
        (&between, &["c"]),
        ("2100-01-01T00:00:00+03:00", &[]),
        ("0", &["a", "b", "c"]),
    ] {
        site.ok(&["seek", "r", target]);
        assert_eq!(uuids(&site.events("r", "").await), expected);
    }
    assert_has(site.ok(&["seek", "archive", "1"]), &["from seq 3 to seq 1"]);
    let lines = site.entries(5).await;
    assert_eq!(lines[3..], lines[1..3]);

    assert_has(site.fails(&["seek", "r", "4"]), &["from 0 to 3"]);
    assert_has(site.fails(&["seek", "app", "0"]), &["there is no reader or sink or route"]);
    assert_eq!(site.cli(&["seek", "r", "2026-11-02 09:15"]).code, 2);
    site.reconfigure("[readers.main]\nroute = 'main'").await;
    assert_has(site.fails(&["seek", "main", "0"]), &["reader:main or route:main"]);
}

#[tokio::test]
async fn a_route_that_is_moved_back_publishes_again_with_the_mended_template() {
    let feeds = |href| json!([{"kind": "*", "enabled": true, "linkTemplates": {"rest": href}}]);
    let mut site = Site::with_feeds("", feeds("/wrong/{uuid}")).await;
    site.db.insert([Row::new("a"), Row::new("b"), Row::new("gone").action("ERASED")]).await;
    site.entries(3).await;
    let mut client = site.feed("patient");
    let before = client.entries(2).await;

    site.reload(|site| {
        site.write("feeds.json", json!({"feedConfigurations": feeds("/right/{uuid}")}).to_string())
    })
    .await;
    assert_has(site.ok(&["seek", "main", "1"]), &["published again"]);
    assert_eq!(site.entries(4).await[3]["links"]["rest"], "/right/b");
    assert_eq!(client.entries(3).await[..2], before);
}
