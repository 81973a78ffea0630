use crate::support::*;

#[tokio::test]
async fn the_demo_prints_a_feed_that_a_browser_shows_and_keeps_the_users_edits() {
    let mut site = Site::bare(Engine::Sqlite).await;
    site.spawn(&["demo", "--dir", "my demo", "--listen", "127.0.0.1:0"]);
    site.wait_for_log("Ctrl-C").await;
    let log = site.log();
    let url = log.split_whitespace().find(|word| word.ends_with("/recent")).unwrap();
    assert_has(&log, &[" 1. ", " 2. ", " 3. ", "status -c 'my demo/feedweir.toml'"]);

    let browser =
        site::http().build().unwrap().get(url).header("accept", "text/html,application/xhtml+xml,*/*;q=0.8");
    let reply = browser.send().await.unwrap();
    assert_eq!(reply.headers()["content-type"], "application/xml; charset=utf-8");
    let entries = atom_client::Page::parse(reply.text().await.unwrap()).entries;
    assert_eq!([&entries[0].terms[1], &entries[1].terms[1]], ["CREATED", "UPDATED"]);
    assert_has(
        site.ok(&["status", "-c", "my demo/feedweir.toml"]),
        &["dropped", "sub-resource", "touch-parent"],
    );
    let link = log.split_whitespace().find(|word| word.contains("/admin/")).unwrap();
    let client = site::http().redirect(reqwest::redirect::Policy::none()).build().unwrap();
    let reply = client.get(link).send().await.unwrap();
    let cookie = reply.headers()["set-cookie"].to_str().unwrap().split(';').next().unwrap();
    let console = client.get(reply.url().join("./").unwrap()).header("cookie", cookie).send().await.unwrap();
    assert_has(console.text().await.unwrap(), &["Overview", "filtered by county"]);
    site.stop().await;
    assert!(!site.read("my demo/entries.jsonl").contains("Siaya"));
    assert!(!site.read("my demo/entries.jsonl").contains("/ws/fhir/"));
    assert_eq!(site.json(&["check", "-c", "my demo/feedweir.toml"])["warnings"], json!([]));

    site.write("my demo/feedweir.toml", site.read("my demo/feedweir.toml").replace("KE%Kisumu", "KE%Siaya"));
    site.spawn(&["demo", "--dir", "my demo", "--listen", "127.0.0.1:0"]);
    eventually("Siaya", async || {
        site.read("my demo/entries.jsonl").contains("Siaya").then_some(()).ok_or_else(String::new)
    })
    .await;
}

#[tokio::test]
async fn the_demo_leaves_a_real_configuration_alone() {
    let site = Site::new("").await;
    assert_has(site.fails(&["demo", "--dir", "."]), &["is not the demo's"]);
}
