use reqwest::Method;

use crate::support::atom_client::{Page, ids};
use crate::support::site::ADMIN_TOKEN;
use crate::support::*;

const NASTY: &str = "]]> & <b> \"q\" ../ नमस्ते 😀";

fn feeds(more: Value) -> Value {
    let mut feed = json!({"kind": "*", "enabled": true, "linkTemplates": {"rest": "/r/{uuid}?a=1&b=2", "fhir": "/f/{uuid}"}});
    feed.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    json!([feed])
}

async fn page(site: &Site, path: &str) -> Page {
    site.feed("").page(&site.url(&format!("/main/ws/atomfeed/{path}"))).await.unwrap()
}

fn relations(page: &Page) -> Vec<String> {
    let link = |rel| Some(format!("{rel} {}", page.links.get(rel)?.split("/atomfeed/").nth(1)?));
    ["self", "via", "prev-archive", "next-archive"].into_iter().filter_map(link).collect()
}

#[tokio::test]
async fn pages_link_as_the_ict4h_servers_do() {
    let mut site = Site::running("atom = { page_size = 2 }").await;
    let empty = page(&site, "patient/recent").await;
    assert_eq!(
        (relations(&empty), empty.entries.len()),
        (vec!["self patient/recent".into(), "via patient/1".into()], 0)
    );
    assert_eq!(page(&site, "patient/1").await.entries, []);

    site.db.insert(Row::many(&numbered("r", 0..4))).await;
    site.entries(4).await;
    assert_eq!(
        relations(&page(&site, "patient/recent?x=1").await),
        ["self patient/recent", "via patient/2", "prev-archive patient/1"]
    );
    site.db.insert([Row::new("other").kind("Visit"), Row::new("r4").kind("PATIENT")]).await;
    site.entries(6).await;
    let second = page(&site, "paTient/2").await;
    assert_eq!(
        relations(&second),
        ["self paTient/2", "via paTient/2", "prev-archive paTient/1", "next-archive paTient/3"]
    );
    assert_eq!(page(&site, "patient/3").await.entries[0].terms, ["PATIENT", "CREATED"]);
    for missing in ["0", "-1", "4", "last", "99999999999999999999"] {
        let reply =
            site.admin(Method::GET, &format!("/main/ws/atomfeed/patient/{missing}")).send().await.unwrap();
        assert_eq!(reply.status(), 404);
    }
}

#[tokio::test]
async fn a_page_is_laid_out_as_scripts_expect() {
    let mut site = Site::with_feeds("", feeds(json!({"title": "T", "category": "patient"}))).await;
    site.db.insert([Row::new("u").subject("s")]).await;
    site.entries(1).await;
    let page = page(&site, "patient/recent").await;
    let (base, id, time) =
        (site.url("/main/ws/atomfeed/patient"), &page.entries[0].id, page.entries[0].published);
    let expected = format!(
        r#"<?xml version="1.0" encoding="UTF-8"?>
<feed xmlns="http://www.w3.org/2005/Atom">
  <title>main: patient</title>
  <link rel="self" type="application/atom+xml" href="{base}/recent" />
  <link rel="via" type="application/atom+xml" href="{base}/1" />
  <author>
    <name>feedweir</name>
  </author>
  <id>a2ad93fd-8a7f-405f-bbc1-da4535e6d05c+1</id>
  <generator>feedweir</generator>
  <updated>{time}</updated>
  <entry>
    <title>T</title>
    <category term="patient" />
    <category term="CREATED" />
    <id>tag:atomfeed.ict4h.org:{id}</id>
    <updated>{time}</updated>
    <published>{time}</published>
    <content type="application/vnd.atomfeed+xml"><![CDATA[{{"rest":"/r/u?a=1\u0026b=2","fhir":"/f/u"}}]]></content>
    <subject xmlns="urn:feedweir:atom:1">s</subject>
  </entry>
</feed>
"#
    );
    assert_eq!(page.text, expected.replace('\n', "\r\n"));
}

