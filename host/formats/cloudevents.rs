//! Writes the format `cloudevents`, which is CloudEvents 1.0 in structured mode.

use std::borrow::Cow;

use serde::Serialize;
use uuid::Uuid;

use super::dotted_name::name_part;
use super::json::JsonEntry;
use crate::model::{Entry, Time, template};

#[derive(Serialize)]
pub(crate) struct CloudEvent<'a> {
    specversion: &'static str,
    id: Uuid,
    source: String,
    r#type: String,
    subject: Cow<'a, str>,
    time: &'a Time,
    /// The number is padded with zeros, because the sequence extension compares it as text.
    sequence: String,
    datacontenttype: &'static str,
    data: JsonEntry<'a>,
}

impl<'a> CloudEvent<'a> {
    pub fn new(route: &str, entry: &'a Entry) -> Self {
        let body = &entry.body;
        let is_forbidden = |c: char| {
            c.is_control() || ('\u{fdd0}'..='\u{fdef}').contains(&c) || u32::from(c) & 0xfffe == 0xfffe
        };
        let needs_encoding = body.uuid.contains(is_forbidden);
        Self {
            specversion: "1.0",
            id: entry.id,
            source: format!("/feedweir/{route}"),
            r#type: format!("feedweir.{}.{}", name_part(Some(&body.category)), name_part(Some(&body.action))),
            subject: if needs_encoding { template::encode(&body.uuid).into() } else { (&body.uuid).into() },
            time: &entry.time,
            sequence: format!("{:019}", entry.seq.0),
            datacontenttype: "application/json",
            data: entry.into(),
        }
    }
}
