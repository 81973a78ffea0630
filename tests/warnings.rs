//! What `check` and `status` say of things that are valid, but not right.

use crate::support::ferroehr::{Cdr, composition};
use crate::support::receiver::{Receiver, status};
use crate::support::site::free_address;
use crate::support::*;

fn warnings(site: &Site, file: &str) -> String {
    let checked = site.json(&["check", "-c", file]);
    Vec::from_iter(checked["warnings"].as_array().unwrap().iter().map(|warning| warning.as_str().unwrap()))
        .join("\n")
}

#[tokio::test]
async fn no_preset_has_a_warning_and_each_usual_slip_has_one() {
    let site = Site::new("").await;
    for preset in ["bahmni", "child", "ferroehr", "openmrs", "sql"] {
        site.ok(&["init", preset, "--preset", preset]);
        let file = format!("{preset}/feedweir.toml");
        assert_eq!(warnings(&site, &file), "", "{preset}");
        assert_has(site.read(&file), &["\non_missing = \"hold\"\n"]);
    }
    assert_has(site.read("ferroehr/feedweir.toml"), &["scope = \"__ferroehr.outbox\""]);

    let (toml, feeds) = (site.read("openmrs/feedweir.toml"), site.read("openmrs/feeds.json"));
    let clinic = |pattern: &str| {
        format!(
            "[routes.a]\nsources = ['emr']\nfilters = ['catchment']\nsettings.catchment.pattern = {pattern}"
        )
    };
    let source = |url: &str| format!("[sources.b]\ntype = 'sql'\nurl = '{url}'\n[routes.b]\nsources = ['b']");
    for (more, (from, to), expected) in [
        (clinic("'KE%Kisumu%*%Ahero%*'"), ("", ""), ""),
        (clinic("'KE%Kisumu%*%Ahero'"), ("", ""), "has 4 parts"),
        (clinic("['KE%*%*%*%*', 'KE%Kisumu%*%V01*%*']"), ("", ""), "the part \"V01*\""),
        (clinic("'KE% Kisumu%*%*%*'"), ("", ""), "with a space"),
        (
            "[clients.c]\ntoken = 'abc'\nscopes = ['metrics']".into(),
            ("", ""),
            "clients.c.token has fewer than 16",
        ),
        (source("postgres://h/db?sslmode=verify-ca"), ("", ""), "use verify-full"),
        (source("mysql://h/db?ssl-mode=VERIFY_CA"), ("", ""), "use verify_identity"),
        (String::new(), ("/obs/{uuid}", "/obs/{uid}"), "{uid} (did you mean {uuid}?)"),
        (String::new(), ("\"Observation\"", "\"Obs\\u0000\""), "holds U+0000"),
        (String::new(), ("/obs/{uuid}", "/obs/{ward}"), "the placeholder {ward}"),
        (String::new(), ("/obs/{uuid}", "/obs/{uuid}/{location}"), ""),
        (
            String::new(),
            ("openmrs.Obs\"", "openmrs.Observation\""),
            "no capture rule raises \"org.openmrs.Observation\"",
        ),
    ] {
        site.write("openmrs/feedweir.toml", format!("{toml}\n{more}"));
        site.write("openmrs/feeds.json", feeds.replace(from, to));
        let found = warnings(&site, "openmrs/feedweir.toml");
        assert!(
            found.contains(expected) && found.lines().count() == usize::from(!expected.is_empty()),
            "{more}{to}: {found}"
        );
    }
}

fn feed(kind: &str, link: &str) -> Value {
    json!({"kind": kind, "enabled": true, "linkTemplates": {"link": link}})
}

