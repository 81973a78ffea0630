use super::*;
use crate::journal::Options;

#[tokio::test]
async fn statements_that_are_put_off_keep_their_values_and_stop_at_an_error() {
    let mut db =
        Options::Sqlite(sqlx::sqlite::SqliteConnectOptions::new().in_memory(true)).connect().await.unwrap();
    db.script("create table t (a unique, b)").await.unwrap();
    for n in 0..30_i64 {
        let text =
            if n % 2 == 0 { "insert into t values (?, ?)" } else { "insert into t (b, a) values ($2, $1)" };
        sql(text).bind(n).bind(-n).defer(&mut db).await.unwrap();
    }
    let rows: Vec<(i64, i64)> =
        sql("select a, b from t where a >= $1").bind(0_i64).fetch_all(&mut db).await.unwrap();
    assert_eq!(rows, Vec::from_iter((0..30).map(|n| (n, -n))));

    for text in ["begin", "delete from t where a > 0", "insert into t values (0, 0)", "commit"] {
        sql(text).defer(&mut db).await.unwrap();
    }
    assert!(db.run_deferred().await.is_err());
    db.script("rollback").await.unwrap();
    assert_eq!(sql("select count(*) from t").fetch_one::<i64>(&mut db).await.unwrap(), 30);
}
