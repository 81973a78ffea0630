//! Reads an envelope as a group of events, one for each of its versions.

use anyhow::Result;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use uuid::Uuid;

use crate::formats::ferroehr::Domain;
use crate::model::limits::{EVENT_BYTES, MIB, PAGE_BYTES};
use crate::model::{About, ERASED, Envelope, Event, Link, Parking, Seq, Time, hash};
use crate::sources::intake::Arrival;

/// A raw envelope is one item of a page, which may turn out to be unreadable.
pub(super) struct RawEnvelope {
    json: String,
    pub seq: Option<Seq>,
    pub is_tombstone: bool,
    /// The hash covers the envelope's content, whatever the order of its members.
    pub hash: i64,
}

/// The serialised form of a parked envelope is part of the journal's format.
#[derive(Serialize, Deserialize)]
struct Parked {
    domain: Domain,
    /// The envelope is kept as text, since it may be JSON that cannot be held as a value.
    envelope: String,
}

impl RawEnvelope {
    pub fn new(json: &str, domain: Domain) -> Self {
        #[derive(Deserialize)]
        struct Numbered {
            seq: Seq,
        }
        let mut value = serde_json::from_str(json).unwrap_or_else(|_| Value::from(json));
        value.sort_all_objects();
        let hash = hash(&[domain.as_str(), &value.to_string()]);
        let seq = serde_json::from_str(json).ok().map(|Numbered { seq }| seq).filter(|seq| seq.0 > 0);
        Self { json: json.to_owned(), seq, is_tombstone: value["event"] == "erase", hash }
    }

    pub fn arrival(&self, domain: Domain, source: &str) -> Result<Arrival> {
        let error = match self.events(domain, source) {
            Ok(group) => return Ok(Arrival::Group(group)),
            Err(error) => error,
        };
        let value: Value = serde_json::from_str(&self.json).unwrap_or_default();
        let object_id = value["versions"][0]["vo_id"].as_str().or(value["vo_id"].as_str());
        let about = About::shortened([None, None, object_id, value["ehr_id"].as_str()]);
        let item = serde_json::to_vec(&Parked { domain, envelope: self.json.clone() })?;
        Ok(Arrival::Unreadable(Parking::unreadable(error, about, item)))
    }

    fn events(&self, domain: Domain, source: &str) -> Result<Vec<Event>, String> {
        let which = self.seq.map_or("an event".into(), |seq| format!("seq {}", seq.0));
        self.read(domain, source)
            .map_err(|why| format!("{which} of the {} feed cannot be read: {why}", domain.as_str()))
    }

    /// Checks the envelope as strictly as FerroBRIDGE, which refuses a whole page over one bad envelope.
    fn read(&self, domain: Domain, source: &str) -> Result<Vec<Event>, String> {
        let top: Map<String, Value> =
            serde_json::from_str(&self.json).map_err(|_| "it is not a JSON object")?;
        self.seq.ok_or("it has no `seq`")?;
        let versions = top.get("versions").and_then(Value::as_array).filter(|versions| !versions.is_empty());
        let versions = versions
            .ok_or("it has no `versions`; from another feedweir, the reader needs format \"ferroehr\"")?;
        let time = match top.get("event").filter(|event| !event.is_null()) {
            _ if self.is_tombstone => Time::now(),
            Some(_) => return Err("its `event` is not \"erase\"".into()),
            None => {
                id(&top, "contribution_id")?.ok_or("it has no `contribution_id`")?;
                let time = top.get("committed_at").and_then(Value::as_str);
                let time = time.and_then(|time| time.parse::<jiff::Timestamp>().ok());
                time.ok_or("its `committed_at` is not a time")?.into()
            }
        };
        let (ehr, party) = (id(&top, "ehr_id")?, id(&top, "vo_id")?);

        let (mut group, mut bytes) = (Vec::new(), 0);
        for version in versions {
            let version = version.as_object().ok_or("a version is not a JSON object")?;
            let object_id = id(version, "vo_id")?;
            let change = version.get("change_type").and_then(text).ok_or("a version has no `change_type`")?;
            let has_number = version.get("sys_version").is_some_and(Value::is_i64);
            if !self.is_tombstone && (object_id.is_none() || !has_number) {
                return Err("a version has no `vo_id` or no `sys_version`".into());
            } else if !self.is_tombstone && change == "erase" {
                return Err("a version is erased, but it is no tombstone".into());
            }
            let subject = ehr.or(object_id).or(party).ok_or("it names no EHR and no party")?;
            let action = match change.as_str() {
                _ if self.is_tombstone => ERASED,
                "249" => "CREATED",
                "523" => "DELETED",
                _ => "UPDATED",
            };
            let shared = top.iter().filter(|(name, _)| *name != "versions");
            let members = shared.chain(version.iter().filter(|(name, _)| *name != "links"));
            let attributes: IndexMap<String, String> =
                members.filter_map(|(name, value)| Some((name.clone(), text(value)?))).collect();
            let links = version.get("links").and_then(Value::as_object).into_iter().flatten();
            let links = links.filter_map(|(name, href)| Some(Link { name: name.into(), href: text(href)? }));
            let links: Vec<Link> = links.collect();

            let attribute_sizes = attributes.iter().map(|(name, value)| name.len() + value.len());
            let size: usize = attribute_sizes.chain(links.iter().map(|link| link.href.len())).sum();
            bytes += size;
            if size > EVENT_BYTES || bytes > PAGE_BYTES {
                let (each, all) = (EVENT_BYTES / MIB, PAGE_BYTES / MIB);
                return Err(format!("an event may have {each} MiB, and a commit's events {all} MiB"));
            }
            let kind = version.get("kind").and_then(Value::as_str).filter(|kind| !kind.is_empty());
            let envelope = || Envelope { partition: domain.as_str().into(), json: self.json.clone() };
            group.push(Event {
                id: Uuid::now_v7(),
                source: source.into(),
                kind: kind.ok_or("a version has no `kind`")?.into(),
                action: action.into(),
                uuid: object_id.filter(|_| !self.is_tombstone).unwrap_or(subject).to_owned(),
                subject: Some(subject.to_owned()),
                time: time.clone(),
                attributes: if self.is_tombstone { Vec::new() } else { attributes.into_iter().collect() },
                links,
                continued: group.len() + 1 < versions.len(),
                envelope: group.is_empty().then(envelope),
                ..Event::default()
            });
        }
        Ok(group)
    }
}

pub(super) fn read_parked(item: &[u8], source: &str) -> Result<Result<Vec<Event>, String>> {
    let Parked { domain, envelope } = serde_json::from_slice(item)?;
    Ok(RawEnvelope::new(&envelope, domain).events(domain, source))
}

/// Returns the UUID in the named member, or None if the member is null or absent.
fn id<'a>(object: &'a Map<String, Value>, name: &str) -> Result<Option<&'a str>, String> {
    let uuid = |value: &'a Value| value.as_str().filter(|text| Uuid::try_parse(text).is_ok());
    let given = object.get(name).filter(|value| !value.is_null());
    given.map(|value| uuid(value).ok_or_else(|| format!("its `{name}` is not a UUID"))).transpose()
}

fn text(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        other => Some(other.to_string()),
    }
}
