//! Rows become entries, or are parked, on every database.

use crate::support::*;

on!(rows_become_entries_in_order_and_are_deleted);
async fn rows_become_entries_in_order_and_are_deleted(engine: Engine) {
    let mut site = Site::on(engine, "").await;
    let backlog = numbered("p", 0..10_000);
    site.db.insert(Row::many(&backlog)).await;
    site.start().await;
    site.db.insert([Row::new("live")]).await;

    let entries = site.entries(10_001).await;
    assert_eq!(uuids(&entries), [backlog, vec!["live".into()]].concat());
    assert!(entries.iter().zip(1..).all(|(entry, seq)| entry["seq"] == seq));
    site.db.wait_for_rows_left(0).await;
}

on!(rows_that_trickle_in_are_journalled_once_and_the_last_are_deleted_too);
async fn rows_that_trickle_in_are_journalled_once_and_the_last_are_deleted_too(engine: Engine) {
    let mut site = Site::on(engine, "").await;
    let names = numbered("p", 0..150);
    for (round, rows) in names.chunks(50).enumerate() {
        site.start().await;
        for name in rows {
            site.db.insert([Row::new(name)]).await;
            tokio::time::sleep(std::time::Duration::from_millis(2)).await;
        }
        match round {
            0 => {
                site.entries(50).await;
                site.stop().await;
                assert_eq!(site.db.rows_left().await, 0);
            }
            1 => site.kill(),
            _ => site.db.wait_for_rows_left(0).await,
        }
    }
    assert_eq!(uuids(&site.entries(150).await), names);
}

