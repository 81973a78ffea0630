//! Who may ask for what.

use reqwest::{Method, RequestBuilder};

use crate::support::site::{ADMIN_TOKEN, http};
use crate::support::*;

const FEED: &str = "/main/ws/atomfeed/patient/recent";
const CLIENTS: &str = "
    [routes.open]\nsources = ['app']\natom = { public = true }
    [routes.other]\nsources = ['app']
    [clients.child]\ntoken = 'child-token'\nscopes = ['feed:main']
    [readers.reader]\nroute = 'main'
    [clients.reader]\ntoken = 'reader-token'\nscopes = ['reader:reader']
    [clients.watcher]\ntoken = 'metrics-token'\nscopes = ['metrics']";

/// Every error must be a problem document.
async fn status(request: RequestBuilder) -> u16 {
    let reply = request.send().await.unwrap();
    let status = reply.status().as_u16();
    if status >= 400 {
        assert_eq!(reply.headers()["content-type"], "application/problem+json");
        assert_eq!(reply.headers().contains_key("www-authenticate"), status == 401);
        let problem: Value = reply.json().await.unwrap();
        assert!(problem["status"] == status && problem["detail"].is_string(), "{problem}");
    }
    status
}

#[tokio::test]
async fn a_feed_takes_its_token_in_three_forms() {
    let site = Site::running(CLIENTS).await;
    for (token, expected) in
        [("child-token", 200), (ADMIN_TOKEN, 200), ("metrics-token", 403), ("child-toke", 401), ("", 401)]
    {
        assert_eq!(status(site.anonymous(FEED).bearer_auth(token)).await, expected);
        assert_eq!(status(site.anonymous(FEED).basic_auth("anyone", Some(token))).await, expected);
        assert_eq!(
            status(site.anonymous(FEED).header("cookie", format!("a=b; feedweir_token={token}"))).await,
            expected
        );
    }
    for (route, anonymous, child, admin) in
        [("open", 200, 200, 200), ("other", 401, 403, 200), ("absent", 401, 403, 404)]
    {
        let request = || site.anonymous(&FEED.replace("main", route));
        let seen =
            [request(), request().bearer_auth("child-token"), request().bearer_auth(ADMIN_TOKEN)].map(status);
        assert_eq!(futures_util::future::join_all(seen).await, [anonymous, child, admin]);
    }
}

#[tokio::test]
async fn every_path_of_the_api_needs_its_scope() {
    let site = Site::running(CLIENTS).await;
    let document = site.get("/admin/openapi.json").await;
    let paths = document["paths"].as_object().unwrap();
    assert!(paths.len() > 25);
    for (path, method) in paths
        .iter()
        .flat_map(|(path, item)| item.as_object().unwrap().keys().map(move |method| (path, method)))
    {
        let values = [
            ("{route}", "main"),
            ("{reader}", "reader"),
            ("{page}", "1"),
            ("{mark}", "access"),
            ("{id}", "1"),
        ];
        let filled = values
            .iter()
            .fold(path.clone(), |path, (name, value)| path.replace(name, value))
            .replace(['{', '}'], "");
        let request = || site.request(method.to_uppercase().parse().unwrap(), &filled);
        let is_open = ["/health", "/ready"].contains(&path.as_str());
        for refused in [request(), request().bearer_auth("wrong")] {
            assert_eq!(status(refused).await, if is_open { 200 } else { 401 }, "{path}");
        }
        let by_cookie = status(request().header("cookie", format!("feedweir_token={ADMIN_TOKEN}"))).await;
        assert_eq!(by_cookie != 401, is_open || path.contains("atomfeed"), "{path}");
        for (token, own) in
            [("child-token", "atomfeed"), ("metrics-token", "/metrics"), ("reader-token", "/outbox/")]
        {
            let status = status(request().bearer_auth(token)).await;
            assert!(
                status != 401
                    && (status != 403) == (is_open || path.contains(own) || path == "/admin/openapi.json"),
                "{token} {path} {status}"
            );
        }
    }
    assert_eq!(status(site.anonymous("/health")).await, 200);
    assert_eq!(status(site.anonymous("/elsewhere")).await, 401);
    assert_eq!(status(site.admin(Method::GET, "/elsewhere")).await, 404);
    assert_eq!(status(site.admin(Method::PUT, "/admin/status")).await, 405);
    assert_eq!(status(site.admin(Method::GET, "/admin/parked/one")).await, 400);
    assert_eq!(
        status(site.admin(Method::POST, "/admin/routes/main/pause").header("sec-fetch-site", "cross-site"))
            .await,
        403
    );
    assert_eq!(
        status(site.admin(Method::POST, "/admin/routes/main/resume").header("content-length", MIB + 1)).await,
        413
    );

    let status = site.get("/admin/status").await;
    assert!(
        ["sources", "routes", "plugins", "readers", "sinks"]
            .iter()
            .all(|section| status[section].is_object())
    );
    assert!(!format!("{status}{}", site.log()).contains("-token"));
}

#[tokio::test]
async fn a_public_feed_names_no_subject() {
    let mut site = Site::running(CLIENTS).await;
    site.db.insert([Row::new("u").subject("whose")]).await;
    let mut public = AtomClient::new(site.url(&FEED.replace("main", "open")), ADMIN_TOKEN);
    assert_eq!(public.entries(1).await[0].subject, None);
    assert_eq!(site.feed("patient").entries(1).await[0].subject.as_deref(), Some("whose"));
}

