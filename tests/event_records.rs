//! Taking over a feed that Bahmni or OpenMRS has been serving.

use crate::support::atom_client::ids;
use crate::support::*;

fn uuid(number: usize) -> String {
    format!("00000000-0000-4000-8000-{number:012}")
}

fn path(number: usize) -> String {
    format!("/openmrs/ws/rest/v1/patient/{}?v=full", uuid(1000 + number))
}

/// Every third is an encounter.
pub fn rows(numbers: impl IntoIterator<Item = usize>) -> String {
    let row = |number: usize| {
        let category = if number.is_multiple_of(3) { "Encounter" } else { "patient" };
        format!(
            "({number}, '{}', 'Title', '2020-01-01 10:00:{:02}', '{}', '{category}')",
            uuid(number),
            number % 60,
            path(number)
        )
    };
    let rows: Vec<String> = numbers.into_iter().map(row).collect();
    format!(
        "insert into event_records (id, uuid, title, timestamp, object, category) values {}",
        rows.join(", ")
    )
}

pub async fn create_tables(site: &mut Site, before: &str) {
    let time = if site.db.engine == Engine::MySql { "datetime" } else { "timestamp" };
    site.db.run(&format!(
        "create table event_records (id int primary key, uuid varchar(40), title varchar(255), timestamp {time},
           uri varchar(255), object varchar(1000), category varchar(255), tags varchar(255));
         create table chunking_history (id int primary key, chunk_length bigint, start bigint);
         insert into chunking_history values (1, 5, 1), (2, 3, 8); {before}"
    )).await;
}

/// On the preset, with pages of 5 up to a category's seventh entry, and of 3 from then on.
async fn bahmni(engine: Engine, before: &str) -> Site {
    let mut site = Site::bare(engine).await;
    create_tables(&mut site, before).await;
    site.ok(&["init", "preset", "--preset", "bahmni"]);
    site.ok(&["check", "-c", "preset/feedweir.toml"]);
    (site.source_type, site.source) = ("event_records", format!("{}\ntime_zone = '+03:00'", site.source));
    site.configure("feeds = 'preset/feeds.json'\natom = { dialect = 'bahmni' }");
    site.start().await;
    site
}

async fn page(site: &Site, category: &str, number: usize) -> Vec<String> {
    let url = site.url(&format!("/main/ws/atomfeed/{category}/{number}"));
    ids(&site.feed(category).page(&url).await.unwrap().entries)
}

on!(a_client_carries_on_from_the_marker_that_it_has);
async fn a_client_carries_on_from_the_marker_that_it_has(engine: Engine) {
    let mut site = bahmni(engine, &rows(1..=16)).await;
    site.entries(16).await;
    site.kill();
    site.db.run(&rows(17..=20)).await;
    site.start().await;
    site.entries(20).await;
    let pages = [&[1, 2, 4, 5, 7][..], &[8, 10], &[11, 13, 14], &[16, 17, 19], &[20]];
    for (index, numbers) in pages.into_iter().enumerate() {
        assert_eq!(
            page(&site, "patient", index + 1).await,
            numbers.iter().copied().map(uuid).collect::<Vec<_>>()
        );
    }
    assert_eq!(page(&site, "encounter", 2).await, [uuid(18)]);

    let mut client = site.feed("patient");
    client.marker = Some((uuid(13), site.url("/main/ws/atomfeed/patient/3")));
    let entries = client.entries(5).await;
    assert_eq!(ids(&entries), [14, 16, 17, 19, 20].map(uuid));
    assert_eq!(
        [&entries[0].title, &entries[0].content, &entries[0].terms[0]],
        ["Title", &path(14), "patient"]
    );
    assert_eq!(entries[0].published.to_string(), "2020-01-01T07:00:14Z");
    // CommCare would skip a new entry with an old time.
    assert!(entries[2].published.to_string().as_str() > "2021");
    assert_eq!(site.db.number("select count(*) from event_records").await, 20);

    site.ok(&["seek", "main", "19"]);
    assert!(client.entries(6).await[5].id != uuid(20));
}

