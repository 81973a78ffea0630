//! A parent and a child that sync rows, each with its own OpenMRS-shaped database and its own row numbers.

use std::sync::LazyLock;

use tokio::runtime::Runtime;

use super::proxy::Proxy;
use super::{Database, Engine, Site, Value, eventually};

const SCHEMA: &str = include_str!("../fixtures/openmrs-sync.sql");
pub const TOKEN: &str = "the-token-of-the-site-ahero";
pub const METADATA: &str = "
    insert into location (uuid, name) values ('ahero', 'Ahero'), ('bondo', 'Bondo');
    insert into concept (uuid) values ('5089AAAA'), ('pulse');
    insert into visit_type (uuid, name) values ('vt', 'Visit');
    insert into encounter_type (uuid, name) values ('et', 'Vitals');
    insert into patient_identifier_type (uuid, name) values ('it', 'Number');
    insert into relationship_type (uuid, a_is_to_b, b_is_to_a) values ('rt', 'Parent', 'Child');";

pub struct Pair {
    pub parent: Site,
    pub child: Site,
    pub link: Proxy,
    beats: usize,
}

/// A patient with the identifier `UUID-id`, the visit `UUID-v`, the encounter `UUID-e` and the observation `UUID-o`.
pub fn patient(uuid: &str, place: &str) -> String {
    format!(
        "insert into person (uuid, gender, birthdate) values ('{uuid}', 'F', '1990-02-03');
         insert into patient (patient_id) values (<person {uuid}>);
         insert into person_name (uuid, person_id, given_name) values ('{uuid}-n', <person {uuid}>, 'Name of {uuid}');
         insert into patient_identifier (uuid, patient_id, identifier, identifier_type, location_id)
             values ('{uuid}-id', <person {uuid}>, '{uuid}', <patient_identifier_type it>, <location {place}>);
         insert into visit (uuid, patient_id, visit_type_id) values ('{uuid}-v', <person {uuid}>, <visit_type vt>);
         insert into encounter (uuid, patient_id, encounter_type, visit_id)
             values ('{uuid}-e', <person {uuid}>, <encounter_type et>, <visit {uuid}-v>);
         {}",
        obs(&format!("{uuid}-o"), uuid)
    )
}

pub fn obs(uuid: &str, patient: &str) -> String {
    format!(
        "insert into obs (uuid, person_id, concept_id, encounter_id, value_text)
         values ('{uuid}', <person {patient}>, <concept pulse>, <encounter {patient}-e>, 'first');"
    )
}

impl Database {
    /// Runs SQL as one transaction. `<TABLE UUID>` in it stands for that row's number.
    pub async fn change(&mut self, sql: &str) {
        let mut parts = sql.split('<');
        let start = parts.next().unwrap().to_owned();
        let sql = parts.fold(start, |sql, part| {
            let (name, rest) = part.split_once('>').unwrap();
            let (table, uuid) = name.split_once(' ').unwrap();
            let id = if ["users", "orders"].contains(&table) { table.trim_end_matches('s') } else { table };
            format!("{sql}(select n from (select {id}_id n from {table} where uuid = '{uuid}') q){rest}")
        });
        self.run(&format!("begin; {}; commit", sql.trim_end().trim_end_matches(';'))).await;
    }

    /// Gives the rows of `select COLUMNS from REST` as sorted lines, without their nulls.
    pub async fn show(&mut self, columns: &str, rest: &str) -> Vec<String> {
        let rows =
            self.texts(&format!("select cast(concat_ws(' ', {columns}) as char(255)) from {rest}")).await;
        let mut rows =
            Vec::from_iter(rows.iter().map(|row| Vec::from_iter(row.split_whitespace()).join(" ")));
        rows.sort();
        rows
    }

    pub async fn uuids(&mut self, table: &str) -> Vec<String> {
        self.show("uuid", table).await
    }

    pub async fn value_of(&mut self, obs: &str) -> String {
        self.show("value_text", &format!("obs where uuid = '{obs}'")).await.concat()
    }

    fn tables() -> Vec<&'static str> {
        let own = SCHEMA.split("create table ").skip(1).map(|rest| rest.split(' ').next().unwrap());
        own.chain(["feedweir_outbox", "feedweir_sync_rows", "feedweir_sync_peers"]).collect()
    }

    pub async fn back_up(&mut self) {
        for table in Self::tables() {
            self.run(&format!("create table old_{table} as select * from {table}")).await;
        }
    }

    /// feedweir must be stopped, since this fires the triggers.
    pub async fn restore(&mut self) {
        let is_mysql = self.engine == Engine::MySql;
        self.run(if is_mysql {
            "set foreign_key_checks = 0"
        } else {
            "set session_replication_role = replica"
        })
        .await;
        for table in Self::tables() {
            self.run(&format!("delete from {table}; insert into {table} select * from old_{table}")).await;
        }
        self.run(if is_mysql {
            "set foreign_key_checks = 1"
        } else {
            "set session_replication_role = origin"
        })
        .await;
    }
}

