//! `topoctl certs`.

mod store;

use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{Context as _, Result, ensure};
use gputopo_shared::runtime::cli::exit;
use gputopo_shared::runtime::tls::SERVICE_NAME;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};

use crate::cli::context::Context;
use store::Store;

const DAY: Duration = Duration::from_secs(24 * 3600);
/// Certificates are dated back by this much, for clocks that run behind.
const CLOCK_SKEW: Duration = Duration::from_secs(3600);
const AUTHORITY_DAYS: u32 = 3650;

const AUTHORITY: &str = "ca";
const AGENT: &str = "agent";
const SERVE: &str = "serve";

#[derive(clap::Args)]
pub struct Args {
    /// Where to write. What is there already is kept, and its authority signs what is missing
    #[arg(default_value = "certs")]
    directory: PathBuf,
    /// The client certificates to create; may be repeated
    #[arg(long, value_name = "NAME", default_value = "client")]
    client: Vec<String>,
    /// Also create serve.crt, for `topoctl serve`, with these names or IP addresses; may be repeated
    #[arg(long, value_name = "NAME")]
    serve_name: Vec<String>,
    /// More names or IP addresses for the agents' certificate; may be repeated
    #[arg(long, value_name = "NAME")]
    agent_name: Vec<String>,
    /// How long the agent and client certificates last
    #[arg(long, default_value_t = 365, value_parser = clap::value_parser!(u32).range(1..=3650))]
    days: u32,
}

/// A certificate for the authority to sign.
struct Leaf<'a> {
    /// What its two files are called, without their extensions.
    name: &'a str,
    usage: ExtendedKeyUsagePurpose,
    /// The host names and addresses that it is valid for.
    hosts: Vec<String>,
}

/// A leaf that the directory lacks, ready to be signed.
struct Request<'a> {
    name: &'a str,
    parameters: CertificateParams,
}

pub fn run(context: &mut Context, args: Args) -> Result<u8> {
    let service_name = context.common.tls_server_name.as_deref();
    let leaves = wanted_leaves(&args, service_name.unwrap_or(SERVICE_NAME))?;
    let store = Store::new(&args.directory);
    let out = &mut context.out;

    // Whatever can be refused is refused before the first file is written.
    let has_authority = store.has_pair(AUTHORITY)?;
    let mut requests = Vec::new();
    for leaf in leaves {
        if store.has_pair(leaf.name)? {
            ensure!(
                has_authority,
                "{} holds {}.crt but no authority; a new one would not match it",
                args.directory.display(),
                leaf.name
            );
            writeln!(out, "kept {}", store.certificate_path(leaf.name).display())?;
        } else {
            requests.push(request(leaf, args.days)?);
        }
    }

    store.create_directory()?;
    if !has_authority {
        let key = KeyPair::generate()?;
        let certificate = authority_parameters()?.self_signed(&key)?;
        store.write_pair(AUTHORITY, &certificate, &key, out)?;
    }
    let issuer = read_authority(&store)?;
    for Request { name, parameters } in requests {
        let key = KeyPair::generate()?;
        let certificate = parameters.signed_by(&key, &issuer)?;
        store.write_pair(name, &certificate, &key, out)?;
    }
    writeln!(
        out,
        "Nodes get ca.crt, agent.crt and agent.key. Keep ca.key and the clients' keys off them."
    )?;
    Ok(exit::FINE)
}

fn wanted_leaves<'a>(args: &'a Args, service_name: &str) -> Result<Vec<Leaf<'a>>> {
    let mut agent_hosts = vec![service_name.to_owned()];
    agent_hosts.extend_from_slice(&args.agent_name);
    let mut leaves = vec![Leaf {
        name: AGENT,
        usage: ExtendedKeyUsagePurpose::ServerAuth,
        hosts: agent_hosts,
    }];
    if !args.serve_name.is_empty() {
        leaves.push(Leaf {
            name: SERVE,
            usage: ExtendedKeyUsagePurpose::ServerAuth,
            hosts: args.serve_name.clone(),
        });
    }
    for name in &args.client {
        ensure!(
            can_name_a_client(name),
            "`{name}` cannot name a client: use letters, digits, - and _, \
             and not `{AUTHORITY}`, `{AGENT}` or `{SERVE}`"
        );
        leaves.push(Leaf {
            name,
            usage: ExtendedKeyUsagePurpose::ClientAuth,
            hosts: Vec::new(),
        });
    }
    Ok(leaves)
}

fn can_name_a_client(name: &str) -> bool {
    let is_plain = name
        .chars()
        .all(|character| character.is_ascii_alphanumeric() || "-_".contains(character));
    is_plain && !["", AUTHORITY, AGENT, SERVE].contains(&name)
}

fn parameters(common_name: &str, hosts: Vec<String>, days: u32) -> Result<CertificateParams> {
    let mut subject = DistinguishedName::new();
    subject.push(DnType::CommonName, common_name);
    let mut parameters = CertificateParams::new(hosts)?;
    parameters.distinguished_name = subject;
    parameters.not_before = (SystemTime::now() - CLOCK_SKEW).into();
    parameters.not_after = (SystemTime::now() + DAY * days).into();
    Ok(parameters)
}

fn request(leaf: Leaf, days: u32) -> Result<Request> {
    let name = leaf.name;
    let mut parameters = parameters(&format!("gputopo {name}"), leaf.hosts, days)?;
    parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    parameters.extended_key_usages = vec![leaf.usage];
    parameters.use_authority_key_identifier_extension = true;
    Ok(Request { name, parameters })
}

fn authority_parameters() -> Result<CertificateParams> {
    let common_name = format!("gputopo authority {:08x}", fastrand::u32(..));
    let mut parameters = parameters(&common_name, Vec::new(), AUTHORITY_DAYS)?;
    parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    Ok(parameters)
}

fn read_authority(store: &Store) -> Result<Issuer<'static, KeyPair>> {
    let certificate = store.read_certificate(AUTHORITY)?;
    let key = KeyPair::from_pem(&store.read_key(AUTHORITY)?).context("ca.key")?;
    Issuer::from_ca_cert_pem(&certificate, key).context("ca.crt")
}
