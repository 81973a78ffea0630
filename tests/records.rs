//! Sinks that send the record itself, to an address of its own.

use axum::response::IntoResponse;

use crate::support::emr::*;
use crate::support::receiver::status;
use crate::support::*;

const RECORDS: &str = "HOOK\nFETCH\nformat = 'record'";

#[tokio::test]
async fn a_record_goes_as_it_came_to_a_url_and_with_headers_of_its_own() {
    let mut emr = Emr::running(
        "type = 'webhook'\nmethod = 'put'\nurl = 'URL/{ward}/{uuid}?of={subject}&as={x,y}'\nFETCH\nformat = 'record'
         headers = { X-Ward = 'in {ward}', X-Json = '{\"a\": 1}', X-Seq = '{seq}' }",
    )
    .await;
    let row = |uuid: &str, ward: &str| Row::new(uuid).subject("p&q=1").with(json!({"ward": ward}));
    let no_subject = Row::new("alone").with(json!({"ward": "A"}));
    let odd = [("up", ".."), ("around", "a/../../b"), ("split", "A\r\nX-Admin: 1"), ("empty", "")];
    emr.site
        .db
        .insert([row("o1", "é/?#"), no_subject].into_iter().chain(odd.map(|(uuid, ward)| row(uuid, ward))))
        .await;
    emr.site.routed("main", 6).await;
    emr.site.db.insert([Row::new("p").action("ERASED"), row("o2", "B")]).await;

    let [first, last] = &emr.receiver.accepted(2).await[..] else { panic!() };
    assert_eq!([&first.method, &first.path], ["PUT", "/hook/%C3%A9%2F%3F%23/o1?of=p%26q%3D1&as={x,y}"]);
    assert_eq!([&first.body, &last.body], [&record_of("o1"), &record_of("o2")]);
    let headers = ["content-type", "x-ward", "x-json", "x-seq"].map(|name| &first.headers[name]);
    assert_eq!(headers, ["application/fhir+json", "in é/?#", "{\"a\": 1}", "1"]);
    assert!(!first.headers.contains_key("authorization"));
    let parked = emr.parked(5).await;
    assert_has(&parked["alone"], &["no value for {subject} in `url`"]);
    assert_has(&parked["around"], &["its {ward} cannot be"]);
    assert_has(&parked["split"], &["in the header X-Ward"]);
    emr.site.delivered("hook", 8).await;
    let sink = &emr.site.get("/admin/status").await["sinks"]["hook"];
    assert_eq!([&sink["delivered"], &sink["skipped"]], [2, 1]);
    emr.site.assert_journal_lacks(&["Akinyi Secret".into()]);
}

#[tokio::test]
async fn a_record_that_is_gone_is_told_from_a_server_that_is_down() {
    let mut emr = Emr::running(RECORDS).await;
    // Tomcat answers so while OpenMRS is starting.
    emr.records.serve(|_| status(404));
    let rows = [
        ("gone-later", "CREATED"),
        ("a", "CREATED"),
        ("gone-unsaid", "UPDATED"),
        ("gone-later", "DELETED"),
        ("b", "CREATED"),
    ];
    emr.site.db.insert(rows.map(|(uuid, action)| Row::new(uuid).action(action))).await;
    let stuck =
        emr.site.wait_for("/sinks/hook", |sink| sink["stuck_at"] == 2 && sink["state"] == "retrying").await;
    assert_has(&stuck["error"], &["cannot fetch its record", "that `fetch.url` is right", "404"]);
    emr.records.serve(|_| axum::response::Html("<form>").into_response());
    emr.site.wait_for("/sinks/hook/error", |error| error.to_string().contains("login page")).await;
    emr.records.serve(|_| status(503));
    emr.site.wait_for("/sinks/hook/error", |error| error.to_string().contains("503")).await;

    emr.records.serve(serve_record);
    emr.site.delivered("hook", 5).await;
    assert_eq!(
        Vec::from_iter(emr.receiver.posts().into_iter().map(|post| post.body)),
        ["a", "b"].map(record_of)
    );
    assert_has(&emr.parked(1).await["gone-unsaid"], &["no entry says that this one was deleted"]);
    assert_has(emr.site.ok(&["explain", "gone-later"]), &["gone"]);
    // It is tried again by itself.
    emr.site.db.insert([Row::new("gone-unsaid").action("DELETED")]).await;
    emr.site.parked(0).await;
    assert_eq!(emr.receiver.posts().len(), 2);
}