on!(an_openmrs_feed_configuration_runs_as_it_is);
async fn an_openmrs_feed_configuration_runs_as_it_is(engine: Engine) {
    let mut site = Site::on(engine, "feeds = 'feeds.json'").await;
    let feeds = json!({"feedFilterBeans": [], "feedConfigurations": [
        {"openMrsClass": "org.openmrs.Concept", "enabled": "false", "title": "Concept", "category": "concept",
         "linkTemplates": {"rest": "/concept/{uuid}"}},
        {"openMrsClass": "org.openmrs.PersonName", "enabled": "true", "title": "Name", "category": "person_name",
         "linkTemplates": {"rest": "/person/{parent-uuid}/name/{uuid}?v=full", "fhir": "/Person/{subject}"}},
    ]});
    site.write("feeds.json", feeds.to_string());
    site.start().await;
    site.db.insert([Row::new("c1").kind("org.openmrs.Concept")]).await;
    site.db
        .run(
            r#"insert into feedweir_outbox (kind, action, uuid, subject, attributes, occurred_at)
               values ('org.openmrs.PersonName', 'UPDATED', 'n1', 'p1', '{"parent-uuid": "p1"}', '2026-11-02 09:15:00.123456')"#,
        )
        .await;

    let entry = &site.feed("person_name").entries(1).await[0];
    assert_eq!(entry.content, r#"{"rest":"/person/p1/name/n1?v=full","fhir":"/Person/p1"}"#);
    assert_eq!(entry.terms, ["person_name", "UPDATED"]);
    let expected = json!({
        "seq": 1, "id": entry.id, "kind": "org.openmrs.PersonName", "action": "UPDATED", "uuid": "n1", "subject": "p1",
        "time": "2026-11-02T09:15:00.123456Z", "title": "Name", "category": "person_name",
        "links": {"rest": "/person/p1/name/n1?v=full", "fhir": "/Person/p1"}, "tags": [],
    });
    assert_eq!(site.entries(1).await, [expected]);
    site.wait_for("/routes/main/unrouted", |kinds| *kinds == json!({"org.openmrs.Concept": 1})).await;
}

on!(attributes_that_are_not_strings_arrive_as_json_text);
async fn attributes_that_are_not_strings_arrive_as_json_text(engine: Engine) {
    let mut site = Site::on(engine, "expose = ['text', 'none', 'big', 'flag', 'list']").await;
    site.start().await;
    let attributes = r#"{"text": "a\"b\u00e9", "none": null, "big": 12345678901234567890123.50, "flag": true, "list": [1,{"a":2}], "private": "x"}"#;
    site.db.insert([Row::new("a").raw(attributes), Row::new("b").raw("null"), Row::new("c").raw("")]).await;

    let entries = site.entries(3).await;
    let expected = json!({"text": "a\"bé", "big": "12345678901234567890123.50", "flag": "true", "list": r#"[1,{"a":2}]"#});
    assert_eq!(entries[0]["attributes"], expected);
    assert!(entries[1..].iter().all(|entry| entry.get("attributes").is_none()));
}

on!(an_unreadable_row_is_parked_whole_and_the_rest_go_on);
async fn an_unreadable_row_is_parked_whole_and_the_rest_go_on(engine: Engine) {
    let mut site = Site::on(engine, "").await;
    site.start().await;
    let no_uuid = Row { uuid: None, ..Row::new("") };
    let bad = [Row::new("b1").raw("{\"cut\": "), Row::new("b2").raw("[1]"), no_uuid, Row::new("b4").kind("")];
    site.db.insert([Row::new("before")].into_iter().chain(bad).chain([Row::new("after")])).await;

    assert_eq!(uuids(&site.entries(2).await), ["before", "after"]);
    let parked = site.parked(4).await;
    let causes = [
        "\"attributes\" is not valid JSON",
        "is not a JSON object",
        "\"uuid\" is null",
        "\"kind\" is null or empty",
    ];
    parked.iter().zip(causes).for_each(|(item, cause)| assert_has(&item["error"], &[cause]));
    let whole = site.get(&format!("/admin/parked/{}", parked[0]["id"])).await;
    assert_eq!(whole["item"]["row"]["attributes"], "{\"cut\": ");
    site.db.wait_for_rows_left(0).await;
}

on!(an_event_may_have_one_mebibyte);
async fn an_event_may_have_one_mebibyte(engine: Engine) {
    let mut site = Site::on(engine, "").await;
    site.start().await;
    let sized = |uuid: &str, bytes: usize| {
        let filler = "x".repeat(bytes - "PatientCREATED".len() - uuid.len() - r#"{"a":""}"#.len());
        Row::new(uuid).with(json!({"a": filler}))
    };
    site.db.insert([sized("fits", MIB), sized("over", MIB + 1), Row::new("small")]).await;

    assert_eq!(uuids(&site.entries(2).await), ["fits", "small"]);
    let parked = &site.parked(1).await[0];
    assert_has(&parked["error"], &["1048577 bytes", "1 MiB"]);
    let whole = site.get(&format!("/admin/parked/{}", parked["id"])).await;
    assert!(whole["item"]["row"]["attributes"] == sized("over", MIB + 1).attributes.unwrap());
}

on!(large_and_small_rows_keep_their_order);
async fn large_and_small_rows_keep_their_order(engine: Engine) {
    let mut site = Site::on(engine, "").await;
    let all = numbered("r", 0..90);
    for (uuid, bytes) in all.iter().zip([10, 3000, 400_000].into_iter().cycle()) {
        site.db.insert([Row::new(uuid).with(json!({"a": "x".repeat(bytes)}))]).await;
    }
    site.start().await;
    assert_eq!(uuids(&site.entries(90).await), all);
}

on!(a_row_above_the_limit_stays_in_place_and_is_named);
async fn a_row_above_the_limit_stays_in_place_and_is_named(engine: Engine) {
    let mut site = Site::on(engine, "").await;
    let [under, over] = [63, 64].map(|size| site.db.filler(size * MIB));
    for filler in [over, under] {
        site.db.run(&format!("insert into feedweir_outbox (kind, action, uuid, attributes) values ('K', 'A', 'u', {filler})")).await;
    }
    site.db.insert([Row::new("small")]).await;
    site.start().await;

    assert_eq!(uuids(&site.entries(1).await), ["small"]);
    site.parked(1).await;
    site.db.wait_for_rows_left(1).await;
    assert_has(site.wait_for_state("/sources/app", "running").await, &["64 MiB", "left in place: id 1"]);
    site.db.run("delete from feedweir_outbox").await;
    site.wait_for("/sources/app/error", Value::is_null).await;
}

on!(a_number_that_comes_back_is_a_new_row);
async fn a_number_that_comes_back_is_a_new_row(engine: Engine) {
    let mut site = Site::on(engine, "").await;
    site.start().await;
    for (count, uuid) in [(1, "same"), (2, "same"), (3, "other")] {
        let values = format!("(1, 'K', 'A', '{uuid}', '2026-01-01 00:00:00')");
        site.db
            .run(&format!(
                "insert into feedweir_outbox (id, kind, action, uuid, occurred_at) values {values}"
            ))
            .await;
        assert_eq!(site.entries(count).await[count - 1]["uuid"], uuid);
        site.db.wait_for_rows_left(0).await;
    }
}

/// The statement that makes deletes from the outbox fail or do nothing, and the one that undoes it.
fn refuse_and_allow_deletes(engine: Engine) -> (&'static str, &'static str) {
    match engine {
        Engine::Sqlite => (
            "create trigger keep before delete on feedweir_outbox begin select raise(abort, 'no'); end",
            "drop trigger keep",
        ),
        Engine::Postgres => (
            "create rule keep as on delete to feedweir_outbox do instead nothing",
            "drop rule keep on feedweir_outbox",
        ),
        Engine::MySql => (
            "create trigger keep before delete on feedweir_outbox for each row signal sqlstate '45000'",
            "drop trigger keep",
        ),
    }
}

on!(a_backlog_that_cannot_be_deleted_is_journalled_once);
async fn a_backlog_that_cannot_be_deleted_is_journalled_once(engine: Engine) {
    let mut site = Site::on(engine, "").await;
    let ((refuse, allow), backlog) = (refuse_and_allow_deletes(engine), numbered("r", 0..4500));
    site.db.run(refuse).await;
    site.db.insert(Row::many(&backlog)).await;
    site.start().await;
    assert_has(site.wait_for_state("/sources/app", "retrying").await, &["delete"]);
    site.db.run(allow).await;
    site.db.wait_for_rows_left(0).await;
    site.db.insert([Row::new("live")]).await;
    assert_eq!(uuids(&site.entries(4501).await), [backlog, vec!["live".into()]].concat());
}

on!(rows_that_cannot_be_deleted_are_journalled_once);
async fn rows_that_cannot_be_deleted_are_journalled_once(engine: Engine) {
    let mut site = Site::on(engine, "").await;
    let (refuse, allow) = refuse_and_allow_deletes(engine);
    site.db.run(refuse).await;
    site.db.insert([Row::new("a"), Row::new("b")]).await;
    site.start().await;
    assert_has(site.wait_for_state("/sources/app", "retrying").await, &["delete"]);

    // As after a restore: the number is known, and the row is not.
    site.kill();
    site.db.run("update feedweir_outbox set uuid = 'restored' where id = 2").await;
    site.start().await;
    site.entries(3).await;
    site.db.run(allow).await;
    site.db.wait_for_rows_left(0).await;
    site.db.insert([Row::new("c")]).await;
    assert_eq!(uuids(&site.entries(4).await), ["a", "b", "restored", "c"]);
}

on!(install_and_remove_can_be_repeated_and_keep_rows);
async fn install_and_remove_can_be_repeated_and_keep_rows(engine: Engine) {
    let mut site = Site::bare(engine).await;
    site.configure("filters = ['no-plugins-are-loaded']");
    assert_has(site.ok(&["outbox", "install", "app"]), &["Created"]);
    site.db.insert([Row::new("a")]).await;
    assert_has(site.ok(&["outbox", "install", "app"]), &["already"]);
    assert_has(site.ok(&["outbox", "remove", "app"]), &["Kept", "has rows"]);
    assert_eq!(site.db.rows_left().await, 1);

    site.db.run("delete from feedweir_outbox").await;
    assert_has(site.ok(&["outbox", "remove", "app"]), &["Dropped"]);
    assert_has(site.ok(&["outbox", "remove", "app"]), &["no table"]);
    assert_has(site.fails(&["outbox", "install", "ap"]), &["did you mean \"app\""]);
}

on!(a_missing_table_is_reported_and_read_once_it_is_there);
async fn a_missing_table_is_reported_and_read_once_it_is_there(engine: Engine) {
    let mut site = Site::bare(engine).await;
    site.configure("");
    site.start().await;
    assert_has(site.wait_for_state("/sources/app", "retrying").await, &["feedweir outbox install app"]);

    let sql = site.ok(&["outbox", "sql", "app"]);
    site.db.run(&sql).await;
    site.db.insert([Row::new("a")]).await;
    site.entries(1).await;
    site.wait_for_state("/sources/app", "running").await;
}

on!(a_table_name_stays_a_name);
async fn a_table_name_stays_a_name(engine: Engine) {
    let mut site = Site::bare(engine).await;
    site.source += "\ntable = \"Out `box\\\"; --\"";
    site.configure("");
    site.ok(&["outbox", "install", "app"]);
    let table = if engine == Engine::MySql { "`Out ``box\"; --`" } else { "\"Out `box\"\"; --\"" };
    site.db.run(&format!("insert into {table} (kind, action, uuid) values ('K', 'A', 'a')")).await;
    site.start().await;
    assert_eq!(uuids(&site.entries(1).await), ["a"]);
    site.wait_for_state("/sources/app", "running").await;
}
