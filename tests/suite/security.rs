//! Safe defaults, mutual TLS, and certificates.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use gputopo_tests::{Fleet, Lines, Machine, eventually, reserved_address, run, tls_flags, topoctl};
use tempfile::TempDir;

/// An agent reads its TLS files again at the first connection that comes this long after the last
/// reading.
const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

fn new_certificates() -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    topoctl(&format!("certs {}", directory.path().display())).expect(0, "wrote");
    directory
}

#[test]
fn plaintext_stays_on_this_machine() {
    for flag in ["--listen", "--metrics-listen"] {
        run(Machine::default().topod().args([flag, "0.0.0.0:0"]))
            .expect(2, "refusing to listen on 0.0.0.0:0 without TLS");
    }
    let closed = reserved_address();
    topoctl(&format!("serve --listen [::]:0 --nodes {closed}")).expect(2, "--serve-tls-cert");
    // Linux delivers 0.0.0.0 to this machine, but it is no loopback address.
    let status = format!("status --nodes 0.0.0.0:{}", closed.port());
    topoctl(&status).expect(2, "refusing plaintext");
    topoctl(&format!("{status} --insecure")).expect(3, "Connection refused");
}

/// The flags of a client that has the certificate of one authority, and trusts another.
fn mixed_flags(issuer: &TempDir, trusted: &TempDir) -> String {
    let issuer = issuer.path().display();
    let trusted = trusted.path().display();
    format!(
        "--tls-ca {trusted}/ca.crt --tls-cert {issuer}/client.crt --tls-key {issuer}/client.key"
    )
}

#[test]
fn each_refusal_names_its_cause() {
    let ours = new_certificates();
    let foreign = new_certificates();
    let client = tls_flags(ours.path(), "client");
    let fleet = Fleet::start(&format!("hgx-h100=2 {}", tls_flags(ours.path(), "agent")));
    fleet.ctl(&format!("status {client}")).expect(0, "2 ok");
    for (flags, cause) in [
        (String::new(), "TLS: the agent requires it"),
        (
            tls_flags(ours.path(), "agent"),
            "it lacks the clientAuth usage",
        ),
        (
            mixed_flags(&foreign, &ours),
            "an authority that the agent does not trust",
        ),
        (
            mixed_flags(&ours, &foreign),
            "an authority that we do not trust",
        ),
        (
            format!("{client} --tls-server-name other"),
            "not valid for name \"other\"",
        ),
    ] {
        for command in ["status", "ping", "telemetry --count 1"] {
            fleet.ctl(&format!("{command} {flags}")).expect(3, cause);
        }
    }
    Fleet::start("hgx-h100=1")
        .ctl(&format!("status {client}"))
        .expect(3, "the agent does not speak TLS");
    fleet
        .ctl(&format!(
            "status {}",
            client.replace("client.key", "agent.key")
        ))
        .expect(2, "does not fit");
}

#[test]
fn certs_keeps_keys_private_and_overwrites_nothing() {
    let directory = new_certificates();
    let authority_key = directory.path().join("ca.key");
    let before = fs::read(&authority_key).unwrap();
    topoctl(&format!(
        "certs {} --client slurm",
        directory.path().display()
    ))
    .expect(0, "kept");
    assert_eq!(fs::read(&authority_key).unwrap(), before);
    for key in ["ca.key", "agent.key", "client.key", "slurm.key"] {
        let metadata = fs::metadata(directory.path().join(key)).unwrap();
        assert_eq!(metadata.permissions().mode() & 0o777, 0o600, "{key}");
    }
    Fleet::start(&format!(
        "mi300x=1 {}",
        tls_flags(directory.path(), "agent")
    ))
    .ctl(&format!("ping {}", tls_flags(directory.path(), "slurm")))
    .expect(0, "serving");
    fs::remove_file(directory.path().join("client.crt")).unwrap();
    topoctl(&format!("certs {}", directory.path().display()))
        .expect(2, "nothing is ever overwritten");
}

fn copy(name: &str, from: &Path, to: &Path) {
    fs::copy(from.join(name), to.join(name)).unwrap();
}

fn admits(fleet: &Fleet, client: &TempDir) -> bool {
    let flags = tls_flags(client.path(), "client");
    fleet.ctl(&format!("ping --timeout 20s {flags}")).code == 0
}

#[test]
fn certificates_rotate_under_open_streams_and_a_bad_pair_is_ignored() {
    let served = new_certificates();
    let new = new_certificates();
    let old = tempfile::tempdir().unwrap();
    for name in ["ca.crt", "client.crt", "client.key"] {
        copy(name, served.path(), old.path());
    }
    let fleet = Fleet::start(&format!("hgx-h100=1 {}", tls_flags(served.path(), "agent")));
    let mut stream = Lines::of(&format!(
        "telemetry --interval 100ms --timeout 30s {} {}",
        fleet.nodes_flag(),
        tls_flags(old.path(), "client")
    ));
    stream.read(1);

    // The first file leaves a key that does not match, and the second a pair from another authority.
    for name in ["agent.crt", "agent.key"] {
        copy(name, new.path(), served.path());
        stream.read(12);
        std::thread::sleep(RELOAD_INTERVAL);
        assert!(admits(&fleet, &old));
    }
    copy("ca.crt", new.path(), served.path());
    eventually("the new certificate is served", || admits(&fleet, &new));
    assert!(!admits(&fleet, &old));
    stream.read(40);
    assert!(stream.seen.iter().all(|sample| sample["gapMs"].is_null()));
}