#[tokio::test]
async fn a_link_that_leaves_the_server_or_a_record_over_the_limit_is_parked() {
    let mut emr = Emr::new(&format!("{RECORDS}\ncontent_type = 'text/xml'")).await;
    emr.site.write(
        "feedweir.toml",
        emr.site.read("feedweir.toml").replace("'for-the-emr'", "'for-the-emr', link = 'puppet'"),
    );
    emr.site.start().await;
    emr.records.serve(|get| "x".repeat(16 * MIB + usize::from(get.path.ends_with("larger"))).into_response());
    let elsewhere = format!("{}/x", emr.receiver.url);
    let links = [("elsewhere", &*elsewhere), ("up", "/../x"), ("larger", "/larger"), ("large", "/large")];
    emr.site.db.insert([Row::new("unlinked")]).await;
    emr.site
        .db
        .insert(links.map(|(uuid, href)| Row::new(uuid).kind("Odd").with(json!({"href": href}))))
        .await;

    let parked = emr.parked(4).await;
    assert_has(&parked["unlinked"], &["it has no link \"puppet\"", "it has: rest"]);
    assert_has(&parked["elsewhere"], &["leaves the URL of the fetch server"]);
    assert_has(&parked["larger"], &["larger than the limit of 16 MiB"]);
    let posts = emr.receiver.accepted(1).await;
    assert_eq!((posts[0].body.len(), &*posts[0].headers["content-type"]), (16 * MIB, "text/xml"));
    assert_eq!((emr.records.posts().len(), emr.receiver.posts().len()), (2, 1));
}

#[tokio::test]
async fn a_mark_that_comes_during_the_fetch_holds() {
    for concurrency in [1, 4] {
        let mut emr = Emr::running(&format!("{RECORDS}\nconcurrency = {concurrency}")).await;
        emr.records.hold(Some("marked"));
        emr.site.db.insert([Row::new("marked").subject("p"), Row::new("free")]).await;
        emr.records.holds(1).await;
        emr.site.ok(&["mark", "set", "p", "access"]);
        emr.records.hold(None);
        emr.site.delivered("hook", 2).await;
        assert_eq!(
            Vec::from_iter(emr.receiver.posts().into_iter().map(|post| post.body)),
            [record_of("free")]
        );
    }
}

#[tokio::test]
async fn a_reason_stays_out_of_the_log_and_an_echo_of_the_record_out_of_the_journal() {
    let mut emr = Emr::running(RECORDS).await;
    emr.receiver.answer(|body| match body.contains("bad") {
        true => {
            (axum::http::StatusCode::UNPROCESSABLE_ENTITY, format!("no such ward in {body}")).into_response()
        }
        false => status(200),
    });
    emr.site.db.insert(["bad", "good"].map(Row::new)).await;
    assert_has(&emr.parked(1).await["bad"], &["422", "no such ward in [the record]"]);
    emr.site.wait_for_log("parked an item").await;
    assert!(!emr.site.log().contains("no such ward"));
    emr.site.assert_journal_lacks(&["Akinyi Secret".into()]);
}

#[tokio::test]
async fn an_entry_is_parked_after_its_attempts_and_a_server_that_is_away_uses_up_none() {
    for concurrency in [1, 4] {
        let mut emr = Emr::new("").await;
        let away = format!("type = 'webhook'\nurl = 'http://{}'", site::free_address());
        let more = format!("max_attempts = 3\nconcurrency = {concurrency}");
        emr.configure(&format!("{away}\n{}", more.replace('3', "1")));
        emr.site.db.insert(["breaks", "busy", "good"].map(Row::new)).await;
        emr.site.start().await;
        let sink = emr
            .site
            .wait_for("/sinks/hook", |sink| sink["state"] == "retrying" && sink["stuck_at"] == 1)
            .await;
        assert_eq!(
            [&sink["stuck_at"], &sink["attempts"], &sink["parks"]],
            [&json!(1), &Value::Null, &Value::Null]
        );

        emr.receiver.answer(|body| {
            status(if body.contains("breaks") {
                500
            } else if body.contains("busy") {
                503
            } else {
                200
            })
        });
        emr.configure(&format!("HOOK\n{more}"));
        let parked = emr.parked(2).await;
        assert_has(&parked["breaks"], &["given up after 3 attempts", "500"]);
        assert_has(&parked["busy"], &["given up after 3 attempts", "503"]);
        emr.site.delivered("hook", 3).await;
        assert_eq!(emr.receiver.posts().len(), 7);
    }
}

