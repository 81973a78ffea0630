//! Other people's tables: their names, types, collations and time zones.

use crate::support::*;

const DEBEZIUM: &str = r#"
table = "outboxevent"
columns = { order = "seq", kind = "aggregatetype", action = "type", uuid = "aggregateid", attributes = "payload" }"#;

async fn with_table(engine: Engine, source: &str, sql: &str) -> Site {
    let mut site = Site::bare(engine).await;
    site.source += &format!("\n{source}");
    site.configure("expose = ['a']");
    site.db.run(sql).await;
    site
}

fn debezium_table(engine: Engine) -> String {
    let (id, payload) = match engine {
        Engine::Postgres => ("uuid", "jsonb"),
        Engine::MySql => ("char(36)", "json"),
        Engine::Sqlite => ("text", "text"),
    };
    format!(
        "create table outboxevent (id {id} primary key, aggregatetype varchar(255) not null,
         aggregateid varchar(255) not null, type varchar(255) not null, payload {payload})"
    )
}

on!(a_table_with_no_integer_order_is_refused_with_sql_that_mends_it);
async fn a_table_with_no_integer_order_is_refused_with_sql_that_mends_it(engine: Engine) {
    let mut site =
        with_table(engine, &DEBEZIUM.replace("order = \"seq\", ", ""), &debezium_table(engine)).await;
    site.start().await;
    let error = site.wait_for_state("/sources/app", "retrying").await;
    let error = error.as_str().unwrap();
    site.db.run(&error[error.find("ALTER TABLE").unwrap()..]).await;

    site.source = site.source.replace("{ kind", "{ order = \"seq\", kind");
    site.configure("expose = ['a']");
    for (index, id) in ["f", "0", "7"].into_iter().enumerate() {
        let values = format!(
            "'{id}0000000-0000-4000-8000-000000000000', 'Order', 'o{index}', 'Placed', '{{\"a\": \"é{index}\"}}'"
        );
        site.db
            .run(&format!(
                "insert into outboxevent (id, aggregatetype, aggregateid, type, payload) values ({values})"
            ))
            .await;
    }
    let entries = site.entries(3).await;
    assert_eq!(uuids(&entries), ["o0", "o1", "o2"]);
    assert_eq!(
        [&entries[2]["kind"], &entries[2]["action"], &entries[2]["attributes"]["a"]],
        ["Order", "Placed", "é2"]
    );
    eventually("the rows to be deleted", async || {
        (site.db.number("select count(*) from outboxevent").await == 0).then_some(()).ok_or_else(String::new)
    })
    .await;
    assert_has(site.ok(&["outbox", "remove", "app"]), &["Kept"]);
}

on!(a_column_that_is_missing_is_named);
async fn a_column_that_is_missing_is_named(engine: Engine) {
    let site =
        with_table(engine, &DEBEZIUM.replace("\"payload\"", "\"paylod\""), &debezium_table(engine)).await;
    let error = site.fails(&["outbox", "install", "app"]);
    assert_has(
        error,
        &["no column \"paylod\" for `attributes` (did you mean \"payload\"?)", "no column \"seq\""],
    );
}

on!(an_order_that_rows_can_share_is_refused);
async fn an_order_that_rows_can_share_is_refused(engine: Engine) {
    let table = "create table feedweir_outbox (id integer, kind text, action text, uuid text)";
    let mut site = with_table(engine, "", table).await;
    let error = site.fails(&["outbox", "install", "app"]);
    site.db.run(&error[error.find("CREATE UNIQUE INDEX").unwrap()..]).await;

    site.db.run("insert into feedweir_outbox values (null, 'K', 'A', 'unordered'), (5, 'K', 'A', 'a')").await;
    site.start().await;
    assert_eq!(uuids(&site.entries(1).await), ["a"]);
    assert_has(site.wait_for_state("/sources/app", "running").await, &["\"id\" is null are left in place"]);
}

