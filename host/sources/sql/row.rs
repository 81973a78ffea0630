//! Reads an outbox row as an event, or sets it aside whole.

use std::borrow::Cow;

use indexmap::IndexMap;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use memchr::memmem;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::Field;
use super::capture::rules::CONTENT;
use super::layout::Layout;
use crate::model::limits::{EVENT_BYTES, MIB};
use crate::model::text::brief;
use crate::model::{About, ERASED, Event, Parking, Time};

pub(crate) struct Row {
    pub order: i64,
    /// Each column of the [`Layout`] is stored as a length and then its bytes. The fingerprint is a hash
    /// of this encoding, so the encoding is part of the journal's format.
    cells: Vec<u8>,
}

/// A null cell has this in place of its length.
const NULL: u32 = u32::MAX;
const CONTENT_FIELDS: [Field; 5] =
    [Field::Kind, Field::Action, Field::Uuid, Field::Subject, Field::Attributes];

/// The serialised form of a parked row is part of the journal's format.
#[derive(Serialize, Deserialize)]
pub(crate) struct ParkedRow<'a> {
    order: i64,
    row: IndexMap<Cow<'a, str>, Option<Cell<'a>>>,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Cell<'a> {
    Text(Cow<'a, str>),
    Bytes { percent_encoded: String },
}

impl Row {
    /// Makes a row with no cells yet, and with room for those of a usual row.
    pub fn new(order: i64) -> Self {
        Self { order, cells: Vec::with_capacity(320) }
    }

    pub fn push(&mut self, cell: Option<&[u8]>) {
        self.cells.extend_from_slice(&cell.map_or(NULL, |bytes| bytes.len() as u32).to_le_bytes());
        self.cells.extend_from_slice(cell.unwrap_or_default());
    }

    fn cells(&self) -> impl Iterator<Item = Option<&[u8]>> {
        let mut rest = self.cells.as_slice();
        std::iter::from_fn(move || {
            let length;
            (length, rest) = rest.split_first_chunk()?;
            match u32::from_le_bytes(*length) {
                NULL => Some(None),
                length => Some(rest.split_off(..length as usize)),
            }
        })
    }

    pub fn cell(&self, layout: &Layout, field: Field) -> Option<&[u8]> {
        self.cells().nth(layout.index_of(field)?)?
    }

    pub fn size(&self) -> usize {
        self.cells.len()
    }

    /// Makes the row that a trigger would have inserted, from a value for each of [`CONTENT_FIELDS`].
    pub fn of(layout: &Layout, values: [Option<String>; 5]) -> Self {
        let mut row = Self::new(0);
        for index in 0..layout.columns.len() {
            let place = CONTENT_FIELDS.iter().rposition(|field| layout.index_of(*field) == Some(index));
            row.push(place.and_then(|place| values[place].as_deref()).map(str::as_bytes));
        }
        row
    }

    /// Checks the row's event once the lookups have run, and names the row in any error.
    pub fn complete(&self, layout: &Layout, event: Result<Event, String>) -> Result<Event, String> {
        let fields = Fields { row: self, layout };
        let event = event.and_then(|event| match event.size() {
            _ if event.uuid.is_empty() => Err(fields.fault(Field::Uuid, "is null or empty")),
            size if size > EVENT_BYTES && !event.is_tombstone() => Err(too_large(size)),
            _ => Ok(event),
        });
        let which =
            || if self.order == 0 { "a backfilled record".into() } else { format!("row {}", self.order) };
        event.map_err(|why| format!("{} cannot be read as an event: {why}", which()))
    }

    /// The fingerprint tells this row from another that has the same number, as after a restore.
    pub fn fingerprint(&self) -> u64 {
        Sha256::digest(&self.cells).iter().take(8).fold(0, |number, byte| number << 8 | u64::from(*byte))
    }

    /// Reads the row as an event. The uuid may be empty, for a lookup to fill, and the journal sets `seq`.
    pub fn event(&self, layout: &Layout, source: &str, zone: &TimeZone) -> Result<Event, String> {
        let fields = Fields { row: self, layout };
        let (id, source) = (Uuid::now_v7(), source.into());
        let occurred_at = || fields.parsed(Field::OccurredAt, |text| time::<Time>(text, zone));
        // A tombstone needs only its id, so nothing else in the row can keep it from taking effect, or
        // stay behind in the journal.
        if fields.bytes(Field::Action) == Some(ERASED.as_bytes()) {
            let uuid: String = fields.required(Field::Subject).or_else(|_| fields.required(Field::Uuid))?;
            if uuid.len() > EVENT_BYTES {
                return Err(format!("the erased id has more than {} MiB", EVENT_BYTES / MIB));
            }
            let kind = brief(fields.text(Field::Kind).ok().flatten().unwrap_or("subject")).into();
            let time = occurred_at().unwrap_or_default().flatten().unwrap_or_else(Time::now);
            let (action, subject) = (ERASED.into(), Some(uuid.clone()));
            return Ok(Event { id, source, kind, action, uuid, subject, time, ..Event::default() });
        }
        let size: usize =
            CONTENT_FIELDS.iter().filter_map(|field| fields.bytes(*field)).map(<[u8]>::len).sum();
        // JSON may spell a byte of a trigger's content with six. The event's own size is checked later.
        let has_content = || {
            fields
                .bytes(Field::Attributes)
                .is_some_and(|json| memmem::find(json, CONTENT.as_bytes()).is_some())
        };
        if size > EVENT_BYTES && (size > 7 * EVENT_BYTES || !has_content()) {
            return Err(too_large(size));
        }
        let mut attributes = fields.parsed(Field::Attributes, attributes)?.unwrap_or_default();
        for (name, index) in &layout.extra {
            attributes.retain(|(known, _)| known != name);
            attributes.extend(fields.whole_text(*index)?.map(|text| (name.clone(), text)));
        }
        let content = match layout.index_of(Field::Content) {
            Some(index) => fields.whole_text(index)?,
            None => attributes.iter().position(|(name, _)| name == CONTENT).map(|at| attributes.remove(at).1),
        };
        Ok(Event {
            id,
            source,
            content,
            kind: fields.required(Field::Kind)?,
            action: fields.required(Field::Action)?,
            uuid: fields.text(Field::Uuid)?.unwrap_or_default().to_owned(),
            subject: fields.text(Field::Subject)?.map(String::from),
            time: occurred_at()?.flatten().unwrap_or_else(Time::now),
            attributes,
            ..Event::default()
        })
    }

