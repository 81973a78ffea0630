//! One thing that is slow, stuck or greedy holds up no other.

use reqwest::Method;
use sqlx::Connection;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::site::ADMIN_TOKEN;
use crate::support::*;

#[tokio::test]
async fn events_flow_while_a_reader_of_the_sqlite_journal_keeps_an_erasure_from_finishing() {
    let mut site = Site::running("").await;
    site.db.insert([Row::new("SECRET").subject("p")]).await;
    site.entries(1).await;
    let mut backup =
        sqlx::SqliteConnection::connect(&format!("sqlite://{}", site.path("feedweir.db").display()))
            .await
            .unwrap();
    sqlx::raw_sql("begin; select count(*) from heads").execute(&mut backup).await.unwrap();
    site.db.insert([Row::new("p").action("ERASED")]).await;
    assert_has(site.wait_for_state("/journal", "retrying").await, &["something is reading it"]);
    // Each of these would have waited for seconds, and all of them for longer than a test's patience.
    for count in 3..100 {
        site.db.insert([Row::new("u")]).await;
        site.entries(count).await;
    }
    assert_eq!(site.get("/admin/status").await["journal"]["pending_erasures"], 1);
    backup.close().await.unwrap();
    site.wait_for("/journal/pending_erasures", |pending| pending == 0).await;
    site.assert_journal_lacks(&["SECRET".into()]);
}

#[tokio::test]
async fn a_plugins_wait_for_a_core_does_not_count_against_its_time() {
    const ROUTES: usize = 40;
    let route = |index| format!("[routes.r{index}]\nsources = ['app']\nfilters = ['busy']\n");
    let mut site =
        Site::new(&format!("[sandbox]\ntimeout = '1s'\n{}", (0..ROUTES).map(route).collect::<String>()))
            .await;
    // This counts for something like a tenth of a second.
    let count = "(global.set $n (i32.const 100000000))
        (loop $again (global.set $n (i32.sub (global.get $n) (i32.const 1))) (br_if $again (global.get $n)))";
    site.write("plugins/busy.wasm", wasm::filter("busy", "(global $n (mut i32) (i32.const 0))", count));
    // The routes then share one thread, however many cores there are.
    site.environment.push(("TOKIO_WORKER_THREADS".into(), "1".into()));
    site.start().await;
    site.db.insert([Row::new("a")]).await;
    let is_done = |routes: &Value| routes.as_object().unwrap().values().all(|route| route["cursor"] == 1);
    let routes = site.wait_for("/routes", is_done).await;
    assert!(routes.as_object().unwrap().values().all(|route| route["entries"] == 1), "{routes}");
    assert!(!site.log().contains("timed out"));
}

async fn send(site: &Site, request: &str) -> TcpStream {
    let mut stream = TcpStream::connect(site.address).await.unwrap();
    let request = request.replacen(
        "\r\n",
        &format!(" HTTP/1.1\r\nhost: h\r\nauthorization: Bearer {ADMIN_TOKEN}\r\n"),
        1,
    );
    // A connection that is turned away may be closed already.
    let _ = stream.write_all(request.as_bytes()).await;
    stream
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn routing_and_the_health_check_go_on_under_more_long_polls_than_there_are_files() {
    let mut site =
        Site::new("[routes.quiet]\nsources = ['app']\nfilters = ['absent']\n[readers.r]\nroute = 'quiet'")
            .await;
    site.runs_under = &["prlimit", "--nofile=100:256"];
    site.start().await;
    site.wait_for_log("takes up to 128 connections").await;
    let mut polls = Vec::new();
    for _ in 0..300 {
        polls.push(send(&site, "GET /extensions/v1/admin/outbox/r?wait=300\r\n\r\n").await);
    }
    let mut start = [0; 12];
    polls[299].read_exact(&mut start).await.unwrap();
    assert_eq!(&start, b"HTTP/1.1 503");

    site.db.insert([Row::new("a")]).await;
    site.entries(1).await;
    for path in ["/health", "/admin/status"] {
        let ask = async || {
            site.admin(Method::GET, path)
                .send()
                .await
                .and_then(reqwest::Response::error_for_status)
                .map_err(|error| error.to_string())
        };
        eventually(path, ask).await;
    }
}

/// The unit tests of `connections` have the other cases, with less patience than the real server's.
#[tokio::test]
async fn a_client_that_sends_half_a_body_is_dropped() {
    if !is_long_run() {
        return;
    }
    let site = Site::running("[readers.r]\nroute = 'main'").await;
    let half = "POST /extensions/v1/admin/outbox/r/ack\r\ncontent-type: application/json\r\ncontent-length: 100\r\n\r\n{";
    let mut reply = String::new();
    let mut stream = send(&site, half).await;
    tokio::time::timeout(std::time::Duration::from_secs(300), stream.read_to_string(&mut reply))
        .await
        .unwrap()
        .unwrap();
    assert!(reply.starts_with("HTTP/1.1 400"), "{reply}");
}
