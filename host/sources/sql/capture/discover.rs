//! Proposes rules for the tables that have none.

use anyhow::Result;

use super::rules::Flag;
use crate::config::{Engine, toml_key};
use crate::sources::sql::connection::Connection;
use crate::sources::sql::{SqlSource, layout};

/// Returns TOML to add to the configuration.
pub(crate) async fn discover(name: &str, source: &SqlSource) -> Result<String> {
    let mut db = Connection::open(&source.db).await?;
    let sql = match db.engine {
        Engine::Sqlite => "select t.name from sqlite_schema t, pragma_table_info(t.name) c where t.type = 'table' and c.name = 'uuid' order by 1",
        // The information schema would leave out the tables that this user has no grant for yet.
        Engine::Postgres => {
            "select relname::text from pg_class t join pg_attribute on attrelid = t.oid join pg_namespace s on s.oid = relnamespace
             where nspname = current_schema() and relkind in ('r', 'p') and attname = 'uuid' order by 1"
        }
        Engine::MySql => {
            "select table_name from information_schema.tables join information_schema.columns using (table_schema, table_name)
             where table_schema = database() and table_type = 'BASE TABLE' and column_name = 'uuid' order by 1"
        }
    };
    let is_new = |table: &String| {
        ![&source.table, "event_records", "event_records_queue"].contains(&table.as_str())
            && !table.to_ascii_lowercase().starts_with("feedweir_")
            && !source.capture.is_internal(table)
            && !source.capture.rules.contains_key(table)
    };
    let mut rules = Vec::new();
    for table in db.texts(sql).await?.into_iter().flatten().flatten().filter(is_new) {
        let columns = layout::columns(&mut db, &table).await?;
        let has = |name: &&str| columns.iter().any(|column| column.name == *name);
        let kind = toml::Value::from(camel_case(&table));
        let mut rule = format!("[sources.{}.capture.{}]\nkind = {kind}\n", toml_key(name), toml_key(&table));
        if let Some(column) = ["patient_id", "person_id"].into_iter().find(has) {
            rule += &format!("attributes = {{ person-id = \"{column}\" }}\nowner = \"{column}\"\n");
        }
        if let Some(flag) = [Flag::Voided, Flag::Retired].map(Flag::column).into_iter().find(has) {
            rule += &format!("flag = \"{flag}\"\n");
        }
        rules.push(rule);
    }
    let unseen = match db.engine {
        Engine::MySql => "# The server shows only the tables for which this user has a grant.\n",
        Engine::Postgres | Engine::Sqlite => "",
    };
    db.close().await;
    if rules.is_empty() {
        return Ok(format!("{unseen}# Every table that has a column `uuid` has a rule, or is internal."));
    }
    let advice = "# Each kind is a guess from the table's name. Give it a feed, then run `outbox install`.";
    Ok(format!("{unseen}{advice}\n\n{}", rules.join("\n").trim_end()))
}

fn camel_case(name: &str) -> String {
    let capital = |word: &str| {
        word.chars().take(1).flat_map(char::to_uppercase).chain(word.chars().skip(1)).collect::<String>()
    };
    name.split('_').map(capital).collect()
}
