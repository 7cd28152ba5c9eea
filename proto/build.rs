//! Generates the API from the `.proto` files with protox, so that no protoc is needed.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use prost::Message;
use protox::prost_reflect::prost_types::FileDescriptorSet;

const PACKAGE: &str = ".gputopo.v1";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=gputopo");
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    let descriptors = protox::compile(proto_files()?, ["."])?;
    let encoded_descriptors = descriptors.encode_to_vec();

    fs::write(out_dir.join("descriptors.bin"), &encoded_descriptors)?;
    generate_messages_and_services(descriptors.clone())?;
    generate_json(&encoded_descriptors)?;
    generate_wire_services(descriptors, &out_dir.join("wire"))?;
    Ok(())
}

/// The files are sorted, so that every build generates the same code.
fn proto_files() -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir("gputopo/v1")? {
        files.push(entry?.path());
    }
    files.sort();
    Ok(files)
}

fn generate_messages_and_services(descriptors: FileDescriptorSet) -> io::Result<()> {
    tonic_prost_build::configure()
        .build_transport(false)
        .compile_fds(descriptors)
}

/// What a later release adds is ignored, so that this one can still read its snapshots.
fn generate_json(encoded_descriptors: &[u8]) -> io::Result<()> {
    pbjson_build::Builder::new()
        .register_descriptors(encoded_descriptors)?
        .emit_fields()
        .ignore_unknown_fields()
        .ignore_unknown_enum_variants()
        .build(&[PACKAGE])
}

/// Generates the same services again, with every reply as `Encoded<Reply>`. So is the one request
/// that is both large and frequent.
fn generate_wire_services(descriptors: FileDescriptorSet, out_dir: &Path) -> io::Result<()> {
    fs::create_dir_all(out_dir)?;
    let mut generator = tonic_prost_build::configure()
        .build_transport(false)
        .out_dir(out_dir)
        .codec_path("crate::codec::LeanCodec")
        .extern_path(PACKAGE, "crate::v1")
        .extern_path(
            format!("{PACKAGE}.PlaceRequest"),
            "crate::Encoded<crate::v1::PlaceRequest>",
        );
    let services = descriptors.file.iter().flat_map(|file| &file.service);
    for method in services.flat_map(|service| &service.method) {
        let reply = method.output_type();
        let name = reply.trim_start_matches(&format!("{PACKAGE}."));
        generator = generator.extern_path(reply, format!("crate::Encoded<crate::v1::{name}>"));
    }
    generator.compile_fds(descriptors)
}
