use proptest::prelude::*;

use super::*;
use crate::test_support::seeded;

fn resolved(base: &str, server: Server, given: &str) -> Result<String, String> {
    below(&base.parse().unwrap(), server, given).map(String::from)
}

#[test]
fn a_link_goes_on_from_the_base_and_may_repeat_its_end() {
    for (base, link, wanted) in [
        ("/openmrs", "/ws/rest/v1/order/1?v=full", "/openmrs/ws/rest/v1/order/1?v=full"),
        ("/openmrs/", "ws/x#part", "/openmrs/ws/x"),
        ("/openmrs", "/openmrs/ws/x", "/openmrs/ws/x"),
        ("/openmrs/ws/fhir2/R4", "/ws/fhir2/R4/Patient/1", "/openmrs/ws/fhir2/R4/Patient/1"),
        ("/openmrs", "https://emr.example/openmrs/ws/x?a=1", "/openmrs/ws/x?a=1"),
        ("/openmrs", "/openmrs2/x", "/openmrs/openmrs2/x"),
        ("/api?key=k", "/x?a=1", "/api/x?key=k&a=1"),
        ("/api/", "?a=1", "/api/?a=1"),
        ("", "/a b", "/a%20b"),
    ] {
        let found = resolved(&format!("https://emr.example{base}"), Server::Fetch, link);
        assert_eq!(found, Ok(format!("https://emr.example{wanted}")), "{base} {link}");
    }
    assert_eq!(
        resolved("https://lab.example/a", Server::Destination, "a/b").unwrap(),
        "https://lab.example/a/a/b"
    );
}

#[test]
fn nothing_leaves_the_base() {
    for given in [
        "../x",
        "/a/../../x",
        "%2e%2E/x",
        "a/..%2Fx",
        "a/..%5Cx",
        "..;/x",
        "..\\x",
        ".\t./x",
        "//other.example/x",
        "https://other.example/openmrs/x",
        "http://emr.example/openmrs/x",
        "https://emr.example:444/openmrs/x",
        "https://emr.example/openmrs2/x",
        "https://emr.example/x",
        "https://emr.example@other.example/openmrs",
        "file:///x",
    ] {
        assert!(resolved("https://emr.example/openmrs", Server::Fetch, given).is_err(), "{given}");
    }
    let base = Url::parse("https://emr.example/openmrs").unwrap();
    let texts = "(/|\\.|%2e|%2f|%5c|\\\\|;|\\?|#|@|:| |a|openmrs|https://|emr\\.example){0,8}";
    let stays = |given: String| {
        if let Ok(url) = below(&base, Server::Fetch, &given) {
            prop_assert!(
                url.origin() == base.origin() && url.username().is_empty() && !climbs(url.path()),
                "{url}"
            );
            prop_assert!(format!("{}/", url.path()).starts_with("/openmrs/"), "{url}");
        }
        Ok(())
    };
    proptest::test_runner::TestRunner::new(seeded(3000)).run(&texts, stays).unwrap();
}
