use futures_util::FutureExt;

use super::*;

fn run(writer: &str, first: i64, last: i64, bytes: usize) -> Run<i64> {
    let items = Items::new(Vec::from_iter(first..=last).into());
    Run { writer: writer.into(), first: Seq(first), last: Seq(last), bytes, items }
}

fn lasts(runs: Vec<Run<i64>>) -> Vec<i64> {
    runs.iter().map(|run| run.last.0).collect()
}

#[test]
fn nothing_beyond_a_missing_number_is_served() {
    let cache = TailCache::default();
    [run("a", 3, 4, 1), run("b", 5, 6, 1), run("a", 9, 9, 1)].into_iter().for_each(|run| cache.add(run));
    assert!(cache.following(None, Seq(1)).is_empty());
    assert_eq!(lasts(cache.following(None, Seq(2))), [4, 6]);
    assert_eq!(lasts(cache.following(None, Seq(5))), [6]);
    cache.drop_through(Seq(4));
    assert!(cache.following(None, Seq(2)).is_empty());
}

#[test]
fn a_routes_entries_are_taken_once_and_another_routes_stay() {
    let cache = TailCache::default();
    [run("a", 1, 2, 1), run("b", 1, 3, 1), run("a", 3, 3, 1)].into_iter().for_each(|run| cache.add(run));
    assert!(cache.take("a", Seq(0)).eq([1, 2, 3]));
    assert_eq!(cache.take("a", Seq(0)).count(), 0);
    assert!(cache.take("b", Seq(0)).eq([1, 2, 3]));
}

#[test]
fn stages_share_a_run_that_is_no_longer_cached_for_as_long_as_one_holds_it() {
    let (cache, unread) = (TailCache::default(), || Run { items: Items::default(), ..run("a", 1, 2, 1) });
    let first = cache.share(run("a", 1, 2, 1));
    assert!(Arc::ptr_eq(&first, &cache.share(unread())));
    drop(first);
    assert!(!cache.share(unread()).initialized());
}

#[test]
fn a_source_waits_for_a_route_that_keeps_up_and_not_for_one_that_has_fallen_behind() {
    let (cache, large) = (TailCache::default(), |seq| run("a", seq, seq, TAIL_CACHE_BYTES * 2 / 3));
    cache.add(large(1));
    assert!(cache.wait_for_room().now_or_never().is_none());
    cache.share(large(1));
    assert!(cache.wait_for_room().now_or_never().is_some());

    [2, 3].into_iter().for_each(|seq| cache.add(large(seq)));
    assert!(cache.following(None, Seq(1)).is_empty());
    assert!(cache.wait_for_room().now_or_never().is_some());
}