#[tokio::test]
async fn each_dead_link_has_a_warning_that_says_what_to_write() {
    let site = Site::new("feeds = 'feeds.json'").await;
    for (link, expected) in [
        (
            "/ws/fhir/Patient/{uuid}",
            "old FHIR module that Sync 2.0 uses serves: write /ws/fhir2/R4/TYPE/{uuid}",
        ),
        ("/ws/rest/v1/drug_order/{uuid}?v=full", "write /ws/rest/v1/order/{uuid}"),
        ("https://emr.example/openmrs/ws/rest/v1/test_order/%s", "write /ws/rest/v1/order/{uuid}"),
        ("/ws/rest/v1/allergy/{uuid}", "write /ws/rest/v1/patient/{subject}/allergy/{uuid}"),
        ("/ws/rest/v1/order/{parent-uuid}/attribute/{uuid}", "write /ws/rest/v1/order/{parent-uuid}"),
        ("/ws/fhir2/R4/ProcedureRequest/{uuid}", "write /ws/fhir2/R4/ServiceRequest/{uuid}"),
        ("/ws/fhir2/R4/Order/{uuid}", "remove it"),
        ("/ws/fhir2/R4/Observation/{uuid}", ""),
        ("/ws/rest/v1/patient/{subject}/allergy/{uuid}", ""),
        ("/ws/rest/v1/order/{uuid}", ""),
        ("/api/allergy/{uuid}?from=/ws/fhir/", ""),
    ] {
        site.write("feeds.json", json!({"feedConfigurations": [feed("A", link)]}).to_string());
        let found = warnings(&site, "feedweir.toml");
        assert!(
            found.contains(expected) && found.lines().count() == usize::from(!expected.is_empty()),
            "{link}: {found}"
        );
    }
}

#[tokio::test]
async fn no_feed_of_the_openmrs_preset_has_a_dead_link_once_it_is_enabled() {
    let site = Site::new("").await;
    site.ok(&["init", "openmrs", "--preset", "openmrs"]);
    let feeds = site.read("openmrs/feeds.json");
    site.write("openmrs/feeds.json", feeds.replace("\"enabled\": false", "\"enabled\": true"));
    assert_eq!(warnings(&site, "openmrs/feedweir.toml"), "");
}

