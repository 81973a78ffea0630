use reqwest::Method;
use tokio::process::Command;

use crate::support::proxy::{Link, Proxy};
use crate::support::*;

async fn scrape(site: &Site) -> String {
    site.admin(Method::GET, "/metrics")
        .send()
        .await
        .unwrap()
        .error_for_status()
        .unwrap()
        .text()
        .await
        .unwrap()
}

const CHILD_TOKEN: &str = "the-token-of-the-child";

async fn busy() -> Site {
    let mut site = Site::with_feeds(
        &format!(
            "filters = ['puppet']\n[readers.reader]\nroute = 'main'\n\
             [clients.child]\ntoken = '{CHILD_TOKEN}'\nscopes = ['feed:main']"
        ),
        json!([{"kind": "Patient", "enabled": true, "category": "all"}]),
    )
    .await;
    site.answer_to("main", "recent", CHILD_TOKEN).await;
    site.write("plugins/od\"d\\.wasm", "broken");
    site.db
        .insert([
            Row::new("a"),
            Row::new("b"),
            Row::new("c").with(json!({"drop": "no"})),
            Row::new("d").trick("error:no"),
        ])
        .await;
    site.delivered("archive", 2).await;
    site.wait_for("/routes/main/parks", |parks| parks == 1).await;
    site
}

#[tokio::test]
async fn metrics_count_and_no_event_adds_a_series() {
    let mut site = busy().await;
    site.write("plugins/puppet.wasm", wasm::tagging("new"));
    site.wait_for_plugin("puppet", &wasm::tagging("new")).await;
    let before = scrape(&site).await;
    site.db.insert(numbered("kind", 0..300).iter().map(|kind| Row::new("x").kind(kind))).await;
    site.wait_for("/routes/main/unrouted/kind0", |count| count == 1).await;
    let after = scrape(&site).await;
    assert_eq!(before.lines().count(), after.lines().count());
    let expected = [
        r#"source_recorded_total{source="app"} 304"#,
        r#"route_published_total{route="main"} 2"#,
        r#"route_dropped_total{route="main"} 1"#,
        r#"route_unrouted_total{route="main"} 300"#,
        r#"sink_delivered_total{sink="archive"} 2"#,
        r#"route_needs_admin{route="main"} 0"#,
        r#"client_behind_entries{client="child"} 2"#,
        r#"parks_total{name="main",stage="route"} 1"#,
        r#"parked_items{name="main",stage="route"} 1"#,
        r#"lag_items{name="reader",stage="reader"} 2"#,
        r#"lag_seconds{name="archive",stage="sink"} 0"#,
        r#"plugin_calls_total{plugin="puppet",route="main"} 4"#,
        r#"plugin_reloads_total{plugin="puppet"} 1"#,
        r#"stage_state{name="main",stage="route",state="running"} 1"#,
    ];
    expected.iter().for_each(|line| assert_has(&after, &[&format!("\nfeedweir_{line}\n")]));
    for start in [
        "feedweir_lag_seconds{name=\"reader\"",
        "feedweir_plugin_seconds_total",
        "feedweir_journal_size_bytes",
    ] {
        assert!(!after.lines().find(|line| line.starts_with(start)).unwrap().ends_with(" 0"), "{start}");
    }
}

#[tokio::test]
#[ignore = "needs promtool, which tests/run installs"]
async fn promtool_takes_the_metrics_and_the_alerts() {
    let site = busy().await;
    site.write("feedweir.toml", site.read("feedweir.toml") + "[backup]\ndir = 'backups'");
    site.wait_for("/backup/state", |state| state == "running").await;
    let (metrics, root) = (scrape(&site).await, env!("CARGO_MANIFEST_DIR"));
    site.write("metrics", &metrics);
    succeeds(
        Command::new("promtool")
            .args(["check", "metrics"])
            .stdin(std::fs::File::open(site.path("metrics")).unwrap()),
    )
    .await;
    succeeds(
        Command::new("promtool").args(["test", "rules", "tests/fixtures/alerts.yaml"]).current_dir(root),
    )
    .await;

    let names = |text: &str| {
        let words = text
            .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
            .filter(|word| word.starts_with("feedweir_"));
        words.map(String::from).collect::<std::collections::BTreeSet<_>>()
    };
    assert!(names(include_str!("../deploy/alerts.yaml")).is_subset(&names(&metrics)));
    // Only a child has these, and a test of sync looks at them.
    let of_sync = " feedweir_sync_sent_total feedweir_sync_received_total";
    assert_eq!(names(include_str!("../docs/monitoring.md")), names(&(metrics + of_sync)));
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
async fn metrics_are_served_while_the_journal_is_down() {
    let mut site = Site::new("").await;
    let proxy = Proxy::to(&Database::create(Engine::Postgres, site.dir.path()).await.url);
    site.journal = Some(proxy.url.clone());
    site.configure("");
    site.start().await;
    assert_has(scrape(&site).await, &["feedweir_journal_up 1"]);
    proxy.set(Link::Silent);
    assert_has(scrape(&site).await, &["feedweir_journal_up 0", "feedweir_stage_state"]);
}

#[tokio::test]
async fn each_line_of_a_json_log_is_an_object() {
    let mut site = Site::new("filters = ['puppet']").await;
    site.spawn(&["run", "--log-format", "json"]);
    site.db.insert([Row::new("u").trick("say:one\n{\"level\": \"FORGED\"}")]).await;
    site.wait_for_log("FORGED").await;
    let lines: Vec<Value> = site.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().all(|line| line["timestamp"].is_string() && line["level"] != "FORGED"));
    assert!(
        lines
            .iter()
            .any(|line| line["level"] == "WARN" && line["message"].as_str().unwrap().contains("one\n{"))
    );
}