#[tokio::test]
async fn the_bahmni_dialect_suits_odoo_and_commcare() {
    let mut all = feeds(json!({}));
    all.as_array_mut()
        .unwrap()
        .push(json!({"kind": "Plain", "enabled": true, "linkTemplates": {"rest": "/openmrs/p/%s"}}));
    let mut site = Site::with_feeds("atom = { dialect = 'bahmni' }", all).await;
    let before = jiff::Timestamp::now().as_second();
    site.db.insert([Row::new("e").kind("Encounter"), Row::new("p").kind("Plain")]).await;
    site.entries(2).await;

    let encounters = page(&site, "encounter/recent").await;
    assert_eq!(encounters.entries[0].terms, ["Encounter"]);
    assert_has(&encounters.text, &[r#"<content type="text">/r/e?a=1&amp;b=2</content>"#]);
    assert_has(page(&site, "plain/1").await.text, &["><![CDATA[/openmrs/p/p]]></content>"]);
    assert!(
        (before..=jiff::Timestamp::now().as_second())
            .contains(&(encounters.entries[0].published.as_second() - 10))
    );
    for (number, text) in
        [(2, "feed does not exist"), (0, "feedId must not be null and must be greater than 0")]
    {
        let reply =
            site.admin(Method::GET, &format!("/main/ws/atomfeed/encounter/{number}")).send().await.unwrap();
        assert_eq!(reply.status(), 500);
        assert_has(reply.text().await.unwrap(), &[&format!("AtomFeedRuntimeException: {text}")]);
    }
}

#[tokio::test]
async fn a_filters_tag_has_openmrs_form_even_through_a_writer() {
    let route = "filters = ['atomfeed.locationFeedFilterStrategy']";
    let mut site = Site::with_feeds(route, feeds(json!({"feedWriter": "puppet"}))).await;
    site.db.insert([Row::new("u").with(json!({"catchment": "KE%A&B, C", "add-tag": "site=1\n"}))]).await;
    let tag = r#"<?xml version="1.0" encoding="UTF-8" standalone="yes"?><feedFilter><beanName>atomfeed.locationFeedFilterStrategy</beanName><filter>KE%A&amp;B, C</filter></feedFilter>"#;
    assert_eq!(site.feed("patient").entries(1).await[0].terms, ["Patient", "CREATED", tag, "site%3D1%0A"]);
    assert_eq!(site.entries(1).await[0]["tags"], json!(["KE%A&B, C", "site=1\n"]));
}

on!(text_stays_text_in_xml_json_and_links);
async fn text_stays_text_in_xml_json_and_links(engine: Engine) {
    let mut site = Site::on(engine, "feeds = 'feeds.json'\nexpose = ['content']").await;
    site.write(
        "feeds.json",
        json!({"feedConfigurations": feeds(json!({"feedWriter": "puppet"}))}).to_string(),
    );
    site.start().await;
    let (control, content) = (format!("\u{1}\u{1b}[2J\r\n{NASTY}"), format!("\r\n\t{NASTY}"));
    let row = Row::new(&control).kind(NASTY).action(NASTY.trim_start_matches(']')).subject(&control);
    site.db.insert([row.clone(), row.subject(NASTY).with(json!({"content": content}))]).await;

    let encoded = "%5D%5D%3E%20%26%20%3Cb%3E%20%22q%22%20..%2F%20%E0%A4%A8%E0%A4%AE%E0%A4%B8%E0%A5%8D%E0%A4%A4%E0%A5%87%20%F0%9F%98%80";
    let (lines, atom) = (site.entries(2).await, site.feed(encoded).entries(2).await);
    assert_eq!(["uuid", "subject", "kind"].map(|member| &lines[0][member]), [&control, &control, NASTY]);
    assert_eq!(lines[0]["links"]["fhir"], format!("/f/%01%1B%5B2J%0D%0A{encoded}"));
    assert_eq!(serde_json::from_str::<Value>(&atom[0].content).unwrap(), lines[0]["links"]);
    assert_eq!(
        (atom[0].title.as_str(), &atom[0].terms),
        (NASTY, &vec![NASTY.to_owned(), NASTY[2..].to_owned()])
    );
    assert_eq!(
        [atom[0].subject.as_deref(), atom[1].subject.as_deref()],
        [Some(control.as_str()), Some(NASTY)]
    );
    assert_eq!(
        [&lines[1]["content"], &lines[1]["attributes"]["content"], &json!(atom[1].content)],
        [&content; 3]
    );
}

#[tokio::test]
async fn a_client_reads_everything_as_the_feed_grows_and_its_page_size_changes() {
    let mut site = Site::new("").await;
    let (mut client, mut count) = (site.feed("patient"), 0);
    for page_size in [5, 2, 7] {
        site.configure(&format!("atom = {{ page_size = {page_size} }}"));
        site.start().await;
        for batch in [1, 6, 1] {
            site.db.insert(Row::many(&numbered("r", count..count + batch))).await;
            count += batch;
            client.entries(count).await;
        }
        site.stop().await;
    }
    site.start().await;
    assert_eq!(ids(&client.read), each(&site.entries(24).await, "id"));
    assert_eq!(site.feed("patient").entries(24).await, client.read);
    let mut sizes = Vec::new();
    for number in 1..=7 {
        sizes.push(page(&site, &format!("patient/{number}")).await.entries.len());
    }
    assert_eq!(sizes, [5, 5, 2, 2, 2, 7, 1]);
}

#[tokio::test]
#[ignore = "needs Python's feedparser, which tests/run installs"]
async fn feedparser_reads_everything_as_the_feed_grows_and_across_restarts() {
    let mut site = Site::with_feeds("atom = { page_size = 7 }", feeds(json!({"title": "A & B नमस्ते"}))).await;
    let mut read: Vec<Value> = Vec::new();
    for round in 0..3 {
        site.db.insert(Row::many(&numbered("r", round * 25..(round + 1) * 25))).await;
        eventually("feedparser", async || {
            let mut python = std::process::Command::new(provided("FEEDWEIR_TEST_PYTHON"));
            python
                .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients/read_feed.py"))
                .env("no_proxy", "*");
            let output = python
                .args([&site.feed("patient").url, ADMIN_TOKEN])
                .arg(site.path("marker"))
                .output()
                .unwrap();
            assert!(output.status.success(), "{output:?}");
            read.extend(serde_json::Deserializer::from_slice(&output.stdout).into_iter().map(Result::unwrap));
            if read.len() >= (round + 1) * 25 { Ok(()) } else { Err(read.len().to_string()) }
        })
        .await;
        site.kill();
        site.start().await;
    }
    let expected = |id| json!({"id": format!("tag:atomfeed.ict4h.org:{id}"), "title": "A & B नमस्ते", "terms": ["Patient", "CREATED"]});
    assert_eq!(read, each(&site.entries(75).await, "id").iter().map(expected).collect::<Vec<_>>());
}

#[tokio::test]
async fn links_start_with_the_address_that_the_client_used() {
    let mut site = Site::running("atom = { public = true }").await;
    let origin = async |site: &Site, headers: &[(&str, &str)]| {
        let request =
            headers.iter().fold(site.anonymous("/main/ws/atomfeed/x/recent"), |request, (name, value)| {
                request.header(*name, *value)
            });
        Page::parse(request.send().await.unwrap().text().await.unwrap()).links["via"]
            .replace("/main/ws/atomfeed/x/1", "")
    };
    let forwarded = [
        ("host", "emr.example:80"),
        ("x-forwarded-proto", "https"),
        ("x-forwarded-host", "outer.example:8443"),
    ];
    assert_eq!(origin(&site, &[("host", "emr.example:80")]).await, "http://emr.example");
    assert_eq!(origin(&site, &forwarded).await, "https://emr.example");
    let reply = site.anonymous("/main/ws/atomfeed/x/recent").header("host", "a\"><b").send().await.unwrap();
    assert_eq!(reply.status(), 400);

    for (server, expected) in [
        ("trusted_proxies = ['127.0.0.1']", "https://outer.example:8443"),
        ("public_url = 'https://a.example/b/'", "https://a.example/b"),
    ] {
        site.stop().await;
        site.server = server.into();
        site.configure("atom = { public = true }");
        site.start().await;
        assert_eq!(origin(&site, &forwarded).await, expected);
    }
}
