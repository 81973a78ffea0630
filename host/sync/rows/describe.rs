//! Asks the database for its tables' columns and foreign keys.

use std::collections::HashMap;

use anyhow::Result;

use crate::config::Engine;
use crate::sources::sql::connection::Connection;

pub(super) struct Described {
    pub name: String,
    /// The type has no length or precision.
    pub sql_type: String,
    pub is_nullable: bool,
    pub has_default: bool,
    pub is_primary: bool,
    /// A foreign key leads to this table and column.
    pub target: Option<(String, String)>,
}

const MYSQL_COLUMNS: &str = "select table_name, column_name, data_type, is_nullable = 'YES',
        column_default is not null or extra like '%auto_increment%', column_key = 'PRI'
    from information_schema.columns
    where table_schema = database() and extra not like '%virtual%' and extra not like '%stored%'";
const MYSQL_KEYS: &str = "select table_name, column_name, referenced_table_name, referenced_column_name
    from information_schema.key_column_usage where table_schema = database() and referenced_table_name is not null";
const POSTGRES_COLUMNS: &str = "select c.relname::text, a.attname::text,
        format_type(coalesce(nullif(t.typbasetype, 0), t.oid), null), (not a.attnotnull)::int,
        (a.atthasdef or a.attidentity <> '')::int,
        exists (select from pg_index i where i.indrelid = c.oid and i.indisprimary and a.attnum = any (i.indkey))::int
    from pg_class c join pg_attribute a on a.attrelid = c.oid join pg_type t on t.oid = a.atttypid
    where c.relkind in ('r', 'p') and pg_table_is_visible(c.oid) and c.relnamespace <> 'pg_catalog'::regnamespace
        and a.attnum > 0 and not a.attisdropped and a.attgenerated = ''";
const POSTGRES_KEYS: &str = "select c.relname::text, a.attname::text, f.relname::text, b.attname::text
    from pg_constraint k join pg_class c on c.oid = k.conrelid join pg_class f on f.oid = k.confrelid
        cross join unnest(k.conkey, k.confkey) pair (own, other)
        join pg_attribute a on a.attrelid = c.oid and a.attnum = pair.own
        join pg_attribute b on b.attrelid = f.oid and b.attnum = pair.other
    where k.contype = 'f' and pg_table_is_visible(c.oid)";

/// Gives each table its columns, in the order of their names.
pub(super) async fn all_tables(db: &mut Connection) -> Result<HashMap<String, Vec<Described>>> {
    let (columns, keys) = if db.engine == Engine::MySql {
        (MYSQL_COLUMNS, MYSQL_KEYS)
    } else {
        (POSTGRES_COLUMNS, POSTGRES_KEYS)
    };
    let mut targets = HashMap::new();
    for row in db.texts(keys).await? {
        let [table, column, other, its_column] = cells(row);
        targets.insert((table, column), (other, its_column));
    }
    let mut tables: HashMap<String, Vec<Described>> = HashMap::new();
    for row in db.texts(columns).await? {
        let [table, name, sql_type, nullable, default, primary] = cells(row);
        let [is_nullable, has_default, is_primary] = [nullable, default, primary].map(|flag| flag == "1");
        let target = targets.remove(&(table.clone(), name.clone()));
        let column = Described { name, sql_type, is_nullable, has_default, is_primary, target };
        tables.entry(table).or_default().push(column);
    }
    tables.values_mut().for_each(|columns| columns.sort_by(|one, other| one.name.cmp(&other.name)));
    Ok(tables)
}

/// Takes a null for empty text.
pub(in crate::sync) fn cells<const N: usize>(row: Vec<Option<String>>) -> [String; N] {
    let mut row = row.into_iter();
    std::array::from_fn(|_| row.next().flatten().unwrap_or_default())
}
