use std::time::Duration;

use indexmap::IndexMap;
use jiff::tz::TimeZone;

use super::table::{NAME_RULE, Table, is_name};
use super::values::{FromToml, Value};
use super::{AtomSource, Capture, Database, Journal, Remote};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Source {
    Sql(SqlSource),
    FerroEhr(FerroEhrSource),
    Atom(AtomSource),
    /// It has no columns to map, and no capture.
    EventRecords(SqlSource),
}

impl Source {
    /// Whether its events are a feed's entries, with a category for a kind.
    pub fn is_feed(&self) -> bool {
        matches!(self, Self::EventRecords(_) | Self::Atom(_))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct FerroEhrSource {
    /// Its URL is the extensions root.
    pub remote: Remote,
    pub reader: String,
    /// The longest wait between two polls.
    pub poll_interval: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SqlSource {
    pub database: Database,
    pub table: String,
    /// The columns that were named. With any, the table is someone else's.
    pub columns: IndexMap<Field, String>,
    /// Of times that carry no zone of their own.
    pub time_zone: TimeZone,
    /// How long the database may stay silent.
    pub timeout: Duration,
    pub capture: Capture,
}

/// What a column of an outbox holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Field {
    Id,
    Kind,
    Action,
    Uuid,
    Subject,
    Attributes,
    OccurredAt,
    Order,
}

impl Field {
    /// A field's index here is its discriminant.
    pub const ALL: [Self; 8] = [
        Self::Id,
        Self::Kind,
        Self::Action,
        Self::Uuid,
        Self::Subject,
        Self::Attributes,
        Self::OccurredAt,
        Self::Order,
    ];

    /// Its key in `columns`, and its column in feedweir's own table.
    pub fn key(self) -> &'static str {
        match self {
            Self::Id => "id",
            Self::Kind => "kind",
            Self::Action => "action",
            Self::Uuid => "uuid",
            Self::Subject => "subject",
            Self::Attributes => "attributes",
            Self::OccurredAt => "occurred_at",
            Self::Order => "order",
        }
    }
}

#[derive(Clone, Copy)]
enum Type {
    Sql,
    FerroEhr,
    EventRecords,
    Atom,
}

impl FromToml for Type {
    fn from_toml(value: Value<'_>) -> Result<Self, String> {
        value.one_of(&[
            ("sql", Self::Sql),
            ("ferroehr", Self::FerroEhr),
            ("event_records", Self::EventRecords),
            ("atom", Self::Atom),
        ])
    }
}

pub(super) fn read_all(root: &mut Table<'_>, journal: &Journal) -> IndexMap<String, Source> {
    let mut outboxes: Vec<(Database, String, String)> = Vec::new();
    let mut readers = IndexMap::new();
    root.each("sources", |name, mut table| match table.need("type") {
        Some(Type::Sql) => {
            let source = SqlSource::read(&mut table)?;
            if source.database == journal.database && journal.database.file().is_some() {
                return table.refuse("url", "is the journal's own file");
            }
            let rival = outboxes
                .iter()
                .find(|(database, table, _)| (database, table) == (&source.database, &source.table));
            if let Some((_, _, other)) = rival {
                let why = "each would get some of the rows; name that source in both routes";
                return table
                    .refuse("url", format!("leads to the same table as source \"{other}\", and {why}"));
            }
            outboxes.push((source.database.clone(), source.table.clone(), name.to_owned()));
            Some(Source::Sql(source))
        }
        Some(Type::FerroEhr) => {
            let source = FerroEhrSource::read(&mut table)?;
            if let Some(other) =
                readers.insert((source.remote.url.clone(), source.reader.clone()), name.to_owned())
            {
                return table.refuse(
                    "reader",
                    format!("is also that of source \"{other}\", and each would get some of the events"),
                );
            }
            Some(Source::FerroEhr(source))
        }
        Some(Type::Atom) => AtomSource::read(&mut table).map(Source::Atom),
        Some(Type::EventRecords) => {
            SqlSource::read_table(&mut table, "event_records").map(Source::EventRecords)
        }
        None => {
            table.allow_other_keys();
            None
        }
    })
}

impl SqlSource {
    fn read(table: &mut Table<'_>) -> Option<Self> {
        let mut named = table.table("columns");
        let columns: IndexMap<_, _> =
            Field::ALL.into_iter().filter_map(|field| Some((field, named.get(field.key())?))).collect();
        let capture = Capture::read(table);
        if !columns.is_empty() && !capture.rules.is_empty() {
            table.refuse::<()>(
                "columns",
                "cannot go with capture rules: triggers write to feedweir's own table",
            );
        }
        Some(Self { columns, capture, ..Self::read_table(table, "feedweir_outbox")? })
    }

    fn read_table(table: &mut Table<'_>, default: &str) -> Option<Self> {
        Some(Self {
            table: table.get("table").unwrap_or_else(|| default.into()),
            columns: IndexMap::new(),
            capture: Capture::default(),
            time_zone: table.get("time_zone").unwrap_or(TimeZone::UTC),
            timeout: table.get("timeout").unwrap_or(Duration::from_secs(10)),
            database: table.need("url")?,
        })
    }
}

impl FerroEhrSource {
    fn read(table: &mut Table<'_>) -> Option<Self> {
        // The server gives up on a request after 30 seconds, and a read can wait that long for a commit.
        let remote = Remote::read(table, Duration::from_secs(40));
        let poll_interval = table.get("poll_interval").unwrap_or(Duration::from_secs(5));
        let reader = table.need::<String>("reader")?;
        let reader = if is_name(&reader) { reader } else { table.refuse("reader", NAME_RULE)? };
        Some(Self { remote: remote?, reader, poll_interval })
    }
}
