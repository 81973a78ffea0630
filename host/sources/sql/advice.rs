//! Says how to give a table a column to read its rows in order by, in SQL that runs on that very table.

use anyhow::Result;

use super::connection::Connection;
use super::dialect::{literal, quote, quote_table};
use super::layout::Column;
use crate::config::Engine;
use crate::model::hash;
use crate::model::text::listed;

/// The shape of a table limits what can be added to it.
#[derive(PartialEq, strum::EnumString)]
enum Shape {
    Plain,
    View,
    Partitioned,
    WithoutRowid,
}

pub(super) struct Advisor<'a> {
    pub db: &'a mut Connection,
    pub table: &'a str,
    pub columns: &'a [Column],
}

impl Advisor<'_> {
    /// Returns a sentence that ends in the SQL which makes a column unique, or else gives the table another.
    pub async fn make_unique(&mut self, column: &str) -> Result<String> {
        let (engine, table, column) = (self.db.engine, self.quoted_table(), quote(self.db.engine, column));
        let shared = format!(
            "select 1 from {table} where {column} is not null group by {column} having count(*) > 1 limit 1"
        );
        if matches!(self.shape().await?, Shape::View | Shape::Partitioned)
            || !self.db.texts(&shared).await?.is_empty()
        {
            return self.add_order().await;
        }
        let name = if engine == Engine::Postgres { String::new() } else { self.new_name(&column) + " " };
        Ok(format!("If no two rows ever share one, say so: CREATE UNIQUE INDEX {name}ON {table} ({column});"))
    }

    /// Returns a sentence that ends in the SQL which adds such a column, if the table can take one.
    pub async fn add_order(&mut self) -> Result<String> {
        let (engine, table, shape) = (self.db.engine, self.quoted_table(), self.shape().await?);
        if shape == Shape::View {
            return Ok("It is a view: name the table behind it.".into());
        } else if engine == Engine::MySql
            && let Some(numbered) = self.db.text(&format!("select column_name from information_schema.columns where {} and extra like '%auto_increment%'", self.in_mysql())).await?
        {
            return Ok(format!("Set `columns.order` to \"{numbered}\"."));
        }
        let mut names = std::iter::once("seq".to_owned()).chain((2..).map(|number| format!("seq{number}")));
        let seq = names
            .find(|name| !self.columns.iter().any(|column| column.name.eq_ignore_ascii_case(name)))
            .unwrap_or_default();
        let rest = match (engine, shape) {
            (Engine::Postgres, Shape::Partitioned) => format!(
                "bigserial; CREATE INDEX ON {table} ({seq}); DO $grant$ BEGIN EXECUTE 'GRANT USAGE ON SEQUENCE ' || \
                 pg_get_serial_sequence({}, '{seq}') || ' TO PUBLIC'; END $grant$;",
                literal(engine, &table)
            ),
            (Engine::Postgres, _) => "bigint GENERATED ALWAYS AS IDENTITY UNIQUE;".into(),
            (Engine::MySql, _) => format!("bigint NOT NULL AUTO_INCREMENT, ADD KEY ({seq});"),
            (Engine::Sqlite, shape) => {
                let key = if shape == Shape::WithoutRowid {
                    self.sqlite_key().await?
                } else {
                    vec!["rowid".into()]
                };
                let of = |row: &str| listed(key.iter().map(|column| format!("{row}.{column}")));
                let [index, trigger] =
                    ["index", "trigger"].map(|what| self.new_name(&format!("{seq} {what}")));
                let (own, new) = (of(&table), of("new"));
                let copies =
                    listed(key.iter().zip(1..).map(|(column, number)| format!("{column} AS k{number}")));
                let copied = listed((1..=key.len()).map(|number| format!("numbered.k{number}")));
                format!(
                    "integer; UPDATE {table} SET {seq} = numbered.n FROM (SELECT {copies}, row_number() OVER (ORDER BY {own}) AS n \
                     FROM {table}) AS numbered WHERE ({own}) = ({copied}); CREATE UNIQUE INDEX {index} ON {table} ({seq}); \
                     CREATE TRIGGER {trigger} AFTER INSERT ON {table} BEGIN UPDATE {table} \
                     SET {seq} = (SELECT coalesce(max({seq}), 0) + 1 FROM {table}) WHERE ({own}) = ({new}); END;"
                )
            }
        };
        Ok(format!(
            "Set `columns.order` to a unique integer column, or add one and set it to \"{seq}\": ALTER TABLE {table} ADD COLUMN {seq} {rest}"
        ))
    }

    async fn shape(&mut self) -> Result<Shape> {
        let engine = self.db.engine;
        let sql = match engine {
            Engine::Postgres => format!(
                "select case when relkind in ('v', 'm') then 'View' when relkind = 'p' or relhassubclass then 'Partitioned' end
                 from pg_class where oid = to_regclass({})",
                literal(engine, &self.quoted_table())
            ),
            Engine::MySql => format!(
                "select case when table_type = 'VIEW' then 'View' when create_options like '%partitioned%' then 'Partitioned' end
                 from information_schema.tables where {}",
                self.in_mysql()
            ),
            Engine::Sqlite => format!(
                "select case when type = 'view' then 'View' when wr then 'WithoutRowid' end from pragma_table_list({})",
                literal(engine, self.bare_name())
            ),
        };
        Ok(self.db.text(&sql).await?.and_then(|word| word.parse().ok()).unwrap_or(Shape::Plain))
    }

    async fn sqlite_key(&mut self) -> Result<Vec<String>> {
        let sql = format!(
            "select name from pragma_table_info({}) where pk order by pk",
            literal(Engine::Sqlite, self.bare_name())
        );
        Ok(self
            .db
            .texts(&sql)
            .await?
            .iter()
            .flatten()
            .flatten()
            .map(|name| quote(Engine::Sqlite, name))
            .collect())
    }

    fn in_mysql(&self) -> String {
        super::dialect::is_mysql_table(self.table)
    }

    fn bare_name(&self) -> &str {
        self.table.split_once('.').map_or(self.table, |(_, name)| name)
    }

    /// SQLite takes no schema in an index or a trigger.
    fn quoted_table(&self) -> String {
        let engine = self.db.engine;
        if engine == Engine::Sqlite {
            quote(engine, self.bare_name())
        } else {
            quote_table(engine, self.table)
        }
    }

    /// Makes a name that is short enough for any database, and that nothing else has.
    fn new_name(&self, purpose: &str) -> String {
        format!("order_{:x}", hash(&[self.table, purpose]))
    }
}
