//! A site with a FHIR server beside its feedweir.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use reqwest::Method;

use super::proxy::{Link, Proxy};
use super::site::http;
use super::*;

const FEEDS: &str = r#"{"feedConfigurations": [
    {"kind": "Patient", "enabled": true, "category": "patient", "linkTemplates": {"fhir": "/fhir/Patient/{uuid}"}},
    {"kind": "Observation", "enabled": true, "category": "observation", "linkTemplates": {"fhir": "/fhir/Observation/{uuid}"}},
    {"kind": "Elsewhere", "enabled": true, "linkTemplates": {"fhir": "http://elsewhere.invalid/fhir/Patient/{uuid}"}},
    {"kind": "Form", "enabled": true, "linkTemplates": {"rest": "/rest/form/{uuid}"}}]}"#;

pub struct Node {
    pub site: Site,
    pub url: String,
    /// A child's, to its parent's feedweir and FHIR server.
    links: Vec<Proxy>,
    server: Child,
    client: reqwest::Client,
}

pub fn patient(id: &str, county: &str, name: &str) -> Value {
    json!({"resourceType": "Patient", "id": id, "address": [{"state": county}], "name": [{"family": name}]})
}

pub fn observation(id: &str, patient: &str, value: &str) -> Value {
    json!({"resourceType": "Observation", "id": id, "subject": {"reference": format!("Patient/{patient}")}, "valueString": value})
}

impl Node {
    async fn new() -> Self {
        let site = Site::on(Engine::Postgres, "").await;
        site.write("feeds.json", FEEDS);
        let mut command = Command::new("node");
        command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients/fhir_server.cjs")).arg(&site.db.url);
        command.env("NODE_PATH", provided("FEEDWEIR_TEST_NODE_MODULES"));
        let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let port = BufReader::new(server.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self {
            site,
            url: format!("http://127.0.0.1:{port}"),
            links: Vec::new(),
            server,
            client: http().build().unwrap(),
        }
    }

    /// With a route for each of the counties kisumu and siaya.
    pub async fn parent() -> Self {
        let mut node = Self::new().await;
        let route = |county| {
            format!(
                "[routes.{county}]\nsources = ['app']\nfeeds = 'feeds.json'\natom.page_size = 7\nfilters = ['catchment']
                 settings.catchment.pattern = '{county}'
                 [clients.{county}]\ntoken = '{county}'\nscopes = ['feed:{county}']\n"
            )
        };
        node.site.configure(&["kisumu", "siaya"].map(route).concat());
        node.site.start().await;
        node
    }

    pub async fn child(parent: &Self, county: &str) -> Self {
        let mut node = Self::new().await;
        node.links = vec![Proxy::to(&parent.site.url("")), Proxy::to(&parent.url)];
        node.configure(county, "");
        node.site.start().await;
        node
    }

    /// `push` goes into that sink's table.
    pub fn configure(&self, county: &str, push: &str) {
        let (feed, far, near) = (&self.links[0].url, &self.links[1].url, &self.url);
        let far = format!("{{ url = '{far}', timeout = '2s' }}");
        self.site.configure(&format!(
            "feeds = 'feeds.json'
             [sinks.push]\nroute = 'main'\ntype = 'fhir'\nfrom.url = '{near}'\nto = {far}\n{push}
             [sources.parent]\ntype = 'atom'\nurl = '{feed}{county}/ws/atomfeed'\nauth.bearer = '{county}'
             categories = ['observation', 'patient']\npoll_interval = '100ms'\ntimeout = '2s'
             [routes.pull]\nsources = ['parent']
             [sinks.pull]\nroute = 'pull'\ntype = 'fhir'\nfrom = {far}\nto.url = '{near}'"
        ));
    }

    pub fn link(&self, link: Link) {
        self.links.iter().for_each(|proxy| proxy.set(link));
    }

    async fn ask(&self, method: Method, path: &str, body: Option<&Value>) -> Option<Value> {
        let request = self.client.request(method, format!("{}{path}", self.url)).header("x-user", "someone");
        let reply = body.into_iter().fold(request, |request, body| request.json(body)).send().await.unwrap();
        if reply.status() == 404 {
            None
        } else {
            Some(reply.error_for_status().unwrap().json().await.unwrap())
        }
    }

    pub async fn put(&self, resource: &Value) {
        let path = format!("/fhir/{}/{}", resource["resourceType"], resource["id"]).replace('"', "");
        self.ask(Method::PUT, &path, Some(resource)).await.unwrap();
    }

    pub async fn delete(&self, path: &str) {
        self.ask(Method::DELETE, &format!("/fhir/{path}"), None).await.unwrap();
    }

    /// Less what the server has added.
    pub async fn get(&self, path: &str) -> Option<Value> {
        let mut resource = self.ask(Method::GET, &format!("/fhir/{path}"), None).await?;
        resource
            .as_object_mut()
            .unwrap()
            .retain(|name, _| !["meta", "text", "language"].contains(&name.as_str()));
        Some(resource)
    }

    pub async fn wait_for(&self, path: &str, expected: Option<&Value>) {
        eventually(path, async || match self.get(path).await {
            now if now.as_ref() == expected => Ok(()),
            now => Err(format!(
                "{now:?}, and not {expected:?}; parked: {}",
                self.site.get("/admin/parked").await
            )),
        })
        .await;
    }

    pub async fn faults(&self, faults: Value) {
        self.ask(Method::PUT, "/faults", Some(&faults)).await;
    }

    /// What feedweir has asked of its FHIR server.
    pub async fn requests(&self) -> Vec<String> {
        serde_json::from_value(self.ask(Method::GET, "/faults", None).await.unwrap()).unwrap()
    }

    pub async fn writes(&self) -> Vec<String> {
        self.requests().await.into_iter().filter(|request| !request.starts_with("GET")).collect()
    }

    /// Waits until every change on either side, echoes included, has been through both sinks.
    pub async fn settle(&mut self, parent: &mut Self, county: &str) {
        for _ in 0..2 {
            for direction in ["pull", "push"] {
                let id = uuid::Uuid::new_v4().to_string();
                let origin = if direction == "pull" { &mut *parent } else { &mut *self };
                let row = |kind| Row::new(&id).kind(kind).with(json!({"catchment": county}));
                let missing = |site: &Value| site["missing"].as_u64().unwrap_or_default();
                origin.site.db.insert([row("Observation"), row("Patient")]).await;
                for kind in ["Observation", "Patient"] {
                    self.site.wait_for_log(&format!("{kind}/{id} is not at")).await;
                }
                self.site
                    .wait_for(&format!("/sinks/{direction}"), |sink| sink["lag"] == 0 && missing(sink) >= 2)
                    .await;
            }
        }
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.server.kill().unwrap();
        self.server.wait().unwrap();
    }
}
