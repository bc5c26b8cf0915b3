use proptest::prelude::*;
use serde_json::{Value as Json, json};

use super::*;
use crate::json::tests::any_json;

fn read(body: &str) -> Result<Batch, Unusable> {
    Batch::read(Document::parse(body.as_bytes())?, "webhook")
}

fn clean(body: &str) -> Json {
    serde_json::from_slice(&read(body).unwrap().to_json()).unwrap()
}

fn with_transactions(list: &str) -> String {
    format!(r#"{{"accounts":[{{"external_id":"jar","transactions":[{list}]}}]}}"#)
}

fn clean_transaction(transaction: &str) -> Json {
    clean(&with_transactions(transaction))["accounts"][0]["transactions"][0].take()
}

#[test]
fn ids_get_the_sources_prefix_and_omitted_fields_stay_omitted() {
    let body = r#"{"source":"other","accounts":[
        {"external_id":" jar ","balance":40.00,"transactions":[{"external_id":7,"amount":"-3.20","memo":null}]},
        {"name":"  Róisín's Tin!","org":{"name":"Credit Union","url":""}},
        {"name":"Purse","org":{"id":" ","domain":"bank.example"}}]}"#;
    let expected = json!({"source":"webhook","accounts":[
        {"external_id":"webhook:jar","balance":"40.00","org":{"id":"webhook:org:jar"},
         "transactions":[{"external_id":"webhook:7","amount":"-3.20"}]},
        {"external_id":"webhook:r-is-n-s-tin","name":"  Róisín's Tin!",
         "org":{"id":"webhook:org:credit-union","name":"Credit Union","url":""}},
        {"external_id":"webhook:purse","name":"Purse","org":{"id":"webhook:org:bank.example","domain":"bank.example"}}]});
    assert_eq!(clean(body), expected);
}

#[test]
fn identical_unkeyed_transactions_are_all_kept() {
    let coffee = r#"{"amount":"-2.50","date":86400,"payee":"Café"}"#;
    let batch = read(&with_transactions(&[coffee; 3].join(","))).unwrap();
    // printf 'webhook:jar\0%s\0%s\0\0%s\0' 86400 -2.50 Café | sha256sum
    let id = "webhook:1dbb4a013077acf03d0609cd8159fe4523750d6d99996e7d681437b4be0f12a0";
    let ids: Vec<_> = batch.accounts[0]
        .transactions
        .iter()
        .map(|transaction| transaction.id.clone())
        .collect();
    assert_eq!(ids, [id.into(), format!("{id}-2"), format!("{id}-3")]);
}

#[test]
fn what_scripts_really_send_gives_the_clean_result() {
    let expected = json!({"external_id":"webhook:12345678901234567890123","amount":"-3.20","date":1772582400,"pending":true});
    for typed in [
        r#"{"external_id":12345678901234567890123,"amount":-3.20,"date":"2026-03-04","pending":true}"#,
        r#"{"ExternalId":"12345678901234567890123","AMOUNT":" −3.20 ","Date":1772582400.25,"Pending":"True"}"#,
        r#"{"external-id":"12345678901234567890123","amount":"-3.20","date":"2026-03-04T01:00:00+01:00","pending":1}"#,
        r#"{"external_id":"12345678901234567890123","amount":"-3.20","date":"1772582400","pending":"yes","extensions":[]}"#,
    ] {
        assert_eq!(clean_transaction(typed), expected, "{typed}");
    }
}

