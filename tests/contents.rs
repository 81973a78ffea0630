//! A row's payload as the entry's content, and other columns as its attributes.

use crate::support::receiver::Receiver;
use crate::support::*;

const PAYLOADS: [Option<&str>; 6] = [
    Some("{ \"b\": 1.10,\n \"a\": \"é\\n\" }"),
    Some("[1, 2]"),
    Some("\u{b}MSH|^~\\&|LAB\rPID|1\r\u{1c}"),
    Some("<![CDATA[x]]>"),
    Some(""),
    None,
];

fn literal(engine: Engine, text: Option<&str>) -> String {
    let escaped = |text: &str| if engine == Engine::MySql { text.replace('\\', "\\\\") } else { text.into() };
    text.map_or("null".into(), |text| format!("'{}'", escaped(text)))
}

async fn expect_payloads(mut site: Site, statement: &str) {
    let receiver = Receiver::start().await;
    site.configure(&format!(
        "expose = ['*']\n[sinks.hook]\nroute = 'main'\ntype = 'webhook'\nurl = '{}/{{lab}}'\nformat = 'content'",
        receiver.url
    ));
    site.ok(&["outbox", "install", "app"]);
    site.start().await;
    for (number, payload) in PAYLOADS.into_iter().enumerate() {
        let payload = literal(site.db.engine, payload);
        site.db
            .run(&statement.replace(
                "VALUES",
                &format!("values ({number}, 'Order', 'CREATED', 'u{number}', 'A', {payload})"),
            ))
            .await;
    }
    let posts = receiver.accepted(6).await;
    assert_eq!(Vec::from_iter(posts.iter().map(|post| &*post.body)), PAYLOADS.map(Option::unwrap_or_default));
    let media = [0, 1, 2].map(|place| &posts[place].headers["content-type"]);
    assert_eq!(
        (media, &*posts[0].path),
        (
            ["application/json", "application/json", "text/plain; charset=utf-8"]
                .map(String::from)
                .each_ref(),
            "/hook/A"
        )
    );
    let entries = site.entries(6).await;
    assert_eq!(Vec::from_iter(entries.iter().map(|entry| entry["content"].as_str())), PAYLOADS);
    assert_eq!(entries[0]["attributes"], json!({"lab": "A"}));
    let page = site
        .admin(reqwest::Method::GET, "/main/ws/atomfeed/Order/recent")
        .send()
        .await
        .unwrap()
        .text()
        .await
        .unwrap();
    assert_eq!(
        roxmltree::Document::parse(&page)
            .unwrap()
            .descendants()
            .filter(|node| node.has_tag_name("entry"))
            .count(),
        6
    );
}

const TABLE: &str =
    "create table sent (id integer primary key, kind text, action text, uuid text, place text, payload text)";

async fn a_column_arrives_byte_for_byte(engine: Engine) {
    let mut site = Site::bare(engine).await;
    site.db
        .run(&format!("{TABLE} {}", if engine == Engine::MySql { "character set utf8mb4" } else { "" }))
        .await;
    site.source += "\ntable = 'sent'\ncolumns = { content = 'payload', extra = { lab = 'plaec' } }";
    site.configure("");
    assert_has(
        site.fails(&["check", "--connect"]),
        &["no column \"plaec\" for `extra.lab` (did you mean \"place\"?)"],
    );
    site.source = site.source.replace("plaec", "place");
    expect_payloads(site, "insert into sent VALUES").await;
}
on!(a_column_arrives_byte_for_byte);

async fn so_does_that_of_a_row_which_its_own_transaction_deletes(engine: Engine) {
    let mut site = Site::bare(engine).await;
    site.db
        .run(&format!("{TABLE} {}", if engine == Engine::MySql { "character set utf8mb4" } else { "" }))
        .await;
    site.source += "\ncapture.sent = { kind = 'Order', only_inserts = true, content = 'payload', attributes.lab = 'place' }";
    expect_payloads(
        site,
        "begin; insert into sent VALUES; update sent set place = 'B'; delete from sent; commit",
    )
    .await;
}
on!(so_does_that_of_a_row_which_its_own_transaction_deletes);
