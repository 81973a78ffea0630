//! Finds link templates that lead nowhere on today's OpenMRS.

use indexmap::{IndexMap, IndexSet};

use super::Config;
use crate::config::{FeedRule, Place, Route};
use crate::model::text::{brief, count};

const OLD_FHIR: &str = "/ws/fhir/";
const FHIR: &str = "/ws/fhir2/R4/";
const REST: &str = "/ws/rest/v1/";
const ONLY_FOR_SYNC: &str = "which only the old FHIR module that Sync 2.0 uses serves";

/// REST has none of these paths, in which `*` is any segment. Each has the path to write instead.
const DEAD_REST_PATHS: [(&str, &str); 26] = [
    ("drug_order", "order/{uuid}"),
    ("test_order", "order/{uuid}"),
    ("referral_order", "order/{uuid}"),
    ("drugorder", "order/{uuid}"),
    ("testorder", "order/{uuid}"),
    ("allergy", "patient/{subject}/allergy/{uuid}"),
    ("order/*/attribute", "order/{parent-uuid}"),
    ("ordergroup/*/attribute", "ordergroup/{parent-uuid}"),
    ("patientdiagnoses/*/attribute", "patientdiagnoses/{parent-uuid}"),
    // The rest are tables whose names are not their paths.
    ("person_name", "person/{parent-uuid}/name/{uuid}"),
    ("person_address", "person/{parent-uuid}/address/{uuid}"),
    ("person_attribute", "person/{parent-uuid}/attribute/{uuid}"),
    ("patient_identifier", "patient/{parent-uuid}/identifier/{uuid}"),
    ("visit_attribute", "visit/{parent-uuid}/attribute/{uuid}"),
    ("encounter_provider", "encounter/{parent-uuid}/encounterprovider/{uuid}"),
    ("obs_reference_range", "obs/{parent-uuid}/referencerange/{uuid}"),
    ("conditions", "condition/{uuid}"),
    ("encounter_diagnosis", "patientdiagnoses/{uuid}"),
    ("orders", "order/{uuid}"),
    ("order_group", "ordergroup/{uuid}"),
    ("medication_dispense", "medicationdispense/{uuid}"),
    ("patient_program", "programenrollment/{uuid}"),
    ("patient_state", "programenrollment/{parent-uuid}/state/{uuid}"),
    ("patient_program_attribute", "programenrollment/{parent-uuid}/attribute/{uuid}"),
    ("program_workflow", "workflow/{uuid}"),
    ("users", "user/{uuid}"),
];

/// These types are left when only the start of an old link is replaced. Each has FHIR2's type, if there is one.
const DEAD_FHIR_TYPES: [(&str, Option<&str>); 8] = [
    ("Drug", Some("Medication")),
    ("Obs", Some("Observation")),
    ("Order", None),
    ("ProcedureRequest", Some("ServiceRequest")),
    ("Program", None),
    ("Programenrollment", Some("EpisodeOfCare")),
    ("Provider", Some("Practitioner")),
    ("Relationship", Some("RelatedPerson")),
];

/// The feeds of one file that have the same fault. The place and the route are those of the first.
struct Affected<'a> {
    place: &'a Place,
    route: &'a str,
    kinds: IndexSet<&'a str>,
}

impl Config {
    /// Gives one warning for each kind of dead link in a feed configuration.
    pub fn dead_links(&self) -> Vec<String> {
        let mut found = IndexMap::new();
        for (name, route) in &self.routes {
            for (kind, rule) in route.feeds.rules.iter().filter(|(_, rule)| rule.feed.enabled) {
                let own = rule.feed.link_templates.iter().filter_map(|link| fault(&link.href, route));
                for fault in own.chain(self.faults_of_writer(route, rule)) {
                    let first = || Affected { place: &rule.place, route: name, kinds: IndexSet::new() };
                    found.entry((rule.place.file(), fault)).or_insert_with(first).kinds.insert(kind);
                }
            }
        }
        let warning = |((_, fault), Affected { place, route, kinds })| {
            let feeds = match kinds.len() - 1 {
                0 => format!("the feed of {} has", brief(kinds[0])),
                more => {
                    format!("the feed of {} and {} have", brief(kinds[0]), count(more, "other", "others"))
                }
            };
            place.problem(format!("route \"{route}\": {feeds} {fault}")).to_string()
        };
        found.into_iter().map(warning).collect()
    }

    /// The bundled `touch-parent` has templates too, and its default keeps the FHIR link that it was released with.
    fn faults_of_writer(&self, route: &Route, rule: &FeedRule) -> Vec<String> {
        let Some(writer) =
            route.writer_of(rule).filter(|writer| self.module_of(&writer.name) == "touch-parent")
        else {
            return Vec::new();
        };
        let (name, settings) = (&writer.name, self.settings(route, &writer.name));
        let open = settings.get_open("links");
        if open.is_none() && !settings.keys().any(|key| key == "links") && !route.written.has_sync_config {
            return vec![format!(
                "the writer \"{name}\", whose default links to {OLD_FHIR}, {ONLY_FOR_SYNC}: give it the setting \
                 links = {{ rest = \"{REST}patient/{{uuid}}?v=full\", fhir = \"{FHIR}Patient/{{uuid}}\" }}"
            )];
        }
        let links = open.as_ref().and_then(|links| links.as_object()).into_iter().flatten();
        let faults = links.filter_map(|(_, href)| fault(href.as_str()?, route));
        faults.map(|fault| format!("the writer \"{name}\", whose setting `links` has {fault}")).collect()
    }
}

/// Says why a template is dead, and what to write instead.
fn fault(template: &str, route: &Route) -> Option<String> {
    let path = template.split(['?', '#']).next().unwrap_or_default();
    if let Some((_, below)) = path.split_once(REST) {
        let (dead, instead) = DEAD_REST_PATHS.iter().find(|(dead, _)| starts_with(below, dead))?;
        Some(format!("a link to {REST}{dead}/, which OpenMRS does not have: write {REST}{instead}"))
    } else if let Some((_, below)) = path.split_once(FHIR) {
        let (dead, instead) = DEAD_FHIR_TYPES.iter().find(|(dead, _)| starts_with(below, dead))?;
        let advice = instead.map_or("remove it".into(), |instead| format!("write {FHIR}{instead}/{{uuid}}"));
        Some(format!("a link to {FHIR}{dead}/, which OpenMRS does not have: {advice}"))
    } else if path.contains(OLD_FHIR) && !route.written.has_sync_config {
        Some(format!(
            "a link to {OLD_FHIR}, {ONLY_FOR_SYNC}: write {FHIR}TYPE/{{uuid}}, or give the route `sync_config` if Sync reads it"
        ))
    } else {
        None
    }
}

fn starts_with(path: &str, pattern: &str) -> bool {
    let mut segments = path.split('/');
    pattern.split('/').all(|wanted| segments.next().is_some_and(|segment| wanted == "*" || wanted == segment))
}