#[tokio::test]
async fn an_address_counts_only_as_far_as_trusted_proxies_vouch_for_it() {
    let clients = "[clients.odoo]\nallow_from = ['127.0.0.7/32']\nscopes = ['feed:main']
                   [clients.both]\ntoken = 'both'\nallow_from = ['127.0.0.8']\nscopes = ['feed:main']";
    let mut site = Site::new("").await;
    site.server = "trusted_proxies = ['127.0.0.2/31']".into();
    site.configure(clients);
    site.start().await;
    let from =
        |last: u8| http().local_address(Some([127, 0, 0, last].into())).build().unwrap().get(site.url(FEED));

    for (peer, forwarded, expected) in [
        (7, "127.0.0.9", 401),
        (1, "127.0.0.7", 401),
        (2, "127.0.0.7", 200),
        (2, "127.0.0.9, 127.0.0.7, 127.0.0.3", 200),
        (2, "127.0.0.7, 127.0.0.9", 401),
        (2, "127.0.0.7, junk", 401),
    ] {
        assert_eq!(
            status(from(peer).header("x-forwarded-for", forwarded)).await,
            expected,
            "{peer} {forwarded}"
        );
    }
    assert_eq!(status(from(7)).await, 200);
    for (sign, value) in
        [("forwarded", "for=192.0.2.1"), ("x-real-ip", "192.0.2.1"), ("x-forwarded-proto", "https")]
    {
        assert_eq!(status(from(7).header(sign, value)).await, 401, "{sign}");
    }
    assert_eq!(
        [
            status(from(8).bearer_auth("both")).await,
            status(from(8)).await,
            status(from(1).bearer_auth("both")).await
        ],
        [200, 401, 401]
    );
}

#[tokio::test]
async fn tls_serves_feeds_and_the_admins_commands() {
    let mut site = Site::new("").await;
    site.server = "tls_cert = 'cert.pem'\ntls_key = 'key.pem'".into();
    site.configure("");
    assert_has(site.fails(&["check"]), &["cert.pem"]);
    let made = rcgen::generate_simple_self_signed(["feeds.example".into()]).unwrap();
    site.write("cert.pem", made.cert.pem());
    site.write("key.pem", made.signing_key.serialize_pem());
    site.spawn(&["run"]);
    site.wait_for_log("route \"main\" is running").await;

    let certificate = reqwest::Certificate::from_der(made.cert.der()).unwrap();
    let client = http().tls_certs_only([certificate]).resolve("feeds.example", site.address).build().unwrap();
    let url = format!("https://feeds.example:{}{FEED}", site.address.port());
    assert_has(
        client.get(&url).bearer_auth(ADMIN_TOKEN).send().await.unwrap().text().await.unwrap(),
        &[&url],
    );
    assert!(site.anonymous("/health").send().await.is_err());
    assert_has(site.ok(&["status"]), &["running"]);

    site.write("cert.pem", rcgen::generate_simple_self_signed(["feeds.example".into()]).unwrap().cert.pem());
    assert_has(site.fails(&["status"]), &["certificate"]);
}

#[tokio::test]
async fn text_from_events_cannot_forge_a_line_or_steer_a_terminal() {
    let mut site = Site::running("filters = ['puppet']").await;
    site.db
        .insert([
            Row::new("u\nFORGED\u{1b}[2J\u{9b}").trick("error:x\nFORGED"),
            Row::new("u").trick("say:y\r\nFORGED"),
        ])
        .await;
    site.parked(1).await;
    site.wait_for_log("parked an item").await;
    for text in [
        site.log(),
        site.ok(&["parked", "list"]),
        site.ok(&["explain", "u\nFORGED\u{1b}[2J\u{9b}"]),
        site.ok(&["parked", "list", "--json"]),
    ] {
        assert!(
            text.contains(r"u\nFORGED") && !text.contains("\nFORGED") && !text.contains(['\u{1b}', '\u{9b}']),
            "{text}"
        );
    }
}

#[tokio::test]
async fn over_plain_http_a_foreign_form_is_known_by_its_origin() {
    let mut site = Site::new("").await;
    site.server = "public_url = 'https://feeds.example/openmrs'".into();
    site.configure("");
    site.start().await;
    let own = site.url("");
    for (origin, expected) in [
        ("http://evil.example", 403),
        ("null", 403),
        ("http://127.0.0.1:1", 403),
        (&own, 204),
        ("https://feeds.example", 204),
    ] {
        let pause = site.request(Method::POST, "/admin/routes/main/pause").basic_auth("", Some(ADMIN_TOKEN));
        assert_eq!(status(pause.header("origin", origin)).await, expected, "{origin}");
    }
}

#[tokio::test]
async fn a_cursor_feed_refuses_a_parameter_that_it_would_ignore() {
    let site = Site::running(CLIENTS).await;
    let path = "/extensions/v1/admin/outbox/reader";
    assert_eq!(status(site.admin(Method::GET, &format!("{path}?after=2"))).await, 400);
    assert_eq!(site.ack("reader", "?domian=party", &json!(0)).await, 400);
    assert_eq!(status(site.admin(Method::GET, &format!("{path}?limit=2&wait=0&domain=party"))).await, 200);
}