#[test]
fn what_is_ambiguous_or_wrong_is_refused_by_name() {
    for (transaction, field, cause) in [
        (r#"{"amount":"1,50"}"#, "amount", "comma"),
        (r#"{"amount":"abc"}"#, "amount", "decimal"),
        (r#"{"amount":1e300}"#, "amount", "decimal"),
        (r#"{"amount":"1,234"}"#, "amount", "comma"),
        (r#"{"amount":"1,23.4"}"#, "amount", "comma"),
        (r#"{"amount":"-3-"}"#, "amount", "decimal"),
        (r#"{"date":"4 Mar 26"}"#, "date", "YYYY-MM-DD"),
        (r#"{"date":"31 Feb 2026"}"#, "date", "YYYY-MM-DD"),
        (r#"{"date":"2026/03/04 10:00"}"#, "date", "offset"),
        (r#"{"amount":"1","Amount":"2"}"#, "amount", "twice"),
        (r#"{"date":"03/04/2026"}"#, "date", "YYYY-MM-DD"),
        (r#"{"date":"3.4"}"#, "date", "YYYY-MM-DD"),
        (r#"{"date":"2026-03-04T10:00:00"}"#, "date", "offset"),
        (r#"{"date":1772582400000}"#, "date", "milliseconds"),
        (r#"{"date":20260304}"#, "date", "or a day"),
        (r#"{"pending":"maybe"}"#, "pending", "neither"),
        (r#"{"payee":{"name":"x"}}"#, "payee", "an object"),
    ] {
        let error = read(&with_transactions(transaction))
            .unwrap_err()
            .to_string();
        assert!(
            error.starts_with(&format!("accounts[0].transactions[0].{field} "))
                && error.contains(cause),
            "{error}"
        );
    }
    for (body, expected) in [
        (
            r#"{"accounts":[{"name":"€"}]}"#,
            "accounts[0] needs an external_id",
        ),
        (
            r#"{"accounts":[{"name":"Ärger"},{"name":"Örger"}]}"#,
            r#"accounts[1].name gives the same key, "rger", to "Örger" as to "Ärger""#,
        ),
        (
            r#"{"accounts":[],"transactions":[{}]}"#,
            "transactions must be inside",
        ),
        (r#"{"accounts":"none"}"#, "accounts is a string"),
        (
            &with_transactions(
                r#"{"external_id":1,"amount":1,"pending":true},{"external_id":1,"amount":2}"#,
            ),
            "transactions[1].external_id",
        ),
    ] {
        assert!(
            read(body).unwrap_err().to_string().contains(expected),
            "{body}"
        );
    }
}

#[test]
fn amounts_and_dates_with_one_meaning_are_read() {
    for (typed, amount) in [
        ("1.5e3", "1500"),
        ("-1.50E+1", "-15.0"),
        ("1e-7", "0.0000001"),
        ("125e-2", "1.25"),
        ("0e0", "0"),
        (r#""1,234.50""#, "1234.50"),
        (r#""-1.234,50""#, "-1234.50"),
        (r#""1 234 567""#, "1234567"),
        (r#""(3.20)""#, "-3.20"),
        (r#""3.20-""#, "-3.20"),
        ("1.234", "1.234"),
    ] {
        assert_eq!(
            clean_transaction(&format!(r#"{{"amount":{typed}}}"#))["amount"],
            amount
        );
    }
    for typed in [
        "2026/03/04",
        "2026.3.4",
        "2026-3-4",
        "4 Mar 2026",
        "04-MAR-2026",
        "4. March 2026",
        "March 4th, 2026",
        "2026/03/04 01:00:00+01:00",
        "Wed, 04 Mar 2026 00:00:00 GMT",
    ] {
        let transaction = clean_transaction(&json!({"date": typed}).to_string());
        assert_eq!(transaction["date"], 1_772_582_400, "{typed}");
    }
}

#[test]
fn a_purchase_and_its_fee_under_one_id_are_both_kept_in_either_order() {
    let purchase = r#"{"external_id":"t","amount":"-40.00"}"#;
    let fee = r#"{"external_id":"t","amount":"-0.70"}"#;
    let identities = |list: &[&str]| {
        let batch = read(&with_transactions(&list.join(","))).unwrap();
        let transactions = batch.accounts[0].transactions.iter();
        Vec::from_iter(transactions.map(|each| (each.id.clone(), each.fingerprint)))
    };
    let alone = identities(&[purchase]).remove(0);
    let own = identities(&[r#"{"external_id":"t#2","amount":"-0.70"}"#]).remove(0);
    assert_eq!(identities(&[purchase, fee]), [alone.clone(), own.clone()]);
    assert_eq!(identities(&[fee, purchase, fee]), [own.clone(), alone, own]);
    assert_eq!(
        clean_transaction(&[fee, purchase].join(",")),
        json!({"external_id": "webhook:t#2", "amount": "-0.70"})
    );
}

#[test]
fn names_differ_by_their_letters_and_not_by_case_or_punctuation() {
    let of = |name: &str| KeyName(name.into()).fingerprint();
    assert_eq!(of("Róisín's tin!"), of("RÓISÍN’S  TIN"));
    for (one, other) in [
        ("Ärger", "Örger"),
        ("Счёт 1", "Карта 1"),
        ("Konto €", "Konto £"),
        ("Café", "Caf"),
    ] {
        assert_ne!(of(one), of(other));
    }
}

#[test]
fn unknown_fields_are_passed_on_and_named() {
    let body = with_transactions(r#"{"external_id":"t","ammount":1.50}"#);
    let batch = read(&body).unwrap();
    assert!(
        String::from_utf8(batch.to_json())
            .unwrap()
            .contains(r#""ammount":1.50"#)
    );
    assert_eq!(
        Vec::from_iter(batch.unknown_fields),
        ["accounts[].transactions[].ammount"]
    );
}

#[test]
fn only_a_change_of_meaning_changes_the_fingerprint() {
    let fingerprint = |members: &str| {
        let body = with_transactions(&format!(r#"{{"external_id":"t",{members}}}"#));
        read(&body).unwrap().accounts[0].transactions[0].fingerprint
    };
    let plain = fingerprint(r#""amount":"1.5","extensions":{"a":1,"b":2}"#);
    assert_eq!(
        plain,
        fingerprint(r#""extensions":{ "b":2, "a":1 },"memo":"","pending":false,"Amount":1.5"#)
    );
    assert_ne!(
        plain,
        fingerprint(r#""amount":"1.5","extensions":{"a":1,"b":2},"pending":true"#)
    );
}

/// Fingerprints are stored, so with any other content each known record would count as updated.
#[test]
fn the_content_behind_a_fingerprint_stays_the_same() {
    let body = r#"{"accounts":[{"x":1,"name":"Tin","currency":"","external_id":"jar","org":{"url":""},
        "transactions":[{"external_id":"a","amount":2},{"external_id":"b","date":0,"payee":"P"}]}]}"#;
    let account = &read(body).unwrap().accounts[0];
    let transactions = account.transactions.iter().map(|each| each.fingerprint);
    let expected = [
        r#""external_id":"webhook:jar","name":"Tin",org{"id":"webhook:org:jar",}"x":1,"#,
        r#""external_id":"webhook:a","amount":"2","#,
        r#""external_id":"webhook:b","payee":"P","#,
    ];
    assert_eq!(
        Vec::from_iter([account.fingerprint].into_iter().chain(transactions)),
        expected.map(|content| Fingerprint::of(content.as_bytes()))
    );
}

#[test]
fn a_list_in_the_wrong_shape_or_past_the_limit_is_refused_with_its_place() {
    let many = with_transactions(&["{}"; 50_000].join(","));
    for (body, error) in [
        (r#"{"accounts":7}"#, "accounts is a number, not a list"),
        (
            r#"{"accounts":[null,"a"]}"#,
            "accounts[1] is a string, not an object",
        ),
        (
            r#"{"accounts":{"name":"a","transactions":[[]]}}"#,
            "accounts[0].transactions[0] is a list, not an object",
        ),
        (
            r#"{"accounts":[{"name":"a"}],"Accounts":[{"name":"b"}]}"#,
            "accounts is given twice, with different values",
        ),
        ("[]", "the body is a list, not a JSON object"),
        (
            &many,
            "the body is past the limit of 50000 records; split the batch",
        ),
    ] {
        assert_eq!(read(body).unwrap_err().to_string(), error);
    }
    let twice = r#"{"accounts":[{"name":"a"}],"Accounts":[ {"name":"a"} ],"ACCOUNTS":null}"#;
    assert_eq!(read(twice).unwrap().accounts.len(), 1);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_body_is_refused_or_gives_valid_json(
        account in any_json("external_id|name|balance|org|id|x"),
        transaction in any_json("external_id|amount|date|memo|pending|extensions|x"),
    ) {
        for account in [account, json!({"name": "a", "transactions": [transaction]})] {
            if let Ok(batch) = read(&json!({"accounts": [account]}).to_string()) {
                let written: Json = serde_json::from_slice(&batch.to_json()).unwrap();
                prop_assert_eq!(written["accounts"].as_array().unwrap().len(), batch.accounts.len());
            }
        }
    }

    #[test]
    fn an_exponent_keeps_the_value(amount in "-?(0|[1-9][0-9]{0,8})(\\.[0-9]{1,8})?[eE][+-]?[0-5]?[0-9]") {
        let plain = scalars::amount(&amount).unwrap();
        prop_assert!(!plain.contains(['e', 'E']));
        prop_assert_eq!(plain.parse::<f64>(), amount.parse::<f64>());
    }

    #[test]
    fn an_amount_keeps_its_digits(amount in "-?(0|[1-9][0-9]{0,30})(\\.[0-9]{1,20})?") {
        prop_assert_eq!(&clean_transaction(&format!(r#"{{"amount":{amount}}}"#))["amount"], &json!(amount));
    }
}
