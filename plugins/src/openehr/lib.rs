//! Builds the openEHR URLs of a version that FerroEHR has committed.

use feedweir_plugin::{Event, Feed, FeedBuilder, Link, Result, encode, export_feed_builder};
use schemars::JsonSchema;
use serde::Deserialize;

/// Builds the openEHR URLs of a version that FerroEHR has committed.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct OpenEhr {
    /// The openEHR base, such as `https://cdr.example/ferroehr/rest/openehr/v1`.
    api: String,
    /// The extensions root, such as `https://cdr.example/ferroehr/rest/extensions/v1`.
    extensions: String,
    /// With it a link names the exact version; without it, the latest.
    system_id: Option<String>,
}

impl FeedBuilder for OpenEhr {
    fn configure(&mut self) -> Result<()> {
        for base in [&mut self.api, &mut self.extensions] {
            base.truncate(base.trim_end_matches('/').len());
        }
        if self.system_id.as_deref() == Some("") { Err("`system_id` is empty".into()) } else { Ok(()) }
    }

    fn links(&self, event: &Event, _feed: &Feed) -> Result<Vec<Link>> {
        let Self { api, extensions, .. } = self;
        // `sys_version` is only a storage ordinal: on a branch it is not the version's number.
        let exact = self
            .system_id
            .as_deref()
            .map(|system| format!("{{uuid}}::{}::{{version_tree_id}}", encode(system)));
        let object = exact.as_deref().unwrap_or("{uuid}");
        let of_singleton = exact.as_ref().map(|version| format!("/{version}")).unwrap_or_default();
        let record = match event.kind.as_str() {
            "COMPOSITION" => Some(format!("{api}/ehr/{{ehr_id}}/composition/{object}")),
            "EHR_STATUS" => Some(format!("{api}/ehr/{{ehr_id}}/ehr_status{of_singleton}")),
            "FOLDER" => Some(format!("{api}/ehr/{{ehr_id}}/directory{of_singleton}")),
            "EHR_ACCESS" => Some(format!("{extensions}/ehr/{{ehr_id}}/ehr_access{of_singleton}")),
            "PARTY_RELATIONSHIP" => Some(format!("{extensions}/demographic/party_relationship/{object}")),
            "AGENT" | "GROUP" | "ORGANISATION" | "PERSON" | "ROLE" => {
                Some(format!("{api}/demographic/{}/{object}", event.kind.to_lowercase()))
            }
            _ => None,
        };
        let contribution = match event.attribute("ehr_id") {
            Some(_) => format!("{api}/ehr/{{ehr_id}}/contribution/{{contribution_id}}"),
            None => format!("{api}/demographic/contribution/{{contribution_id}}"),
        };
        let templates =
            record.map(|record| ("rest", record)).into_iter().chain([("contribution", contribution)]);
        Ok(templates.map(|(name, template)| Link::new(name, event.fill(&template))).collect())
    }
}

export_feed_builder!(OpenEhr);
feedweir_plugin::export_description!(OpenEhr);
