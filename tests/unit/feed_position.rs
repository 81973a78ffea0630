use super::*;

/// Follows a client through a feed of 250 entries in pages of 100, where 0 stands for `recent`.
fn behind_and_page(asked: &[i64]) -> Vec<(u64, i64)> {
    let mut position = None;
    let step = |asked: &i64| {
        let number = if *asked == 0 { 3 } else { *asked };
        let counts = (number - 1) * 100..250.min(number * 100);
        let served = ServedPage { number, is_asked_as_recent: *asked == 0, counts, oldest_count: 0 };
        let now = position.insert(FeedPosition::after(position.as_ref(), &served));
        (now.behind(250), now.page)
    };
    asked.iter().map(step).collect()
}

#[test]
fn a_client_with_a_marker_is_where_it_asks() {
    assert_eq!(behind_and_page(&[2, 3, 0, 1]), [(50, 2), (0, 3), (0, 3), (150, 1)]);
}

#[test]
fn a_look_at_recent_does_not_count_for_the_pages_before_it() {
    assert_eq!(behind_and_page(&[0, 0]), [(200, 0), (200, 0)]);
    assert_eq!(behind_and_page(&[1, 0, 2]), [(150, 1), (100, 1), (0, 2)]);
}

#[test]
fn a_new_client_walks_back_and_then_forward() {
    assert_eq!(behind_and_page(&[0, 2, 1, 2, 3]), [(200, 0), (100, 0), (0, 1), (50, 2), (0, 3)]);
}
