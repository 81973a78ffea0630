use std::fs::File;
use std::io::Write;

use super::*;

#[test]
fn a_file_counts_as_being_written_until_it_is_closed_by_either_sign() {
    let dir = tempfile::tempdir().unwrap();
    let files = [dir.path().canonicalize().unwrap().join("feedweir.toml")];
    std::fs::write(&files[0], "old").unwrap();
    let (mut writers, _reader) = (Writers::new(), File::open(&files[0]).unwrap());
    assert_eq!(writers.find(&files), None);

    // The file is written in place, and then anew after an editor has moved it away.
    for is_new_file in [false, true] {
        if is_new_file {
            std::fs::rename(&files[0], dir.path().join("backup")).unwrap();
            writers.watch(&files);
        }
        let mut file = File::create(&files[0]).unwrap();
        file.write_all(b"half").unwrap();
        assert_eq!(writers.find(&files).as_ref(), Some(&files[0]));
        assert!(writers.unclosed.contains_key(&files[0]));
        assert_eq!(Writers::new().find(&files).as_ref(), Some(&files[0]));
        drop(file);
        assert_eq!(writers.find(&files), None);
    }
}