/// Each table's numbers begin at `first`, but for the seed rows.
pub async fn installation(engine: Engine, first: usize) -> Site {
    let mut site = Site::bare(engine).await;
    let (key, time) = match engine {
        Engine::MySql => ("int auto_increment primary key", "datetime"),
        _ => ("serial primary key", "timestamp"),
    };
    if engine == Engine::MySql {
        site.db.run("alter database character set utf8mb4").await;
    }
    site.db.run(&SCHEMA.replace("@KEY@", key).replace("@TIME@", time)).await;
    let numbered = SCHEMA.split("create table ").skip(1).filter_map(|rest| {
        let (table, rest) = rest.split_once(" (")?;
        Some((table, rest.split_once(" @KEY@")?.0.trim())).filter(|(_, id)| !id.contains(' '))
    });
    let restart = |(table, id): (&str, &str)| match engine {
        Engine::MySql => format!("alter table {table} auto_increment = {first};"),
        _ => format!("select setval(pg_get_serial_sequence('{table}', '{id}'), {first}, false);"),
    };
    site.db.run(&String::from_iter(numbered.map(restart))).await;
    site.source += "\npreset = 'openmrs-all'";
    site
}

impl Pair {
    /// Both are configured, and neither is installed or runs. Ahero's patient is `own`, and Bondo's is `other`.
    pub async fn prepared([parent, child]: [Engine; 2]) -> Self {
        let (mut parent, child) = (installation(parent, 100).await, installation(child, 5000).await);
        parent
            .db
            .change(&format!("{METADATA} {} {}", patient("own", "ahero"), patient("other", "bondo")))
            .await;
        // The link must go on while a test's own thread waits for a command, such as `sync verify`.
        static THREADS: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
        let link = {
            let _there = THREADS.enter();
            Proxy::to(&parent.url("/ahero"))
        };
        let pair = Self { parent, child, link, beats: 0 };
        pair.configure_parent("filters = ['catchment']");
        pair.configure_child("");
        pair
    }

    pub fn configure_parent(&self, route: &str) {
        self.parent.configure(&format!(
            "[clients.ahero]\ntoken = '{TOKEN}'\nscopes = ['sync:ahero']
             [routes.ahero]\nsources = ['app']\nsettings.catchment.locations = ['Ahero']\n{route}"
        ));
    }

    pub fn configure_child(&self, more: &str) {
        let url = &self.link.url;
        self.child.configure(&format!(
            "[sync.parent]\nurl = '{url}'\nauth.bearer = '{TOKEN}'\nsource = 'app'\n{more}"
        ));
    }

    pub async fn start(&mut self) {
        self.parent.capture().await;
        self.child.capture().await;
        self.settle().await;
    }

    /// `more` is run at the parent before anything is installed.
    pub async fn with(engine: Engine, more: &str) -> Self {
        let mut pair = Self::prepared([engine; 2]).await;
        if !more.is_empty() {
            pair.parent.db.change(more).await;
        }
        pair.start().await;
        pair
    }

    pub async fn new(engine: Engine) -> Self {
        Self::with(engine, "").await
    }

    /// Waits until all that both have committed has travelled, or has been parked. A change to a visit type comes last.
    pub async fn settle(&mut self) {
        for _ in 0..2 {
            self.child.db.wait_for_rows_left(0).await;
            self.child.wait_for("/sync/parent/in_step", |is| is == true).await;
            self.parent.db.wait_for_rows_left(0).await;
            self.parent.wait_for("/sources/app/backfills", |count| count == 0).await;
            self.beats += 1;
            self.parent
                .db
                .run(&format!("update visit_type set description = '{}' where uuid = 'vt'", self.beats))
                .await;
            eventually("the last change to arrive", async || {
                match self.child.db.show("description", "visit_type where uuid = 'vt'").await {
                    seen if seen == [self.beats.to_string()] => Ok(()),
                    _ => Err(self.child.get("/admin/status").await["sync"].to_string()),
                }
            })
            .await;
        }
        self.child.db.wait_for_rows_left(0).await;
        self.child.wait_for("/sync/parent/in_step", |is| is == true).await;
    }

    pub async fn at_parent(&mut self, sql: &str) {
        self.parent.db.change(sql).await;
        self.settle().await;
    }

    pub async fn at_child(&mut self, sql: &str) {
        self.child.db.change(sql).await;
        self.settle().await;
    }

    /// Changes both sides while the child's sync is paused.
    pub async fn apart(&mut self, at_parent: &str, at_child: &str) {
        self.child.ok(&["pause", "sync:parent"]);
        for (site, sql) in [(&mut self.parent, at_parent), (&mut self.child, at_child)] {
            site.db.change(sql).await;
            site.db.wait_for_rows_left(0).await;
        }
        self.child.ok(&["resume", "sync:parent"]);
        self.settle().await;
    }

    /// Both sides must give the same lines, which are returned.
    pub async fn on_both(&mut self, columns: &str, rest: &str) -> Vec<String> {
        let lines = self.parent.db.show(columns, rest).await;
        assert_eq!(self.child.db.show(columns, rest).await, lines, "at the child, and at the parent");
        lines
    }

    /// Gives the child's parked items, in the order of their uuids.
    pub async fn parked(&self) -> Vec<Value> {
        let mut all = self.child.get("/admin/parked").await["parked"].as_array().unwrap().clone();
        all.sort_by_key(|item| item["uuid"].to_string());
        all
    }

    pub async fn assert_in_agreement(&self) {
        assert_eq!(self.parked().await, [] as [Value; 0]);
        assert_eq!(self.child.json(&["sync", "verify"])["differences"], serde_json::json!([]));
    }

    pub fn resolve(&self, item: &Value, keep: &str) -> String {
        self.child.ok(&["parked", "resolve", &item["id"].to_string(), "--keep", keep])
    }
}

impl Drop for Pair {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "parked:\n{}{}",
                self.parent.cli(&["parked", "list"]).out,
                self.child.cli(&["parked", "list"]).out
            );
        }
    }
}
