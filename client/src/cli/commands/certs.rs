//! `topoctl certs`.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use gputopo_shared::runtime::tls::SERVICE_NAME;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};

use super::prelude::*;

const DAY: Duration = Duration::from_secs(24 * 3600);
const AUTHORITY_DAYS: u32 = 3650;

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

fn parameters(common_name: &str, names: Vec<String>, days: u32) -> Result<CertificateParams> {
    let mut parameters = CertificateParams::new(names)?;
    parameters.distinguished_name = DistinguishedName::new();
    parameters
        .distinguished_name
        .push(DnType::CommonName, common_name);
    // An hour back, for clocks that run behind.
    parameters.not_before = (SystemTime::now() - DAY / 24).into();
    parameters.not_after = (SystemTime::now() + DAY * days).into();
    parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    Ok(parameters)
}

/// Whether both files of a pair exist. One alone is an error: it cannot be completed or replaced.
fn exists(directory: &Path, name: &str) -> Result<bool> {
    match ["crt", "key"].map(|extension| {
        directory
            .join(format!("{name}.{extension}"))
            .symlink_metadata()
            .is_ok()
    }) {
        [certificate, key] if certificate == key => Ok(key),
        _ => bail!(
            "{} holds only one of {name}.crt and {name}.key; nothing is ever overwritten",
            directory.display()
        ),
    }
}

fn write_pair(
    context: &mut Context,
    directory: &Path,
    name: &str,
    certificate: &str,
    key: &KeyPair,
) -> Result<()> {
    for (extension, mode, contents) in [
        ("key", 0o600, key.serialize_pem().as_str()),
        ("crt", 0o644, certificate),
    ] {
        let path = directory.join(format!("{name}.{extension}"));
        let file = File::options()
            .write(true)
            .create_new(true)
            .mode(mode)
            .open(&path);
        file.and_then(|mut file| file.write_all(contents.as_bytes()))
            .with_context(|| path.display().to_string())?;
        writeln!(context.out, "wrote {}", path.display())?;
    }
    Ok(())
}

pub fn run(context: &mut Context, args: Args) -> Result<u8> {
    let directory = &args.directory;
    let is_usable = |name: &&String| {
        !["", "ca", "agent", "serve"].contains(&name.as_str())
            && name
                .chars()
                .all(|character| character.is_ascii_alphanumeric() || "-_".contains(character))
    };
    if let Some(name) = args.client.iter().find(|name| !is_usable(name)) {
        bail!(
            "`{name}` cannot name a client: use letters, digits, - and _, and not `ca`, `agent` or `serve`"
        );
    }
    let service_name = context
        .common
        .tls_server_name
        .clone()
        .unwrap_or(SERVICE_NAME.into());
    let agent = (
        "agent",
        ExtendedKeyUsagePurpose::ServerAuth,
        [vec![service_name], args.agent_name].concat(),
    );
    let clients = args.client.iter().map(|name| {
        (
            name.as_str(),
            ExtendedKeyUsagePurpose::ClientAuth,
            Vec::new(),
        )
    });
    let serve = (!args.serve_name.is_empty()).then_some((
        "serve",
        ExtendedKeyUsagePurpose::ServerAuth,
        args.serve_name,
    ));
    let (has_authority, mut missing) = (exists(directory, "ca")?, Vec::new());
    for (name, usage, names) in [agent].into_iter().chain(serve).chain(clients) {
        if exists(directory, name)? {
            ensure!(
                has_authority,
                "{} holds {name}.crt but no authority; a new one would not match it",
                directory.display()
            );
            writeln!(
                context.out,
                "kept {}",
                directory.join(format!("{name}.crt")).display()
            )?;
        } else {
            let mut leaf = parameters(&format!("gputopo {name}"), names, args.days)?;
            (
                leaf.extended_key_usages,
                leaf.use_authority_key_identifier_extension,
            ) = (vec![usage], true);
            missing.push((name, leaf));
        }
    }

    DirBuilder::new()
        .recursive(true)
        .mode(0o755)
        .create(directory)
        .with_context(|| directory.display().to_string())?;
    if !has_authority {
        let (mut authority, key) = (
            parameters(
                &format!("gputopo authority {:08x}", fastrand::u32(..)),
                Vec::new(),
                AUTHORITY_DAYS,
            )?,
            KeyPair::generate()?,
        );
        (authority.is_ca, authority.key_usages) = (
            IsCa::Ca(BasicConstraints::Constrained(0)),
            vec![KeyUsagePurpose::KeyCertSign],
        );
        write_pair(
            context,
            directory,
            "ca",
            &authority.self_signed(&key)?.pem(),
            &key,
        )?;
    }
    let read = |file: &str| {
        fs::read_to_string(directory.join(file))
            .with_context(|| directory.join(file).display().to_string())
    };
    let issuer = Issuer::from_ca_cert_pem(
        &read("ca.crt")?,
        KeyPair::from_pem(&read("ca.key")?).context("ca.key")?,
    )
    .context("ca.crt")?;
    for (name, leaf) in missing {
        let key = KeyPair::generate()?;
        write_pair(
            context,
            directory,
            name,
            &leaf.signed_by(&key, &issuer)?.pem(),
            &key,
        )?;
    }
    writeln!(
        context.out,
        "Nodes get ca.crt, agent.crt and agent.key. Keep ca.key and the clients' keys off them."
    )?;
    Ok(exit::FINE)
}
