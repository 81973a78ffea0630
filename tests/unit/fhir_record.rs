use super::*;

#[test]
fn a_link_goes_on_from_the_url_and_never_leaves_it() {
    let found = |base: &str, link| {
        let base = base.parse().unwrap();
        Record::find(&base, link).map(|record| record.url(&base, &[]).to_string())
    };
    for base in ["http://emr/openmrs", "http://emr/openmrs/ws/fhir/"] {
        for link in [
            "/ws/fhir/Patient/1?v=full",
            "/openmrs/ws/fhir/Patient/1",
            "http://emr/openmrs/ws/fhir/Patient/1",
        ] {
            assert_eq!(found(base, link).unwrap(), "http://emr/openmrs/ws/fhir/Patient/1");
        }
        for link in [
            "http://other/openmrs/ws/fhir/Patient/1",
            "http://emr/openmrs2/Patient/1",
            "http://emr/openmrs/../Patient/1",
            "//other/Patient/1",
            "/../Patient/1",
            "/%2e%2e/Patient/1",
            "/Patient/$everything",
            "/Patient/_history",
            "/ws/rest/v1/patient/1",
        ] {
            assert!(found(base, link).is_err(), "{link}");
        }
    }
}
