use super::*;
use crate::model::{Entry, Envelope as Message, Event, InGroup, Link, Seq, Tag};
use crate::test_support::entry;

fn events() -> Vec<Event> {
    let usual = |seq: i64| Event {
        seq: Seq(seq),
        uuid: format!("u{seq}"),
        subject: Some("Wanjiku \0 😀".into()),
        attributes: vec![("ward".into(), "A".into())],
        ..Event::default()
    };
    let envelope = Some(Message { partition: "clinical".into(), json: "{}".into() });
    vec![
        usual(0),
        Event { late_from: Some(Seq(3)), ..usual(1) },
        Event { continued: true, envelope, ..usual(2) },
        Event { tags: vec!["t".into()], ..usual(3) },
        Event { links: vec![Link { name: "rest".into(), href: "/u".into() }], ..usual(4) },
        Event { published_on: vec!["main".into()], ..usual(5) },
        Event { only_for: Some(Audience::new(["a".into(), "b".into()].into())), ..usual(6) },
        Event { unless: vec![usual(0).into()], ..usual(7) },
    ]
}

#[test]
fn every_field_comes_back_and_the_base_is_added_to_each_seq() {
    let row = Packed::of(events().iter()).unwrap().seal(100).unwrap();
    let moved = events().into_iter().map(|event| Event { seq: Seq(event.seq.0 + 100), ..event });
    assert_eq!(decode::<Event>(&row).unwrap(), Vec::from_iter(moved));

    let mut full = entry(7, "u", "CREATED");
    full.body.tags =
        vec![Tag { value: "a".into(), filter: Some("f".into()) }, Tag { value: "b".into(), filter: None }];
    (full.body.content, full.body.attributes) = (Some("c".into()), vec![("n".into(), "v".into())]);
    let entries = [Entry { group: Some(InGroup { last: Seq(9), shared: true }), ..full.clone() }, full];
    assert_eq!(decode::<Entry>(&Packed::of(entries.iter()).unwrap().seal(0).unwrap()).unwrap(), entries);
}

#[test]
fn a_flipped_bit_or_a_cut_anywhere_is_noticed() {
    let row = Packed::of(events().iter()).unwrap().seal(1).unwrap();
    for at in 0..row.len() {
        assert!(decode::<Event>(&row[..at]).is_err());
        for bit in 0..8 {
            let mut damaged = row.clone();
            damaged[at] ^= 1 << bit;
            assert!(decode::<Event>(&damaged).unwrap_err().to_string().contains("damaged"));
        }
    }
}

#[test]
fn what_is_left_of_a_row_of_either_format_keeps_its_length_and_loses_the_fingerprints_of_the_rest() {
    let packed = Packed::of(events().iter()).unwrap().seal(0).unwrap();
    assert!(fingerprints(&packed).unwrap().unwrap().contains(&fingerprint("U2")));
    for row in [serde_json::to_vec(&events()).unwrap(), packed] {
        let mut left: Vec<Event> = decode(&row).unwrap();
        left.remove(2);
        let scrubbed = encode_in_place_of(left.clone(), row.len()).unwrap();
        assert_eq!((scrubbed.len(), decode::<Event>(&scrubbed).unwrap()), (row.len(), left));
        assert!(!fingerprints(&scrubbed).unwrap().unwrap().contains(&fingerprint("u2")));
    }
}

#[test]
fn an_item_may_gain_optional_fields() {
    let mut json = serde_json::to_value(&events()[0]).unwrap();
    json["epoch"] = 2.into();
    let plain = postcard::to_stdvec(&Stored::<()>::Json(json.to_string())).unwrap();
    let compressed = zstd::bulk::compress(&plain, LEVEL).unwrap();
    let row = Packed { fingerprints: Vec::new(), plain_bytes: plain.len(), compressed }.seal(0).unwrap();
    assert_eq!(decode::<Event>(&row).unwrap(), events()[..1]);
}
