//! Defines and validates the keys of an outbox source.

use anyhow::Result;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_inline_default::serde_inline_default;

use super::capture::rules::Capture;
use super::drain::OpenOutbox;
use super::outbox::Outbox;
use crate::config::{Database, OrFalse, Period, Remote, Validation, Zone};
use crate::sources::Intake;
use crate::sources::connector::{SourceConnection, SourceType, Tried};

/// This reads an outbox table, and deletes the rows that it has read.
#[serde_inline_default]
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub(crate) struct SqlSource {
    #[serde(rename = "*db")]
    #[schemars(flatten)]
    pub db: DatabaseAccess,
    /// This table, or `"schema.table"`, is the outbox. It is quoted, so case matters.
    #[serde_inline_default("feedweir_outbox".into())]
    pub table: String,
    #[serde(default)]
    pub columns: Columns,
    #[serde(rename = "*capture", deserialize_with = "Capture::over_preset")]
    #[schemars(flatten)]
    pub capture: Capture,
    /// After sync has written rows, the OpenMRS at this `url` is told to clear its caches and to reindex.
    pub refresh: Option<Remote>,
}

#[serde_inline_default]
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub(crate) struct DatabaseAccess {
    /// It starts with `postgres://`, `mysql://` or `sqlite://`. Percent-encode the password.
    pub url: Database,
    /// A time that has no zone of its own is in this one, such as `"Africa/Nairobi"` or `"+03:00"`.
    #[serde_inline_default(Zone(jiff::tz::TimeZone::UTC))]
    pub time_zone: Zone,
    /// The database may be silent for this long before feedweir connects again.
    #[serde_inline_default(Period::seconds(10))]
    pub timeout: Period,
}

/// This maps an existing table. Each key names a column, which by default has the key's own name.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
pub(crate) struct Columns {
    /// This column has the row's id.
    id: Option<String>,
    /// This column has the event's kind.
    kind: Option<String>,
    /// This column has its action.
    action: Option<String>,
    /// This column has its resource's uuid.
    uuid: Option<String>,
    /// This column has its subject. It is `false` where the column of that name holds something else.
    subject: Option<OptionalColumn>,
    /// This column has a JSON object of its attributes. It may be `false` too.
    attributes: Option<OptionalColumn>,
    /// This column has its time. It may be `false` too.
    occurred_at: Option<OptionalColumn>,
    /// The rows are read in the order of this unique integer column, which by default is the id.
    order: Option<String>,
    /// This column's text becomes the entry's `content`, as it is. By default there is none.
    content: Option<String>,
    /// Each `attribute = "column"` makes an attribute of another column.
    #[serde(default)]
    pub extra: IndexMap<String, String>,
}

/// It is a column's name, or `false` where the column of the usual name holds something else.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(transparent)]
struct OptionalColumn(#[serde(with = "OrFalse::<String>")] Option<String>);

/// A column of an outbox holds one of these.
#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Field {
    Id,
    Kind,
    Action,
    Uuid,
    Subject,
    Attributes,
    OccurredAt,
    Order,
    Content,
}

impl Field {
    /// Returns the field's key in `columns`, which is also its column in feedweir's own table.
    pub fn key(self) -> &'static str {
        self.into()
    }
}

impl Columns {
    pub fn get(&self, field: Field) -> Option<&str> {
        self.written(field).flatten()
    }

    pub fn leaves_out(&self, field: Field) -> bool {
        self.written(field) == Some(None)
    }

    fn written(&self, field: Field) -> Option<Option<&str>> {
        let [id, kind, action, uuid, order, content] =
            [&self.id, &self.kind, &self.action, &self.uuid, &self.order, &self.content]
                .map(|name| name.as_deref().map(Some));
        let [subject, attributes, occurred_at] = [&self.subject, &self.attributes, &self.occurred_at]
            .map(|column| column.as_ref().map(|column| column.0.as_deref()));
        [id, kind, action, uuid, subject, attributes, occurred_at, order, content][field as usize]
    }

    /// With no column named, the table is feedweir's own.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl SqlSource {
    pub fn has_content(&self) -> bool {
        self.columns.content.is_some() || self.capture.rules.values().any(|rule| rule.content.is_some())
    }

    /// Counts the outbox's rows, on a connection of its own.
    pub async fn depth(&self, name: &str) -> Result<u64> {
        let mut outbox = Outbox::open(name, self).await?;
        let depth = outbox.depth().await?;
        outbox.close().await;
        Ok(depth)
    }
}

#[async_trait::async_trait]
impl SourceType for SqlSource {
    fn validate(&self, validation: &mut Validation<'_>) {
        let other = validation.claim(match &self.db.url {
            Database::Sqlite(file) => format!("table {:?} {}", Vec::from_iter(file.components()), self.table),
            Database::Postgres(url) | Database::MySql(url) => {
                format!("table {} {}", url.expose(), self.table)
            }
        });
        let Validation { table, journal, .. } = validation;
        self.capture.validate(table);
        self.refresh.iter().for_each(|remote| remote.validate(&table.child("refresh")));
        if !self.columns.is_empty() && !self.capture.rules.is_empty() {
            table.refuse("columns", "cannot go with capture rules: triggers write to feedweir's own table");
        }
        if self.db.url == **journal && journal.file().is_some() {
            table.refuse("url", "is the journal's own file");
        } else if let Some(other) = other {
            let why = "each would get some of the rows; name that source in both routes";
            table.refuse("url", format!("leads to the same table as source \"{other}\", and {why}"));
        }
    }

    async fn try_connection(&self, name: &str) -> Result<Tried> {
        super::install::try_source(name, self).await
    }

    async fn connect<'a>(&'a self, intake: &'a Intake<'a>) -> Result<Box<dyn SourceConnection + 'a>> {
        Ok(Box::new(OpenOutbox::new(self, intake).await?))
    }
}
