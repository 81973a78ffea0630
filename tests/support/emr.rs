//! A site whose entries link to the records on a server, and whose sink `hook` leads to another.

use axum::response::{IntoResponse, Response};

use super::receiver::{Post, Receiver, status};
use super::{Site, json};

pub struct Emr {
    pub site: Site,
    pub records: Receiver,
    pub receiver: Receiver,
}

pub fn record_of(uuid: &str) -> String {
    format!(
        "{{\n  \"uuid\": \"{uuid}\",\n  \"display\": \"Akinyi Secret, whose test for HIV is positive\"\n}}"
    )
}

/// Has every record but those whose uuid starts with "gone".
pub fn serve_record(get: &Post) -> Response {
    match get.path.strip_prefix("/hook/order/").and_then(|rest| rest.strip_suffix("?v=full")) {
        _ if get.headers["authorization"] != "Bearer for-the-emr" => status(401),
        Some(uuid) if !uuid.starts_with("gone") => {
            ([("content-type", "application/fhir+json")], record_of(uuid)).into_response()
        }
        _ => status(404),
    }
}

impl Emr {
    /// In the sink's lines, `FETCH` stands for the key `fetch`, and `HOOK` for a webhook's keys.
    pub async fn new(sink: &str) -> Self {
        let emr = Self {
            site: Site::new("").await,
            records: Receiver::start().await,
            receiver: Receiver::start().await,
        };
        emr.records.serve(serve_record);
        let feeds = json!([
            {"kind": "*", "enabled": true, "linkTemplates": {"rest": "/order/{uuid}?v=full"}},
            {"kind": "Odd", "enabled": true, "feedBuilder": "puppet"},
        ]);
        emr.site.write("feeds.json", json!({"feedConfigurations": feeds}).to_string());
        emr.configure(sink);
        emr
    }

    pub async fn running(sink: &str) -> Self {
        let mut emr = Self::new(sink).await;
        emr.site.start().await;
        emr
    }

    pub fn configure(&self, sink: &str) {
        let fetch = format!("fetch = {{ url = '{}', auth.bearer = 'for-the-emr' }}", self.records.url);
        let hook = format!("type = 'webhook'\nurl = '{}'", self.receiver.url);
        let sink = sink.replace("FETCH", &fetch).replace("HOOK", &hook).replace("URL", &self.receiver.url);
        self.site.configure(&format!(
            "feeds = 'feeds.json'\nexpose = ['*']\n[sinks.hook]\nroute = 'main'\n{sink}"
        ));
    }

    /// Gives the errors of the parked items, by uuid.
    pub async fn parked(&self, count: usize) -> super::Value {
        let items = self.site.parked(count).await;
        items.iter().map(|item| (item["uuid"].as_str().unwrap(), item["error"].clone())).collect()
    }
}
