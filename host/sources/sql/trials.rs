//! Tries what a source and its triggers will do to the outbox, and leaves it as it was.

use anyhow::{Context, Result};

use super::capture::expressions::{Form, copied};
use super::capture::schema::Schema;
use super::connection::Connection;
use super::dialect::{literal, quote_table};
use super::hazards;
use crate::config::Engine;

pub(super) async fn drain(db: &mut Connection, table: &str) -> Result<()> {
    let quoted = quote_table(db.engine, table);
    db.texts(&format!("select * from {quoted} where 1 = 0"))
        .await
        .with_context(|| format!("cannot read \"{table}\""))?;
    let deleted = db.execute(&format!("delete from {quoted} where 1 = 0")).await;
    deleted.map(drop).with_context(|| format!("cannot delete from \"{table}\""))
}

/// The triggers run as this user, and if they could not insert they would fail the application's every
/// write. It must be called within a transaction.
pub(super) async fn insert(
    db: &mut Connection,
    outbox: &str,
    schema: &Schema<'_>,
    is_new: bool,
) -> Result<()> {
    let engine = db.engine;
    let insert =
        format!("insert into {} (kind, action, uuid, subject, attributes)", quote_table(engine, outbox));
    // This shows the privilege and the types. Only a real row shows the constraints of someone else's table.
    let mut rows = Vec::new();
    for table in &schema.tables {
        let (rule, from) = (table.rule, quote_table(engine, table.name));
        let start = [rule.kind.as_str(), rule.action.as_deref().unwrap_or("UPDATED")]
            .map(|text| literal(engine, text))
            .join(", ");
        let values = copied(engine, Form::Current, table, "t").join(", ");
        db.execute(&format!("explain {insert} select {start}, {values} from {from} t where 1 = 0")).await?;
        let given = [
            (rule.uuid.is_some(), "'1'"),
            (rule.subject.is_some(), "'1'"),
            (!rule.attributes.is_empty(), "'{}'"),
        ];
        rows.push(format!(
            "({start}, {})",
            given.map(|(is_given, value)| if is_given { value } else { "null" }).join(", ")
        ));
    }
    if is_new || engine == Engine::MySql && hazards::no_transactions(db, outbox).await?.is_some() {
        return Ok(());
    }
    db.execute("savepoint trial").await?;
    db.execute(&format!("{insert} values {}", rows.join(", "))).await?;
    db.execute("rollback to savepoint trial").await.map(drop)
}