    pub fn parking(&self, layout: &Layout, error: String) -> serde_json::Result<Parking> {
        const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
        fn cell(bytes: &[u8]) -> Cell<'_> {
            let encoded = |_| Cell::Bytes { percent_encoded: percent_encode(bytes, ESCAPED).to_string() };
            str::from_utf8(bytes).map_or_else(encoded, |text| Cell::Text(text.into()))
        }
        let named = layout.columns.iter().zip(self.cells());
        let row = named.map(|(column, bytes)| (column.name.as_str().into(), bytes.map(cell))).collect();
        let fields = Fields { row: self, layout };
        let texts = [Field::Kind, Field::Action, Field::Uuid, Field::Subject]
            .map(|field| fields.bytes(field).map(String::from_utf8_lossy));
        let item = serde_json::to_vec(&ParkedRow { order: self.order, row })?;
        Ok(Parking::unreadable(error, About::shortened(texts.each_ref().map(Option::as_deref)), item))
    }
}

impl ParkedRow<'_> {
    /// Columns are found by name, so a retry follows a mended `columns` setting.
    pub fn into_row(mut self, layout: &Layout) -> Row {
        let bytes = |cell| match cell {
            Cell::Text(text) => text.into_owned().into_bytes(),
            Cell::Bytes { percent_encoded } => percent_decode_str(&percent_encoded).collect(),
        };
        let mut row = Row::new(self.order);
        for column in &layout.columns {
            row.push(self.row.swap_remove(column.name.as_str()).flatten().map(bytes).as_deref());
        }
        row
    }
}

struct Fields<'a> {
    row: &'a Row,
    layout: &'a Layout,
}

impl<'a> Fields<'a> {
    fn bytes(&self, field: Field) -> Option<&'a [u8]> {
        self.row.cell(self.layout, field).filter(|bytes| !bytes.is_empty())
    }

    fn text(&self, field: Field) -> Result<Option<&'a str>, String> {
        self.bytes(field).map(str::from_utf8).transpose().map_err(|_| self.fault(field, "is not UTF-8"))
    }

    /// Reads the column at this index, in which an empty text is not a null.
    fn whole_text(&self, index: usize) -> Result<Option<String>, String> {
        let text = self.row.cells().nth(index).flatten().map(str::from_utf8).transpose();
        let name = &self.layout.columns[index].name;
        Ok(text.map_err(|_| format!("column \"{name}\" is not UTF-8"))?.map(String::from))
    }

    fn required<T: From<&'a str>>(&self, field: Field) -> Result<T, String> {
        self.text(field)?.map(T::from).ok_or_else(|| self.fault(field, "is null or empty"))
    }

    fn parsed<T>(
        &self,
        field: Field,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>, String> {
        self.text(field)?.map(parse).transpose().map_err(|why| self.fault(field, &why))
    }

    fn fault(&self, field: Field, why: &str) -> String {
        let name = self.layout.index_of(field).map_or(field.key(), |index| &self.layout.columns[index].name);
        format!("column \"{name}\" {why}")
    }
}

fn too_large(size: usize) -> String {
    format!("it has {size} bytes, and an event may have {} MiB", EVENT_BYTES / MIB)
}

/// Returns None for MySQL's zero date, which stands for no time at all.
pub(crate) fn time<T: From<Timestamp>>(text: &str, zone: &TimeZone) -> Result<Option<T>, String> {
    if text.starts_with("0000-00-00") {
        return Ok(None);
    }
    let local = |_| text.parse::<DateTime>().and_then(|time| zone.to_timestamp(time));
    match text.parse::<Timestamp>().or_else(local) {
        Ok(time) => Ok(Some(time.into())),
        Err(_) => Err(format!("is not a time like 2026-11-02 09:15:00: \"{}\"", brief(text))),
    }
}

fn attributes(json: &str) -> Result<Vec<(String, String)>, String> {
    let read = || {
        let members: Option<IndexMap<String, Option<&RawValue>>> = serde_json::from_str(json)?;
        let present = members.into_iter().flatten().filter_map(|(name, value)| Some((name, value?.get())));
        let text = |raw: &str| match raw.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            Some(text) if text.contains('\\') => serde_json::from_str(raw),
            text => Ok(text.unwrap_or(raw).to_owned()),
        };
        present.map(|(name, raw)| Ok((name, text(raw)?))).collect::<serde_json::Result<_>>()
    };
    // The parser's error for another type would quote the value, and this one goes to the log.
    read().map_err(|error| {
        if error.is_data() { "is not a JSON object".into() } else { format!("is not valid JSON: {error}") }
    })
}
