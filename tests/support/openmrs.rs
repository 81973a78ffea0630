//! An OpenMRS database with the preset, and a route for each of two counties.

use super::site::uuids_and_actions;
use super::{Engine, Row, Site, Value, eventually};

pub const COUNTIES: [&str; 2] = ["kisumu", "siaya"];

/// A person who is a patient, with the uuid `pN`, and an address `aN` if a county is given.
pub fn register(number: usize, county: Option<&str>) -> String {
    let address = county.map(|county| address(number, county)).unwrap_or_default();
    format!(
        "insert into person (person_id, uuid) values ({number}, 'p{number}');
         insert into patient (patient_id) values ({number}); {address}"
    )
}

pub fn address(number: usize, county: &str) -> String {
    format!(
        "insert into person_address (person_address_id, uuid, person_id, preferred, country, state_province, city_village)
         values ({number}, 'a{number}', {number}, true, 'KE', '{county}', 'O''Déni');"
    )
}

pub fn observe(number: usize, person: usize) -> String {
    format!(
        "insert into obs (obs_id, uuid, person_id, concept_id) values ({number}, 'o{number}', {person}, 1);"
    )
}

pub fn children() -> String {
    let child = |county| {
        format!(
            "[routes.{county}]\nsources = ['app']\nfeeds = 'preset/feeds.json'\nfilters = ['catchment']
             settings.catchment.pattern = 'KE%{county}%*%*%*'
             [sinks.{county}]\nroute = '{county}'\ntype = 'file'\npath = '{county}.jsonl'
             [clients.{county}]\ntoken = '{county}'\nscopes = ['feed:{county}']\n"
        )
    };
    format!(
        "expose = ['catchment', 'previous-catchment', 'concept', 'location-name']\n{}",
        COUNTIES.map(child).concat()
    )
}

impl Site {
    /// With the tables and `before` in them, and no triggers yet.
    pub async fn openmrs(engine: Engine, before: &str) -> Self {
        let mut site = Self::bare(engine).await;
        site.db.run(include_str!("../fixtures/openmrs.sql")).await;
        site.db.run(&format!("insert into concept (concept_id, uuid) values (1, 'pulse'); {before}")).await;
        site.ok(&["init", "preset", "--preset", "openmrs"]);
        site.source += "\npreset = 'openmrs'";
        site.configure(&children());
        site
    }

    pub async fn capture(&mut self) {
        self.ok(&["outbox", "install", "app"]);
        self.start().await;
        self.wait_for_state("/sources/app", "running").await;
    }

    /// Runs SQL as one transaction. Gives what then goes to each county, as "uuid action".
    pub async fn change(&mut self, sql: &str) -> [Vec<String>; 2] {
        let before = COUNTIES.map(|county| self.sent(county).len());
        self.db.run(&format!("begin; {sql}; commit").replace(";;", ";").replace("; ;", ";")).await;
        self.settle_capture().await;
        [0, 1].map(|index| uuids_and_actions(&self.sent(COUNTIES[index])[before[index]..]))
    }

    /// Waits until all that is committed has reached both counties' files.
    pub async fn settle_capture(&mut self) {
        self.db.wait_for_rows_left(0).await;
        self.wait_for("/sources/app/backfills", |count| count == 0).await;
        let sentinel = format!("sentinel-{}", uuid::Uuid::new_v4());
        self.db.insert([Row::new(&sentinel).kind("org.openmrs.Form")]).await;
        for name in ["kisumu.jsonl", "siaya.jsonl", "entries.jsonl"] {
            let is_there = |text: String| text.contains(&sentinel) && text.ends_with('\n');
            eventually(name, async || is_there(self.read(name)).then_some(()).ok_or_else(String::new)).await;
        }
    }

    /// A sink's file.
    pub fn sent(&self, name: &str) -> Vec<Value> {
        let text = self.read(&format!("{name}.jsonl"));
        text.lines()
            .filter(|line| !line.contains("sentinel-"))
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }
}
