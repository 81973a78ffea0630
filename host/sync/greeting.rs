//! Tells the other side which columns travel and in what time zone, and compares the two sides' greetings.

use jiff::civil::date;
use jiff::tz::TimeZone;

use super::rows::Catalogue;
use super::wire::Greeting;
use crate::model::hash;
use crate::model::text::{brief, first_few};

impl Greeting {
    pub fn of(catalogue: &Catalogue) -> Self {
        let zone: &TimeZone = &catalogue.source().db.time_zone;
        let year = jiff::Timestamp::now().to_zoned_datetime(TimeZone::UTC).year();
        let offset = |month| {
            date(year, month, 1).to_zoned_datetime(zone.clone()).map_or(0, |at| at.offset().seconds())
        };
        let name =
            zone.iana_name().map_or_else(|| zone.to_offset(jiff::Timestamp::now()).to_string(), Into::into);
        let tables = catalogue.tables.iter().flat_map(|table| {
            std::iter::once(&table.shape).chain(table.parts.iter().map(|part| &part.shape))
        });
        let tables = tables.map(|shape| {
            (shape.name.clone(), shape.columns.iter().map(|own| own.name.to_string()).collect())
        });
        Self { tables: tables.collect(), zone: name, offsets: [1, 7].map(offset) }
    }

    /// Both sides work it out, so it must never cover further members.
    pub fn digest(&self) -> i64 {
        hash(&[&serde_json::to_string(&(&self.tables, &self.zone, self.offsets)).unwrap_or_default()])
    }

    /// A time in the rows has no zone, and converting it would be wrong for a date of birth.
    pub fn refusal_of(&self, child: &Self) -> Option<String> {
        (self.offsets != child.offsets).then(|| {
            format!(
                "the parent's source has the `time_zone` {} and the child's {}, so times would change their meaning",
                self.zone,
                brief(&child.zone)
            )
        })
    }

    /// Names what this side has and the other lacks.
    pub fn beyond(&self, other: &Self) -> Option<String> {
        let mut names = Vec::new();
        for (table, columns) in &self.tables {
            match other.tables.get(table) {
                Some(theirs) => {
                    names.extend(columns.difference(theirs).map(|column| format!("{table}.{column}")))
                }
                None => names.push(table.clone()),
            }
        }
        (!names.is_empty()).then(|| first_few(names.iter().map(|name| brief(name)), 30))
    }
}
