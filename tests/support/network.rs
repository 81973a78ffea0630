//! A parent with a template for sites, whose entries are all in the category `all`.

use std::collections::BTreeMap;

use super::site::ADMIN_TOKEN as ADMIN;
use super::{AtomClient, Engine, Site, Value, json};

pub const TEMPLATE: &str =
    "[templates.clinic]\nsources = ['app']\nfeeds = 'feeds.json'\nfilters = ['catchment']\n";
/// A county with two clinics, one of which has a ward, and a clinic elsewhere.
const LOCATIONS: &str = "insert into location (location_id, uuid, name, parent_location) values
    (1, 'l1', 'Kisumu', null), (2, 'l2', 'Ahero', 1), (3, 'l3', 'Ward | A', 2), (4, 'l4', 'Nyando', 1), (5, 'l5', 'Bondo', null);";

pub struct Network {
    pub parent: Site,
    /// Each site's client has read this far.
    clients: BTreeMap<String, AtomClient>,
}

/// A patient `pN` with the identifier `iN` at a location.
pub fn registered(number: usize, location: usize) -> String {
    super::openmrs::register(number, None)
        + &format!(
            "insert into patient_identifier (patient_identifier_id, uuid, patient_id, location_id)
             values ({number}, 'i{number}', {number}, {location});"
        )
}

pub fn seen(number: usize, patient: usize, location: &str) -> String {
    format!(
        "insert into encounter (encounter_id, uuid, patient_id, location_id) values ({number}, 'e{number}', {patient}, {location});"
    )
}

impl Site {
    /// `more` goes on from the route `main`.
    pub fn with_sites(&mut self, more: &str) {
        self.top = "on_missing = 'hold'\ninclude = ['sites/*.toml']".into();
        let feed =
            json!({"kind": "*", "enabled": true, "category": "all", "linkTemplates": {"uuid": "{uuid}"}});
        self.write("feeds.json", json!({"feedConfigurations": [feed]}).to_string());
        self.configure(&format!("{more}\n{TEMPLATE}"));
    }

    /// Gives the token.
    #[track_caller]
    pub fn add_site(&self, name: &str, setting: &str) -> String {
        self.json(&["site", "add", name, "--template", "clinic", "--set", setting])["token"]
            .as_str()
            .unwrap()
            .into()
    }

    pub fn page_of(&self, site: &str, page: &str, token: &str) -> reqwest::RequestBuilder {
        self.anonymous(&format!("/{site}/ws/atomfeed/all/{page}")).bearer_auth(token)
    }

    pub async fn answer_to(&self, site: &str, page: &str, token: &str) -> u16 {
        self.page_of(site, page, token).send().await.unwrap().status().as_u16()
    }
}

impl Network {
    /// On the preset `openmrs-all`, with `before` in its tables, and running.
    pub async fn new(engine: Engine, before: &str) -> Self {
        let mut parent = Site::bare(engine).await;
        parent
            .db
            .run(concat!(
                include_str!("../fixtures/openmrs.sql"),
                include_str!("../fixtures/openmrs-all.sql")
            ))
            .await;
        parent.db.run(&format!("{LOCATIONS} {before}")).await;
        parent.source += "\npreset = 'openmrs-all'";
        parent.with_sites("feeds = 'feeds.json'");
        parent.capture().await;
        let everything = AtomClient::new(parent.url("/main/ws/atomfeed/all/recent"), ADMIN);
        Self { parent, clients: [("main".into(), everything)].into() }
    }

    pub fn add(&mut self, name: &str, setting: &str) {
        let token = self.parent.add_site(name, setting);
        self.clients.insert(
            name.into(),
            AtomClient::new(self.parent.url(&format!("/{name}/ws/atomfeed/all/recent")), &token),
        );
    }

    pub async fn settle(&mut self) {
        self.parent.db.wait_for_rows_left(0).await;
        self.parent
            .wait_for("/routes", |routes| {
                routes.as_object().unwrap().values().all(|route| route["state"] == "running")
            })
            .await;
        self.parent.wait_for("/sources/app/backfills", |count| count == 0).await;
        let head = self.parent.get("/admin/status").await["journal"]["events"].as_i64();
        let has_passed = |route: &Value| route["cursor"].as_i64() >= head;
        self.parent.wait_for("/routes", |routes| routes.as_object().unwrap().values().all(has_passed)).await;
    }

    /// Gives what each route has published since it was last asked, as "uuid ACTION subject", unless that is nothing.
    pub async fn news(&mut self) -> BTreeMap<String, Vec<String>> {
        self.settle().await;
        let mut news = BTreeMap::new();
        for (name, client) in &mut self.clients {
            client.poll().await.unwrap();
            for entry in client.read.drain(..) {
                let links: Value = serde_json::from_str(&entry.content).unwrap();
                let line = format!(
                    "{} {} {}",
                    links["uuid"].as_str().unwrap(),
                    entry.terms[1],
                    entry.subject.unwrap_or_default()
                );
                news.entry(name.clone()).or_insert_with(Vec::new).push(line.trim_end().to_owned());
            }
        }
        news
    }

    /// Runs SQL as one transaction.
    pub async fn change(&mut self, sql: &str) -> BTreeMap<String, Vec<String>> {
        self.parent.db.run(&format!("begin; {}; commit", sql.trim_end_matches([';', ' ']))).await;
        self.news().await
    }
}
