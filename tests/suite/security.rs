//! Safe defaults, mutual TLS, and certificates.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use gputopo_tests::{Fleet, Lines, Machine, eventually, run, tls_flags, topoctl};
use tempfile::TempDir;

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
    topoctl("serve --listen [::]:0 --nodes 127.0.0.1:1").expect(2, "--serve-tls-cert");
    // Linux delivers 0.0.0.0 to this machine, but it is no loopback address.
    topoctl("status --nodes 0.0.0.0:1").expect(2, "refusing plaintext");
    topoctl("status --nodes 0.0.0.0:1 --insecure").expect(3, "Connection refused");
}

#[test]
fn each_refusal_names_its_cause() {
    let (ours, foreign) = (new_certificates(), new_certificates());
    let (client, ca) = (tls_flags(ours.path(), "client"), |directory: &TempDir| {
        format!("{}/ca.crt", directory.path().display())
    });
    let fleet = Fleet::start(&format!("hgx-h100=2 {}", tls_flags(ours.path(), "agent")));
    fleet.ctl(&format!("status {client}")).expect(0, "2 ok");
    for (flags, cause) in [
        (String::new(), "TLS: the agent requires it"),
        (
            tls_flags(ours.path(), "agent"),
            "it lacks the clientAuth usage",
        ),
        (
            tls_flags(foreign.path(), "client").replace(&ca(&foreign), &ca(&ours)),
            "an authority that the agent does not trust",
        ),
        (
            client.replace(&ca(&ours), &ca(&foreign)),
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
    let file = |name: &str| directory.path().join(name);
    let before = fs::read(file("ca.key")).unwrap();
    topoctl(&format!(
        "certs {} --client slurm",
        directory.path().display()
    ))
    .expect(0, "kept");
    assert_eq!(fs::read(file("ca.key")).unwrap(), before);
    assert!(["ca", "agent", "client", "slurm"].iter().all(|name| {
        fs::metadata(file(&format!("{name}.key")))
            .unwrap()
            .permissions()
            .mode()
            & 0o777
            == 0o600
    }));
    Fleet::start(&format!(
        "mi300x=1 {}",
        tls_flags(directory.path(), "agent")
    ))
    .ctl(&format!("ping {}", tls_flags(directory.path(), "slurm")))
    .expect(0, "serving");
    fs::remove_file(file("client.crt")).unwrap();
    topoctl(&format!("certs {}", directory.path().display()))
        .expect(2, "nothing is ever overwritten");
}

#[test]
fn certificates_rotate_under_open_streams_and_a_bad_pair_is_ignored() {
    let (served, new) = (new_certificates(), new_certificates());
    let old = tempfile::tempdir().unwrap();
    let copy = |from: &Path, to: &Path, names: &[&str]| {
        names
            .iter()
            .for_each(|name| _ = fs::copy(from.join(name), to.join(name)).unwrap())
    };
    copy(
        served.path(),
        old.path(),
        &["ca.crt", "client.crt", "client.key"],
    );
    let fleet = Fleet::start(&format!("hgx-h100=1 {}", tls_flags(served.path(), "agent")));
    let mut stream = Lines::of(&format!(
        "telemetry --interval 100ms --timeout 30s {} {}",
        fleet.nodes_flag(),
        tls_flags(old.path(), "client")
    ));
    let works = |client: &TempDir| {
        fleet
            .ctl(&format!("ping {}", tls_flags(client.path(), "client")))
            .code
            == 0
    };

    // First a key that does not match, then a pair from another authority.
    for half in ["agent.crt", "agent.key"] {
        copy(new.path(), served.path(), &[half]);
        (0..12).for_each(|_| drop(stream.until(|_| true)));
        std::thread::sleep(std::time::Duration::from_secs(1));
        assert!(works(&old));
    }
    copy(new.path(), served.path(), &["ca.crt"]);
    eventually("the new certificate is served", || works(&new));
    assert!(!works(&old));
    (0..40).for_each(|_| drop(stream.until(|_| true)));
    assert!(stream.seen.iter().all(|sample| sample["gapMs"].is_null()));
}
