//! Finds out which column of an outbox holds which part of an event.

use anyhow::{Result, bail, ensure};
use strum::VariantArray;

use super::advice::Advisor;
use super::connection::{Connection, Query};
use super::{Field, SqlSource, dialect};
use crate::config::Engine;
use crate::model::text::did_you_mean;

pub(crate) struct Column {
    pub name: String,
    /// The type's name is in lower case.
    pub sql_type: String,
    /// This is set if no two rows can share a value. In MySQL, it holds the name of the index.
    pub unique: Option<String>,
}

pub(crate) struct Layout {
    pub columns: Vec<Column>,
    /// Each of [`Field::VARIANTS`] has its index into `columns` here.
    fields: [Option<usize>; Field::VARIANTS.len()],
    order: usize,
    /// Each of these attributes is in the column at this index.
    pub extra: Vec<(String, usize)>,
}

/// Returns no columns if there is no such table.
pub(crate) async fn columns(db: &mut Connection, table: &str) -> Result<Vec<Column>> {
    let parameters = dialect::describe_parameters(db.engine, table);
    let parameters: Vec<&str> = parameters.iter().map(String::as_str).collect();
    let mut columns = Vec::new();
    db.fetch(Query { parameters: &parameters, ..Query::new(dialect::describe(db.engine)) }, |row| {
        let sql_type = row.text(1)?.unwrap_or_default().to_lowercase();
        columns.push(Column { name: row.text(0)?.unwrap_or_default(), sql_type, unique: row.text(2)? });
        Ok(())
    })
    .await?;
    Ok(columns)
}

impl Layout {
    /// Refuses a table that cannot be drained safely, and says how to mend it.
    pub async fn new(db: &mut Connection, source: &SqlSource, columns: Vec<Column>) -> Result<Self> {
        let (table, engine) = (&source.table, source.db.url.engine());
        let find = |name: &str| {
            let exact = columns.iter().position(|column| column.name == name);
            exact.or_else(|| columns.iter().position(|column| column.name.eq_ignore_ascii_case(name)))
        };
        let lack_of = |name: &str, key: &str| {
            let hint = did_you_mean(name, columns.iter().map(|column| column.name.as_str()));
            format!("no column \"{name}\" for `{key}`{hint}")
        };
        let mut fields = [None; Field::VARIANTS.len()];
        let mut missing = Vec::new();
        for &field in Field::VARIANTS {
            if source.columns.leaves_out(field) {
                continue;
            }
            let named = source.columns.get(field);
            let name = named.unwrap_or(field.key());
            let must_be_named = matches!(field, Field::Order | Field::Content);
            fields[field as usize] = if must_be_named { named.and_then(find) } else { find(name) };
            let needed = named.is_some() || matches!(field, Field::Kind | Field::Action | Field::Uuid);
            if needed && fields[field as usize].is_none() {
                missing.push(lack_of(name, field.key()));
            }
        }
        let mut extra = Vec::new();
        for (attribute, name) in &source.columns.extra {
            match find(name) {
                Some(index) => extra.push((attribute.clone(), index)),
                None => missing.push(lack_of(name, &format!("extra.{attribute}"))),
            }
        }
        let lacks = missing.join(", and ");
        ensure!(missing.is_empty(), "table \"{table}\" has {lacks}; name the right ones in `columns`");

        let order = fields[Field::Order as usize].or(fields[Field::Id as usize]);
        let mut advisor = Advisor { db, table, columns: &columns };
        let Some(order) = order.filter(|order| is_integer(engine, &columns[*order].sql_type)) else {
            let found = order.map(|order| &columns[order]);
            let found = found
                .map(|column| format!(" (\"{}\" is {})", column.name, column.sql_type))
                .unwrap_or_default();
            bail!(
                "table \"{table}\" needs an integer column to be read in order by{found}. {}",
                advisor.add_order().await?
            );
        };
        let name = &columns[order].name;
        if columns[order].unique.is_none() {
            let advice = advisor.make_unique(name).await?;
            bail!("rows of table \"{table}\" are deleted by \"{name}\", so it must be unique. {advice}");
        }
        Ok(Self { columns, fields, order, extra })
    }

    pub fn order(&self) -> &Column {
        &self.columns[self.order]
    }

    pub fn index_of(&self, field: Field) -> Option<usize> {
        self.fields[field as usize]
    }
}

pub(crate) fn is_integer(engine: Engine, sql_type: &str) -> bool {
    let base_type = sql_type.split(['(', ' ']).next().unwrap_or_default();
    match engine {
        Engine::Sqlite => sql_type.contains("int"),
        _ => matches!(base_type, "tinyint" | "smallint" | "mediumint" | "int" | "integer" | "bigint"),
    }
}
