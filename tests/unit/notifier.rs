use std::os::unix::fs::symlink;

use super::*;

/// Says whether the system reported the change, and not only the slow poll. Nothing drains the channel here.
fn is_reported(path: PathBuf, change: impl FnOnce()) -> bool {
    let mut notifier = Notifier::new();
    let (wake, woken) = sync_channel(1);
    let reports = std::mem::replace(&mut notifier.channel, (wake, woken)).1;
    let mut is_reported = false;
    notifier.wait(&[path], || {
        change();
        is_reported = reports.recv_timeout(Duration::from_secs(60)).is_ok();
        true
    });
    is_reported
}

#[test]
fn every_way_in_which_a_file_arrives_is_reported() {
    let dir = tempfile::tempdir().unwrap();
    let at = |name: &str| dir.path().join(name);
    let write = |name: &str| std::fs::write(at(name), name).unwrap();
    ["site", "one", "two", "links"].iter().for_each(|name| std::fs::create_dir(at(name)).unwrap());
    ["site/file", "one/file", "two/file", "two/other"].into_iter().for_each(write);

    assert!(is_reported(at("site/file"), || write("site/file")), "written in place");
    assert!(
        is_reported(at("site/file"), || std::fs::rename(at("two/other"), at("site/file")).unwrap()),
        "renamed over"
    );
    assert!(is_reported(at("site"), || write("site/new")), "new in a folder");
    assert!(is_reported(at("site/a/b"), || std::fs::create_dir_all(at("site/a/b")).unwrap()), "a new folder");

    symlink(at("one/file"), at("site/link")).unwrap();
    assert!(is_reported(at("site/link"), || write("one/file")), "written behind a link");
    symlink(at("one"), at("links/current")).unwrap();
    symlink(at("two"), at("site/next")).unwrap();
    let swap = || std::fs::rename(at("site/next"), at("links/current")).unwrap();
    assert!(is_reported(at("links/current/file"), swap), "a link on the way is swapped");
}

#[test]
fn a_wait_ends_where_there_are_no_notifications() {
    let mut was_asked = false;
    Notifier { watcher: None, ..Notifier::new() }
        .wait(&[".".into()], || std::mem::replace(&mut was_asked, true));
    assert!(was_asked);
}