on!(odd_types_and_collations_are_read_as_text: postgres, mysql);
async fn odd_types_and_collations_are_read_as_text(engine: Engine) {
    const UUID: &str = "0196f1f4-8c3a-7d2e-9b1a-3c5d7e9f1a2b";
    let sql = match engine {
        Engine::Postgres => format!(
            "create type verb as enum ('MADE');
             create table feedweir_outbox (id serial, kind varchar(20) collate \"C\", action verb, uuid uuid,
                 subject bigint, attributes bytea, occurred_at timestamptz, spare point[]);
             insert into feedweir_outbox values
                 (default, 'Café', 'MADE', '{UUID}', 42, convert_to('{{\"a\": \"न\"}}', 'UTF8'), null, '{{\"(1,2)\"}}')"
        ),
        _ => format!(
            "set sql_mode = '';
             create table feedweir_outbox (id int unsigned auto_increment primary key, kind varchar(20) character set latin1,
                 action enum('MADE') collate utf8mb4_bin, uuid binary(16), subject bigint, attributes json,
                 occurred_at datetime, spare bit(3));
             insert into feedweir_outbox values
                 (null, 'Café', 'MADE', unhex(replace('{UUID}', '-', '')), 42, '{{\"a\": \"न\"}}', '0000-00-00 00:00:00', 5)"
        ),
    };
    let mut site = with_table(engine, "", &sql).await;
    let before = jiff::Timestamp::now();
    site.start().await;
    let entry = &site.entries(1).await[0];
    let read = ["/kind", "/action", "/uuid", "/subject", "/attributes/a"]
        .map(|pointer| entry.pointer(pointer).unwrap());
    assert_eq!(read, ["Café", "MADE", UUID, "42", "न"]);
    assert!(entry["time"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap() >= before);
}

on!(bytes_that_are_not_text_are_parked_and_kept);
async fn bytes_that_are_not_text_are_parked_and_kept(engine: Engine) {
    let mut site = Site::bare(engine).await;
    let (column, value) = match engine {
        Engine::Postgres => {
            let options = "template template0 encoding 'SQL_ASCII' locale 'C'";
            site.db = Database::create_with(engine, site.dir.path(), options).await;
            site.source = format!("url = '{}'", site.db.url);
            ("text", r"convert_from('\x61ff', 'SQL_ASCII')")
        }
        _ => ("blob", "x'61ff'"),
    };
    site.configure("");
    site.db
        .run(&format!(
            "create table feedweir_outbox (id integer primary key, kind text, action text, uuid {column})"
        ))
        .await;
    site.db
        .run(&format!("insert into feedweir_outbox values (1, 'K', 'A', {value}), (2, 'K', 'A', 'fine')"))
        .await;
    site.start().await;

    assert_eq!(uuids(&site.entries(1).await), ["fine"]);
    assert_has(&site.parked(1).await[0]["error"], &["\"uuid\" is not UTF-8"]);
    assert_eq!(site.get("/admin/parked/1").await["item"]["row"]["uuid"], json!({"percent_encoded": "a%FF"}));
}

on!(a_time_is_the_same_instant_in_any_session_zone: postgres, mysql);
async fn a_time_is_the_same_instant_in_any_session_zone(engine: Engine) {
    let mut site = Site::on(engine, "").await;
    site.source += "\ntime_zone = '-08:00'";
    site.configure("");
    site.db
        .run(if engine == Engine::Postgres {
            "set time zone 'Asia/Kolkata'"
        } else {
            "set time_zone = '+05:30'"
        })
        .await;
    site.db.run("insert into feedweir_outbox (kind, action, uuid, occurred_at) values ('K', 'A', 'a', '2026-11-02 14:45:00.5')").await;
    let before = jiff::Timestamp::now() - jiff::SignedDuration::from_secs(1);
    site.db.insert([Row::new("default")]).await;
    site.start().await;

    let times = each(&site.entries(2).await, "time");
    assert_eq!(times[0], "2026-11-02T09:15:00.500000Z");
    assert!((before..jiff::Timestamp::now()).contains(&times[1].parse().unwrap()));
}

on!(a_time_with_no_zone_is_in_the_sources_zone);
async fn a_time_with_no_zone_is_in_the_sources_zone(engine: Engine) {
    let time = if engine == Engine::Postgres { "timestamp" } else { "datetime" };
    let sql = format!(
        "create table feedweir_outbox (id integer primary key, kind text, action text, uuid text, made {time});
         insert into feedweir_outbox values (1, 'K', 'A', 'a', '2026-11-02 12:15:00')"
    );
    let mut site = with_table(engine, "time_zone = '+03:00'\ncolumns = { occurred_at = 'made' }", &sql).await;
    site.start().await;
    assert_eq!(site.entries(1).await[0]["time"], "2026-11-02T09:15:00.000000Z");
}

#[tokio::test]
async fn a_column_that_has_a_usual_name_and_another_meaning_can_be_left_out() {
    let table = "create table feedweir_outbox (id integer primary key, kind text, action text, uuid text, subject text, attributes text);
                 insert into feedweir_outbox values (1, 'Mail', 'SENT', 'm', 'Your HIV result', 'not JSON')";
    let mut site =
        with_table(Engine::Sqlite, "columns = { subject = false, attributes = false }", table).await;
    site.start().await;
    assert_eq!(site.entries(1).await[0]["subject"], Value::Null);
    site.assert_journal_lacks(&["HIV".into()]);
}
