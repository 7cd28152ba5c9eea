//! Generates the API from the `.proto` files with protox, so that no protoc is needed.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

const PACKAGE: &str = ".gputopo.v1";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=gputopo");
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    let mut files = fs::read_dir("gputopo/v1")?
        .map(|entry| Ok(entry?.path()))
        .collect::<Result<Vec<_>, std::io::Error>>()?;
    files.sort();
    let descriptors = protox::compile(files, ["."])?;
    let encoded_descriptors = descriptors.encode_to_vec();
    fs::write(out_dir.join("descriptors.bin"), &encoded_descriptors)?;

    tonic_prost_build::configure()
        .build_transport(false)
        .compile_fds(descriptors.clone())?;
    pbjson_build::Builder::new()
        .register_descriptors(&encoded_descriptors)?
        .emit_fields()
        .ignore_unknown_fields()
        .ignore_unknown_enum_variants()
        .build(&[PACKAGE])?;

    // The same services again, with every reply as `Encoded<Reply>`.
    let wire_dir = out_dir.join("wire");
    fs::create_dir_all(&wire_dir)?;
    let mut wire = tonic_prost_build::configure()
        .build_transport(false)
        .out_dir(wire_dir)
        .codec_path("crate::codec::LeanCodec")
        .extern_path(PACKAGE, "crate::v1");
    let services = descriptors.file.iter().flat_map(|file| &file.service);
    for method in services.flat_map(|service| &service.method) {
        let reply = method.output_type();
        let name = &reply[PACKAGE.len() + 1..];
        wire = wire.extern_path(reply, format!("crate::Encoded<crate::v1::{name}>"));
    }
    wire.compile_fds(descriptors)?;
    Ok(())
}
