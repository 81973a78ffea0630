//! Creates and drops the outbox table. Each function gives a sentence that says what it did.

use anyhow::{Context, Result, ensure};

use super::connection::Connection;
use super::dialect;
use super::layout::{self, Layout};
use crate::config::{Database, Engine, SqlSource};

/// What `install` would run.
pub(crate) fn sql(source: &SqlSource) -> String {
    if source.columns.is_empty() {
        format!("{};", dialect::create_outbox(source.database.engine(), &source.table))
    } else {
        "-- `columns` maps a table that exists, so there is nothing to create.".into()
    }
}

pub(crate) async fn install(source: &SqlSource) -> Result<String> {
    let table = &source.table;
    if let Database::Sqlite(file) = &source.database
        && source.columns.is_empty()
        && !file.exists()
    {
        std::fs::File::create_new(file).with_context(|| format!("cannot create {}", file.display()))?;
    }
    let mut db = Connection::open(source).await?;
    let columns = layout::columns(&mut db, table).await?;
    let done = if columns.is_empty() {
        ensure!(
            source.columns.is_empty(),
            "`columns` maps a table that exists, but there is no table \"{table}\""
        );
        let create = dialect::create_outbox(db.engine, table);
        db.execute(&create).await.with_context(|| format!("cannot create the table \"{table}\""))?;
        format!("Created the table \"{table}\".")
    } else {
        Layout::new(source, columns)?;
        format!("The table \"{table}\" is there already, and feedweir can read it.")
    };
    db.close().await;
    Ok(done)
}

pub(crate) async fn remove(source: &SqlSource) -> Result<String> {
    let name = &source.table;
    if !source.columns.is_empty() {
        return Ok(format!(
            "Kept the table \"{name}\": it is mapped by `columns`, so feedweir did not create it."
        ));
    }
    let mut db = Connection::open(source).await?;
    let columns = layout::columns(&mut db, name).await?;
    if columns.is_empty() {
        return Ok(format!("There is no table \"{name}\"."));
    }
    Layout::new(source, columns).context("that table is no outbox, and is kept")?;
    // Without the lock, a row could be committed between the look and the drop.
    let table = dialect::quote_table(db.engine, name);
    db.execute(&dialect::lock(db.engine, &table)).await.context("cannot lock the table")?;
    let has_rows = db.text(&format!("select 'yes' from {table} limit 1")).await?.is_some();
    if !has_rows {
        db.execute(&format!("drop table {table}")).await.context("cannot drop the table")?;
    }
    db.execute(if db.engine == Engine::MySql { "unlock tables" } else { "commit" }).await?;
    db.close().await;
    Ok(if has_rows {
        format!("Kept the table \"{name}\": it has rows. Let `feedweir run` drain it, then remove it.")
    } else {
        format!("Dropped the table \"{name}\".")
    })
}
