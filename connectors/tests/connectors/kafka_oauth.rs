//! Logins by OAuth, to a broker that checks each token and ends a session when its token expires.

use serde_json::json;
use storm_connectors::kind::{Identity, Kind, Place};
use storm_connectors::{KafkaSinkOptions, KafkaSpoutOptions, Sasl};
use storm_runtime::Guarantee;
use storm_runtime::testing::TopologyHarness;
use storm_servers::{PASSWORD, TokenService, USER};

use crate::kafka::{numbers, read, reading, topic};
use crate::services::run_with_clock;
use crate::with;

#[test]
#[ignore = "needs Kafka: run .ci/servers"]
fn records_flow_in_transactions_while_tokens_expire_and_after_the_token_service_was_down() {
    let (kafka, mut options) = topic("oauth", 1);
    kafka.create_topic("oauth-out", 1, &[]);
    let tokens = TokenService::new(3);
    options.brokers = vec![kafka.oauth_address()];
    options.sasl = Some(Sasl::oauth(tokens.url(), USER, PASSWORD));
    let jaas =
        format!("OAuthBearerLoginModule required clientId=\"{USER}\" clientSecret=\"{PASSWORD}\";");
    let sink: KafkaSinkOptions = with(json!({
        "brokers": [kafka.oauth_address()], "topic": "oauth-out", "value": "value",
        "properties": { "security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "OAUTHBEARER",
            "sasl.oauthbearer.token.endpoint.url": tokens.url(), "sasl.jaas.config": jaas },
    }));
    let mut topology = reading(&options, 1, Guarantee::ExactlyOnce);
    sink.add_to(&mut topology, "out").unwrap().global_grouping("in");
    let mut harness = TopologyHarness::new(topology);
    let pass = |harness: &mut TopologyHarness, number: i32| {
        kafka.produce("oauth", numbers(0, number..number + 1));
        assert_eq!(read(harness, 1), [number]);
        run_with_clock(harness, |harness| {
            harness.checkpoint();
            kafka.read("oauth-out").len() > number as usize
        });
    };
    pass(&mut harness, 0);
    // Each is renewed halfway, so the first has expired by the fourth.
    run_with_clock(&mut harness, |_| tokens.issued() >= 4);
    pass(&mut harness, 1);
    assert_eq!([harness.errors("in"), harness.errors("out")].concat(), [""; 0]);

    tokens.set_down(true);
    run_with_clock(&mut harness, |harness| {
        harness.errors("in").iter().any(|it| it.contains("cannot reach the token service at"))
    });
    tokens.set_down(false);
    pass(&mut harness, 2);
    assert_eq!(kafka.read("oauth-out").len(), 3);
    run_with_clock(&mut harness, |_| kafka.committed("oauth", "oauth", 1) == [3]);
}

#[test]
#[ignore = "needs Kafka: run .ci/servers"]
fn a_wrong_secret_and_a_forged_token_are_named_and_the_secret_is_not_shown() {
    let (kafka, _) = topic("forged", 1);
    let options = |tokens: &TokenService, secret: &str| -> KafkaSpoutOptions {
        with(json!({ "brokers": [kafka.oauth_address()], "topics": ["forged"], "properties": {
            "sasl.mechanisms": "OAUTHBEARER", "sasl.oauthbearer.method": "oidc",
            "sasl.oauthbearer.token.endpoint.url": tokens.url(),
            "sasl.oauthbearer.client.id": USER, "sasl.oauthbearer.client.secret": secret,
        } }))
    };
    let connect = |options: KafkaSpoutOptions| {
        options.connect(&Place { inputs: &[], outputs: None }, ".".as_ref()).unwrap()
    };
    let tokens = TokenService::new(60);
    assert!(connect(options(&tokens, PASSWORD)).unwrap().contains("\"forged\" with 1 partitions"));
    let identity = Identity {
        topology: "forged",
        component: "in",
        tasks: 1,
        guarantee: Guarantee::ExactlyOnce,
    };
    options(&tokens, PASSWORD).check_grants(&identity, ".".as_ref()).unwrap();

    let wrong = connect(options(&tokens, "hunter2")).unwrap_err();
    assert!(
        wrong.contains("401 Unauthorized (invalid_client)") && !wrong.contains("hunter2"),
        "{wrong}"
    );
    assert!(!format!("{:?}", options(&tokens, "hunter2")).contains("hunter2"));
    let forged = connect(options(&TokenService::untrusted(), PASSWORD)).unwrap_err();
    assert!(forged.contains("invalid_token"), "{forged}");
}
