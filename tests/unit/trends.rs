use super::*;

#[test]
fn a_day_of_looking_every_two_seconds_keeps_one_hour_in_few_points() {
    let mut points = VecDeque::new();
    for second in (0..86_400).step_by(2) {
        add(&mut points, Point { at: second as f32, lag: 0.0, count: second });
    }
    let trend = Trend(points.into());
    assert!((3500.0..=3600.0).contains(&trend.seconds()), "{}", trend.seconds());
    assert!((60..=85).contains(&trend.0.len()), "{}", trend.0.len());
    assert!(trend.rates().iter().all(|(_, rate)| *rate == 1.0));
}

#[test]
fn a_backlog_is_compared_with_that_of_a_minute_ago() {
    let of = |lags: &[f32]| {
        let point = |(place, lag): (usize, &f32)| Point { at: 30.0 * place as f32, lag: *lag, count: 0 };
        Trend(lags.iter().enumerate().map(point).collect()).direction()
    };
    assert_eq!(of(&[0.0, 900.0, 100.0, 500.0]), Some("shrinking"));
    assert_eq!(of(&[900.0, 100.0, 900.0, 500.0]), Some("growing"));
    assert_eq!(of(&[500.0, 500.0]), Some("steady"));
    assert_eq!([of(&[500.0]), of(&[0.0, 3.0])], [None, None]);
}

#[test]
fn a_count_that_starts_again_gives_no_rate() {
    let trend =
        Trend([(0.0, 100), (10.0, 5), (20.0, 25)].map(|(at, count)| Point { at, lag: 0.0, count }).into());
    assert_eq!(trend.rates(), [(20.0, 2.0)]);
}