#[tokio::test]
async fn a_kind_of_dead_link_is_named_once_for_a_file_by_check_alone_and_sync_keeps_its_own() {
    let routes = |keys: &str| {
        format!("feeds = 'feeds.json'\n{keys}\n[routes.b]\nsources = ['app']\nfeeds = 'feeds.json'\n{keys}")
    };
    let mut site = Site::new(&routes("")).await;
    let mut feeds = ["A", "B", "C", "Off"].map(|kind| feed(kind, "/ws/fhir/Patient/{uuid}"));
    feeds[2]["linkTemplates"]["rest"] = json!("/ws/rest/v1/drug_order/{uuid}");
    feeds[3]["enabled"] = json!(false);
    site.write("feeds.json", format!("{:#}", json!({"feedConfigurations": feeds})));
    assert_has(site.ok(&["check"]), &["It has 2 warnings"]);
    assert_has(
        warnings(&site, "feedweir.toml"),
        &[
            "feeds.json:3: route \"main\": the feed of A and 2 others have a link to /ws/fhir/",
            "the feed of C has",
        ],
    );

    site.db.insert([Row::new("a").kind("A")]).await;
    site.start().await;
    assert_eq!(site.entries(1).await[0]["links"]["link"], "/ws/fhir/Patient/a");
    site.stop().await;
    assert!(!site.log().contains("a link to"));

    site.write("sync.json", r#"{"pull": {"classes": []}}"#);
    site.configure(&routes("sync_config = 'sync.json'"));
    let found = warnings(&site, "feedweir.toml");
    assert!(found.contains("drug_order/") && found.lines().count() == 1, "{found}");
}

#[tokio::test]
async fn the_links_of_touch_parent_are_checked_too() {
    let feeds = json!([{"kind": "Name", "enabled": true, "feedWriter": "touch-parent"}]);
    let site = Site::new("").await;
    site.write("feeds.json", json!({"feedConfigurations": feeds}).to_string());
    site.write("sync.json", r#"{"pull": {"classes": []}}"#);
    for (keys, expected) in [
        ("", "whose default links to /ws/fhir/"),
        ("sync_config = 'sync.json'", ""),
        ("settings.touch-parent.links.fhir = '/ws/fhir/Patient/{uuid}'", "`links` has a link to /ws/fhir/"),
        ("settings.touch-parent.links.fhir = '/ws/fhir2/R4/Patient/{uuid}'", ""),
    ] {
        site.configure(&format!("feeds = 'feeds.json'\n{keys}"));
        let found = warnings(&site, "feedweir.toml");
        assert!(found.contains(expected) && found.is_empty() == expected.is_empty(), "{keys}: {found}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn check_connect_tries_each_source_and_sink_and_changes_nothing() {
    let (receiver, cdr, nowhere) = (Receiver::start().await, Cdr::start().await, free_address());
    cdr.lock().commit(Some(1), [composition(2)]);
    assert_has(cdr.site("").await.ok(&["check", "--connect"]), &["nothing was acknowledged"]);

    let sink = |name: &str, keys: String| format!("[sinks.{name}]\nroute = 'main'\n{keys}\n");
    let hook = sink("hook", format!("type = 'webhook'\nurl = '{}'", receiver.url));
    let mut site = Site::new(&hook).await;
    site.db.insert([Row::new("a")]).await;
    assert_has(
        site.ok(&["check", "--connect"]),
        &["source \"app\": this user may read and delete", "no entry was posted", "sink \"archive\""],
    );
    assert!(
        site.db.rows_left().await == 1
            && !site.path("entries.jsonl").exists()
            && !site.path("feedweir.db").exists()
    );

    receiver.answer(|_| status(401));
    site.db.run("drop table feedweir_outbox").await;
    site.configure(
        &[
            hook,
            sink("amqp", format!("type = 'amqp'\nurl = 'amqp://{nowhere}'\nexchange = 'e'")),
            sink("nats", format!("type = 'nats'\nurl = 'nats://{nowhere}'")),
            sink(
                "fhir",
                format!("type = 'fhir'\nfrom.url = 'http://{nowhere}/a'\nto.url = 'http://{nowhere}/b'"),
            ),
            sink("file", "type = 'file'\npath = 'app.db/out.jsonl'".into()),
            format!(
                "[sources.atom]\ntype = 'atom'\nurl = 'http://{nowhere}/feed'\ncategories = ['patient']\n"
            ),
            "[sources.table]\ntype = 'event_records'\nurl = 'sqlite://app.db'".into(),
        ]
        .concat(),
    );
    site.ok(&["check"]);
    let said = site.fails(&["check", "--connect"]);
    for stage in [
        "source \"app",
        "source \"atom",
        "source \"table",
        "sink \"hook",
        "sink \"amqp",
        "sink \"nats",
        "sink \"fhir",
        "sink \"file",
    ] {
        assert_has(&said, &[&format!("error: {stage}\"")]);
    }
}

#[tokio::test]
async fn what_was_pruned_is_no_lag() {
    let mut site = Site::new("").await;
    site.top = "[journal]\nevent_retention = '1ms'".into();
    site.configure("");
    site.db.insert(Row::many(&numbered("r", 0..50))).await;
    site.start().await;
    site.entries(50).await;
    eventually("the events to be pruned", async || {
        site.ok(&["explain", "r49"]).contains("No kept event").then_some(()).ok_or_else(String::new)
    })
    .await;
    site.stop().await;
    site.configure(
        "[routes.new]\nsources = ['app']\n[routes.blocked]\nsources = ['app']\nfilters = ['absent']",
    );
    site.start().await;
    let routes = &site.get("/admin/status").await["routes"];
    assert_eq!([&routes["new"]["lag"], &routes["blocked"]["lag"]], [0, 0]);
    site.routed("new", 50).await;
}

#[tokio::test]
async fn an_entry_that_cannot_be_published_names_the_plugins_that_made_it() {
    let mut site = Site::with_feeds(
        "filters = ['puppet']",
        json!([{"kind": "*", "enabled": true, "feedBuilder": "puppet"}]),
    )
    .await;
    site.db
        .insert([
            Row::new("a").with(json!({"tag-bytes": 8 * MIB})),
            Row::new("b").with(json!({"href": "/{unfilled}"})),
        ])
        .await;
    let parked = site.parked(2).await;
    assert_has(&parked[0]["error"], &["an entry may have 1 MiB", "filter \"puppet\""]);
    assert_has(&parked[1]["error"], &["unfilled placeholder", "feed-builder \"puppet\""]);
}