#[tokio::test]
async fn a_new_sink_may_start_at_the_newest_entry_and_leave_out_tombstones() {
    let mut emr = Emr::running("type = 'file'\npath = 'first.jsonl'").await;
    emr.site.db.insert(["old", "older"].map(Row::new)).await;
    emr.site.routed("main", 2).await;
    let late = "type = 'file'\npath = 'first.jsonl'\n[sinks.late]\nroute = 'main'\nHOOK\nstart = 'newest'\nerasures = false";
    emr.site.reload(|_| emr.configure(late)).await;
    emr.site.ok(&["pause", "late"]);
    emr.site.db.insert([Row::new("new"), Row::new("old").action("ERASED"), Row::new("newer")]).await;
    emr.site.routed("main", 5).await;
    emr.site.stop().await;
    emr.site.start().await;
    emr.site.ok(&["resume", "late"]);
    emr.site.delivered("late", 5).await;
    assert_eq!(uuids(&emr.receiver.entries(2).await), ["new", "newer"]);
    assert_has(emr.site.ok(&["explain", "older"]), &["skipped"]);
}

#[tokio::test]
async fn a_file_gets_each_record_on_one_line_also_after_a_crash() {
    let mut emr =
        Emr::running("type = 'file'\npath = 'records.jsonl'\nFETCH\nformat = 'record'\nconcurrency = 8")
            .await;
    let all = numbered("o", 0..40);
    emr.site.db.insert(Row::many(&all[..39])).await;
    emr.site.delivered("hook", 39).await;
    emr.site.kill();
    emr.site.write("records.jsonl", emr.site.read("records.jsonl") + "{  \"uuid\": \"o3");
    emr.site.db.insert(Row::many(&all[39..])).await;
    emr.site.start().await;
    assert_eq!(uuids(&emr.site.lines("records.jsonl", 40).await), all);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn keys_that_do_not_go_together_are_named() {
    let emr = Emr::new("HOOK").await;
    for (lines, wanted) in [
        ("HOOK\nformat = 'record'", "fetch is missing"),
        ("HOOK\nFETCH", "fetch has no use without"),
        ("HOOK\nprocessor = 'puppet'\nformat = 'json'", "format cannot go with `processor`"),
        ("HOOK\nprocessor = 'pupet'", "processor \"pupet\" not found"),
        ("HOOK\nprocessor = 'match'", "is a filter, not a processor"),
        ("HOOK\nprocessor = 'puppet'\nsettings = { tga = 'x' }", "refuses its settings"),
        ("HOOK\nsettings = { tag = 'x' }", "the sink has none"),
        ("HOOK\nmethod = 'PSOT'", "method must be POST"),
        ("HOOK\nbatch = 5\nconcurrency = 2", "cannot go with `concurrency`"),
        ("HOOK\nbatch = 5\nformat = 'content'", "batch is for entries"),
        ("type = 'webhook'\nurl = 'https://{ward}.example/x'", "not in its host"),
        ("type = 'file'\npath = 'x'\nconcurrency = 2", "concurrency has no use here"),
        ("type = 'kafka'\nbrokers = ['kafka://k.example:9092']", "with no scheme"),
        ("type = 'kafka'\nbrokers = ['k.example:9092']\ntopic = 'a b'", "topic may hold only"),
    ] {
        emr.configure(lines);
        assert_has(emr.site.fails(&["check"]), &[wanted]);
    }
    emr.site.configure("[sinks.hook]\nroute = 'main'\ntype = 'webhook'\nurl = 'https://lab.example/{uid}'");
    assert_has(emr.site.cli(&["check"]).err, &["{uid}, which is no placeholder (did you mean"]);
    for (lines, wanted) in [
        ("type = 'webhook'\nurl = 'URL/{subjet}'", "is parked (did you mean \"subject\"?)"),
        ("HOOK\nformat = 'content'", "sends empty bodies"),
        (
            "type = 'webhook'\nurl = 'URL/{uuid}'\nFETCH\nformat = 'record'\nerasures = true",
            "may replace that record",
        ),
    ] {
        emr.configure(lines);
        assert_has(emr.site.cli(&["check"]).err, &[wanted]);
    }
    emr.site.write(
        "feeds.json",
        emr.site.read("feeds.json").replace("feedBuilder", "note").replace("rest", "reset"),
    );
    emr.configure(RECORDS);
    assert_has(emr.site.cli(&["check"]).err, &["which no feed of the route has (did you mean \"reset\"?)"]);
    emr.records.serve(|_| status(401));
    assert_has(emr.site.fails(&["check", "--connect"]), &["`fetch`: it answered 401"]);
}
