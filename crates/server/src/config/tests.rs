use super::*;

fn load(file: &str, environment: &[(&str, &str)], set: &[&str]) -> Result<Config, Fatal> {
    let saved = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&saved, file).unwrap();
    let args = NodeArgs {
        config: Some(saved.path().into()),
        set: set.iter().map(|pair| pair.to_string()).collect(),
        ..Default::default()
    };
    Config::load(&args, environment.iter().map(|(name, value)| (name.to_string(), value.to_string())))
}

fn fault(file: &str) -> String {
    load(file, &[], &[]).unwrap_err().0
}

#[test]
fn with_nothing_given_it_is_a_whole_cluster_on_loopback() {
    let config = load("", &[], &[]).unwrap();
    assert_eq!(config.roles, Roles { broker: true, controller: true, registry: true, connect: true, web: true });
    assert_eq!(config.listeners[0].advertised.to_string(), "127.0.0.1:9092");
    assert_eq!(config.voters[0].address.to_string(), "127.0.0.1:9093");
}

#[test]
fn flags_beat_variables_and_variables_beat_the_file() {
    let file = "num.partitions=2\nbroker.rack=a\nlog.retention.ms=5\nlog.retention.hours=1\nbroker.id=4";
    let environment =
        [("OTTLA_NUM_PARTITIONS", "3"), ("OTTLA_BROKER_RACK", "b"), ("OTTLA_SERVICE_HOST", "x"), ("OTTLA_BIN", "/bin")];
    let config = load(file, &environment, &["num.partitions=4"]).unwrap();
    assert_eq!((config.get("num.partitions"), config.get("broker.rack"), config.get("log.retention.ms")), (4, 'b', 5));
    assert_eq!(config.node_id, 4);
    assert_eq!(load(file, &[], &["log.retention.minutes=2"]).unwrap().get::<i64>("log.retention.ms"), 120_000);
}

#[test]
fn the_controller_listener_is_the_grpc_port() {
    let file = "process.roles=broker,controller\ncontroller.quorum.bootstrap.servers=localhost:7\n\
                listeners=in://:1,CONTROLLER://[::1]:7\nadvertised.listeners=IN://a:2,CONTROLLER://localhost:7";
    let config = load(file, &[], &[]).unwrap();
    assert_eq!((config.listeners.len(), config.listeners[0].advertised.to_string()), (1, "a:2".into()));
    assert_eq!((config.rpc.bound.to_string(), config.voters[0].id), ("[::1]:7".into(), 1));
}

#[test]
fn nothing_is_ignored_in_silence() {
    assert!(load("num.io.threads=8", &[], &[]).unwrap().warnings[0].contains("num.io.threads has no effect"));
    assert!(
        load("process.roles=controller\nnum.partitions=2", &[], &[]).unwrap().warnings[0].contains("on the brokers")
    );
    assert!(
        fault("\nnum.partition=3")
            .ends_with("line 2: there is no node setting \"num.partition\"; did you mean num.partitions?")
    );
    assert!(fault("retention.ms=1").contains("did you mean log.retention.ms?"));
    assert!(fault("ssl.keystore.password=x").contains("cannot be honoured"));
    assert!(fault("listeners=SSL://:9093").contains("needs a certificate"));
    assert!(fault("listeners=SASL_PLAINTEXT://:1,CONTROLLER://:2").contains("could pass for a node"));
    assert!(fault("super.users=User:a,User:b").contains("User:one;User:two"));
    assert!(load("listeners=:1", &[], &[]).unwrap().warnings[0].starts_with("UNPROTECTED"));
    let mixed = "listeners=PLAINTEXT://:1,SASL_PLAINTEXT://127.0.0.1:2\nallow.everyone.if.no.acl.found=true";
    assert!(load(mixed, &[], &[]).unwrap().warnings[0].contains("whatever has no ACL"));
    assert!(fault("log.dirs=~/data").contains("only a shell expands ~"));
    assert!(fault("log.dirs=/a,/b").contains("exactly one folder"));
    assert!(fault("process.roles=controller\ncontroller.quorum.voters=2@a:1").contains("must list it"));
}

#[test]
fn a_client_is_told_only_an_http_address_that_it_can_reach() {
    let told = |file: &str, peer: [u8; 4]| {
        let config =
            load(&format!("listeners=IN://:1,OUT://:2\nadvertised.listeners=IN://a:1,OUT://b:2\n{file}"), &[], &[]);
        [0, 1].map(|listener| {
            config.as_ref().unwrap().http_for(listener, peer.into()).map(|it| it.to_string()).unwrap_or_default()
        })
    };
    assert_eq!(told("", [127, 0, 0, 1]), ["127.0.0.1:8081"; 2]);
    assert_eq!(told("", [10, 0, 0, 1]), [""; 2]);
    assert_eq!(told("http.listener=:3\nhttp.advertised.listeners=out://c:4", [10, 0, 0, 1]), ["a:3", "c:4"]);
    assert!(load("http.advertised.listeners=OTHER://c:4", &[], &[]).unwrap_err().0.contains("no listener OTHER"));
}