on!(late_commits_and_restores_lose_and_repeat_nothing);
async fn late_commits_and_restores_lose_and_repeat_nothing(engine: Engine) {
    let mut site = bahmni(engine, &rows([1, 2, 5, 6, 7])).await;
    site.entries(5).await;
    site.db.run(&rows([4])).await;
    site.entries(6).await;
    let after_restore = rows(6..=8).replace("00000000-0000-4000-8000-0", "00000000-0000-4000-8000-9");
    site.db.run(&format!("begin; delete from event_records where id > 5; {after_restore}; commit")).await;
    let new = [6, 7, 8].map(|number| uuid(900_000_000_000 + number));
    assert_eq!(each(&site.entries(9).await, "id"), [&[1, 2, 5, 6, 7, 4].map(uuid)[..], &new].concat());
    assert_has(&site.get("/admin/status").await["sources"]["app"]["warning"], &["restored"]);
}

#[tokio::test]
async fn rows_of_any_form_keep_their_content() {
    let tag = r#"<?xml version="1.0" encoding="UTF-8" standalone="yes"?><feedFilter><beanName>b</beanName><filter>KE</filter></feedFilter>"#;
    let contents = [r#"{"rest":"/a/1?v=full","fhir":"/b/1"}"#, r#"{"nested":{"a":1}}"#];
    let mut site = bahmni(Engine::Sqlite, "").await;
    site.reconfigure("").await;
    site.db.run(&format!(
        "insert into event_records (id, uuid, object, category, tags) values (1, 'own-id', '{}', 'c', 'VOIDED,{tag}'),
         (2, 'own-id', '{}', 'c', null), (3, 'x', '/a', null, null)",
        contents[0], contents[1]
    )).await;
    let entries = site.feed("c").entries(2).await;
    assert_eq!([&entries[0].content, &entries[1].content], contents);
    assert_eq!(entries[0].terms, ["c", "VOIDED", tag]);
    assert!(entries[0].id == "own-id" && entries[1].id != "own-id");
    assert_eq!(site.entries(2).await[0]["uuid"], "1");
    assert_has(&site.parked(1).await[0]["error"], &["no category"]);
}

on!(a_late_commit_is_found_behind_a_hole_at_every_row_and_after_a_restart);
async fn a_late_commit_is_found_behind_a_hole_at_every_row_and_after_a_restart(engine: Engine) {
    let mut site = bahmni(engine, &rows([1])).await;
    site.db.run(&rows((5..3000).step_by(2))).await;
    site.entries(1499).await;
    site.kill();
    site.start().await;
    site.db.run(&rows([3, 2998])).await;
    site.entries(1501).await;
    site.db.run(&rows([2, 4])).await;
    let mut late = each(&site.entries(1503).await[1499..], "id");
    late.sort();
    assert_eq!(late, [2, 3, 4, 2998].map(uuid));
}

#[tokio::test]
async fn content_that_only_looks_like_links_is_served_as_it_came_in_either_dialect() {
    let contents = [r#"{"code":"TB","name":"Tuberculosis"}"#, r#"{"dose":"5 mg/kg"}"#, "{}", "TB"];
    let mut site = bahmni(Engine::Sqlite, "").await;
    site.reconfigure("").await;
    let values =
        (1..).zip(contents).map(|(id, content)| format!("({id}, '{}', '{content}', 'lab')", uuid(id)));
    site.db
        .run(&format!(
            "insert into event_records (id, uuid, object, category) values {}",
            Vec::from_iter(values).join(", ")
        ))
        .await;
    for dialect in ["bahmni", "sync"] {
        site.reconfigure(&format!("atom.dialect = '{dialect}'\nexpose = ['{dialect}']")).await;
        assert_eq!(
            Vec::from_iter(site.feed("lab").entries(4).await.into_iter().map(|entry| entry.content)),
            contents
        );
    }
}
