//! The `atom` source, against another feedweir and against pages laid out as ICT4H's server does.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Redirect};
use tokio_util::task::AbortOnDropHandle;

use crate::support::site::ADMIN_TOKEN;
use crate::support::*;

/// Serves texts by path. One that starts with an arrow is a redirect.
struct Server {
    url: String,
    pages: Arc<Mutex<HashMap<String, String>>>,
    cookies: Arc<Mutex<Vec<String>>>,
    _task: AbortOnDropHandle<()>,
}

impl Server {
    async fn start() -> Self {
        let (pages, cookies) =
            (Arc::<Mutex<HashMap<String, String>>>::default(), Arc::<Mutex<Vec<_>>>::default());
        let shared = (pages.clone(), cookies.clone());
        let serve = async move |uri: Uri, headers: HeaderMap| {
            shared.1.lock().unwrap().push(format!("{:?}", headers.get("cookie")));
            match shared.0.lock().unwrap().get(uri.path()) {
                Some(page) => page
                    .strip_prefix("->")
                    .map_or(page.clone().into_response(), |to| Redirect::to(to).into_response()),
                None if uri.path().contains("erasure") => StatusCode::NOT_FOUND.into_response(),
                None => (StatusCode::INTERNAL_SERVER_ERROR, "AtomFeedRuntimeException: feed does not exist")
                    .into_response(),
            }
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let task =
            tokio::spawn(async { axum::serve(listener, axum::Router::new().fallback(serve)).await.unwrap() });
        Self { url, pages, cookies, _task: AbortOnDropHandle::new(task) }
    }

    fn set(&self, name: &str, text: &str) {
        self.pages.lock().unwrap().insert(format!("/feed/patient/{name}"), text.into());
    }

    fn page(&self, number: usize, links: &[(&str, usize)], entries: &str) -> String {
        let link = |(rel, to): &(&str, usize)| {
            format!("<link rel='{rel}' href='{}/feed/patient/{to}' />\r\n", self.url)
        };
        let links: String = [("via", number)].iter().chain(links).map(link).collect();
        format!(
            "<feed xmlns='http://www.w3.org/2005/Atom'><title>T</title>{links}<id>+{number}</id>{entries}</feed>"
        )
    }

    /// One for each text, from a first number on.
    fn publish(&self, first: usize, pages: &[String]) {
        self.pages.lock().unwrap().clear();
        let last = first + pages.len() - 1;
        for (number, entries) in (first..).zip(pages) {
            let links = [
                (number > first).then(|| ("prev-archive", number - 1)),
                (number < last).then_some(("next-archive", number + 1)),
            ];
            let page = self.page(number, &links.into_iter().flatten().collect::<Vec<_>>(), entries);
            self.set(&number.to_string(), &page);
            self.set("recent", &page);
        }
    }

    async fn client(&self, source: &str, route: &str) -> Site {
        client(
            &format!(
                "url = '{}/feed'\ncategories = ['patient']\nauth.cookie = 'session=s3cret'\n{source}",
                self.url
            ),
            route,
        )
        .await
    }
}

async fn client(source: &str, route: &str) -> Site {
    let mut site = Site::bare(Engine::Sqlite).await;
    (site.source_type, site.source) = ("atom", format!("poll_interval = '50ms'\n{source}"));
    site.configure(route);
    site.start().await;
    site
}

fn entries(names: &str) -> String {
    let entry = |name: char| {
        let time = format!("<updated>2026-01-{:02}T00:00:00Z</updated>", u32::from(name) - 96);
        format!("<entry><id>{name}</id>{time}<content><![CDATA[/patient/{name}]]></content></entry>")
    };
    names.chars().map(entry).collect()
}

#[tokio::test]
async fn another_feedweirs_entries_arrive_once_in_either_dialect_through_kills() {
    let feeds = json!([{"kind": "Patient", "enabled": true, "category": "patient", "linkTemplates": {"fhir": "/p/{uuid}?a&b"}}]);
    let route =
        "atom.page_size = 20\n[routes.b]\nsources = ['app']\nfeeds = 'feeds.json'\natom.dialect = 'bahmni'";
    let mut parent = Site::with_feeds(route, feeds).await;
    let names = numbered("r", 0..3000);
    parent.db.insert(names.iter().map(|name| Row::new(name).action("VOIDED").subject("é <s>"))).await;
    for (route, link, action) in [("main", "fhir", "VOIDED"), ("b", "rest", "UPDATED")] {
        let url = parent.url(&format!("/{route}/ws/atomfeed/"));
        let mut child = client(
            &format!("url = '{url}'\ncategories = ['Patient', 'none']\nauth.bearer = '{ADMIN_TOKEN}'"),
            "",
        )
        .await;
        for _ in 0..3 {
            child.wait_for("/journal/events", |count| count.as_u64() > Some(0)).await;
            child.kill();
            child.start().await;
        }
        let entries = child.entries(names.len()).await;
        assert_eq!(uuids(&entries), names);
        let said = ["kind", "action", "subject", "links"].map(|member| entries[0][member].clone());
        assert_eq!(json!(said), json!(["patient", action, "é <s>", {link: "/p/r0?a&b"}]));
    }
}

#[tokio::test]
async fn every_form_of_content_is_read_as_it_was_meant() {
    let forms = [
        ("<content><![CDATA[/a?x&y]]></content>", "/a?x&y"),
        ("<content type='text'>/a?x&amp;y&#233;</content>", "/a?x&yé"),
        ("<content>\r\n  <![CDATA[/é]]>\r\n</content><updated>junk</updated>", "/é"),
        ("<content>&lt;![CDATA[/a]]&gt;</content><category label='none' />", "/a"),
        ("<content><![CDATA[/a]]]]><![CDATA[>b]]></content>", "/a]]>b"),
        ("<content /><published>2026-01-01T03:00:00.123456789+03:00</published>", ""),
        ("<x:content xmlns:x='urn:x'>no</x:content><source><id>no</id></source>", ""),
    ];
    let server = Server::start().await;
    let page: String = forms
        .iter()
        .enumerate()
        .map(|(id, (form, _))| format!("<entry><id>{id}</id>{form}</entry>"))
        .collect();
    server.publish(1, std::slice::from_ref(&page));
    server.set("1", &format!("\u{feff}\n{}", server.page(1, &[], &page)));
    let entries = server.client("", "expose = ['content', 'entry-id']").await.entries(forms.len()).await;
    for (id, (entry, (_, content))) in entries.iter().zip(forms).enumerate() {
        assert_eq!(entry["attributes"], json!({"entry-id": id.to_string(), "content": content}));
    }
    assert_eq!(entries[5]["time"], "2026-01-01T00:00:00.123456Z");
}

#[tokio::test]
async fn a_child_filters_on_the_tags_of_an_unmodified_parent() {
    let entry = |name: &str, county: &str| {
        let tag = format!(
            r#"<?xml version="1.0" encoding="UTF-8" standalone="yes"?><feedFilter><beanName>atomfeed.locationFeedFilterStrategy</beanName><filter>KE%{county}</filter></feedFilter>"#
        );
        let terms = format!(
            "<category term='{}' /><category term='CREATED' /><category term='person' />",
            tag.replace('<', "&lt;")
        );
        format!(
            r#"<entry><id>{name}</id>{terms}<content><![CDATA[{{"fhir":"/Patient/{name}"}}]]></content></entry>"#
        )
    };
    let server = Server::start().await;
    server.publish(1, &[entry("far", "Siaya") + &entry("near", "Kisumu")]);
    let route = "filters = ['catchment']\nsettings.catchment.pattern = '*%kisumu'";
    let entries =
        client(&format!("url = '{}/feed/patient/recent'", server.url), route).await.entries(1).await;
    assert_eq!(
        json!([entries[0]["uuid"], entries[0]["kind"], entries[0]["action"]]),
        json!(["near", "person", "CREATED"])
    );
}

#[tokio::test]
async fn it_starts_at_the_oldest_that_is_kept_or_at_the_newest() {
    let server = Server::start().await;
    server.publish(4, &[entries("ab"), entries(""), entries("c")]);
    let (oldest, newest) = (server.client("", "").await, server.client("start = 'newest'", "").await);
    newest.wait_for_state("/sources/app", "running").await;
    server.set("7", &server.page(7, &[("prev-archive", 6)], &entries("e")));
    server.set("6", &server.page(6, &[("prev-archive", 5), ("next-archive", 7)], &entries("cd")));
    assert_eq!(
        [uuids(&oldest.entries(5).await).concat(), uuids(&newest.entries(2).await).concat()],
        ["abcde", "de"]
    );

    server.publish(0, &[entries("")]);
    let early = server.client("start = 'newest'", "").await;
    early.wait_for_state("/sources/app", "running").await;
    server.publish(1, &[entries("a"), entries("b")]);
    assert_eq!(uuids(&early.entries(2).await), ["a", "b"]);
}

#[tokio::test]
async fn a_bad_page_is_named_and_moves_no_marker() {
    let (server, elsewhere) = (Server::start().await, Server::start().await);
    server.publish(1, &[entries("a")]);
    let site = server.client("", "").await;
    site.entries(1).await;
    let good = server.page(1, &[], &entries("ab"));
    let cases = [
        ("<!DOCTYPE html><html><body><input name=password><br></body></html>".to_owned(), "login page"),
        (good[..good.len() - 7].to_owned(), "cut off"),
        (server.page(1, &[("next-archive", 1)], &entries("ab")), "run in a loop"),
        (format!("<!DOCTYPE feed [<!ENTITY a 'aa'><!ENTITY b '&a;&a;'>]>{good}"), "declare entities"),
        (server.page(1, &[], &entries("ab").replace("<id>b", "<id>&b;")), "entity of its own"),
        (
            good.replace("<id>+", &format!("<link rel='next-archive' href='{}/2' /><id>", elsewhere.url)),
            "links to another host",
        ),
        (format!("->{}/feed/patient/1", elsewhere.url), "redirects to another server"),
        ("->/feed/patient/1".to_owned(), "too many redirects"),
        (server.page(1, &[], &"<a>".repeat(100)), "nested deeper"),
        (server.page(2, &[], &entries("ab")), "page 2 in its place"),
    ];
    for (page, said) in cases {
        server.set("1", &page);
        site.ok(&["resume", "source:app"]);
        site.wait_for("/sources/app/error", |error| error.to_string().contains(said)).await;
        assert_eq!(site.get("/admin/status").await["journal"]["events"], 1, "{said}");
    }
    server.set("moved", &good);
    server.set("1", "->/feed/patient/moved");
    assert_eq!(uuids(&site.entries(2).await), ["a", "b"]);
    assert!(server.cookies.lock().unwrap().iter().all(|cookie| cookie.contains("session=s3cret")));
    assert!(elsewhere.cookies.lock().unwrap().is_empty() && !site.log().contains("s3cret"));
}

#[tokio::test]
async fn a_marker_that_the_feed_has_lost_waits_for_a_seek() {
    let server = Server::start().await;
    server.publish(1, &[entries("a"), entries("b")]);
    let site = server.client("", "").await;
    site.entries(2).await;
    for (pages, target, all) in [
        (vec![entries("a"), entries("cd")], "2026-01-02T00:00:00Z", "abcd"),
        (vec![entries("ae")], "0", "abcdae"),
    ] {
        server.publish(1, &pages);
        let said = ["category \"patient\"", "no longer holds the marker", "feedweir seek source:app 0"];
        assert_has(site.wait_for_state("/sources/app", "retrying").await, &said);
        site.ok(&["seek", "source:app", target]);
        assert_eq!(uuids(&site.entries(all.len()).await).concat(), all);
        site.wait_for_state("/sources/app", "running").await;
    }
}
